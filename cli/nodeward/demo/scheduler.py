"""A simulated scheduler. Each open node runs a few pods, which take some seconds to end once they are evicted."""

import asyncio
import itertools
from collections import deque
from collections.abc import AsyncGenerator, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NoReturn

from nodeward_common.api.orders import DrainOptions
from nodeward_controller.model.drain.desired_state import DesiredState
from nodeward_controller.model.drain.workloads import Fate, Workload, WorkloadCause
from nodeward_controller.model.incidents.incident import AffectedJob
from nodeward_controller.model.nodes.observations import Listing, Mark
from nodeward_controller.schedulers.base import Observer, Plan, Write, Written

_SECONDS_TO_END = (1.0, 2.0, 3.0)
_GPUS = (("0", "1", "2", "3"), ("4", "5"), ("6", "7"))
"""Of each of a node's pods."""
_IN_WORDS = "the simulated scheduler"
_FOLLOW_EVERY = 0.1


@dataclass(slots=True)
class _Pod:
    workload: Workload
    takes: float
    gone_at: float | None = None


@dataclass(slots=True)
class _Node:
    listing: Listing
    pods: list[_Pod] = field(default_factory=list)


class SimulatedScheduler:
    name = "simulated"
    writes_blind = False
    writes_at_once = 16
    saves_within = 0.0
    drains_first = False
    has_labels = True

    def __init__(self, listings: Mapping[str, Listing]) -> None:
        self.answering = asyncio.Event()
        self.answering.set()
        self.notices: deque[tuple[str, str]] = deque(maxlen=1000)
        self._observer: Observer | None = None
        self._nodes: dict[str, _Node] = {}
        self._numbers = itertools.count(1)
        for name, listing in listings.items():
            self.add(name, listing)

    def add(self, node: str, listing: Listing) -> None:
        self._nodes[node] = _Node(listing)
        self._start_pods(self._nodes[node])
        self._tell(node)

    def set_ready(self, node: str, *, ready: bool) -> None:
        problem = None if ready else "the simulated scheduler has it NotReady"
        self._show(node, replace(self._nodes[node].listing, problem=problem, down=not ready))

    async def observe(self, observer: Observer) -> NoReturn:
        await self.answering.wait()
        self._observer = observer
        await observer.listed(self.name, self._nodes, self._listing_of)
        while True:
            await asyncio.Event().wait()

    async def reread(self, node: str, *, for_write: bool = False) -> None:
        """It tells of every change as it happens."""

    def plan(self, node: str, desired: DesiredState) -> Plan:
        state = self._nodes[node]
        marks = tuple(Mark(hold.name, hold.text, hold.actor) for hold in desired.holds)
        if marks == state.listing.marks:
            return Plan()

        async def perform() -> None:
            self._show(node, replace(state.listing, marks=marks, closed=bool(marks)))
            if not marks and not (state.pods and all(pod.gone_at is None for pod in state.pods)):
                self._start_pods(state)

        if marks and state.listing.closed:
            return Plan(Write("marked", Written.MARKED(node=node, scheduler=_IN_WORDS), perform))
        if marks:
            return Plan(Write("cordoned", Written.CORDONED(node=node, scheduler=_IN_WORDS), perform))
        return Plan(Write("uncordoned", Written.UNCORDONED(node=node, scheduler=_IN_WORDS), perform))

    async def workloads(self, node: str, options: DrainOptions) -> list[Workload]:
        now = asyncio.get_running_loop().time()
        return [pod.workload for pod in self._nodes[node].pods if pod.gone_at is None or now < pod.gone_at]

    async def follow(self, node: str, options: DrainOptions) -> AsyncGenerator[list[Workload], None]:
        while True:
            yield await self.workloads(node, options)
            await asyncio.sleep(_FOLLOW_EVERY)

    async def pending_work(self, nodes: Collection[str]) -> dict[str, str]:
        return {}

    async def address(self, node: str) -> str | None:
        return None

    def eviction(self, workload: Workload, options: DrainOptions) -> Write:
        async def perform() -> None:
            for pod in (pod for node in self._nodes.values() for pod in node.pods if pod.workload == workload):
                pod.workload = replace(workload, fate=Fate.WAIT, why=WorkloadCause.TERMINATING())
                pod.gone_at = asyncio.get_running_loop().time() + pod.takes

        return Write("evicted", Written.EVICTED(kind=workload.kind, workload=workload.name), perform)

    async def affected_jobs(self, nodes: Collection[str]) -> Mapping[str, Sequence[AffectedJob]]:
        options, listed = DrainOptions(), filter(self._nodes.__contains__, nodes)
        return {node: [_job(each, node) for each in await self.workloads(node, options)] for node in listed}

    def owner_notice(self, job: AffectedJob, incident: int, text: str) -> Write:
        async def perform() -> None:
            self.notices.append((job.id, text))

        return Write("published", Written.OWNER_TOLD(workload=job.id, incident=incident), perform)

    def removal(self, node: str) -> Write:
        async def perform() -> None:
            self._nodes.pop(node, None)
            self._tell(node)

        return Write("removed", Written.DEREGISTERED(node=node, scheduler=_IN_WORDS), perform)

    def _show(self, node: str, listing: Listing) -> None:
        self._nodes[node].listing = listing
        self._tell(node)

    def _listing_of(self, node: str) -> Listing | None:
        return self._nodes[node].listing if node in self._nodes else None

    def _tell(self, node: str) -> None:
        if self._observer:
            self._observer.changed(self.name, node, self._nodes[node].listing if node in self._nodes else None)

    def _start_pods(self, node: _Node) -> None:
        names = (f"demo/train-{number}" for number in self._numbers)
        workloads = (
            Workload(name, "pod", name, Fate.EVICT, WorkloadCause.REPLACEABLE(owner="simulated owner"))
            for name in names
        )
        node.pods = [_Pod(workload, takes) for takes, workload in zip(_SECONDS_TO_END, workloads, strict=False)]


def _job(pod: Workload, node: str) -> AffectedJob:
    namespace, _, name = pod.name.rpartition("/")
    job = AffectedJob("simulated", pod.id, pod.name, name, node, namespace=namespace or None)
    if not (number := name.removeprefix("train-")).isdecimal():
        return job
    return replace(job, owner="Job/train", aliases=(name, "train"), devices=_GPUS[(int(number) - 1) % len(_GPUS)])
