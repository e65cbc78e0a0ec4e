"""Kubernetes as a scheduler: one watch on nodes, patches under a precondition, and evictions."""

import asyncio
import functools
from collections.abc import AsyncGenerator, Collection, Iterable, Mapping, Sequence
from http import HTTPStatus
from typing import NoReturn

from nodeward_common.api.orders import DrainOptions
from nodeward_controller.bulk import first, free
from nodeward_controller.clock import Clock
from nodeward_controller.model.drain.desired_state import DesiredState
from nodeward_controller.model.drain.workloads import Workload
from nodeward_controller.model.incidents.incident import AffectedJob
from nodeward_controller.model.nodes.observations import Check, Listing
from nodeward_controller.model.nodes.signals import OUR_CONDITION
from nodeward_controller.model.reasons import Code
from nodeward_controller.model.tests.rules import JobConfig
from nodeward_controller.schedulers.base import Observer, Outdated, Plan, SchedulerError, Write, Written
from nodeward_controller.schedulers.jobs import Jobs
from nodeward_controller.schedulers.kubernetes import events, evictions, nodes, pending
from nodeward_controller.schedulers.kubernetes.affected_jobs import as_job
from nodeward_controller.schedulers.kubernetes.api import Api, ApiError, Json
from nodeward_controller.schedulers.kubernetes.config import KubernetesConfig
from nodeward_controller.schedulers.kubernetes.informer import Informer
from nodeward_controller.schedulers.kubernetes.jobs import KubernetesJobs
from nodeward_controller.schedulers.kubernetes.nodes import KubeNode
from nodeward_controller.schedulers.kubernetes.pod_watches import PodWatches, pod_informer
from nodeward_controller.schedulers.kubernetes.pods import DisruptionBudget, Pod, SlurmPods, as_workload
from nodeward_controller.schedulers.retry import keep_trying
from nodeward_controller.turns import gather_in_turns, in_turns

_NODES = "/api/v1/nodes"
_BUDGETS = "/apis/policy/v1/poddisruptionbudgets"
_PING_EVERY = 5.0
_SHORTEST_READ = 1.0
_JOB_READS_AT_ONCE = 4
"""So that a storm of faults leaves room for the reads that a cordon needs."""


class Published(Code):
    CONDITION_SET = "set the condition {condition} of {node}"
    EVENT_POSTED = "posted an Event about {node}"


