"""The MQTT client library, mended and sped up. This is the only place where we reach into it."""

import asyncio
import contextlib
import logging
import ssl
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import aiomqtt

from nodeward_common.mqtt.link_advice import hung_up

_RETAIN_BIT = 0b001
_PUBLISH = 0x30
_UNTOLD = 0  # in place of a command, so that the library tells nobody when the packet is out
_BUFFER = 64 * 1024
_MESSAGES_AT_ONCE = 256
_BYTES_AT_ONCE = 3 * _BUFFER  # or reports would make turns so long that the database could not keep up with them
_BUSY_AFTER = 50  # messages in a row, each soon after the last
_SOON = 0.01
_NAP = 0.02


class Delivery(NamedTuple):
    topic: str
    payload: bytes
    retained: bool


class LinkDown(Exception):
    """The connection is of no more use. A conversation that raises it gets a new one."""


class SocketErrors(logging.Logger):
    """The library tells why a socket failed only to its logger, and under TLS 1.3 a refused certificate is that."""

    latest: OSError | None = None

    def log(self, level: int, msg: object, *args: object, **_: Any) -> None:
        if level == logging.ERROR and args and isinstance(args[0], OSError):
            self.latest = args[0]


class MqttClient(aiomqtt.Client):
    _logger: SocketErrors

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._inbox: list[Delivery] = []
        self._news = asyncio.Event()
        self._disconnected.add_done_callback(self._note_end)
        self._read_at, self._streak, self._bytes_read = 0.0, 0, 0
        self._buffer, self._at, self._recv = b"", 0, self._client._sock_recv
        self._client._sock_recv = self._recv_buffered  # type: ignore[method-assign, assignment]

    async def deliveries(self) -> list[Delivery]:
        """All that have arrived. The library's own queue would cost more than everything else that a message does."""
        await self._news.wait()
        self._news.clear()
        if self._disconnected.done():
            raise LinkDown("the connection was lost")
        taken, self._inbox = self._inbox, []
        return taken

    def send(self, topic: str, payload: bytes) -> None:
        """Those of one turn go out in one system call. The library's own way costs more than making a message."""
        client, name = self._client, topic.encode()
        if client.socket() is None:
            return
        packet = client._pack_remaining_length(bytearray([_PUBLISH]), 2 + len(name) + len(payload))
        packet += b"%b%b%b" % (len(name).to_bytes(2), name, payload)
        queued = client._out_packet
        if queued and (last := queued[-1])["command"] == _UNTOLD and len(last["packet"]) < _BUFFER:
            last["packet"] += packet
            last["to_process"] += len(packet)
            return
        if not queued:  # or a write is due already
            self._loop.call_soon(self._write)
        queued.append(
            {
                "command": _UNTOLD,
                "mid": 0,
                "qos": 0,
                "pos": 0,
                "to_process": len(packet),
                "packet": packet,
                "info": None,
            }
        )

    def _note_end(self, end: asyncio.Future[None]) -> None:
        if not end.cancelled():
            end.exception()  # the library never looks at it, so asyncio would log it as an error, long after
        self._news.set()

    def _recv_buffered(self, size: int) -> bytes:
        """The library would make three system calls for each message."""
        if self._at == len(self._buffer):
            self._buffer, self._at = self._recv(_BUFFER), 0
            self._bytes_read += len(self._buffer)
        data = self._buffer[self._at : self._at + size]
        self._at += len(data)
        return data

    def _take_buffered(self) -> None:
        """We subscribe with QoS 0, so a PUBLISH is just two lengths, a topic and a payload."""
        data, at = self._buffer, self._at
        while at + 3 <= len(data) and data[at] & ~_RETAIN_BIT == _PUBLISH:
            size, body = data[at + 1], at + 2
            if size > 127:  # a second byte of the length, and with a third it is over 16 KiB
                size, body = size - 128 + (data[body] << 7), body + 1
            if size >= 1 << 14 or body + size > len(data):
                break
            payload = body + 2 + int.from_bytes(data[body : body + 2])
            topic = data[body + 2 : payload].decode(errors="replace")
            self._inbox.append(Delivery(topic, data[payload : body + size], data[at] != _PUBLISH))
            at = body + size
        self._at = at

    def _on_message(self, _client: Any, _userdata: Any, message: Any) -> None:
        self._inbox.append(Delivery(message._topic.decode(errors="replace"), bytes(message.payload), message.retain))

    def _on_socket_open(self, client: Any, userdata: Any, sock: Any) -> None:
        super()._on_socket_open(client, userdata, sock)
        self._loop.call_soon_threadsafe(self._watch, sock)  # in place of its reader, which takes one message a turn

    def _watch(self, sock: Any) -> None:
        if sock.fileno() >= 0:
            self._loop.add_reader(sock.fileno(), self._read, sock)

    def _on_socket_register_write(self, client: Any, userdata: Any, sock: Any) -> None:
        def watch() -> None:
            # The library's own does not look whether the socket has closed meanwhile, or all has been written.
            if sock.fileno() >= 0 and client._registered_write:
                self._loop.add_writer(sock.fileno(), self._write)

        self._loop.call_soon_threadsafe(watch)

    def _write(self) -> None:
        with self._ending_on_error():
            self._client.loop_write()

    @contextlib.contextmanager
    def _ending_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._disconnected.done():
                self._disconnected.set_exception(error)

    def _read(self, sock: Any) -> None:
        before, self._bytes_read = len(self._inbox), 0
        with self._ending_on_error():
            while self._read_some(sock) and not self._has_enough():
                pass
            while isinstance(sock, ssl.SSLSocket) and sock.pending():  # decrypted, so no longer seen by the loop
                self._read_some(sock)
        now = self._loop.time()
        self._streak = self._streak + len(self._inbox) - before if now - self._read_at < _SOON else 0
        self._read_at = now
        if self._streak > _BUSY_AFTER and not self._has_enough() and sock.fileno() >= 0:
            self._loop.remove_reader(sock.fileno())  # to wake for each message would double its cost
            self._read_at += _NAP
            self._loop.call_later(_NAP, self._watch, sock)

    def _has_enough(self) -> bool:
        return len(self._inbox) >= _MESSAGES_AT_ONCE or self._bytes_read >= _BYTES_AT_ONCE

    def _read_some(self, sock: Any) -> bool:
        """Returns whether more may be waiting. TLS gives one record at a time, however many have come."""
        before = len(self._inbox)
        self._client.loop_read()
        while self._at < len(self._buffer) and sock.fileno() >= 0:  # the loop would not wake us for these
            self._take_buffered()
            if self._at < len(self._buffer):
                self._client.loop_read()
        if len(self._inbox) > before:
            self._news.set()
        got_all = len(self._buffer) < _BUFFER and not isinstance(sock, ssl.SSLSocket)
        return len(self._inbox) > before and not got_all and sock.fileno() >= 0

    async def _misc_loop(self) -> None:
        # The library looks at its keepalive every second, which is most of what an idle agent would cost.
        while not self._client.loop_misc():  # noqa: ASYNC110 - it is a timer
            await asyncio.sleep(self._keepalive / 4)

    def _on_disconnect(self, *arguments: Any, **keywords: Any) -> None:
        # The library would go on waiting for the greeting or the subscription, and then blame a timeout.
        super()._on_disconnect(*arguments, **keywords)
        error = self._logger.latest
        if not self._connected.done():
            said = isinstance(error, ssl.SSLError) and "ALERT" in (error.reason or "")
            cause = str(error) if said else hung_up(tls=self._client._ssl)
            self._connected.set_exception(aiomqtt.MqttError(cause))
        for reply in self._pending_subscribes.values():
            if not reply.done():
                reply.set_exception(aiomqtt.MqttError("it closed the connection when we subscribed; check its ACL"))

    def drop_socket(self) -> None:
        """The library leaves the socket of a failed attempt open, and a thawed broker would then take it for us."""
        self._client._sock_close()

    async def listen(self, topics: Sequence[str]) -> list[str]:
        """Subscribe, and return the topics that the broker refuses."""
        with cancellable():
            codes = await self.subscribe([(topic, 0) for topic in topics])
        return [topic for topic, code in zip(topics, codes, strict=False) if getattr(code, "is_failure", False)]


@contextlib.contextmanager
def cancellable() -> Iterator[None]:
    """On Python 3.11 the client library loses a cancellation that arrives together with the reply that it awaits."""
    task = asyncio.current_task()
    assert task
    before = task.cancelling()
    yield
    if task.cancelling() > before:
        raise asyncio.CancelledError
