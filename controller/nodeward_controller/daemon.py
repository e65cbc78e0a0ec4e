"""Wiring: from a config to a running controller."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any

from nodeward_common.selectors import Selector
from nodeward_common.text import count
from nodeward_controller.clock import Clock
from nodeward_controller.config import ClusterConfig, ControllerConfig
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.ingest.embedded_broker import embedded_broker
from nodeward_controller.ingest.feed import Feed
from nodeward_controller.operations.steward import Steward
from nodeward_controller.schedulers.base import Scheduler
from nodeward_controller.schedulers.kubernetes.api import Api
from nodeward_controller.schedulers.kubernetes.pods import SlurmPods
from nodeward_controller.schedulers.kubernetes.scheduler import KubernetesScheduler
from nodeward_controller.schedulers.slurm.client import connect
from nodeward_controller.schedulers.slurm.hosted import HostedSlurmScheduler
from nodeward_controller.schedulers.slurm.scheduler import SlurmScheduler
from nodeward_controller.store.database import open_database
from nodeward_controller.store.store import Store
from nodeward_controller.web.auth import Tokens
from nodeward_controller.web.routing import Backend
from nodeward_controller.web.server import serve

WhileServing = Callable[[Callable[[], str]], Coroutine[Any, Any, object]]


async def run_controller(
    config: ControllerConfig, while_serving: WhileServing, simulated: Mapping[str, Sequence[Scheduler]] | None = None
) -> None:
    """Run until cancelled. `while_serving` starts once the API answers, and is given a source of status lines."""
    clock, tokens = Clock(), Tokens(config.tokens)
    async with contextlib.AsyncExitStack() as stack:
        store = Store(await stack.enter_async_context(open_database(config.database)), clock)
        await store.resume_clock()
        clusters = {}
        for name, each in config.clusters.items():
            schedulers = (simulated or {}).get(name) or _schedulers(each, clock, stack)
            clusters[name] = Cluster(name, schedulers, each.automation, each.pool_of_each_node(), store, clock)
            await clusters[name].restore()
        broker = config.broker or await stack.enter_async_context(embedded_broker(config.embedded_broker_port))
        feed = Feed(broker, clusters, clock)
        stewards = {}
        for name, each in config.clusters.items():
            publish = each.kubernetes.publish_condition if each.kubernetes else None
            stewards[name] = Steward(clusters[name], store, feed.send, publish=publish)
        await stack.enter_async_context(serve(config.listen, Backend(stewards, store, feed), tokens))
        async with asyncio.TaskGroup() as tasks:
            for loop in (store.run, feed.run, *(steward.run for steward in stewards.values())):
                tasks.create_task(loop())
            tasks.create_task(while_serving(lambda: _status_line(clusters)))


def _schedulers(config: ClusterConfig, clock: Clock, stack: contextlib.AsyncExitStack) -> list[Scheduler]:
    schedulers: list[Scheduler] = []
    slurm, pods = config.slurm, config.slurm.pods if config.slurm else None
    if config.kubernetes:
        api = Api(config.kubernetes)
        stack.push_async_callback(api.close)
        slurm_pods = SlurmPods(Selector.parse(pods.selector), pods.namespace, pods.job_schedulers) if pods else None
        kubernetes = KubernetesScheduler(api, config.kubernetes, slurm_pods or SlurmPods(), clock)
        schedulers.append(kubernetes)
    if slurm:
        client = connect(slurm)
        stack.push_async_callback(client.close)
        if pods:
            schedulers.append(HostedSlurmScheduler(client, slurm.poll_interval, pods, api, kubernetes, clock))
        else:
            schedulers.append(SlurmScheduler(client, slurm, clock))
    return schedulers


def _status_line(clusters: Mapping[str, Cluster]) -> str:
    lines = (f"{name}: {each.verdict().status}, {count(len(each.nodes), 'node')}" for name, each in clusters.items())
    return "; ".join(lines) or "no cluster is configured"
