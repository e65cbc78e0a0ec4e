"""A connection to the MQTT broker that keeps itself up. The only module that knows the client library."""

import asyncio
import contextlib
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NoReturn, Self
from urllib.parse import SplitResult, urlsplit

import aiomqtt
from pydantic import field_validator, model_validator

from nodeward_common.backoff import Backoff
from nodeward_common.config import ConfigError, ReadableFile, Section, read_secret
from nodeward_common.text import describe

log = logging.getLogger(__name__)

_PORTS = {"mqtt": 1883, "mqtts": 8883}
_KEEPALIVE = 15
_REPLY_TIMEOUT = 10.0
_STABLE_AFTER = 10.0
_MAX_UNREAD = 20_000


class BrokerConfig(Section):
    url: str = "mqtt://127.0.0.1:1883"
    ca_file: ReadableFile | None = None
    cert_file: ReadableFile | None = None
    key_file: ReadableFile | None = None
    username: str | None = None
    password_file: ReadableFile | None = None

    @field_validator("url")
    @classmethod
    def _is_mqtt(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.username or parts.password:
            raise ValueError("must hold no credentials; use username and password_file")
        if parts.scheme not in _PORTS or not parts.hostname or parts.port == 0:
            raise ValueError(f"must look like mqtt://host:1883 or mqtts://host:8883, not {url!r}")
        return url

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.ca_file or self.cert_file) and self.address.scheme != "mqtts":
            raise ValueError("ca_file and cert_file need an mqtts:// url")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        if self.password_file and not self.username:
            raise ValueError("password_file needs username")
        try:
            self.tls_context()
        except ssl.SSLError as error:
            raise ValueError(f"ca_file, cert_file or key_file is not usable PEM: {error}") from None
        return self

    @property
    def address(self) -> SplitResult:
        return urlsplit(self.url)

    def tls_context(self) -> ssl.SSLContext | None:
        if self.address.scheme != "mqtts":
            return None
        context = ssl.create_default_context(cafile=self.ca_file)
        if self.cert_file:
            context.load_cert_chain(self.cert_file, self.key_file)
        return context


@dataclass(frozen=True, slots=True)
class Delivery:
    topic: str
    payload: bytes
    retained: bool


class LinkDown(Exception):
    """The connection is of no more use. A conversation that raises it gets a new one."""


class _Client(aiomqtt.Client):
    """The two places where we reach into the library."""

    async def _misc_loop(self) -> None:
        # The library looks at its keepalive every second, which is most of what an idle agent would cost.
        while not self._client.loop_misc():  # noqa: ASYNC110 - it is a timer
            await asyncio.sleep(_KEEPALIVE / 4)

    def drop_socket(self) -> None:
        """The library leaves the socket of a failed attempt open, and a thawed broker would then take it for us."""
        self._client._sock_close()


class Connection:
    """One connection, for as long as it lasts. Delivery is at most once: the protocol notices and repairs a loss."""

    def __init__(self, client: aiomqtt.Client) -> None:
        self._client = client

    async def publish(self, topic: str, payload: bytes) -> None:
        try:
            with _cancellable():
                await self._client.publish(topic, payload)
        except aiomqtt.MqttError as error:
            raise LinkDown(describe(error)) from None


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
        self.url = config.url
        self.problem: str | None = "not connected yet"
        """Why there is no connection, or None while there is one."""
        self._config = config
        self._client_id = client_id
        self._subscriptions = subscriptions
        self._will = aiomqtt.Will(*will) if will else None
        self._backoff = Backoff(first=1.0, longest=longest_delay)

    async def run(
        self, converse: Callable[[Connection], Awaitable[None]], receive: Callable[[Delivery], None]
    ) -> NoReturn:
        """Connect, subscribe and run `converse` until the connection drops; then do it again, for ever.

        Cancelling disconnects cleanly, so the broker publishes no Last Will.
        """
        loop = asyncio.get_running_loop()
        while True:
            began = loop.time()
            try:
                await self._connect_once(converse, receive)
            except* (aiomqtt.MqttError, OSError, ConfigError, LinkDown) as errors:
                self._note(describe(errors))
            # The client library can turn a cancellation into an error of its own while it disconnects.
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError
            if loop.time() - began > _STABLE_AFTER + _REPLY_TIMEOUT:
                self._backoff.reset()
            await asyncio.sleep(self._backoff.next_delay())

    async def _connect_once(
        self, converse: Callable[[Connection], Awaitable[None]], receive: Callable[[Delivery], None]
    ) -> None:
        async with contextlib.AsyncExitStack() as stack:
            client = self._new_client()
            stack.callback(client.drop_socket)
            with _cancellable():
                await stack.enter_async_context(client)
                await client.subscribe([(topic, 0) for topic in self._subscriptions])
            self.problem = None
            log.info("connected to the broker at %s", self.url)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(_deliver(client, receive))
                await converse(Connection(client))

    def _new_client(self) -> _Client:
        # A client cannot be reused after a drop, and a new one picks up rotated certificates and passwords.
        config, address = self._config, self._config.address
        return _Client(
            address.hostname or "",
            address.port or _PORTS[address.scheme],
            identifier=self._client_id,
            username=config.username,
            password=read_secret(config.password_file) if config.password_file else None,
            tls_context=config.tls_context(),
            will=self._will,
            clean_session=True,
            keepalive=_KEEPALIVE,
            timeout=_REPLY_TIMEOUT,
            max_queued_incoming_messages=_MAX_UNREAD,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        )

    def _note(self, problem: str) -> None:
        if problem != self.problem:
            log.warning("no connection to the broker at %s: %s; retrying", self.url, problem)
        self.problem = problem


@contextlib.contextmanager
def _cancellable() -> Iterator[None]:
    """On Python 3.11 the client library loses a cancellation that arrives together with the reply that it awaits."""
    task = asyncio.current_task()
    assert task
    before = task.cancelling()
    yield
    if task.cancelling() > before:
        raise asyncio.CancelledError


async def _deliver(client: aiomqtt.Client, receive: Callable[[Delivery], None]) -> None:
    try:
        async for message in client.messages:
            receive(Delivery(message.topic.value, bytes(message.payload), message.retain))
    except aiomqtt.MqttError:
        raise LinkDown("the connection was lost") from None
