"""Letting any controller answer any request, by passing it on to the one that leads its cluster."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from http import HTTPStatus
from typing import Any, TypeVar

import aiohttp
from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel

from nodeward_common.api.resources import Page
from nodeward_common.text import describe
from nodeward_controller.manager.cluster_registry import ClusterRegistry
from nodeward_controller.manager.leadership import Leadership
from nodeward_controller.model.server.confinement import Confinement
from nodeward_controller.model.server.leases import Member, charge_to_ask
from nodeward_controller.store.store import Store
from nodeward_controller.web.tls import Tls

Item = TypeVar("Item", bound=BaseModel)
Answer = TypeVar("Answer")

RELAYED = "Nodeward-Relayed"

_PASSED_ON = ("Authorization", "Content-Type", "Idempotency-Key")
_PATIENCE = 12.0  # enough for a takeover
_PATIENCE_IF_CUT_OFF = 2.0
_LOOK_EVERY = 0.1


class _NoLeader(Exception):
    """Nothing has been done, so the request can be made again."""


class Relay:
    def __init__(self, leadership: Leadership, registry: ClusterRegistry, store: Store, tls: Tls | None) -> None:
        self.leadership = leadership
        self.lease_store = leadership.lease_store
        self._registry = registry
        self._store = store
        self._tls = tls
        # A new connection each time, so that a failure to connect proves that nothing was sent.
        connector = aiohttp.TCPConnector(force_close=True, limit=0)
        self._session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(sock_connect=3))

    async def close(self) -> None:
        await self._session.close()

    async def to_the_leader(self, request: web.Request, handler: Handler, only: Confinement) -> web.StreamResponse:
        if (charge := await self._charge_of(request, only)) is None:
            return await handler(request)
        body = await request.read()  # first, so that a slow client holds up no hand-over

        async def attempt() -> web.StreamResponse:
            leader = self._leader(charge)
            if leader.id == self.lease_store.me.id:
                with self.leadership.answering(charge):
                    return await handler(request)
            if RELAYED in request.headers:
                raise web.HTTPMisdirectedRequest(text=f"it does not lead {charge}")
            return await self._ask(leader, request.method, str(request.rel_url), request.headers, body)

        return await self._patiently(attempt)

    async def gather(
        self, url: str, headers: Mapping[str, str], model: type[Item], only_cluster: str | None = None
    ) -> list[Item]:
        """A list from every other leader, or one cluster's. It waits out a takeover, lest one seem deleted."""
        page: Any = Page.__class_getitem__(model)

        async def attempt() -> list[Item]:
            charges = (
                filter(None, [await self._charge(only_cluster)])
                if only_cluster
                else self.lease_store.membership.charges
            )
            leaders = {
                leader.id: leader for leader in map(self._leader, charges) if leader.id != self.lease_store.me.id
            }
            items = []
            for leader in leaders.values():
                reply = await self._ask(leader, "GET", url, headers, b"")
                if reply.status != HTTPStatus.OK:
                    raise _NoLeader(f"the controller at {leader.url} answers {reply.status}")
                items += page.model_validate_json(reply.text).items
            return items

        return await self._patiently(attempt)

    async def _charge_of(self, request: web.Request, only: Confinement) -> str | None:
        """None if any controller can answer, if only to say that there is no such thing."""
        path, provider = request.match_info, None
        cluster = None if request.path.endswith("/events/stream") else path.get("cluster")
        if "id" in path and (operation := await self._store.operation(path["id"])):
            cluster = operation.cluster
        if request.path == "/api/v1/apply":
            with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):
                document = json.loads(await request.read())["document"]
                cluster, provider = str(document["name"]), str(document["provider"])
        if cluster is None or not only.has_cluster(cluster):
            return None
        return await self._charge(cluster, None if only.cluster else provider)

    async def _charge(self, cluster: str, provider: str | None = None) -> str | None:
        provider = await self._registry.provider_of(cluster) or provider
        return charge_to_ask(self.lease_store.me, self.lease_store.membership, cluster, provider)

    def _leader(self, charge: str) -> Member:
        if leader := self.leadership.leader(charge):
            return leader
        raise _NoLeader(
            f"no controller leads {charge} just now" if self.lease_store.is_sure else self.lease_store.problem
        )

    async def _patiently(self, attempt: Callable[[], Awaitable[Answer]]) -> Answer:
        clock = asyncio.get_running_loop().time
        began = clock()
        while True:
            try:
                return await attempt()
            except _NoLeader as error:
                if clock() - began > (_PATIENCE if self.lease_store.is_sure else _PATIENCE_IF_CUT_OFF):
                    raise web.HTTPServiceUnavailable(text=str(error), headers={"Retry-After": "2"}) from None
            await asyncio.sleep(_LOOK_EVERY)

    async def _ask(self, leader: Member, method: str, url: str, given: Mapping[str, str], body: bytes) -> web.Response:
        headers = {name: given[name] for name in _PASSED_ON if name in given} | {RELAYED: "1"}
        whose = f"the leading controller, at {leader.url},"
        try:
            ssl = self._tls.for_peers if self._tls else True
            request = self._session.request(method, leader.url + url, headers=headers, data=body, ssl=ssl)
            async with self._while_a_member(leader), request as reply:
                text = await reply.text()
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise _NoLeader(f"{whose} cannot be reached: {describe(error)}") from None
        except (aiohttp.ClientError, TimeoutError):
            if method == "GET":
                raise _NoLeader(f"{whose} does not answer") from None
            raise web.HTTPGatewayTimeout(
                text=f"{whose} gave no answer; see `nodeward op list` for its outcome"
            ) from None
        if reply.status == HTTPStatus.MISDIRECTED_REQUEST:
            raise _NoLeader(f"{whose} says that it does not lead; is `advertise` right in each config?")
        if reply.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.TOO_MANY_REQUESTS):  # a new token takes a moment
            raise _NoLeader(f"{whose} does not know this token; give every controller the same [[tokens]]")
        response = web.Response(text=text, status=reply.status, content_type=reply.content_type)
        if "Content-Encoding" in reply.headers:  # the leader found it worth that
            response.enable_compression()
        return response

    @contextlib.asynccontextmanager
    async def _while_a_member(self, leader: Member) -> AsyncIterator[None]:
        """A frozen controller accepts a request, and never answers."""

        async def watch() -> None:
            while leader.id in self.lease_store.membership.members and self.lease_store.is_sure:  # noqa: ASYNC110 - nothing signals it
                await asyncio.sleep(_LOOK_EVERY)
            timeout.reschedule(0)

        async with asyncio.timeout(None) as timeout:
            watching = asyncio.create_task(watch())
            try:
                yield
            finally:
                watching.cancel()
