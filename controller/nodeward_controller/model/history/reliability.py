"""The figures of `nodeward report`, from the activity feed and the availability samples."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from nodeward_common.api.reports import Durations, Reliability, WorstNode
from nodeward_common.api.resources import NodeStatus
from nodeward_controller.model.history.events import Event, EventKind
from nodeward_controller.model.history.usage import Sample

_CONFIRMED, _NEEDS_PERSON = EventKind.FAULT_CONFIRMED.code, EventKind.REPAIR_NEEDS_PERSON.code
_RETIRED = EventKind.NODE_RETIRED.code
_ENDINGS = (EventKind.MACHINE_GONE.code, _RETIRED)
EVENT_KINDS = (_CONFIRMED, _NEEDS_PERSON, EventKind.NODE_STATUS.code, *_ENDINGS)
_WORST_NODES = 10


@dataclass(slots=True)
class _Fault:
    node: str
    pool: str
    checks: list[str]
    detected_in: float
    began: datetime
    ended: datetime | None = None
    repaired: bool = False
    needed_person: bool = False

    def lasted(self, until: datetime) -> float:
        return max(0.0, ((self.ended or until) - self.began).total_seconds())


class Faults:
    """Takes events, oldest first."""

    def __init__(self) -> None:
        self._all: list[_Fault] = []
        self._open: dict[str, _Fault] = {}

    @property
    def pools(self) -> set[str]:
        return {fault.pool for fault in self._all}

    def add(self, event: Event) -> None:
        node, data = event.node or "", dict[str, Any](event.data)
        fault = self._open.get(node)
        if event.kind == _CONFIRMED:
            if fault:  # it never got back to work, as under someone's hold
                fault.ended = event.time
            self._open[node] = _Fault(node, data["pool"], data["checks"], data["detected_in"], event.time)
            self._all.append(self._open[node])
        elif fault and event.kind == _NEEDS_PERSON:
            fault.needed_person = True
        elif fault and (event.kind in _ENDINGS or data.get("status") == NodeStatus.RUNNING):
            fault.ended, fault.repaired = event.time, event.kind != _RETIRED
            del self._open[node]

    def figures(self, pool: str | None, samples: Iterable[Sample], until: datetime) -> Reliability:
        faults = [fault for fault in self._all if pool in (None, fault.pool)]
        seconds = [sample.node_seconds for sample in samples if pool in (None, sample.pool)]
        billed = sum(sum(each.values()) for each in seconds)
        return Reliability(
            pool=pool,
            node_days=round(billed / 86400, 4),
            availability=round(sum(each[NodeStatus.RUNNING] for each in seconds) / billed, 6) if billed else None,
            faults=len(faults),
            faults_per_1000_node_days=round(1000 * len(faults) / (billed / 86400), 2) if billed else None,
            time_to_detect=_durations([fault.detected_in for fault in faults]),
            time_to_repair=_durations([fault.lasted(until) for fault in faults if fault.repaired]),
            needed_person=sum(fault.needed_person for fault in faults),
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


def _worst(faults: Iterable[_Fault], until: datetime) -> list[WorstNode]:
    by_node: defaultdict[str, list[_Fault]] = defaultdict(list)
    for fault in faults:
        by_node[fault.node].append(fault)
    nodes = (
        WorstNode(
            node=node,
            pool=own[-1].pool,
            faults=len(own),
            out_seconds=round(sum(fault.lasted(until) for fault in own), 1),
            checks=sorted({check for fault in own for check in fault.checks}),
        )
        for node, own in by_node.items()
    )
    return sorted(nodes, key=lambda each: (-each.faults, -each.out_seconds, each.node))[:_WORST_NODES]
