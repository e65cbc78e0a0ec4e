"""Pool and cluster statuses, from running tallies, so that reading them costs the same for any number of nodes."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from nodeward_common.resources import ClusterStatus, NodeStatus
from nodeward_common.text import count, some
from nodeward_controller.model.nodes import Verdict

DEGRADED_PERCENT = 2


@dataclass(slots=True)
class Tally:
    """A pool in numbers."""

    counts: Counter[NodeStatus] = field(default_factory=Counter)
    degraded: set[str] = field(default_factory=set)
    held_automatically: set[str] = field(default_factory=set)

    @property
    def size(self) -> int:
        return self.counts.total()

    @property
    def trouble(self) -> str | None:
        if len(self.degraded) * 100 <= self.size * DEGRADED_PERCENT:
            return None
        return (
            f"{len(self.degraded)} of {count(self.size, 'node')} not ready or silent ({some(sorted(self.degraded), 3)})"
        )

    def add(self, name: str, verdict: Verdict, *, held_automatically: bool) -> None:
        self.counts[verdict.status] += 1
        if verdict.degrades_pool:
            self.degraded.add(name)
        if held_automatically:
            self.held_automatically.add(name)

    def remove(self, name: str, verdict: Verdict) -> None:
        self.counts[verdict.status] -= 1
        self.degraded.discard(name)
        self.held_automatically.discard(name)


@dataclass(frozen=True, slots=True)
class ClusterVerdict:
    warnings: Mapping[str, str]
    """Each cause, under a key that stays the same while its wording changes."""

    @property
    def status(self) -> ClusterStatus:
        return ClusterStatus.WARNING if self.warnings else ClusterStatus.RUNNING

    @property
    def ready(self) -> bool:
        # An adopted cluster's pools are always running.
        return self.status is ClusterStatus.RUNNING

    @property
    def automation_trouble(self) -> str | None:
        return self.warnings.get("tripped") or self.warnings.get("waiting")

    @property
    def message(self) -> str:
        return "; ".join(self.warnings.values()) or "every control plane answers"


def judge_cluster(
    *,
    broker_problem: str | None,
    schedulers: Mapping[str, str | None],
    tripped: str | None,
    waiting: Collection[str],
    pools: Mapping[str, Tally],
) -> ClusterVerdict:
    warnings = {name: f"cannot read {name}: {problem}" for name, problem in schedulers.items() if problem}
    if broker_problem:
        warnings["broker"] = broker_problem
    if tripped:
        warnings["tripped"] = f"automation has tripped: {tripped}; look, then run `nodeward automation reset`"
    elif waiting:
        warnings["waiting"] = f"{count(len(waiting), 'failing node')} waiting for budget ({some(sorted(waiting), 3)})"
    for name in sorted(pools):
        if trouble := pools[name].trouble:
            warnings[f"pool/{name}"] = f"pool {name} has {trouble}"
    return ClusterVerdict(warnings)
