"""What both kinds of Slurm cluster share: bulk reads of nodes and jobs, however many callers want them."""

import asyncio
import contextlib
import functools
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import AsyncGenerator, Collection, Iterator, Mapping, Sequence
from typing import NoReturn

from nodeward_common.api.incidents import JobState
from nodeward_common.api.orders import DrainOptions
from nodeward_controller.bulk import first
from nodeward_controller.clock import Clock
from nodeward_controller.model.drain.workloads import Workload
from nodeward_controller.model.incidents.incident import AffectedJob
from nodeward_controller.model.nodes.observations import Listing
from nodeward_controller.queues import SharedRead, Ticker
from nodeward_controller.schedulers.base import Observer, SchedulerError, Write, Written
from nodeward_controller.schedulers.retry import keep_trying
from nodeward_controller.schedulers.slurm import states
from nodeward_controller.schedulers.slurm.affected_jobs import number_of, on_nodes
from nodeward_controller.schedulers.slurm.client import PendingJob, SlurmClient, SlurmError, SlurmJob, SlurmNode
from nodeward_controller.schedulers.slurm.config import SlurmConfig
from nodeward_controller.turns import in_turns

_UNRESPONSIVE_AFTER = 15.0
_PREEMPTIBLE_FOR = 3.0  # a longer poll may be about to show that slurmctld hangs
_INDEXED_AT_ONCE = 1000
_PAUSE_PER_SECOND_READ = 3.0
"""Where jobs cannot be filtered, a long queue must not keep slurmctld and us busy all the time."""


@contextlib.contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except SlurmError as error:
        raise SchedulerError(str(error)) from None


