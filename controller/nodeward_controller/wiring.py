"""From a cluster's config to its steward, with its schedulers and its provider."""

import contextlib
from collections.abc import AsyncIterator, Mapping
from typing import Protocol

from nodeward_common.config import ConfigError
from nodeward_common.selectors import Selector
from nodeward_controller.clock import Clock
from nodeward_controller.config import ClusterConfig, ControllerConfig, ProviderConfig
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.supply import Supplier
from nodeward_controller.ingest.feed import Feed
from nodeward_controller.model.problems import Racks
from nodeward_controller.operations.steward import Extras, Steward
from nodeward_controller.providers.command import ExecProvider
from nodeward_controller.providers.inventory import InventoryProvider
from nodeward_controller.schedulers.base import Scheduler
from nodeward_controller.schedulers.kubernetes.api import Api
from nodeward_controller.schedulers.kubernetes.pods import SlurmPods
from nodeward_controller.schedulers.kubernetes.scheduler import KubernetesScheduler
from nodeward_controller.schedulers.kubernetes.sunk import SunkResource
from nodeward_controller.schedulers.slurm.connecting import connect
from nodeward_controller.schedulers.slurm.hosted import HostedSlurmScheduler
from nodeward_controller.schedulers.slurm.scheduler import SlurmScheduler
from nodeward_controller.store.roster import Roster
from nodeward_controller.store.store import Store, StoredLedger


class Simulation(Protocol):
    """The demo's stand-ins for a provider, and for each cluster's schedulers."""

    supplier: Supplier

    def scheduler(self, cluster: str) -> Scheduler: ...


class Wiring:
    def __init__(
        self,
        config: ControllerConfig,
        store: Store,
        feed: Feed,
        clock: Clock,
        simulation: Simulation | None,
        roster: Roster | None = None,
    ) -> None:
        self._roster = roster
        self._config = config
        self._store = store
        self._feed = feed
        self._clock = clock
        self._simulation = simulation
        self.suppliers: Mapping[str, Supplier] = (
            {simulation.supplier.name: simulation.supplier}
            if simulation
            else {name: self._supplier(name, each) for name, each in config.providers.items()}
        )

    @contextlib.asynccontextmanager
    async def open(self, name: str, provider: str | None) -> AsyncIterator[Steward]:
        config = self._config.of_cluster(name, provider)
        if self._simulation:
            supplier: Supplier | None = self._simulation.supplier
        else:
            supplier = self.suppliers.get(provider or config.provider or "")
        async with contextlib.AsyncExitStack() as stack:
            if api := Api(config.kubernetes) if config.kubernetes else None:
                stack.push_async_callback(api.close)
            schedulers = (
                [self._simulation.scheduler(name)] if self._simulation else self._schedulers(config, api, stack)
            )
            cluster = Cluster(name, schedulers, config.automation, config.pool_of_each_node(), self._store, self._clock)
            if self._roster:
                cluster.fence = self._roster.while_sure
            saved = await cluster.restore()
            if saved.intent.pools and saved.intent.provider != (supplier.name if supplier else None):
                raise ConfigError(f"clusters.{name}.provider: must be {saved.intent.provider}, which has its machines")
            extras = Extras(
                publish_verdicts=config.kubernetes.publish_condition if config.kubernetes else None,
                supplier=supplier,
                sunk=(SunkResource(api, config.sunk), config.sunk) if api else None,
                meter=saved.meter,
                racks=Racks(config.rack_label, config.rack_of_each_node()),
            )
            yield Steward(cluster, self._store, self._feed.send, extras)

    def _supplier(self, name: str, config: ProviderConfig) -> Supplier:
        ledger = StoredLedger(self._store, name)
        provider = ExecProvider(config) if config.kind == "exec" else InventoryProvider(config, ledger)
        return Supplier(name, provider, config.create_deadline, config.blocked_drain_deadline, config.poll_interval)

    def _schedulers(self, config: ClusterConfig, api: Api | None, stack: contextlib.AsyncExitStack) -> list[Scheduler]:
        schedulers: list[Scheduler] = []
        slurm, pods = config.slurm, config.slurm.pods if config.slurm else None
        if api and config.kubernetes:
            slurm_pods = SlurmPods(Selector.parse(pods.selector), pods.namespace, pods.job_schedulers) if pods else None
            kubernetes = KubernetesScheduler(api, config.kubernetes, slurm_pods or SlurmPods(), self._clock)
            schedulers.append(kubernetes)
        if slurm:
            client = connect(slurm)
            stack.push_async_callback(client.close)
            if api and pods:
                schedulers.append(HostedSlurmScheduler(client, slurm.poll_interval, pods, api, kubernetes, self._clock))
            else:
                schedulers.append(SlurmScheduler(client, slurm, self._clock))
        return schedulers
