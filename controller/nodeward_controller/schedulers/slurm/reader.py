"""What both kinds of Slurm cluster share: bulk reads of nodes and jobs, however many callers want them."""

import asyncio
import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterator
from typing import NoReturn

from nodeward_common.api.orders import DrainOptions
from nodeward_controller.clock import Clock
from nodeward_controller.model.drain.workloads import Workload
from nodeward_controller.model.nodes.observations import Listing
from nodeward_controller.queues import SharedRead
from nodeward_controller.schedulers.base import Observer, SchedulerError, Write, Written
from nodeward_controller.schedulers.retry import keep_trying
from nodeward_controller.schedulers.slurm import states
from nodeward_controller.schedulers.slurm.client import SlurmClient, SlurmError, SlurmJob, SlurmNode

_UNRESPONSIVE_AFTER = 15.0


@contextlib.contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except SlurmError as error:
        raise SchedulerError(str(error)) from None


class SlurmReader(ABC):
    name = "slurm"
    writes_blind = True
    writes_at_once = 16
    _observer: Observer

    def __init__(self, client: SlurmClient, poll_interval: float, clock: Clock) -> None:
        self._client = client
        self._poll_interval = poll_interval
        self._clock = clock
        self._unresponsive_since: dict[str, float] = {}
        self._read_nodes = SharedRead(self._fetch_nodes)
        self._read_jobs = SharedRead(self._fetch_jobs)

    @abstractmethod
    def _assign(self, nodes: list[SlurmNode]) -> dict[str, Listing]:
        """Work out which machine each Slurm node is on, and return each machine's listing."""

    @abstractmethod
    def _slurm_nodes_on(self, node: str) -> list[SlurmNode]: ...

    async def observe(self, observer: Observer) -> NoReturn:
        self._observer = observer
        await keep_trying(self._poll, functools.partial(observer.lost, self.name))

    async def reread(self, node: str) -> None:
        await self._read_nodes()

    async def workloads(self, node: str, options: DrainOptions) -> list[Workload]:
        jobs = await self._read_jobs()
        if any(states.unexplained_state(each, jobs) for each in self._slurm_nodes_on(node)):
            await self._read_nodes()  # most likely its last job has ended since the last poll
        found = (states.workloads(each, jobs, requeue=options.requeue) for each in self._slurm_nodes_on(node))
        return list({workload.id: workload for some in found for workload in some}.values())

    async def follow(self, node: str, options: DrainOptions) -> AsyncGenerator[list[Workload], None]:
        while True:
            yield await self.workloads(node, options)
            # All drains wake on the same beat, and so share one read.
            await asyncio.sleep(self._poll_interval - self._clock.now() % self._poll_interval)

    def eviction(self, workload: Workload, options: DrainOptions) -> Write:
        async def perform() -> None:
            with translated():
                await self._client.requeue(int(workload.id))

        return Write("requeued", Written.REQUEUED(kind=workload.kind, workload=workload.name), perform)

    async def _poll(self) -> NoReturn:
        while True:
            await self._read_nodes()
            await asyncio.sleep(self._poll_interval)

    async def _fetch_nodes(self) -> None:
        try:
            with translated():
                nodes = await self._client.nodes()
            now, before = self._clock.now(), self._unresponsive_since
            flagged = (node.name for node in nodes if "NOT_RESPONDING" in node.flags)
            self._unresponsive_since = {name: before.get(name, now) for name in flagged}
            self._observer.listed(self.name, self._assign(nodes))
        except SchedulerError as error:
            self._observer.lost(self.name, str(error))
            raise

    async def _fetch_jobs(self) -> list[SlurmJob]:
        with translated():
            return await self._client.jobs()

    def _is_unresponsive(self, node: SlurmNode) -> bool:
        now = self._clock.now()
        return now - self._unresponsive_since.get(node.name, now) >= _UNRESPONSIVE_AFTER
