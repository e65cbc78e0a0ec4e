"""The limits that keep automation from taking a fleet down."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from nodeward_common.durations import format_duration
from nodeward_common.text import count
from nodeward_controller.model.gate import Refusal
from nodeward_controller.model.intent import ClusterIntent
from nodeward_controller.model.policy.rules import Rules
from nodeward_controller.model.reasons import Code, Reason


class Budget(Code):
    POOL_FULL = "pool {pool} is at its limit of {limit:count=node} held automatically"


@dataclass(frozen=True, slots=True)
class BudgetUsage:
    cluster_size: int
    pool: str
    pool_size: int
    pool_held: int
    """Nodes of the pool that are held automatically."""


def recently_spent(cluster: ClusterIntent, rules: Rules, now: float) -> Mapping[str, float]:
    if now - min(cluster.spent.values(), default=now) < rules.window:
        return cluster.spent
    return {node: time for node, time in cluster.spent.items() if now - time < rules.window}


def spend(
    node: str, usage: BudgetUsage, cluster: ClusterIntent, rules: Rules, now: float
) -> tuple[ClusterIntent, Reason | None]:
    """Ask for one new automatic hold. Returns the budget afterwards, and the reason if the answer is no."""
    held_limit = rules.held_limit(usage.pool, usage.pool_size)
    if usage.pool_held >= held_limit:
        return cluster, Budget.POOL_FULL(pool=usage.pool, limit=held_limit)
    spent = recently_spent(cluster, rules, now)
    new_limit = rules.new_holds_limit(usage.cluster_size)
    if node not in spent and len(spent) >= new_limit:
        why = f"{node} failed after {count(new_limit, 'new hold')} within {format_duration(rules.window)}, the limit"
        return replace(cluster, tripped=why), Refusal.TRIPPED()
    return replace(cluster, spent={**spent, node: now}), None


def reset(cluster: ClusterIntent, now: float) -> ClusterIntent:
    return replace(cluster, tripped=None, spent={}, reset_at=now)
