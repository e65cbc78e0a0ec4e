"""Keeping a cluster's figures: its node-hours, their history, how long operations take, and what ails it."""

import asyncio
import contextlib
from collections import defaultdict
from datetime import datetime
from typing import NoReturn

from nodeward_common.api.reports import ReliabilityReport
from nodeward_common.api.resources import OperationState
from nodeward_controller.bulk import mapped, names_of
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.problem_index import ProblemIndex
from nodeward_controller.fleet.view import ClusterView
from nodeward_controller.model.history import reliability
from nodeward_controller.model.history.downtime import DowntimeMeter, planned_cause
from nodeward_controller.model.history.timings import Timings
from nodeward_controller.model.history.usage import ORPHAN, SAMPLE_SECONDS, Meter, Sample, samples
from nodeward_controller.model.nodes import selection
from nodeward_controller.model.nodes.node import Node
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
        self._downtime = DowntimeMeter()
        cluster.listeners.append(self._look_at)

    async def restore(self) -> None:
        await self.problem_index.restore()
        async for node in self._cluster.each_node():
            self._look_at(node)

    def _look_at(self, node: Node) -> None:
        incident = self._cluster.incidents.get(node.name)
        self._downtime.see(node, None if incident and incident.is_open else planned_cause(node))

    def billable(self) -> dict[str, dict[str, int]]:
        """How many machines may exist now, by pool and status."""
        cluster = self._cluster
        counts: dict[str, dict[str, int]] = {
            pool: {status.value: number for status, number in tally.counts.items() if number}
            for pool, tally in cluster.pools.items()
        }
        for pool, names in cluster.orphans.by_pool.items():
            if number := len(names.difference(cluster.nodes)):  # one that has joined is counted already
                counts.setdefault(pool, {})[ORPHAN] = number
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
            name = self._cluster.name
            changes = Changes(samples=[(name, each) for each in unsaved.values()])
            changes.downtime = {(name, it.pool, it.cause, it.began_at): it for it in self._downtime.take()}
            with contextlib.suppress(StoreError):
                await self._store.commit(changes)

    async def report(
        self, since: datetime, until: datetime, chosen: str | None, rack: str | None = None
    ) -> ReliabilityReport:
        """Of one pool or of all, and of all their nodes or of those that a rack has now."""
        nodes = [] if rack is None else await ClusterView(self._cluster).select(pool=chosen, rack=rack)
        async with self._reporting:  # one at a time, as each has all its faults in memory
            await self.save_samples()
            start, end = since.timestamp(), until.timestamp()
            period, before = await self._period(start, end), await self._period(2 * start - end, start)
            # In threads, as there are more faults the longer the history is.
            if rack is not None:
                names = set(await names_of(nodes))
                period, before = [await asyncio.to_thread(each.of_nodes, names) for each in (period, before)]
            present = self._cluster.pools if rack is None or chosen else await mapped(nodes, lambda it: it.verdict.pool)
            pools = sorted({*present, *await asyncio.to_thread(period.pools)})
            if chosen and chosen not in pools:
                raise selection.unknown("pool", [chosen], pools)
            total, *each = [
                await asyncio.to_thread(reliability.figures, pool, period)
                for pool in (chosen, *([chosen] if chosen else pools))
            ]
            previous = await asyncio.to_thread(reliability.figures, chosen, before)
        return ReliabilityReport(
            cluster=self._cluster.name,
            since=since,
            until=until,
            rack=rack,
            total=total,
            pools=each,
            previous=previous if previous.node_days or previous.faults else None,
        )

    async def _period(self, since: float, until: float) -> reliability.Period:
        name, store = self._cluster.name, self._store
        return reliability.Period(
            since,
            until,
            await store.incidents.faults(name, since, until),
            await store.samples(name, since, until, _ONE_STEP),
            await store.planned_downtime(name, since, until),
        )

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
        now, seconds = cluster.clock.wall().timestamp(), min(seconds, SAMPLE_SECONDS)
        self._downtime.count(now - seconds, now)
        for sample in samples(counts, now, seconds):
            key = sample.pool, sample.time
            self._unsaved[key] = self._unsaved[key] + sample if key in self._unsaved else sample
