"""All the clusters: those that the config adopts, and those that `apply` makes and `delete` ends."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import AbstractAsyncContextManager

from nodeward_common.config import ConfigError
from nodeward_common.orders import Apply
from nodeward_common.resources import Preview
from nodeward_common.text import count, some
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.editing import Ticket
from nodeward_controller.model.errors import Invalid
from nodeward_controller.model.intent import Phase
from nodeward_controller.model.operations import Operation
from nodeward_controller.operations.steward import Steward
from nodeward_controller.store.changes import Changes
from nodeward_controller.store.database import StoreError
from nodeward_controller.store.store import Store

Opener = Callable[[str, str | None], AbstractAsyncContextManager[Steward]]
"""Takes a cluster's name, and its provider's unless the config adopts it."""


class Estate:
    _tasks: asyncio.TaskGroup

    def __init__(self, store: Store, clusters: dict[str, Cluster], opener: Opener, providers: Collection[str]) -> None:
        """`clusters` is kept up to date for the feed."""
        self.stewards: dict[str, Steward] = {}
        self._store = store
        self._clusters = clusters
        self._open = opener
        self._providers = providers
        self._keepers: dict[str, asyncio.Task[None]] = {}
        self._founding = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def running(self, adopted: Collection[str]) -> AsyncIterator[None]:
        provisioned = {}
        for name, intent in (await self._store.cluster_intents()).items():
            if intent.phase is Phase.DELETED:
                await self._store.commit(Changes(dropped_clusters={name}))
            elif intent.phase is not Phase.ADOPTED:
                if name in adopted:
                    raise ConfigError(f"clusters.{name}: a cluster of that name was made by `nodeward apply`")
                if intent.provider not in self._providers:
                    raise ConfigError(f"providers.{intent.provider}: is required, as it has the machines of {name}")
                provisioned[name] = intent.provider
        async with asyncio.TaskGroup() as self._tasks:
            for name, provider in (dict.fromkeys(adopted) | provisioned).items():
                self._register(await self._start(name, provider))
            yield

    def status_line(self) -> str:
        clusters = self._clusters.values()
        lines = (f"{each.name}: {each.verdict().status}, {count(len(each.nodes), 'node')}" for each in clusters)
        return "; ".join(lines) or "no cluster yet"

    async def apply(self, order: Apply, actor: str, ticket: Ticket | None = None) -> Operation | Preview:
        document = order.document
        if document.provider not in self._providers:
            known = f"the controller has {some(self._providers)}" if self._providers else "the controller has none"
            raise Invalid(f"provider: there is no provider {document.provider!r}; {known}")
        async with self._founding:
            if document.name not in self.stewards:
                return await self._found(order, actor, ticket)
        steward = self.stewards[document.name]
        wanted = {pool.name: pool.count for pool in document.pools}
        shrinking = [
            name for name, spec in steward.cluster.intent.pools.items() if 0 < wanted.get(name, 0) < spec.count
        ]
        return await steward.reshape(
            lambda it: it.apply(order, is_new=False), order, actor, ticket, shrinking=shrinking
        )

    async def _found(self, order: Apply, actor: str, ticket: Ticket | None) -> Operation | Preview:
        name, provider = order.document.name, order.document.provider
        if earlier := self._keepers.get(name):  # a deleted cluster of this name is still dropping its records
            await asyncio.wait([earlier])
        if order.dry_run:
            async with self._open(name, provider) as steward:
                return await steward.reshape(lambda it: it.apply(order, is_new=True), order, actor)
        steward = await self._start(name, provider)
        try:
            outcome = await steward.reshape(lambda it: it.apply(order, is_new=True), order, actor, ticket)
        except Exception:
            self._keepers[name].cancel()
            raise
        self._register(steward)
        return outcome

    async def _start(self, name: str, provider: str | None) -> Steward:
        resources = contextlib.AsyncExitStack()
        steward = await resources.enter_async_context(self._open(name, provider))
        self._keepers[name] = self._tasks.create_task(self._keep(steward, resources))
        return steward

    def _register(self, steward: Steward) -> None:
        self.stewards[steward.cluster.name], self._clusters[steward.cluster.name] = steward, steward.cluster

    async def _keep(self, steward: Steward, resources: contextlib.AsyncExitStack) -> None:
        """Run a cluster until it is deleted, then drop its records. Its events and operations remain."""
        name, deleted = steward.cluster.name, asyncio.Event()

        def notice_deletion(_operation: Operation) -> None:
            if steward.cluster.intent.phase is Phase.DELETED and not deleted.is_set():
                del self.stewards[name], self._clusters[name]
                deleted.set()

        steward.editor.operation_listeners.append(notice_deletion)
        async with resources, asyncio.TaskGroup() as tasks:
            running = tasks.create_task(steward.run())
            await deleted.wait()
            running.cancel()
        while True:
            with contextlib.suppress(StoreError):
                return await self._store.commit(Changes(dropped_clusters={name}))
            await asyncio.sleep(1.0)
