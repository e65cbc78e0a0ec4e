"""Planned downtime: the GPUs that people and platforms keep from work, with no fault to blame."""

from collections import Counter
from dataclasses import dataclass, replace

from nodeward_common.api.resources import NodeStatus
from nodeward_controller.model.nodes.node import Node


@dataclass(frozen=True, slots=True)
class Downtime:
    """A stretch of time in which one cause kept the same number of a pool's GPUs closed."""

    pool: str
    cause: str
    began_at: float
    ended_at: float
    gpus: int


def planned_cause(node: Node) -> str | None:
    """For a node that has no open incident."""
    if node.retired or node.dormant or node.verdict.status not in (NodeStatus.CORDONED, NodeStatus.NOT_READY):
        return None
    holds = (f"hold {hold.name.partition('@')[0]}" for hold in node.intent.personal_holds)
    claims = (f"claim {claim.kind}" for claim in node.claims if claim.closes)
    return next(holds, None) or next(claims, None)


class DowntimeMeter:
    def __init__(self) -> None:
        self._nodes: dict[str, tuple[tuple[str, str], int]] = {}
        self._gpus: Counter[tuple[str, str]] = Counter()
        self._latest: dict[tuple[str, str], Downtime] = {}
        self._ended: list[Downtime] = []

    def see(self, node: Node, cause: str | None) -> None:
        if before := self._nodes.pop(node.name, None):
            self._gpus[before[0]] -= before[1]
        if cause:
            self._nodes[node.name] = key, gpus = (node.verdict.pool, cause), node.gpus
            self._gpus[key] += gpus

    def count(self, since: float, until: float) -> None:
        """The time between, at the present numbers."""
        self._gpus, before, self._latest = +self._gpus, self._latest, {}
        for key, gpus in self._gpus.items():
            if key in before and before[key].gpus == gpus:
                old = before.pop(key)
                self._latest[key] = replace(old, ended_at=old.ended_at + until - since)
            else:
                self._latest[key] = Downtime(*key, since, until, gpus)
        self._ended += before.values()

    def take(self) -> list[Downtime]:
        """What is to be stored. A stretch that goes on comes again, longer."""
        ended, self._ended = self._ended, []
        return [*ended, *self._latest.values()]
