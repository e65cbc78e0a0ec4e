"""Requests to the API server. Replies stay plain JSON."""

import asyncio
import contextlib
import functools
import socket
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from http import HTTPStatus
from typing import Any

import aiohttp
from pydantic_core import from_json

from nodeward_common.masking import mask
from nodeward_common.text import describe, one_line
from nodeward_controller.bulk import parse_json
from nodeward_controller.schedulers.base import SchedulerError
from nodeward_controller.schedulers.kubernetes.config import KubernetesConfig
from nodeward_controller.schedulers.kubernetes.login import Logins

Json = dict[str, Any]

_TIMEOUT = 15.0
_CONNECTIONS = 96
_READS_AT_ONCE = 16
"""With the limits on evictions and on patches, this leaves a connection for a cordon at all times."""
_WATCH_SECONDS = 120
_RESEND_FOR_MS = 5000
_LONGEST_LINE = 4 * 1024 * 1024  # etcd takes objects of up to 1.5 MiB


class ApiError(SchedulerError):
    """The server answered, and the answer was no."""

    def __init__(self, code: int, status: Json, retry_after: float = 0.0) -> None:
        self.code = code
        self.message = one_line(str(status.get("message", "")), 500)
        self.details: Json = status.get("details") or {}
        super().__init__(f"the API server answered {code}: {self.message}".removesuffix(": "), retry_after=retry_after)

    def cause(self, reason: str) -> str | None:
        causes = self.details.get("causes") or ()
        return next((one_line(cause.get("message", "")) for cause in causes if cause.get("reason") == reason), None)