class SlurmReader(ABC):
    name = "slurm"
    writes_blind = True
    writes_at_once = 32
    runs_on_the_machines = True
    _observer: Observer

    def __init__(self, client: SlurmClient, config: SlurmConfig, clock: Clock) -> None:
        self._client = client
        self._poll_interval = config.poll_interval
        self._reasons = config.reasons
        self._clock = clock
        self._unresponsive_since: dict[str, float] = {}
        self._last_read: dict[str, SlurmNode] = {}
        self._jobs_wanted_on: set[str] = set()
        self._nodes_due_at = self._jobs_due_at = self._history_due_at = 0.0
        self._read_nodes = SharedRead(self._fetch_nodes)
        self._preemptible_poll: asyncio.Task[None] | None = None
        self._read_jobs = SharedRead(self._fetch_jobs)
        self._ticker = Ticker(config.poll_interval)
        """All drains wake on it, and so share a read."""

    @abstractmethod
    async def _assign(self, nodes: list[SlurmNode]) -> Collection[str]:
        """Take in a complete read, in turns. Work out which machine each Slurm node is on, and return the machines."""

    @abstractmethod
    def _listing_on(self, machine: str) -> Listing | None: ...

    @abstractmethod
    def _slurm_nodes_on(self, node: str) -> list[SlurmNode]: ...

    async def observe(self, observer: Observer) -> NoReturn:
        self._observer = observer
        await keep_trying(self._poll, functools.partial(observer.lost, self.name))

    async def reread(self, node: str, *, for_write: bool = False) -> None:
        await self._reread_all()

    async def workloads(self, node: str, options: DrainOptions) -> list[Workload]:
        asked: set[str] = set()
        jobs: Mapping[str, Sequence[SlurmJob]] = {}
        while not (names := {each.name for each in self._slurm_nodes_on(node)}) <= asked:  # a slurmd's pod can move
            asked = names
            self._jobs_wanted_on |= names
            jobs = await self._read_jobs()
            if any(states.unexplained_state(each, jobs.get(each.name, ())) for each in self._slurm_nodes_on(node)):
                await self._read_nodes()  # most likely its last job has ended since the last poll
        found = (
            states.workloads(each, jobs.get(each.name, ()), requeue=options.requeue)
            for each in self._slurm_nodes_on(node)
        )
        return list({workload.id: workload for some in found for workload in some}.values())

    async def follow(self, node: str, options: DrainOptions) -> AsyncGenerator[list[Workload], None]:
        while True:
            yield await self.workloads(node, options)
            await asyncio.sleep(self._jobs_due_at - self._clock.now())
            await self._ticker.wait()

    async def pending_work(self, nodes: Collection[str]) -> dict[str, str]:
        with translated():
            jobs, found = await self._client.pending_jobs(), dict[str, str]()
        seen = ((name, each) for name in nodes for each in self._slurm_nodes_on(name))
        async for name, each in in_turns(seen):
            if job := await first(jobs, functools.partial(PendingJob.could_use, node=each)):
                found[name] = f"job {job.id}"
        return found

    async def address(self, node: str) -> str | None:
        return next((each.address or each.name for each in self._slurm_nodes_on(node)), None)

    def eviction(self, workload: Workload, options: DrainOptions) -> Write:
        async def perform() -> None:
            with translated():
                await self._client.requeue(workload.name)

        return Write("requeued", Written.REQUEUED(kind=workload.kind, workload=workload.name), perform)

    async def affected_jobs(self, nodes: Collection[str]) -> Mapping[str, Sequence[AffectedJob]]:
        hosts = {each.name: (node, each) for node in nodes for each in self._slurm_nodes_on(node)}
        found: dict[str, list[AffectedJob]] = {node: [] for node in nodes}
        await asyncio.sleep(self._history_due_at - self._clock.now())
        began = self._clock.now()
        with translated():
            listed = await self._client.jobs(hosts, ended_too=True) if hosts else []
        self._history_due_at = 2 * self._clock.now() - began
        async for job in in_turns(listed):
            hit = [hosts[name][1] for name in job.nodes.intersection(hosts)]
            for name, affected in on_nodes(job, hit, machines_gpus=self.runs_on_the_machines):
                found[hosts[name][0]].append(affected)
        return found

    def owner_notice(self, job: AffectedJob, incident: int, text: str) -> Write:
        async def perform() -> None:
            if job.state is not JobState.RUNNING:
                raise SchedulerError(f"job {job.id} had ended, and Slurm writes nothing to a job after that")
            with translated():
                await self._client.notify(number_of(job), text)

        return Write("published", Written.OWNER_TOLD(workload=f"job {job.id}", incident=incident), perform)

    async def _poll(self) -> NoReturn:
        while True:
            await self._poll_once()
            due_at = None
            while due_at != self._nodes_due_at:  # a read for another purpose puts the next poll off
                due_at = self._nodes_due_at
                await asyncio.sleep(due_at - self._clock.now())
                await self._read_nodes.wait_until_idle()

    async def _poll_once(self) -> None:
        self._preemptible_poll = poll = asyncio.create_task(self._read_nodes())
        try:
            await asyncio.wait([poll], timeout=_PREEMPTIBLE_FOR)
            self._preemptible_poll = None
            await asyncio.wait([poll])
        finally:
            poll.cancel()
        if not poll.cancelled():
            poll.result()

    async def _reread_all(self) -> None:
        """It takes the place of a poll that is under way, which began too early for it and may take seconds."""
        if self._preemptible_poll:
            self._preemptible_poll.cancel()
        await self._read_nodes()

    async def _fetch_nodes(self) -> None:
        try:
            machines = await self._assign(await self._all_nodes())
        except SchedulerError as error:
            self._observer.lost(self.name, str(error))
            raise
        await self._observer.listed(self.name, machines, self._listing_on)
        self._nodes_due_at = self._clock.now() + self._poll_interval

    async def _all_nodes(self) -> list[SlurmNode]:
        with translated():
            return await self._client.nodes()

    def _note(self, node: SlurmNode) -> SlurmNode:
        """Returns it with what earlier reads add."""
        self._last_read[node.name] = node = states.with_reason_restored(node, self._last_read.get(node.name))
        if states.is_silent(node):
            self._unresponsive_since.setdefault(node.name, self._clock.now())
        else:
            self._unresponsive_since.pop(node.name, None)
        return node

    def _forget(self, slurm_name: str) -> None:
        del self._last_read[slurm_name]
        self._unresponsive_since.pop(slurm_name, None)

    async def _fetch_jobs(self) -> Mapping[str, Sequence[SlurmJob]]:
        """By Slurm node."""
        nodes, self._jobs_wanted_on = self._jobs_wanted_on, set()
        began = self._clock.now()
        with translated():
            jobs = await self._client.jobs(nodes)
        ended = self._clock.now()
        self._jobs_due_at = ended + (ended - began) * _PAUSE_PER_SECOND_READ
        by_node, placed = defaultdict(list), ((name, job) for job in jobs for name in job.nodes)
        async for name, job in in_turns(placed, _INDEXED_AT_ONCE):
            by_node[name].append(job)
        return by_node

    def _listing_of(self, node: SlurmNode) -> Listing:
        return states.handed_over(states.listing(node, unresponsive=self._is_unresponsive(node)), node, self._reasons)

    def _is_unresponsive(self, node: SlurmNode) -> bool:
        now = self._clock.now()
        return now - self._unresponsive_since.get(node.name, now) >= _UNRESPONSIVE_AFTER
