"""A route as data: the server checks requests against it, and the OpenAPI document is made from it."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar, get_type_hints

from pydantic import BaseModel

from nodeward_common.config import Section
from nodeward_controller.clock import Clock
from nodeward_controller.config import ControllerConfig
from nodeward_controller.enrollment.revocations import Revocations
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.fleet.view import ClusterView
from nodeward_controller.ingest.feed import Feed
from nodeward_controller.manager.cluster_manager import ClusterManager
from nodeward_controller.manager.cluster_registry import ClusterRegistry
from nodeward_controller.model.nodes import selection
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.server.confinement import Confinement, Scope
from nodeward_controller.operations import pool_limits
from nodeward_controller.store.store import Store
from nodeward_controller.web.auth import Caller, Role, Tokens
from nodeward_controller.web.certificate_watch import CertificateWatch
from nodeward_controller.web.config_file import ConfigFile
from nodeward_controller.web.event_streams import EventStreams
from nodeward_controller.web.relay import RELAYED, Relay
from nodeward_controller.web.tls import Tls
from nodeward_controller.web.webhooks.notifier import Webhooks

if TYPE_CHECKING:
    from nodeward_controller.enrollment.enroller import Enroller

Input = TypeVar("Input", bound=BaseModel)
Result = TypeVar("Result")
Resource = TypeVar("Resource", bound=BaseModel)


@dataclass(frozen=True, slots=True)
class Backend:
    registry: ClusterRegistry
    store: Store
    feed: Feed
    config_file: ConfigFile
    clock: Clock
    tokens: Tokens
    tls: Tls | None
    webhooks: Webhooks
    relay: Relay | None
    """Where other controllers lead some of the clusters."""
    event_streams: EventStreams
    revocations: Revocations
    enroller: "Enroller | None"
    certificate_watch: CertificateWatch
    examining: asyncio.Lock = field(default_factory=asyncio.Lock)
    keyed_requests: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def config(self) -> ControllerConfig:
        return self.config_file.running

    @property
    def managers(self) -> Mapping[str, ClusterManager]:
        return self.registry.managers

    @property
    def may_have_several_clusters(self) -> bool:
        """Another controller's config may have clusters and providers that ours lacks."""
        return len(self.registry.names()) != 1 or bool(
            self.relay and len(self.relay.lease_store.membership.charges) > 1
        )

    def live_operation(self, operation_id: str) -> Operation | None:
        found = (manager.cluster.operations.get(operation_id) for manager in self.managers.values())
        return next(filter(None, found), None)

    async def operation(self, operation_id: str) -> Operation | None:
        return self.live_operation(operation_id) or await self.store.operation(operation_id)


@dataclass(frozen=True, slots=True)
class Call(Generic[Input]):
    backend: Backend
    caller: Caller
    path: Mapping[str, str]
    input: Input
    """The query of a GET, or the body of a POST."""
    url: str
    headers: Mapping[str, str]
    address: str = ""
    """Where the connection comes from. No header can change it."""

    @property
    def idempotency_key(self) -> str | None:
        return self.headers.get("Idempotency-Key")

    @property
    def is_relayed(self) -> bool:
        """Whether another controller asks, for just our part of the answer."""
        return RELAYED in self.headers

    async def from_other_leaders(self, model: type[Resource], query: str = "") -> list[Resource]:
        relay = self.backend.relay
        if not relay or self.is_relayed:
            return []
        return await relay.gather(f"{self.url}?{query}", self.headers, model, self.confinement.cluster)

    @property
    def actor(self) -> str:
        return self.caller.name

    @property
    def manager(self) -> ClusterManager:
        name = self.path["cluster"]
        if name not in self.backend.managers:
            raise selection.unknown("cluster", [name], self.backend.managers)
        return self.backend.managers[name]

    @property
    def confinement(self) -> Confinement:
        return self.caller.confinement

    @property
    def managers(self) -> dict[str, ClusterManager]:
        """Of the caller's clusters that this controller leads."""
        return {name: each for name, each in self.backend.managers.items() if self.confinement.has_cluster(name)}

    @property
    def view(self) -> ClusterView:
        return ClusterView(self.manager.cluster, self.confinement.pool)

    @property
    def node(self) -> Node:
        return self.view.node(self.path["node"])

    def sees(self, operation: Operation) -> bool:
        return self.confinement.has(operation.cluster, operation.in_pool)

    async def operation(self) -> Operation:
        if (found := await self.backend.operation(self.path["id"])) and self.sees(found):
            return found
        raise selection.unknown("operation", [self.path["id"]], ())

    def confined(self, change: Callable[[Draft], Awaitable[Result]]) -> Callable[[Draft], Awaitable[Result]]:
        """The same change, which fails whole if it reaches beyond the caller's pool."""

        async def checked(draft: Draft) -> Result:
            result = await change(draft)
            if self.confinement.pool:
                await pool_limits.require_within(draft, self.confinement.pool)
            return result

        return checked


@dataclass(frozen=True, slots=True)
class Stream:
    """An answer in server-sent events."""

    chunks: AsyncGenerator[str, None]


Handler = Callable[[Call[Any]], Awaitable[BaseModel | Stream]]
AnyHandler = TypeVar("AnyHandler", bound=Handler)


@dataclass(frozen=True, slots=True)
class Route:
    method: str
    path: str
    role: Role
    scope: Scope
    """A token that is confined more narrowly is refused. The server checks only the path's cluster and pool."""
    handler: Handler

    @property
    def input(self) -> type[BaseModel]:
        model: type[BaseModel] = get_type_hints(self.handler)["call"].__args__[0]
        return model

    @property
    def output(self) -> Any:
        return get_type_hints(self.handler)["return"]


class Routes(list[Route]):
    def get(
        self, path: str, role: Role = Role.VIEWER, scope: Scope = Scope.EVERYTHING
    ) -> Callable[[AnyHandler], AnyHandler]:
        return self._adding("GET", [path], role, scope)

    def post(
        self, *paths: str, role: Role = Role.OPERATOR, scope: Scope = Scope.EVERYTHING
    ) -> Callable[[AnyHandler], AnyHandler]:
        return self._adding("POST", paths, role, scope)

    def _adding(
        self, method: str, paths: Sequence[str], role: Role, scope: Scope
    ) -> Callable[[AnyHandler], AnyHandler]:
        def add(handler: AnyHandler) -> AnyHandler:
            self.extend(Route(method, f"/api/v1{path}", role, scope, handler) for path in paths)
            return handler

        return add


class Nothing(Section):
    pass