class KubernetesScheduler:
    name = "kubernetes"
    writes_blind = False
    writes_at_once = 32  # etcd commits them in batches, but each may cost a TLS handshake
    saves_within = 0.0
    drains_first = False
    has_labels = True
    _observer: Observer

    def __init__(self, api: Api, config: KubernetesConfig, slurm_pods: SlurmPods, clock: Clock) -> None:
        self._api = api
        self._config = config
        self._slurm_pods = slurm_pods
        self._clock = clock
        self._nodes = Informer(api, _NODES, functools.partial(KubeNode.parse, troubles=config.conditions))
        self._budgets = Informer(api, _BUDGETS, DisruptionBudget.parse, index=lambda budget: budget.namespace)
        self._budgets_wanted = asyncio.Event()
        self._budgets_tried = asyncio.Event()
        self._pod_watches = PodWatches(api)

    async def observe(self, observer: Observer) -> NoReturn:
        self._observer = observer
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_budgets())
            await keep_trying(self._keep_nodes, functools.partial(observer.lost, self.name))

    def is_closed(self, node: str) -> bool:
        return node in self._nodes.items and self._nodes.items[node].closed

    async def reread(self, node: str, *, for_write: bool = False) -> None:
        try:
            self._take(await self._api.get(f"{_NODES}/{node}", queued=not for_write))
        except ApiError as error:
            # Any proxy can say 404. Only the API server's own names the kind.
            if error.code != HTTPStatus.NOT_FOUND or error.details.get("kind") != "nodes":
                raise
            self._nodes.remove(node)
            self._tell(node)
        if node in self._nodes.items:  # even with no change, as it may be from a list that has not been told yet
            self._tell(node)

    def plan(self, node: str, desired: DesiredState) -> Plan:
        seen = self._nodes.items[node]
        patch = nodes.holds_patch(seen, desired, taint=self._config.taint)
        if patch is None:
            return Plan()
        perform = functools.partial(self._patch, node, patch)
        match seen.unschedulable, bool(patch["spec"]["unschedulable"]):
            case False, True:
                return Plan(Write("cordoned", Written.CORDONED(node=node, scheduler="Kubernetes"), perform))
            case True, False:
                return Plan(Write("uncordoned", Written.UNCORDONED(node=node, scheduler="Kubernetes"), perform))
        return Plan(Write("marked", Written.MARKED(node=node, scheduler="Kubernetes"), perform))

    async def workloads(self, node: str, options: DrainOptions) -> list[Workload]:
        pods = pod_informer(self._api, node)
        await pods.load()
        self._budgets_wanted.set()
        await self._budgets_tried.wait()
        return self._as_workloads(node, pods.items.values(), options)

    async def follow(self, node: str, options: DrainOptions) -> AsyncGenerator[list[Workload], None]:
        self._budgets_wanted.set()
        with self._pod_watches.following(node, changed := asyncio.Event()) as watch:
            while True:
                changed.clear()
                if (pods := watch.pods_on(node)) is not None:
                    yield self._as_workloads(node, pods, options)
                await changed.wait()

    async def pending_work(self, nodes: Collection[str]) -> dict[str, str]:
        pods, found = await self._api.list_unpaged("/api/v1/pods", pending.QUERY), dict[str, str]()
        async for name in in_turns(nodes):
            seen = self._nodes.items.get(name)
            if seen and (pod := await first(pods, functools.partial(pending.could_use, node=seen))):
                found[name] = f"pod {pod['metadata']['namespace']}/{pod['metadata']['name']}"
        await free(pods)
        return found

    async def address(self, node: str) -> str | None:
        addresses = (await self._api.get(f"{_NODES}/{node}")).get("status", {}).get("addresses") or ()
        by_type = {each["type"]: each["address"] for each in reversed(addresses)}
        return by_type.get("InternalIP") or by_type.get("ExternalIP") or by_type.get("Hostname")

    def eviction(self, workload: Workload, options: DrainOptions) -> Write:
        perform = functools.partial(evictions.evict, self._api, workload, options.grace_period)
        return Write("evicted", Written.EVICTED(kind=workload.kind, workload=workload.name), perform)

    async def affected_jobs(self, nodes: Collection[str]) -> Mapping[str, Sequence[AffectedJob]]:
        slots = asyncio.Semaphore(_JOB_READS_AT_ONCE)

        async def on(node: str) -> list[AffectedJob]:
            pods = Informer(self._api, "/api/v1/pods", as_job, {"fieldSelector": f"spec.nodeName={node}"})
            async with slots:
                await pods.load()
            return list(filter(None, pods.items.values()))

        return dict(zip(nodes, await gather_in_turns(on, nodes), strict=True))

    def owner_notice(self, job: AffectedJob, incident: int, text: str) -> Write:
        async def perform() -> None:
            event = events.about_pod(job, incident, text, self._clock.wall())
            try:
                await self._api.post(events.path(job.namespace or "default"), event)
            except ApiError as error:
                if error.code != HTTPStatus.CONFLICT:
                    raise

        return Write("published", Written.OWNER_TOLD(workload=job.id, incident=incident), perform)

    def removal(self, node: str) -> Write | None:
        uid = self._nodes.items[node].uid

        async def perform() -> None:
            try:
                await self._api.delete(f"{_NODES}/{node}", {"preconditions": {"uid": uid}})
            except ApiError as error:
                if error.code not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):  # gone, or another has its name
                    raise

        return Write("removed", Written.DEREGISTERED(node=node, scheduler="Kubernetes"), perform)

    def jobs_for(self, config: JobConfig) -> Jobs | None:
        return KubernetesJobs(self._api, config.pod, self.address) if config.pod else None

    def verdict_notice(self, node: str, failing: Sequence[Check], muted: Sequence[str], cluster: str) -> Write | None:
        seen = self._nodes.items.get(node)
        if seen is None or (patch := nodes.condition_patch(seen, failing, muted, cluster, self._clock.wall())) is None:
            return None

        async def perform() -> None:
            self._take(await self._api.patch(f"{_NODES}/{node}/status", patch, strategic=True))

        names = [check.name for check in failing]
        return Write("published", Published.CONDITION_SET(node=node, condition=OUR_CONDITION, failing=names), perform)

    def shows_failure(self, node: str) -> bool:
        seen = self._nodes.items.get(node)
        return seen is not None and seen.condition is not None and seen.condition[0] == "False"

    def action_notice(self, node: str, kind: str, message: str) -> Write | None:
        if (seen := self._nodes.items.get(node)) is None:
            return None
        event = events.about_node(seen, kind, message, self._clock.wall())

        async def perform() -> None:
            await self._api.post(events.path("default"), event)

        return Write("published", Published.EVENT_POSTED(node=node), perform)

    async def _keep_nodes(self) -> NoReturn:
        def changed(node: KubeNode) -> None:
            if self._nodes.synced:  # or Kubernetes counts as unreadable until the whole list has been told
                self._tell(node.name)

        listed = asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._nodes.keep(listed.set, changed))
            tasks.create_task(self._tell_lists(listed))
            while True:  # a watch on a frozen server looks just like a watch on a quiet cluster
                await asyncio.sleep(_PING_EVERY)
                try:
                    await self._ping()
                except ApiError as error:
                    if error.code >= HTTPStatus.INTERNAL_SERVER_ERROR:
                        raise
                    await asyncio.sleep(error.retry_after)

    async def _ping(self) -> None:
        """A server that is shutting down says that it is not ready long before it stops serving, so a read decides."""
        began = self._clock.now()
        try:
            await self._api.ping("/readyz", _PING_EVERY)
        except ApiError as error:
            if error.code < HTTPStatus.INTERNAL_SERVER_ERROR:
                raise
            await self._api.ping(f"{_NODES}?limit=1", max(began + _PING_EVERY - self._clock.now(), _SHORTEST_READ))

    async def _keep_budgets(self) -> NoReturn:
        """From the first drain on. Failing is no obstacle: budgets only explain, and the API server enforces them."""

        def wake_followers(_problem: str | None = None) -> None:
            self._budgets_tried.set()
            self._pod_watches.wake(None)

        def changed(_budget: DisruptionBudget) -> None:
            if self._budgets.is_whole:
                wake_followers()

        await self._budgets_wanted.wait()
        await keep_trying(lambda: self._budgets.keep(wake_followers, changed), wake_followers, longest_delay=60.0)

    def _tell(self, node: str) -> None:
        self._pod_watches.wake(node)
        self._observer.changed(self.name, node, self._listing_of(node))

    async def _tell_lists(self, listed: asyncio.Event) -> NoReturn:
        while True:
            await listed.wait()
            listed.clear()
            self._pod_watches.wake(None)
            await self._observer.listed(self.name, self._nodes.items, self._listing_of)

    def _listing_of(self, node: str) -> Listing | None:
        return seen.listing(self._config.pool_label) if (seen := self._nodes.items.get(node)) else None

    def _take(self, raw: Json) -> None:
        # Not if the watch has seen it deleted meanwhile.
        if (name := raw.get("metadata", {}).get("name")) is None:
            raise SchedulerError("the API server's reply is not a node")
        if name in self._nodes.items and self._nodes.update(raw):
            self._tell(name)

    async def _patch(self, node: str, patch: Json) -> None:
        try:
            self._take(await self._api.patch(f"{_NODES}/{node}", patch, strategic=True))
        except ApiError as error:
            if error.code == HTTPStatus.CONFLICT:
                raise Outdated(str(error)) from None
            raise

    def _as_workloads(self, node: str, pods: Iterable[Pod], options: DrainOptions) -> list[Workload]:
        ready = node in self._nodes.items and self._nodes.items[node].problem is None
        return [
            as_workload(pod, options, self._budgets_in(pod.namespace), self._slurm_pods, node_ready=ready)
            for pod in pods
        ]

    def _budgets_in(self, namespace: str) -> list[DisruptionBudget]:
        return self._budgets.under(namespace) if self._budgets.synced else []
