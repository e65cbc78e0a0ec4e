"""A connection to the MQTT broker that keeps itself up. Everything else reaches the broker through it."""

import asyncio
import contextlib
import itertools
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, NoReturn, Self
from urllib.parse import urlsplit

import aiomqtt
from pydantic import PlainValidator, model_validator

from nodeward_common.config import ConfigError, ReadableFile, Section, read_secret
from nodeward_common.mqtt.client import Delivery, LinkDown, MqttClient, SocketErrors, cancellable
from nodeward_common.mqtt.link_advice import advise
from nodeward_common.runtime.backoff import Backoff
from nodeward_common.text import describe

__all__ = ["BrokerConfig", "Connection", "Delivery", "Link", "LinkDown"]

log = logging.getLogger(__name__)

_PORTS = {"mqtt": 1883, "mqtts": 8883}
_KEEPALIVE = 15
_KEEPALIVE_WITH_SPARES = 6  # so that we leave a frozen broker before three heartbeats are missed
_ANSWER_EXPECTED_IN = 10.0
_REPLY_TIMEOUT = 10.0
_STABLE_AFTER = 10.0


def _one_url(url: object) -> str:
    if not isinstance(url, str):
        raise ValueError("must be an address in quotes, or a list of them")
    parts = urlsplit(url)
    if parts.username or parts.password:
        raise ValueError("must hold no credentials; use username and password_file")
    if "," in url:
        raise ValueError('several addresses go in a list: ["mqtts://one:8883", "mqtts://two:8883"]')
    if parts.scheme not in _PORTS or not parts.hostname or " " in parts.hostname or parts.port == 0:
        raise ValueError(f"must look like mqtt://host:1883 or mqtts://host:8883, not {url!r}")
    parts.hostname.encode("idna")  # or the resolver would raise this ValueError, at every attempt
    return url


def _urls(given: object) -> str | tuple[str, ...]:
    if not isinstance(given, list | tuple):
        return _one_url(given)
    urls = tuple(dict.fromkeys(map(_one_url, given)))
    if not urls:
        raise ValueError("must list at least one address")
    if len({urlsplit(url).scheme for url in urls}) > 1:
        raise ValueError("must not mix mqtt:// and mqtts://, or a failover would turn TLS off")
    return urls


