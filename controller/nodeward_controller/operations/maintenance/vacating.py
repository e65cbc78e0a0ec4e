"""Getting a held node empty through a child drain, and knowing just before an action that it still is."""

import math
from enum import Enum, auto

from nodeward_common.api.orders import DrainOptions
from nodeward_common.api.resources import OperationState
from nodeward_common.durations import format_duration
from nodeward_controller.fleet.editor import Draft
from nodeward_controller.fleet.occupancy import workloads_on
from nodeward_controller.model.drain.workloads import Fate
from nodeward_controller.model.operations import ACCEPTED, Kind, Operation
from nodeward_controller.operations import records
from nodeward_controller.operations.engine import Failed, Run
from nodeward_controller.operations.maintenance.workshop import Workshop
from nodeward_controller.schedulers.base import SchedulerError

_PROOF_KEEPS_FOR = 5.0
_LOOKS_WHILE_STUCK = 20


class NotDrained(Failed):
    pass


class Vacancy(Enum):
    OCCUPIED = auto()
    STUCK = auto()  # all that is left was told to end long ago, and only a reboot will end it
    EMPTY = auto()


class Vacating:
    """It counts only what it has seen itself, so after a restart the node is drained and watched anew."""

    def __init__(self, shop: Workshop, run: Run, hold: str) -> None:
        self._shop = shop
        self._run = run
        self._hold = hold
        self._clock = run.cluster.clock
        self._rules = run.cluster.rules.repair
        self._began = self._clock.now()
        latest = max(run.children(Kind.DRAIN), key=lambda each: each.accepted.clock, default=None)
        self._drain_id = latest.id if latest else ""
        self._blocked_since: float | None = None
        self._read_at = self._stuck_at = -math.inf
        self._overdue_at: dict[str, float] = {}

    @property
    def drain(self) -> Operation | None:
        return self._run.cluster.operations.get(self._drain_id)

    async def look(self, *, about_to_act: bool, options: DrainOptions | None = None) -> Vacancy:
        """One look, which starts the drain if need be. Raises NotDrained."""
        run, drain, now = self._run, self.drain, self._clock.now()
        options = options or run.cluster.rules.emptying_options(run.node.verdict.pool)
        if drain is None or (not drain.finished and not options.model_dump().items() <= drain.order.items()):
            return await self._drain_again(options)
        if drain.state is OperationState.SUCCEEDED and drain.finished:
            recent = drain.finished.clock >= max(self._began, now - _PROOF_KEEPS_FOR)
            if about_to_act and (not recent or self._shop.reconciler.obstacles(run.node)):
                return await self._drain_again(options)
            return Vacancy.EMPTY
        if drain.finished:
            raise NotDrained(f"its drain {drain.state}: {drain.message}")
        blocked = drain.state is OperationState.BLOCKED
        doing = "draining" if drain.message == ACCEPTED else f"draining: {drain.message}"
        run.report(doing, blocked=blocked, waiting_for=drain.waiting_for)
        stuck = await self._is_stuck(drain, options, about_to_act=about_to_act)
        self._blocked_since = (self._blocked_since or now) if blocked or stuck else None
        return Vacancy.STUCK if stuck else Vacancy.OCCUPIED

    def give_up_if_blocked(self) -> None:
        patience, drain = self._rules.blocked_drain_deadline, self.drain
        since = self._blocked_since
        if drain and not drain.finished and since and self._clock.now() - since >= patience:
            raise NotDrained(f"its drain was blocked for {format_duration(patience)}: {drain.message}")

    async def _drain_again(self, options: DrainOptions) -> Vacancy:
        run = self._run

        def begin(draft: Draft) -> str:
            if (hold := draft.intent(run.node).hold(self._hold)) and draft.unfinished(run.id):
                if (old := self.drain) and not old.finished:
                    records.cancel(draft, "its options have changed", lambda each: each.id == old.id)
                return records.begin_unattended_drain(draft, run.node, hold, run.id, options).id
            return self._drain_id

        if not run.node.intent.hold(self._hold):
            raise NotDrained(f"it has lost the hold {self._hold}")
        self._drain_id, self._blocked_since = await self._shop.editor.insist(begin), None
        run.report("draining")
        return Vacancy.OCCUPIED

    async def _is_stuck(self, drain: Operation, options: DrainOptions, *, about_to_act: bool) -> bool:
        run, now, patience = self._run, self._clock.now(), self._rules.stuck_after
        if not drain.waiting_for or self._shop.reconciler.obstacles(run.node):
            self._overdue_at = {}
            return False
        was_stuck = self._stuck_at == self._read_at > -math.inf
        if now - self._read_at < (1.0 if was_stuck and about_to_act else patience / _LOOKS_WHILE_STUCK):
            return was_stuck
        self._read_at = now
        try:
            (found,) = await workloads_on(run.cluster, [run.node], options)
        except SchedulerError:
            found = []
        left = [each for each in found if each.fate is not Fate.STAY]
        ending = {each.id: now + each.grace for each in left if each.grace is not None}
        only_ending = len(ending) == len(left)
        self._overdue_at = {key: self._overdue_at.get(key, due) for key, due in ending.items()} if only_ending else {}
        if now - max(self._overdue_at.values(), default=math.inf) >= patience:
            self._stuck_at = now
        return self._stuck_at == now
