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
    POOL_FULL_FOR_FATAL = "pool {pool} is at its limit of {limit:count=node} held automatically, even for fatal faults"


@dataclass(frozen=True, slots=True)
class BudgetUsage:
    cluster_size: int
    pool: str
    pool_size: int
    pool_held: int
    """Nodes of the pool that are held automatically."""
    pool_awaiting_slot: int = 0
    """Those among them that are only closed."""


def recently_spent(spent: Mapping[str, float], rules: Rules, now: float) -> Mapping[str, float]:
    if now - min(spent.values(), default=now) < rules.window:
        return spent
    return {node: time for node, time in spent.items() if now - time < rules.window}


def spend(
    node: str, usage: BudgetUsage, cluster: ClusterIntent, rules: Rules, now: float, *, fatal: bool
) -> tuple[ClusterIntent, Reason | None]:
    """Ask for one new automatic hold. Returns the budget afterwards, and the reason if the answer is no."""
    held_limit = (rules.fatal_held_limit if fatal else rules.held_limit)(usage.pool, usage.pool_size)
    if usage.pool_held >= held_limit:
        return cluster, (Budget.POOL_FULL_FOR_FATAL if fatal else Budget.POOL_FULL)(pool=usage.pool, limit=held_limit)
    spent, new_limit = cluster.spent_fatal if fatal else cluster.spent, rules.new_holds_limit(usage.cluster_size)
    # Below the limit, old entries change no answer. So each hold of a storm looks only at the first.
    if len(spent) >= new_limit or now - next(iter(spent.values()), now) >= rules.window:
        spent = recently_spent(spent, rules, now)
    if node in spent or len(spent) < new_limit:
        spent = {**spent, node: now}
        return replace(cluster, spent_fatal=spent) if fatal else replace(cluster, spent=spent), None
    holds = count(new_limit, "new hold") + (" for fatal faults" if fatal else "")
    why = f"{node} failed after {holds} within {format_duration(rules.window)}, the limit"
    return replace(cluster, tripped_fatal=why) if fatal else replace(cluster, tripped=why), Refusal.TRIPPED()


def no_slot(usage: BudgetUsage, rules: Rules) -> Reason | None:
    """Only a node with one of its pool's `max_held` slots is drained or repaired."""
    limit = rules.held_limit(usage.pool, usage.pool_size)
    is_full = usage.pool_held - usage.pool_awaiting_slot >= limit
    return Budget.POOL_FULL(pool=usage.pool, limit=limit) if is_full else None


def reset(cluster: ClusterIntent, now: float) -> ClusterIntent:
    return replace(cluster, tripped=None, spent={}, tripped_fatal=None, spent_fatal={}, reset_at=now)
