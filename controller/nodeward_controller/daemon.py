"""Wiring: from a config to a running controller."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from typing import Any, Protocol

from nodeward_common.config import ConfigError
from nodeward_common.selectors import Selector
from nodeward_common.text import describe
from nodeward_controller.clock import Clock
from nodeward_controller.config import ClusterConfig, ControllerConfig, ProviderConfig
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.supply import Supplier
from nodeward_controller.ingest.embedded_broker import embedded_broker
from nodeward_controller.ingest.feed import Feed
from nodeward_controller.model.problems import Racks
from nodeward_controller.operations.estate import Estate
from nodeward_controller.operations.steward import Extras, Steward
from nodeward_controller.providers.command import ExecProvider
from nodeward_controller.providers.inventory import InventoryProvider
from nodeward_controller.schedulers.base import Scheduler
from nodeward_controller.schedulers.kubernetes.api import Api
from nodeward_controller.schedulers.kubernetes.pods import SlurmPods
from nodeward_controller.schedulers.kubernetes.scheduler import KubernetesScheduler
from nodeward_controller.schedulers.kubernetes.sunk import SunkResource
from nodeward_controller.schedulers.slurm.client import connect
from nodeward_controller.schedulers.slurm.hosted import HostedSlurmScheduler
from nodeward_controller.schedulers.slurm.scheduler import SlurmScheduler
from nodeward_controller.store.database import open_database
from nodeward_controller.store.store import Store, StoredLedger
from nodeward_controller.web.auth import Tokens
from nodeward_controller.web.routing import Backend
from nodeward_controller.web.server import serve
from nodeward_controller.web.tls import Tls
from nodeward_controller.web.webhooks import Correspondent, Webhook


class Simulation(Protocol):
    """The demo's stand-ins for a provider, and for each cluster's schedulers."""

    supplier: Supplier

    def scheduler(self, cluster: str) -> Scheduler: ...


async def run_controller(
    config: ControllerConfig,
    while_serving: Callable[[Estate], Coroutine[Any, Any, object]],
    simulation: Simulation | None = None,
) -> None:
    """Run until cancelled. `while_serving` starts once the API answers."""
    clock, tls = Clock(), Tls(config.tls) if config.tls else None
    webhooks = [Webhook(name, each, clock) for name, each in config.webhooks.items()]
    async with contextlib.AsyncExitStack() as stack:
        store = Store(await stack.enter_async_context(open_database(config.database)), clock)
        await store.resume_clock()
        tokens = Tokens(config.tokens, store, clock)
        await tokens.load()
        broker = config.broker or await stack.enter_async_context(embedded_broker(config.embedded_broker_port))
        clusters: dict[str, Cluster] = {}
        feed = Feed(broker, clusters, clock)
        wiring = _Wiring(config, store, feed, clock, simulation)
        estate = Estate(store, clusters, wiring.open, wiring.suppliers.keys())
        backend = Backend(estate, store, feed, config, clock, tokens, tls, webhooks)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(store.run())
                async with estate.running(config.clusters), serve(backend):
                    tasks.create_task(store.expire_history(config.keep_history))
                    for webhook in webhooks:
                        tasks.create_task(Correspondent(webhook, estate.stewards, store, clock).run())
                    tasks.create_task(while_serving(estate))
                    await feed.run()
        except ExceptionGroup as errors:
            if mistakes := errors.subgroup(ConfigError):
                raise ConfigError(describe(mistakes)) from None
            raise


class _Wiring:
    def __init__(
        self, config: ControllerConfig, store: Store, feed: Feed, clock: Clock, simulation: Simulation | None
    ) -> None:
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
            saved = await cluster.restore()
            if saved.intent.pools and saved.intent.provider != (supplier.name if supplier else None):
                raise ConfigError(f"clusters.{name}.provider: must be {saved.intent.provider}, which has its machines")
            extras = Extras(
                publish_verdicts=config.kubernetes.publish_condition if config.kubernetes else None,
                supplier=supplier,
                sunk=(SunkResource(api, config.sunk), config.sunk) if api else None,
                meter=saved.meter,
            )
            steward = Steward(cluster, self._store, self._feed.send, extras)
            steward.metering.survey.racks = Racks(config.rack_label, config.rack_of_each_node())
            steward.editor.operation_listeners.append(steward.metering.time)
            yield steward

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
