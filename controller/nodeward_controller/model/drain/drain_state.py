"""One drain's account of a node: what to evict next, and what stands in the way. Pure."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Literal

from nodeward_common.api import resources
from nodeward_controller.model.drain.workloads import Fate, Workload, WorkloadCause
from nodeward_controller.model.reasons import Reason, about

_RETRY_AFTER = 5.0
_STRAGGLERS = 2
"""How often a replacement may land on the node by chance, as the scheduler can learn of a cordon late."""

Action = Literal["evict", "wait", "blocked", "stay"]


@dataclass(slots=True)
class _Attempt:
    workload: Workload
    """As it was when the attempt began."""
    ended_at: float | None = None
    not_before: float = 0.0
    refusal: Reason | None = None
    budgets: tuple[str, ...] = ()


class DrainProgress:
    def __init__(self, node: str) -> None:
        self._node = node
        self._present: dict[str, list[Workload]] = {}
        self._out_of_sight: set[str] = set()
        self._generations: dict[str, int] = {}
        """Of each workload ever seen: how many times over it replaces one that we evicted."""
        self._waiting_since: dict[str, float] = {}
        self._attempts: dict[str, _Attempt] = {}

    def see(self, scheduler: str, workloads: Iterable[Workload], now: float) -> None:
        self._out_of_sight.discard(scheduler)
        self._present[scheduler] = [self._admit(each) for each in workloads if each.fate is not Fate.STAY]
        for workload in self._present[scheduler]:
            if workload.patience is not None:
                self._waiting_since.setdefault(workload.id, now)

    def _admit(self, workload: Workload) -> Workload:
        owner = _replaced_by(workload)
        if (generation := self._generations.get(workload.id)) is None:
            evicted = (each.workload for each in self._attempts.values() if not each.refusal)
            earlier = (self._generations[each.id] for each in evicted if _replaced_by(each) == owner)
            generation = self._generations[workload.id] = max(earlier, default=-1) + 1
        if workload.fate is Fate.EVICT and generation > (0 if workload.tolerates_cordon else _STRAGGLERS):
            return replace(workload, fate=Fate.STUCK, why=WorkloadCause.COMES_BACK(owner=owner))
        return workload

    def forget(self, scheduler: str) -> None:
        """After a failed read. What is not known is neither empty nor done, and is not evicted."""
        self._out_of_sight.add(scheduler)

    def has_seen(self, scheduler: str) -> bool:
        return scheduler in self._present

    def is_empty(self, scheduler: str) -> bool:
        return scheduler not in self._out_of_sight and self._present.get(scheduler) == []

    def may_take_all(self, schedulers: Iterable[str]) -> bool:
        """Whether it has seen all that runs there, and none of that needs a flag."""
        needs_flag = any(each.fate is Fate.NEEDS_FLAG for each in self._all_present())
        return all(map(self.has_seen, schedulers)) and not needs_flag

    def running_jobs(self) -> list[Workload]:
        """What it waits for although nothing has told it to end."""
        return [each for each in self._all_present() if each.fate is Fate.WAIT and each.grace is None]

    def begin_evictions(self, scheduler: str, now: float) -> list[Workload]:
        if scheduler in self._out_of_sight:
            return []
        due = [workload for workload in self._present.get(scheduler, ()) if self._is_due(workload, now)]
        for workload in due:
            attempt = self._attempts.setdefault(workload.id, _Attempt(workload))
            attempt.workload, attempt.ended_at = workload, None
        return due

    def end_eviction(
        self,
        workload: Workload,
        now: float,
        refusal: Reason | None = None,
        budgets: tuple[str, ...] = (),
        retry_after: float = 0.0,
    ) -> None:
        self._attempts[workload.id] = _Attempt(workload, now, now + retry_after, refusal, budgets)

    def abandon_eviction(self, workload: Workload) -> None:
        del self._attempts[workload.id]

    @property
    def progress(self) -> resources.Progress:
        left = sum(map(len, self._present.values()))
        return resources.Progress(done=len(self._generations) - left, total=len(self._generations))

    def remaining(self, now: float) -> list[resources.Workload]:
        return [_resource(self._node, each, *self._describe(each, now)) for each in self._all_present()]

    def blockers(self, now: float) -> list[Reason]:
        described = ((each, *self._describe(each, now)) for each in self._all_present())
        return [about(str(each), why) for each, action, why, _ in described if action == "blocked"]

    def _all_present(self) -> list[Workload]:
        return [workload for workloads in self._present.values() for workload in workloads]

    def _is_due(self, workload: Workload, now: float) -> bool:
        if workload.fate is not Fate.EVICT:
            return False
        if (last := self._attempts.get(workload.id)) is None:
            return True
        if last.ended_at is None or now < last.not_before:
            return False
        if workload.disruptions_allowed == 0:
            last.workload = workload  # others have used the budget up, so its next rise is news
        freed = last.refusal is not None and _leeway(workload) != _leeway(last.workload)
        return freed or now - last.ended_at >= _RETRY_AFTER

    def _describe(self, workload: Workload, now: float) -> tuple[Action, Reason, tuple[str, ...]]:
        attempt = self._attempts.get(workload.id)
        if workload.fate is Fate.EVICT and attempt and attempt.refusal:
            return "blocked", attempt.refusal, attempt.budgets
        if workload.patience is not None and (waited := now - self._waiting_since[workload.id]) > workload.patience:
            return "blocked", WorkloadCause.OVERDUE(why=workload.why, waited=round(waited)), ()
        return _ACTIONS[workload.fate], workload.why, ()


def _replaced_by(workload: Workload) -> str:
    return workload.owner or f"whatever makes {workload}"


def _leeway(workload: Workload) -> tuple[tuple[str, ...], bool]:
    """A refused eviction is worth another try when this changes: a budget has gone, or has room again."""
    return workload.budgets, workload.disruptions_allowed != 0


def foresee(node: str, workloads: Iterable[Workload], spent: Counter[str]) -> list[resources.Workload]:
    """What a drain would do. `spent` counts evictions against each budget, across the nodes of one dry run."""
    foreseen = []
    for workload in workloads:
        action, why = _ACTIONS[workload.fate], workload.why
        if len(workload.budgets) > 1:
            action, why = "blocked", WorkloadCause.SEVERAL_BUDGETS(budgets=workload.budgets)
        elif workload.disruptions_allowed is not None:
            (budget,) = workload.budgets
            spent[budget] += 1
            if spent[budget] > workload.disruptions_allowed:
                action, why = "blocked", WorkloadCause.BUDGET_SPENT(budget=budget)
        foreseen.append(_resource(node, workload, action, why, workload.budgets))
    return foreseen


_ACTIONS: dict[Fate, Action] = {
    Fate.EVICT: "evict",
    Fate.WAIT: "wait",
    Fate.NEEDS_FLAG: "blocked",
    Fate.STUCK: "blocked",
    Fate.STAY: "stay",
}


def _resource(
    node: str, workload: Workload, action: Action, why: Reason, budgets: tuple[str, ...]
) -> resources.Workload:
    return resources.Workload(
        node=node,
        kind=workload.kind,
        name=workload.name,
        action=action,
        reason=str(why),
        cause=why.as_cause(),
        disruption_budgets=list(budgets),
        time_limit_seconds=workload.time_limit,
        ends_at=None if workload.ends_at is None else datetime.fromtimestamp(workload.ends_at, UTC),
    )
