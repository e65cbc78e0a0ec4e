"""All the clusters: those that the config adopts, and those that `apply` makes and `delete` ends."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import AbstractAsyncContextManager
from functools import partial

from nodeward_common.api.orders import Apply
from nodeward_common.api.resources import Preview
from nodeward_common.config import ConfigError
from nodeward_common.text import count, some
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.manager.cluster_manager import ClusterManager, IdempotencyKey
from nodeward_controller.model.errors import Invalid, Refused
from nodeward_controller.model.intent import ClusterIntent, Phase
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.reasons import Code
from nodeward_controller.model.server import leases
from nodeward_controller.operations import pool_orders
from nodeward_controller.operations.workflows import apply
from nodeward_controller.store.changes import Changes
from nodeward_controller.store.database import StoreError, with_retries
from nodeward_controller.store.store import Store

Opener = Callable[[str, str | None], AbstractAsyncContextManager[ClusterManager]]
"""Takes a cluster's name, and its provider's unless the config adopts it."""


class Founding(Code):
    NAME_IN_USE = "there is a cluster named {cluster} already, which another controller leads"


class ClusterRegistry:
    _tasks: asyncio.TaskGroup

    def __init__(
        self,
        store: Store,
        clusters: dict[str, Cluster],
        opener: Opener,
        adopted: Mapping[str, str | None],
        providers: Collection[str],
    ) -> None:
        """`clusters` is kept up to date for the feed. `adopted` has the config's clusters, each with its provider."""
        self.managers: dict[str, ClusterManager] = {}
        """Of the clusters that this controller leads."""
        self.led: set[str] = set()
        """The charges whose clusters run here."""
        self._store = store
        self._clusters = clusters
        self._open = opener
        self._adopted = adopted
        self._providers = providers
        self._made: Mapping[str, ClusterIntent] = {}
        self._keepers: dict[str, tuple[str, asyncio.Task[None]]] = {}
        self._founding = asyncio.Lock()

    @property
    def charges(self) -> frozenset[str]:
        of_adopted = (leases.charge_of(*each) for each in self._adopted.items())
        return frozenset([*of_adopted, *map(leases.charge_of_provider, self._providers)])

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self.read_clusters()
        for name, intent in self._made.items():
            if intent.phase is not Phase.DELETED and name in self._adopted:
                raise ConfigError(f"clusters.{name}: a cluster of that name was made by `nodeward apply`")
            if intent.phase is not Phase.DELETED and intent.provider not in self._providers:
                raise ConfigError(f"providers.{intent.provider}: is required, as it has the machines of {name}")
        async with asyncio.TaskGroup() as self._tasks:
            yield

    async def read_clusters(self) -> None:
        """Learn of those that `apply` has made, here or on another controller."""
        intents = await self._store.cluster_intents()
        self._made = {name: intent for name, intent in intents.items() if intent.phase is not Phase.ADOPTED}

    def names(self) -> list[str]:
        """Of all clusters, whoever leads them."""
        made = (name for name, intent in self._made.items() if intent.phase is not Phase.DELETED)
        return sorted({*self._adopted, *made, *self.managers})

    def knows(self, cluster: str) -> bool:
        return cluster in self._adopted or cluster in self._made

    async def provider_of(self, cluster: str) -> str | None:
        if cluster in self._adopted:
            return self._adopted[cluster]
        if cluster not in self.managers:
            await self.read_clusters()
        intent = self.managers[cluster].cluster.intent if cluster in self.managers else self._made.get(cluster)
        return intent.provider if intent else None

    async def take_up(self, charge: str) -> list[Cluster]:
        """Start its clusters from what is stored. After an error, calling again starts the rest."""
        await self.read_clusters()
        wanted: dict[str, str | None] = {}
        for name, intent in self._made.items():
            belongs = charge == leases.charge_of(name, intent.provider)
            if intent.phase is Phase.DELETED and (name in self._adopted or belongs):
                await self._store.commit(Changes(dropped_clusters={name}))
            elif belongs:
                wanted[name] = intent.provider
        wanted |= {name: None for name, its in self._adopted.items() if charge == leases.charge_of(name, its)}
        for name, provider in wanted.items():
            if name not in self.managers:
                self._register(await self._start(name, provider, charge))
        self.led.add(charge)
        return [self._clusters[name] for name in wanted if name in self._clusters]

    def is_busy(self, charge: str) -> bool:
        managers = (self.managers[name] for name in self._kept(charge) if name in self.managers)
        return self._founding.locked() or any(manager.cluster.operations for manager in managers)

    async def lay_down(self, charge: str) -> None:
        """Stop its clusters, and store all that is noted of them."""
        self.led.remove(charge)
        keepers = [self._keepers.pop(name)[1] for name in self._kept(charge)]
        for keeper in keepers:
            keeper.cancel()
        await asyncio.gather(*keepers, return_exceptions=True)
        await self._store.commit(Changes())

    def count_nodes(self) -> int:
        return sum(len(cluster.nodes) for cluster in self._clusters.values())

    def status_line(self) -> str:
        clusters = self._clusters.values()
        lines = (f"{each.name}: {each.verdict().status}, {count(len(each.nodes), 'node')}" for each in clusters)
        return "; ".join(lines) or "no cluster yet"

    async def apply(self, order: Apply, actor: str, key: IdempotencyKey | None = None) -> Operation | Preview:
        document = order.document
        if document.provider not in self._providers:
            known = f"the controller has {some(self._providers)}" if self._providers else "the controller has none"
            raise Invalid(f"provider: there is no provider {document.provider!r}; {known}")
        async with self._founding:
            if document.name not in self.managers:
                async with self._claim(document.name, document.provider):
                    return await self._found(order, actor, key)
        manager = self.managers[document.name]
        busy = await pool_orders.busy_nodes(manager.cluster, {pool.name: pool.count for pool in document.pools})
        return await manager.submit(lambda draft: apply.submit(draft, order, actor, busy=busy), order, key)

    @contextlib.asynccontextmanager
    async def _claim(self, name: str, provider: str) -> AsyncIterator[None]:
        """Hold a new cluster's name against the leaders of other providers."""
        charge = leases.charge_of_provider(provider)
        if charge not in self.led:  # its name was another provider's a moment ago
            raise StoreError(f"this controller does not lead {charge} just now; try again")
        if earlier := self._keepers.get(name):  # a deleted cluster of this name is still dropping its records
            await asyncio.wait([earlier[1]])
        async with self._store.alone(f"cluster {name}"):
            await self.read_clusters()
            if self.knows(name):
                raise Refused(Founding.NAME_IN_USE(cluster=name))
            yield

    async def _found(self, order: Apply, actor: str, key: IdempotencyKey | None) -> Operation | Preview:
        name, provider = order.document.name, order.document.provider
        create = partial(apply.submit, order=order, actor=actor, is_new=True)
        if order.dry_run:
            async with self._open(name, provider) as manager:
                return await manager.submit(create, order)
        manager = await self._start(name, provider, leases.charge_of_provider(provider))
        try:
            outcome = await manager.submit(create, order, key)
        except Exception:
            self._keepers[name][1].cancel()
            raise
        self._register(manager)
        return outcome

    def _kept(self, charge: str) -> list[str]:
        return [name for name, (its_charge, _) in self._keepers.items() if its_charge == charge]

    async def _start(self, name: str, provider: str | None, charge: str) -> ClusterManager:
        resources = contextlib.AsyncExitStack()
        manager = await resources.enter_async_context(self._open(name, provider))
        self._keepers[name] = charge, self._tasks.create_task(self._keep(manager, resources))
        return manager

    def _register(self, manager: ClusterManager) -> None:
        self.managers[manager.cluster.name], self._clusters[manager.cluster.name] = manager, manager.cluster

    def _unregister(self, manager: ClusterManager) -> None:
        if self.managers.get(name := manager.cluster.name) is manager:
            del self.managers[name], self._clusters[name]

    async def _keep(self, manager: ClusterManager, resources: contextlib.AsyncExitStack) -> None:
        """Run a cluster until it is deleted, then drop its records. Its events and operations remain."""
        name, deleted = manager.cluster.name, asyncio.Event()

        def notice_deletion(_operation: Operation) -> None:
            if manager.cluster.intent.phase is Phase.DELETED:
                self._unregister(manager)
                deleted.set()

        manager.editor.operation_listeners.append(notice_deletion)
        resources.callback(self._unregister, manager)
        async with resources, asyncio.TaskGroup() as tasks:
            running = tasks.create_task(manager.run())
            await deleted.wait()
            running.cancel()
        await self._drop(name)

    @with_retries
    async def _drop(self, name: str) -> None:
        await self._store.commit(Changes(dropped_clusters={name}))
