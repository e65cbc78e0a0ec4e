"""The figures of `nodeward report`, from the activity feed and the availability samples."""

import heapq
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nodeward_common.api.reports import Durations, Reliability, WorstNode
from nodeward_common.api.resources import NodeStatus
from nodeward_controller.model.history.events import Event, EventKind
from nodeward_controller.model.history.usage import Sample

_CONFIRMED, _NEEDS_PERSON = EventKind.FAULT_CONFIRMED.code, EventKind.REPAIR_NEEDS_PERSON.code
_RETIRED = EventKind.NODE_RETIRED.code
_KINDS = (_CONFIRMED, _NEEDS_PERSON, EventKind.MACHINE_GONE.code, _RETIRED)
_WORST_NODES = 10


def counts(event: Event) -> bool:
    """Whether it begins a fault, ends one, or hands one to a person. This is stored, so a change needs a migration."""
    is_back_at_work = event.kind == EventKind.NODE_STATUS.code and event.data.get("status") == NodeStatus.RUNNING
    return is_back_at_work or event.kind in _KINDS


@dataclass(frozen=True, slots=True)
class Confirmation:
    """The `data` of a confirmed fault."""

    pool: str
    checks: tuple[str, ...]
    detected_in: float


class PastFault(NamedTuple):
    """Times are in seconds since 1970."""

    node: str
    found: Confirmation
    began: float
    followed_by: str | None
    """The kind of its node's next event that counts."""
    ended_by: str | None
    """The kind of the first that does not hand it to a person. Another fault ends one that never got back to work."""
    ended: float | None

    @property
    def repaired(self) -> bool:
        return self.ended_by not in (None, _CONFIRMED, _RETIRED)

    def lasted(self, until: float) -> float:
        return max(0.0, (self.ended or until) - self.began)


def pools(present: Iterable[str], faults: Iterable[PastFault], samples: Iterable[Sample]) -> list[str]:
    return sorted({*present, *(fault.found.pool for fault in faults), *(sample.pool for sample in samples)})


def figures(pool: str | None, all_faults: Iterable[PastFault], samples: Iterable[Sample], until: float) -> Reliability:
    """The faults are oldest first."""
    faults = [fault for fault in all_faults if pool in (None, fault.found.pool)]
    seconds = [sample.node_seconds for sample in samples if pool in (None, sample.pool)]
    billed = sum(sum(each.values()) for each in seconds)
    return Reliability(
        pool=pool,
        node_days=round(billed / 86400, 4),
        availability=round(sum(each[NodeStatus.RUNNING] for each in seconds) / billed, 6) if billed else None,
        faults=len(faults),
        faults_per_1000_node_days=round(1000 * len(faults) / (billed / 86400), 2) if billed else None,
        time_to_detect=_durations([fault.found.detected_in for fault in faults]),
        time_to_repair=_durations([fault.lasted(until) for fault in faults if fault.repaired]),
        needed_person=sum(fault.followed_by == _NEEDS_PERSON for fault in faults),
        worst_nodes=_worst(faults, until),
    )


def _durations(seconds: Sequence[float]) -> Durations:
    if not seconds:
        return Durations()
    return Durations(
        count=len(seconds),
        mean=round(statistics.fmean(seconds), 1),
        median=round(statistics.median(seconds), 1),
        p95=round(sorted(seconds)[math.ceil(0.95 * len(seconds)) - 1], 1),
    )


def _worst(faults: Iterable[PastFault], until: float) -> list[WorstNode]:
    by_node: defaultdict[str, list[PastFault]] = defaultdict(list)
    for fault in faults:
        by_node[fault.node].append(fault)
    out = {node: round(sum(fault.lasted(until) for fault in own), 1) for node, own in by_node.items()}
    worst = heapq.nsmallest(_WORST_NODES, by_node, key=lambda node: (-len(by_node[node]), -out[node], node))
    return [
        WorstNode(
            node=node,
            pool=by_node[node][-1].found.pool,
            faults=len(by_node[node]),
            out_seconds=out[node],
            checks=sorted({check for fault in by_node[node] for check in fault.found.checks}),
        )
        for node in worst
    ]
