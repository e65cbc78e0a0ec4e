"""The figures of `nodeward report`, from the incidents, the availability samples and the planned downtime."""

import heapq
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nodeward_common.api.incidents import Outcome
from nodeward_common.api.reports import Durations, Loss, Reliability, WorstGpu, WorstNode
from nodeward_common.api.resources import NodeStatus
from nodeward_controller.model.history.usage import Sample

_WORST = 10
_REPAIRED = (Outcome.RETURNED, Outcome.REPLACED, Outcome.DESTROYED)
_GONE = (Outcome.REPLACED, Outcome.DESTROYED, Outcome.REMOVED)


class PastFault(NamedTuple):
    """What the report reads of an incident. Times are in seconds since 1970, and lists are parted by spaces."""

    id: int
    node: str
    machine: str | None
    pool: str
    checks: str
    category: str
    began_at: float
    confirmed_at: float
    ended_at: float | None
    seconds_in_service: float
    outcome: str
    needed_person: bool
    gpu_count: int
    serials: str
    jobs_hit: str
    jobs_interrupted: str


@dataclass(frozen=True, slots=True)
class Period:
    since: float
    until: float
    faults: Sequence[PastFault]
    """All that were open at some time in it, oldest first."""
    samples: Sequence[Sample]
    planned: Mapping[tuple[str, str], float]
    """GPU-seconds by pool and cause."""
    only_faults: bool = False

    def seconds_out(self, fault: PastFault, start: float) -> float:
        """Time in service before a relapse is spread over the whole incident."""
        end = fault.ended_at or self.until
        within = min(end, self.until) - max(start, self.since)
        return within * max(0.0, 1 - fault.seconds_in_service / (end - start)) if within > 0 else 0.0

    def of_nodes(self, names: Collection[str]) -> "Period":
        """Only faults are kept by node."""
        return Period(self.since, self.until, [each for each in self.faults if each.node in names], (), {}, True)

    def pools(self) -> set[str]:
        return {*(fault.pool for fault in self.faults), *(sample.pool for sample in self.samples)}


def figures(pool: str | None, period: Period) -> Reliability:
    faults = [fault for fault in period.faults if pool in (None, fault.pool)]
    new = [fault for fault in faults if period.since <= fault.confirmed_at <= period.until]
    seconds = [sample.node_seconds for sample in period.samples if pool in (None, sample.pool)]
    billed, losses = sum(sum(each.values()) for each in seconds), _losses(pool, faults, period)
    repairs = [
        each.ended_at - each.confirmed_at
        for each in faults
        if each.ended_at and each.ended_at <= period.until and each.outcome in _REPAIRED
    ]
    return Reliability(
        pool=pool,
        node_days=None if period.only_faults else round(billed / 86400, 4),
        availability=round(sum(each[NodeStatus.RUNNING] for each in seconds) / billed, 6) if billed else None,
        faults=len(faults),
        faults_from_before=sum(fault.confirmed_at < period.since for fault in faults),
        faults_per_1000_node_days=round(1000 * len(new) / (billed / 86400), 2) if billed else None,
        time_to_detect=_durations([fault.confirmed_at - fault.began_at for fault in new]),
        time_to_repair=_durations(repairs),
        needed_person=sum(fault.needed_person for fault in faults),
        unplanned_gpu_hours=round(sum(each.gpu_hours for each in losses if not each.planned), 4),
        planned_gpu_hours=None
        if period.only_faults
        else round(sum(each.gpu_hours for each in losses if each.planned), 4),
        losses=losses,
        jobs_hit=_distinct(fault.jobs_hit for fault in new),
        jobs_interrupted=_distinct(fault.jobs_interrupted for fault in new),
        worst_nodes=_worst_nodes(faults, period),
        worst_gpus=_worst_gpus(faults),
    )


def _distinct(lists: Iterable[str]) -> int:
    return len(set(" ".join(lists).split()))


def _durations(seconds: Sequence[float]) -> Durations:
    if not seconds:
        return Durations()
    return Durations(
        count=len(seconds),
        mean=round(statistics.fmean(seconds), 1),
        median=round(statistics.median(seconds), 1),
        p95=round(sorted(seconds)[math.ceil(0.95 * len(seconds)) - 1], 1),
    )


def _losses(pool: str | None, faults: Iterable[PastFault], period: Period) -> list[Loss]:
    gpu_seconds: defaultdict[tuple[str, bool], float] = defaultdict(float)
    times: Counter[tuple[str, bool]] = Counter()
    for fault in faults:
        gpu_seconds[fault.category, False] += fault.gpu_count * period.seconds_out(fault, fault.began_at)
        times[fault.category, False] += 1
    for (of_pool, cause), amount in period.planned.items():
        if pool in (None, of_pool):
            gpu_seconds[cause, True] += amount
    return [
        Loss(cause=cause, planned=planned, faults=times[cause, planned], gpu_hours=round(amount / 3600, 4))
        for (cause, planned), amount in sorted(gpu_seconds.items(), key=lambda each: (-each[1], each[0]))
    ]


def _worst_nodes(faults: Sequence[PastFault], period: Period) -> list[WorstNode]:
    """A new machine inherits no faults with its name. A fault whose machine is not known is the first one's."""
    first = {fault.node: fault.machine for fault in reversed(faults) if fault.machine}
    by_machine: defaultdict[tuple[str, str], list[PastFault]] = defaultdict(list)
    for fault in faults:
        by_machine[fault.node, fault.machine or first.get(fault.node) or ""].append(fault)
    out = {
        key: round(sum(period.seconds_out(fault, fault.confirmed_at) for fault in own), 1)
        for key, own in by_machine.items()
    }
    worst = heapq.nsmallest(_WORST, by_machine, key=lambda key: (-len(by_machine[key]), -out[key], key))
    return [
        WorstNode(
            node=own[-1].node,
            pool=own[-1].pool,
            faults=len(own),
            out_seconds=out[key],
            checks=sorted({check for fault in own for check in fault.checks.split()}),
            gone=own[-1].outcome in _GONE,
        )
        for key in worst
        for own in [by_machine[key]]
    ]


def _worst_gpus(faults: Iterable[PastFault]) -> list[WorstGpu]:
    by_serial: defaultdict[str, list[PastFault]] = defaultdict(list)
    for fault in faults:
        for serial in fault.serials.split():
            by_serial[serial].append(fault)
    return [
        WorstGpu(
            serial=serial,
            faults=len(own),
            nodes=list(dict.fromkeys(fault.node for fault in own)),
            causes=sorted({fault.category for fault in own}),
        )
        for serial, own in heapq.nsmallest(_WORST, by_serial.items(), key=lambda it: (-len(it[1]), -it[1][-1].id))
    ]
