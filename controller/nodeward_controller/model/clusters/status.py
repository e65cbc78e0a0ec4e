"""A cluster's status. docs/statuses.md has the table."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from nodeward_common.api.resources import ClusterStatus, PoolStatus
from nodeward_common.text import count, first_sorted, some_sorted
from nodeward_controller.model.clusters.pools import PoolVerdict
from nodeward_controller.model.clusters.sunk import SunkCluster
from nodeward_controller.model.intent import ClusterIntent, Phase
from nodeward_controller.model.operations import Lifecycle, Operation


@dataclass(frozen=True, slots=True)
class ClusterVerdict:
    status: ClusterStatus
    message: str
    warnings: Mapping[str, str]
    """Each cause, under a key that stays the same while its wording changes."""
    pools: Mapping[str, PoolVerdict]

    @property
    def blockers(self) -> list[str]:
        """What keeps it from being ready."""
        busy = [
            f"pool {name} is {pool.status}"
            for name, pool in self.pools.items()
            if pool.status is not PoolStatus.RUNNING
        ]
        if self.status in (ClusterStatus.RUNNING, ClusterStatus.WARNING):
            return [*self.warnings.values(), *busy]
        return [f"the cluster is {self.status}: {self.message}", *busy]

    @property
    def warnings_beside_problems(self) -> dict[str, str]:
        """Without those of pools, which only count the nodes that the problems name."""
        return {key: text for key, text in self.warnings.items() if not key.startswith("pool/")}

    @property
    def ready(self) -> bool:
        return not self.blockers

    @property
    def automation_trouble(self) -> str | None:
        return self.warnings.get("tripped") or self.warnings.get("waiting")


def judge_cluster(
    *,
    intent: ClusterIntent,
    under_way: Collection[Operation],
    pools: Mapping[str, PoolVerdict],
    schedulers: Mapping[str, str | None],
    troubles: Mapping[str, str],
    waiting: Collection[str],
    refused_holds: Mapping[str, Mapping[str, str]],
    sunk: SunkCluster | None,
) -> ClusterVerdict:
    """`troubles` are those of the broker, the provider and SUNK, each in a sentence.

    `refused_holds` has the errors, by scheduler and node.
    """
    warnings = {name: f"cannot read {name}: {problem}" for name, problem in schedulers.items() if problem}
    warnings |= troubles
    for scheduler, errors in refused_holds.items():
        if errors:
            names, error = some_sorted(errors), errors[first_sorted(errors, 1)[0]]
            warnings[f"holds/{scheduler}"] = (
                f"{scheduler} keeps refusing our hold, so work still lands on {names}: {error}"
            )
    if sunk and sunk.trouble:
        warnings["sunk/conditions"] = sunk.trouble
    if trips := "; ".join(dict.fromkeys(filter(None, (intent.tripped_fatal, intent.tripped)))):
        warnings["tripped"] = f"automation has tripped: {trips}; look, then run `nodeward automation reset`"
    elif waiting:
        warnings["waiting"] = _waiting(waiting)
    warnings |= {
        f"pool/{name}": f"pool {name} has {why}" for name, pool in pools.items() if (why := pool.tally.trouble)
    }
    if intent.orphans:
        warnings["orphans"] = _orphans(intent.orphans)
    if transition := _transition(intent, under_way, pools, sunk if not warnings else None):
        return ClusterVerdict(*transition, warnings, pools)
    if intent.phase is Phase.UNBUILT:
        warnings = {"unbuilt": f"its creation was given up: {intent.create_failure}", "orphans": warnings["orphans"]}
    return _settled(warnings, pools)


def seen_from_pool(
    whole: ClusterVerdict, pool: str, sources: Collection[str], waiting: Collection[str], orphans: Collection[str]
) -> ClusterVerdict:
    """What bears on the pool, in sentences of its own, as those about the cluster may name any node."""
    warnings = {name: f"{name} is not working; an administrator can see why" for name in sources}
    warnings["tripped"] = "automation has tripped for the whole cluster, and waits for an administrator"
    warnings[f"pool/{pool}"] = whole.warnings.get(f"pool/{pool}", "")
    warnings = {key: text for key, text in warnings.items() if key in whole.warnings}
    if waiting and "tripped" not in warnings:
        warnings["waiting"] = _waiting(waiting)
    if orphans:
        warnings["orphans"] = _orphans(orphans)
    pools = {pool: whole.pools[pool]} if pool in whole.pools else {}
    if whole.status in (ClusterStatus.RUNNING, ClusterStatus.WARNING):
        return _settled(warnings, pools)
    return ClusterVerdict(whole.status, "an administrator can see more", warnings, pools)


def _settled(warnings: Mapping[str, str], pools: Mapping[str, PoolVerdict]) -> ClusterVerdict:
    status = ClusterStatus.WARNING if warnings else ClusterStatus.RUNNING
    return ClusterVerdict(status, "; ".join(warnings.values()) or "every control plane answers", warnings, pools)


def _waiting(nodes: Collection[str]) -> str:
    return f"{count(len(nodes), 'failing node')} waiting for budget ({some_sorted(nodes)})"


def _orphans(names: Collection[str]) -> str:
    return f"the provider lists {count(len(names), 'orphan')} ({some_sorted(names)}), still billing"


def _transition(
    intent: ClusterIntent, under_way: Collection[Operation], pools: Mapping[str, PoolVerdict], sunk: SunkCluster | None
) -> tuple[ClusterStatus, str] | None:
    by_kind = {each.kind: each for each in under_way}
    if deletion := by_kind.get(Lifecycle.DELETE):
        return ClusterStatus.DELETING, deletion.message
    if intent.phase in (Phase.TEARING_DOWN, Phase.DELETED):
        return ClusterStatus.DELETING, "its teardown was cut short; delete it again"
    if creation := by_kind.get(Lifecycle.CREATE):
        begun = creation.ending or any(pool.status is not PoolStatus.PENDING and pool.wanted for pool in pools.values())
        return ClusterStatus.DEPLOYING if begun else ClusterStatus.PENDING, creation.message
    if intent.delete_failure and not under_way:  # another operation may yet remove a machine
        return ClusterStatus.DELETE_FAILED, intent.delete_failure
    if intent.phase is Phase.UNBUILT and not intent.orphans:
        return ClusterStatus.FAILED, f"{intent.create_failure}; no machine is left"
    if sunk and not sunk.ever_ready:
        return ClusterStatus.DEPLOYING, sunk.in_progress or "SUNK has not reported it ready yet"
    return None