class BrokerConfig(Section):
    url: Annotated[str | tuple[str, ...], PlainValidator(_urls)] = "mqtt://127.0.0.1:1883"
    """`mqtt://HOST:1883`, or `mqtts://HOST:8883` for TLS. A list names the members of one broker cluster, which are
    tried in turn."""
    ca_file: ReadableFile | None = None
    """The CA that signed the broker's certificate. By default, the system's CAs are trusted."""
    cert_file: ReadableFile | None = None
    """A client certificate, such as one from `nodeward pki`: see docs/security.md."""
    key_file: ReadableFile | None = None
    """The private key of that certificate."""
    username: str | None = None
    """The user to log in as, if the broker asks for a login."""
    password_file: ReadableFile | None = None
    """A file that holds that user's password."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.ca_file or self.cert_file) and not self.uses_tls:
            raise ValueError("ca_file and cert_file need an mqtts:// url")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        if self.password_file and not self.username:
            raise ValueError("password_file needs username")
        try:
            self.tls_context()
        except ssl.SSLError as error:
            if error.reason == "KEY_VALUES_MISMATCH":
                raise ValueError("key_file is not the key of the certificate in cert_file") from None
            raise ValueError(f"ca_file, cert_file or key_file is not usable PEM: {error}") from None
        return self

    @property
    def urls(self) -> tuple[str, ...]:
        return (self.url,) if isinstance(self.url, str) else self.url

    @property
    def uses_tls(self) -> bool:
        return urlsplit(self.urls[0]).scheme == "mqtts"

    def tls_context(self) -> ssl.SSLContext | None:
        if not self.uses_tls:
            return None
        context = ssl.create_default_context(cafile=self.ca_file)
        if self.cert_file:
            context.load_cert_chain(self.cert_file, self.key_file, password="")  # never prompt
        return context


class Connection:
    """One connection, for as long as it lasts. Delivery is at most once: the protocol notices and repairs a loss."""

    def __init__(self, client: MqttClient) -> None:
        self._client = client
        self.published = asyncio.Event()

    async def publish(self, topic: str, payload: bytes) -> None:
        try:
            with cancellable():
                await self._client.publish(topic, payload)
        except aiomqtt.MqttError as error:
            raise LinkDown(describe(error)) from None
        self.published.set()

    def send(self, topic: str, payload: bytes) -> None:
        """Without waiting for the socket, so a sender of many must pace itself."""
        self._client.send(topic, payload)


class Link:
    def __init__(
        self,
        config: BrokerConfig,
        *,
        client_id: str,
        subscriptions: Sequence[str],
        will: tuple[str, bytes] | None = None,
        longest_delay: float = 15.0,
    ) -> None:
        self.url = ", ".join(config.urls)
        """The address in use, or all of them while none is."""
        self.problem: str | None = "not connected yet"
        """Why there is no connection, or None while there is one."""
        self._config = config
        self._client_id = client_id
        self._subscriptions = subscriptions
        self._will = aiomqtt.Will(*will) if will else None
        self._backoff = Backoff(first=1.0, longest=longest_delay)
        self._problems: dict[str, str] = {}
        self._answered = asyncio.Event()
        self._heard_ourselves = asyncio.Event()
        self._doubted = False

    async def run(
        self,
        converse: Callable[[Connection], Awaitable[None]],
        receive: Callable[[Delivery], None],
        after_batch: Callable[[], None] = lambda: None,
    ) -> NoReturn:
        """Connect, subscribe and run `converse` until the connection drops; then do it again, for ever.

        `after_batch` follows the messages that arrived together, before any other task runs.
        Each attempt takes the next address, and there is a pause only once all have failed.
        Cancelling disconnects cleanly, so the broker publishes no Last Will.
        """
        loop = asyncio.get_running_loop()
        urls, failures = itertools.cycle(self._config.urls), 0
        while True:
            url, began = next(urls), loop.time()
            try:
                await self._connect_once(url, converse, receive, after_batch)
            except* (aiomqtt.MqttError, OSError, ConfigError, LinkDown) as errors:
                self._note(url, advise(describe(errors)))
            # The client library can turn a cancellation into an error of its own while it disconnects.
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError
            if loop.time() - began > _STABLE_AFTER + _REPLY_TIMEOUT:
                self._backoff.reset()
                failures = 0
            failures += 1
            if failures % len(self._config.urls) == 0:
                await asyncio.sleep(self._backoff.next_delay())

    async def _connect_once(
        self,
        url: str,
        converse: Callable[[Connection], Awaitable[None]],
        receive: Callable[[Delivery], None],
        after_batch: Callable[[], None],
    ) -> None:
        async with contextlib.AsyncExitStack() as stack:
            client = self._new_client(url)
            stack.callback(client.drop_socket)
            with cancellable():
                await stack.enter_async_context(client)
            if refused := await client.listen(self._subscriptions):
                raise LinkDown(f"its ACL refuses our subscription to {refused[0]}")
            self.url, self.problem = url, None
            self._problems.clear()
            log.info("connected to the broker at %s", url)
            connection = Connection(client)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._deliver(client, receive, after_batch))
                if self._will and not (self._answered.is_set() or self._doubted):
                    tasks.create_task(self._explain_silence(client, connection, self._will.topic))
                await converse(connection)

    async def _deliver(
        self, client: MqttClient, receive: Callable[[Delivery], None], after_batch: Callable[[], None]
    ) -> None:
        own_topic = self._will.topic if self._will else None
        while True:
            for delivery in await client.deliveries():
                if delivery.topic == own_topic:
                    self._heard_ourselves.set()
                    continue
                if not (self._answered.is_set() or delivery.retained):
                    self._answered.set()
                    if self._doubted:
                        log.info("a controller has answered")
                receive(delivery)
            after_batch()

    async def _explain_silence(self, client: MqttClient, connection: Connection, topic: str) -> None:
        """A controller questions every new agent, so no word from one is a sign that we are not heard.

        MQTT 3.1.1 has no reply for a denied publish. Whether our next message comes back to us is the nearest thing.
        """
        if await _happens(self._answered, within=_ANSWER_EXPECTED_IN):
            return
        self._doubted = True  # only once, since some brokers hang up on a subscription that they deny
        refused = await client.listen([topic])
        connection.published.clear()
        await connection.published.wait()
        passed_on = not refused and await _happens(self._heard_ourselves, within=_REPLY_TIMEOUT / 2)
        if not self._answered.is_set():
            if passed_on:
                cause = (
                    "the broker passes on our messages on %s. Is a controller running, and does it have our cluster?"
                )
            else:
                cause = (
                    "our messages on %s do not come back, so the broker's ACL probably drops them. "
                    "Are our credentials those of this node and cluster, and has the broker loaded an ACL with them?"
                )
            log.warning(f"no controller has answered: {cause}", topic)
        with cancellable():
            await client.unsubscribe(topic)

    def _new_client(self, url: str) -> MqttClient:
        # A client cannot be reused after a drop, and a new one picks up rotated certificates and passwords.
        config, address = self._config, urlsplit(url)
        return MqttClient(
            address.hostname or "",
            address.port or _PORTS[address.scheme],
            logger=SocketErrors("mqtt", logging.CRITICAL),
            identifier=self._client_id,
            username=config.username,
            password=read_secret(config.password_file) if config.password_file else None,
            tls_context=config.tls_context(),
            will=self._will,
            clean_session=True,
            keepalive=_KEEPALIVE if len(config.urls) == 1 else _KEEPALIVE_WITH_SPARES,
            timeout=_REPLY_TIMEOUT,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        )

    def _note(self, url: str, problem: str) -> None:
        if problem != self._problems.get(url):
            log.warning("no connection to the broker at %s: %s; retrying", url, problem)
        self._problems[url] = problem
        self.url = ", ".join(self._config.urls)
        self.problem = "; ".join(dict.fromkeys(self._problems.values()))


async def _happens(event: asyncio.Event, *, within: float) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(within):
            await event.wait()
    return event.is_set()
