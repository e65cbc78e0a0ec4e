"""A broker inside the controller, for the demo and for trials on one machine. It listens on loopback only."""

import contextlib
from collections.abc import AsyncIterator

from nodeward_common.config import ConfigError
from nodeward_common.mqtt.link import BrokerConfig


@contextlib.asynccontextmanager
async def embedded_broker(port: int) -> AsyncIterator[BrokerConfig]:
    # Imported here, so that a controller with a real broker does not pay for it.
    from amqtt.broker import Broker
    from amqtt.errors import BrokerError

    broker = Broker(
        {
            "listeners": {"default": {"type": "tcp", "bind": f"127.0.0.1:{port}"}},
            "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
        }
    )
    try:
        await broker.start()
    except BrokerError as error:
        raise ConfigError(
            f"the embedded broker cannot listen on 127.0.0.1:{port}: {error.__cause__ or error}; "
            "name your own broker under [broker], or set embedded_broker_port"
        ) from None
    try:
        yield BrokerConfig(url=f"mqtt://127.0.0.1:{port}")
    finally:
        await broker.shutdown()
