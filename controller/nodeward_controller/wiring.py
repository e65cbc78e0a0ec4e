"""From a cluster's config to its manager, with its schedulers and its provider."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from typing import Protocol

from nodeward_common.config import ConfigError
from nodeward_common.selectors import Selector
from nodeward_controller.clock import Clock
from nodeward_controller.config import ClusterConfig, ControllerConfig, ProviderConfig
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.ingest.feed import Feed
from nodeward_controller.manager.cluster_manager import ClusterManager, ClusterOptions
from nodeward_controller.model.nodes.racks import Racks
from nodeward_controller.providers.base import ProviderSpec
from nodeward_controller.providers.command import ExecProvider
from nodeward_controller.providers.inventory import InventoryProvider
from nodeward_controller.schedulers.base import Scheduler
from nodeward_controller.schedulers.kubernetes.api import Api
from nodeward_controller.schedulers.kubernetes.pods import SlurmPods
from nodeward_controller.schedulers.kubernetes.scheduler import KubernetesScheduler
from nodeward_controller.schedulers.kubernetes.sunk import SunkResource
from nodeward_controller.schedulers.slurm.factory import connect
from nodeward_controller.schedulers.slurm.hosted import HostedSlurmScheduler
from nodeward_controller.schedulers.slurm.scheduler import SlurmScheduler
from nodeward_controller.store.lease_store import LeaseStore
from nodeward_controller.store.store import Store, StoredLedger


class Simulation(Protocol):
    """The demo's stand-ins for a provider, and for each cluster's schedulers."""

    spec: ProviderSpec

    def scheduler(self, cluster: str) -> Scheduler: ...


class Wiring:
    def __init__(
        self,
        config: ControllerConfig,
        store: Store,
        feed: Feed,
        clock: Clock,
        simulation: Simulation | None,
        lease_store: LeaseStore | None = None,
    ) -> None:
        self._lease_store = lease_store
        self._config = config
        self._store = store
        self._feed = feed
        self._clock = clock
        self._simulation = simulation
        self._configuring = asyncio.Lock()
        self._opened: dict[Cluster, str | None] = {}
        self.providers: Mapping[str, ProviderSpec] = (
            {simulation.spec.name: simulation.spec}
            if simulation
            else {name: self._provider(name, each) for name, each in config.providers.items()}
        )

    @contextlib.asynccontextmanager
    async def open(self, name: str, provider: str | None) -> AsyncIterator[ClusterManager]:
        config = self._config.of_cluster(name, provider)
        if self._simulation:
            spec: ProviderSpec | None = self._simulation.spec
        else:
            spec = self.providers.get(provider or config.provider or "")
        async with contextlib.AsyncExitStack() as stack:
            if api := Api(config.kubernetes) if config.kubernetes else None:
                stack.push_async_callback(api.close)
            schedulers = (
                [self._simulation.scheduler(name)] if self._simulation else self._schedulers(config, api, stack)
            )
            sunk = SunkResource(api, config.sunk) if api else None
            sources = [table.connect() for table in config.sources.values()]
            for source in sources:
                stack.push_async_callback(source.close)
            cluster = Cluster(name, schedulers, config.automation, {}, self._store, self._clock, spec, sunk, sources)
            cluster.is_revoked = lambda agent: self._feed.is_revoked((name, agent))
            self._opened[cluster] = provider
            stack.callback(self._opened.pop, cluster)
            await self._configure(cluster, provider)
            if self._lease_store:
                cluster.fence = self._lease_store.while_sure
            saved = await cluster.restore()
            if saved.intent.pools and saved.intent.provider != (spec.name if spec else None):
                raise ConfigError(f"clusters.{name}.provider: must be {saved.intent.provider}, which has its machines")
            options = ClusterOptions(
                publish_verdicts=config.kubernetes.publish_condition if config.kubernetes else None,
                meter=saved.meter,
            )
            manager = ClusterManager(cluster, self._store, self._feed.send, options)
            await manager.restore()
            yield manager

    async def reconfigure(self, config: ControllerConfig) -> None:
        """It differs from the last only in reloadable keys."""
        self._config = config
        for cluster, provider in list(self._opened.items()):
            await self._configure(cluster, provider)

    async def _configure(self, cluster: Cluster, provider: str | None) -> None:
        async with self._configuring:  # or a config could overtake a later one
            config = self._config.of_cluster(cluster.name, provider)
            pools = await asyncio.to_thread(config.pool_of_each_node) if config.pools else {}
            racks = await asyncio.to_thread(config.rack_of_each_node) if config.racks else {}
            cluster.power = config.power
            cluster.reconfigure(config.automation, config.tests, pools, Racks(config.rack_label, racks))

    def _provider(self, name: str, config: ProviderConfig) -> ProviderSpec:
        ledger = StoredLedger(self._store, name)
        provider = ExecProvider(config) if config.kind == "exec" else InventoryProvider(config, ledger)
        return ProviderSpec(name, provider, config.create_deadline, config.blocked_drain_deadline, config.poll_interval)

    def _schedulers(self, config: ClusterConfig, api: Api | None, stack: contextlib.AsyncExitStack) -> list[Scheduler]:
        schedulers: list[Scheduler] = []
        slurm, pods = config.slurm, config.slurm.pods if config.slurm else None
        if api and config.kubernetes:
            slurm_pods = SlurmPods(Selector.parse(pods.selector), pods.namespace, pods.job_schedulers) if pods else None
            kubernetes = KubernetesScheduler(
                api, config.kubernetes, slurm_pods or SlurmPods(jobs_are_seen=bool(slurm)), self._clock
            )
            schedulers.append(kubernetes)
        if slurm:
            client = connect(slurm)
            stack.push_async_callback(client.close)
            if api and pods:
                schedulers.append(HostedSlurmScheduler(client, slurm, pods, api, kubernetes, self._clock))
            else:
                schedulers.append(SlurmScheduler(client, slurm, self._clock))
        return schedulers
