"""Node-hours by pool and status: their totals, for what idle machines cost, and their history."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from nodeward_common.api.resources import NodeStatus

ORPHAN = "orphan"
WHOLE_CLUSTER = ""
SAMPLE_SECONDS = 60


@dataclass(slots=True)
class Meter:
    """This class is also the stored format, so a new field needs a default."""

    as_of: float
    seconds: dict[str, dict[str, float]] = field(default_factory=dict)
    """By pool, then by status."""

    def advance(self, now: float, billable: Mapping[str, Mapping[str, int]]) -> None:
        """Count the time since the last call, so also the controller's downtime, at the present numbers."""
        elapsed, self.as_of = max(0.0, now - self.as_of), now
        for pool, counts in billable.items():
            seconds = self.seconds.setdefault(pool, {})
            for status, nodes in counts.items():
                if nodes:
                    seconds[status] = seconds.get(status, 0.0) + nodes * elapsed


@dataclass(frozen=True, slots=True)
class Sample:
    """A stretch of a pool's history."""

    pool: str
    time: int
    """When it begins, in seconds since 1970."""
    seconds: float
    """How much of it the controller saw."""
    node_seconds: Mapping[NodeStatus, float]

    def __add__(self, other: "Sample") -> "Sample":
        both = {status: self.node_seconds[status] + other.node_seconds[status] for status in NodeStatus}
        return Sample(self.pool, self.time, self.seconds + other.seconds, both)


def samples(pools: Mapping[str, Counter[NodeStatus]], time: float, seconds: float) -> Iterator[Sample]:
    """What some seconds at these counts add to each pool's history, and to the cluster's."""
    start = int(time // SAMPLE_SECONDS) * SAMPLE_SECONDS
    for pool, counts in {**pools, WHOLE_CLUSTER: sum(pools.values(), Counter[NodeStatus]())}.items():
        yield Sample(pool, start, seconds, {status: counts[status] * seconds for status in NodeStatus})
