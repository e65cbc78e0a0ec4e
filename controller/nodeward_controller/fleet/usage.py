"""Keeping a cluster's figures: its node-hours, their history, how long operations take, and what ails it."""

import asyncio
import contextlib
from collections import defaultdict
from datetime import timedelta
from typing import NoReturn

from nodeward_common.api.reports import ReliabilityReport
from nodeward_common.api.resources import OperationState
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.problem_index import ProblemIndex
from nodeward_controller.model.history import reliability
from nodeward_controller.model.history.timings import Timings
from nodeward_controller.model.history.usage import ORPHAN, SAMPLE_SECONDS, Meter, Sample, samples
from nodeward_controller.model.nodes import selection
from nodeward_controller.model.operations import Operation
from nodeward_controller.store.changes import Changes
from nodeward_controller.store.database import StoreError
from nodeward_controller.store.store import Store

_READ_EVERY = 1.0
_SAVE_EVERY = 60
_ONE_STEP = 400 * 86400


class Metering:
    def __init__(self, cluster: Cluster, store: Store, saved: Meter | None) -> None:
        self._cluster = cluster
        self._store = store
        self._meter = saved or Meter(cluster.clock.now())
        self._unsaved: dict[tuple[str, int], Sample] = {}
        self._reporting = asyncio.Lock()
        self.timings: defaultdict[tuple[str, OperationState], Timings] = defaultdict(Timings)
        self.problem_index = ProblemIndex(cluster, store)

    def billable(self) -> dict[str, dict[str, int]]:
        """How many machines may exist now, by pool and status."""
        cluster = self._cluster
        counts: dict[str, dict[str, int]] = {
            pool: {status.value: number for status, number in tally.counts.items() if number}
            for pool, tally in cluster.pools.items()
        }
        for name, pool in cluster.intent.orphans.items():
            if name not in cluster.nodes:  # one that has joined is counted already
                of_pool = counts.setdefault(pool, {})
                of_pool[ORPHAN] = of_pool.get(ORPHAN, 0) + 1
        return counts

    def read(self) -> Meter:
        self._meter.advance(self._cluster.clock.now(), self.billable())
        return self._meter

    def time(self, operation: Operation) -> None:
        if operation.finished and not operation.gathers:
            self.timings[operation.kind, operation.state].add(operation.finished.clock - operation.accepted.clock)

    async def save_samples(self) -> None:
        """Bring the stored history up to now. What the database cannot take leaves a gap."""
        unsaved, self._unsaved = self._unsaved, {}
        if unsaved:
            with contextlib.suppress(StoreError):
                await self._store.commit(Changes(samples=[(self._cluster.name, each) for each in unsaved.values()]))

    async def report(self, seconds: float, chosen: str | None) -> ReliabilityReport:
        """On the last so many seconds, of one pool or of all."""
        cluster = self._cluster
        async with self._reporting:  # one at a time, as each has all its faults in memory
            until = cluster.clock.wall()
            since = until - timedelta(seconds=seconds)
            await self.save_samples()
            sums = await self._store.samples(cluster.name, since, _ONE_STEP)
            faults = await self._store.faults(cluster.name, since)
            # In threads, as there are more of them the longer the history is.
            pools = await asyncio.to_thread(reliability.pools, list(cluster.pools), faults, sums)
            if chosen and chosen not in pools:
                raise selection.unknown("pool", [chosen], pools)
            total, *each = [
                await asyncio.to_thread(reliability.figures, pool, faults, sums, until.timestamp())
                for pool in (chosen, *([chosen] if chosen else pools))
            ]
        return ReliabilityReport(cluster=cluster.name, since=since, until=until, total=total, pools=each)

    async def run(self) -> NoReturn:
        while True:
            self._store.note_meter(self._cluster.name, self.read())
            for _ in range(_SAVE_EVERY):
                began = self._cluster.clock.now()
                await asyncio.sleep(_READ_EVERY)
                self._sample(self.read().as_of - began)
            await self.save_samples()

    def _sample(self, seconds: float) -> None:
        cluster = self._cluster
        counts = {pool: tally.counts for pool, tally in cluster.pools.items()}
        for sample in samples(counts, cluster.clock.wall().timestamp(), min(seconds, SAMPLE_SECONDS)):
            key = sample.pool, sample.time
            self._unsaved[key] = self._unsaved[key] + sample if key in self._unsaved else sample