class Api:
    def __init__(self, config: KubernetesConfig) -> None:
        self._logins = Logins(config)
        self._reads = asyncio.Semaphore(_READS_AT_ONCE)
        self._warm = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=_CONNECTIONS, socket_factory=_impatient_socket)
        )
        # A new connection each time. Watches hold theirs, and must not take the warm ones that writes use.
        self._fresh = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, force_close=True, socket_factory=_impatient_socket),
            read_bufsize=_LONGEST_LINE,
        )

    async def close(self) -> None:
        await self._warm.close()
        await self._fresh.close()

    async def get(self, path: str, params: Mapping[str, str] | None = None, *, queued: bool = True) -> Json:
        async with self._reads if queued else contextlib.nullcontext():
            return await self._call("GET", path, params=params)

    async def list_unpaged(self, path: str, params: Mapping[str, str]) -> list[Json]:
        """From the API server's cache, which costs it little but gives all in one reply. A thread parses that."""
        query, timeout = {**params, "resourceVersion": "0"}, aiohttp.ClientTimeout(total=_TIMEOUT)
        async with self._reads, self._request(self._warm, "GET", path, timeout, params=query) as reply:
            body = await reply.read()
        return (await asyncio.to_thread(_parse, body, parse_json)).get("items") or []

    async def post(self, path: str, body: Json) -> Json:
        return await self._call("POST", path, json=body)

    async def delete(self, path: str, options: Json) -> Json:
        return await self._call("DELETE", path, json=options)

    async def patch(self, path: str, body: Json, *, strategic: bool = False) -> Json:
        kind = "strategic-merge-patch" if strategic else "merge-patch"
        return await self._call("PATCH", path, json=body, headers={"Content-Type": f"application/{kind}+json"})

    async def ping(self, path: str, timeout: float) -> None:
        async with self._request(self._warm, "GET", path, aiohttp.ClientTimeout(total=timeout)) as reply:
            await reply.read()

    @contextlib.asynccontextmanager
    async def watch(self, path: str, params: Mapping[str, str]) -> AsyncIterator[AsyncIterator[tuple[str, Json]]]:
        """Once the server has accepted the watch, gives each event's type and object until it ends or is cut."""
        query = {**params, "watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(_WATCH_SECONDS)}
        timeout = aiohttp.ClientTimeout(total=_WATCH_SECONDS + _TIMEOUT, connect=_TIMEOUT)
        async with (
            self._request(self._fresh, "GET", path, timeout, params=query) as reply,
            contextlib.aclosing(_events_in(reply)) as events,
        ):
            yield events

    async def _call(self, method: str, path: str, **arguments: Any) -> Json:
        timeout = aiohttp.ClientTimeout(total=_TIMEOUT)
        async with self._request(self._warm, method, path, timeout, **arguments) as reply:
            return _parse(await reply.read())

    @contextlib.asynccontextmanager
    async def _request(
        self,
        session: aiohttp.ClientSession,
        method: str,
        path: str,
        timeout: aiohttp.ClientTimeout,
        headers: Mapping[str, str] | None = None,
        **arguments: Any,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        for last_try in (False, True):
            login = await self._logins.current()
            options = {
                "headers": [*login.headers, *(headers or {}).items()],
                "ssl": login.tls,
                "server_hostname": login.context.cluster.tls_server_name,
                "proxy": login.proxy,
                "allow_redirects": False,
                "timeout": timeout,
            }
            try:
                async with await self._send(session, method, login.server + path, **options, **arguments) as reply:
                    if reply.status < HTTPStatus.MULTIPLE_CHOICES:
                        yield reply
                        return
                    error = await _error_in(reply)
            except (aiohttp.ClientError, TimeoutError) as failure:
                if isinstance(failure, aiohttp.ClientSSLError):
                    self._logins.forget(login)  # a certificate may have been rotated
                self._logins.doubt(login)
                raise SchedulerError(f"no answer from the API server at {login}: {mask(describe(failure))}") from None
            if error.code == HTTPStatus.FORBIDDEN:
                self._logins.doubt(login)
            if error.code != HTTPStatus.UNAUTHORIZED or last_try:
                raise error
            self._logins.forget(login)

    async def _send(
        self, session: aiohttp.ClientSession, method: str, url: str, **options: Any
    ) -> aiohttp.ClientResponse:
        """A load balancer may have dropped a warm connection while it was idle, which shows only when we use it.

        Any request can be repeated: each write has a precondition or sets a value, but for an Event, which is a note.
        """
        try:
            return await session.request(method, url, **options)
        except aiohttp.ClientConnectionError as error:
            if session is self._fresh or isinstance(error, aiohttp.ClientConnectorError | TimeoutError):
                raise
        return await self._fresh.request(method, url, **options)


def _impatient_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """The kernel would resend a write for minutes after we gave it up, and another controller may lead by then."""
    made = socket.socket(*address[:3])
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _RESEND_FOR_MS)
    return made


async def _events_in(reply: aiohttp.ClientResponse) -> AsyncGenerator[tuple[str, Json], None]:
    """A cut is an ordinary end, even within an event. If the server is away, the next watch will not begin."""
    with contextlib.suppress(aiohttp.ClientPayloadError, aiohttp.ClientConnectionError):
        while (line := await reply.content.readline()).endswith(b"\n"):
            event = _parse(line)
            if event.get("type") == "ERROR":  # it comes inside a 200
                raise ApiError(event["object"].get("code", 500), event["object"])
            yield event["type"], event["object"]


_parse_quickly = functools.partial(from_json, cache_strings="keys")


def _parse(body: bytes, parse: Callable[[bytes], object] = _parse_quickly) -> Json:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(parsed := parse(body), dict):
            return parsed
    raise SchedulerError(f"the API server's reply is cut short or is not JSON: {body[:80]!r}")


async def _error_in(reply: aiohttp.ClientResponse) -> ApiError:
    body = await reply.read()
    try:
        status = _parse(body)
    except SchedulerError:
        status = {"message": body.decode(errors="replace").strip()}
    retry_after = reply.headers.get("Retry-After", "")
    return ApiError(reply.status, status, float(retry_after) if retry_after.isdecimal() else 0.0)
