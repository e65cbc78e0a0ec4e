"""Getting a held node empty through a child drain, and showing the gate just before an action that it still is."""

import math
from collections.abc import Sequence
from typing import Protocol

from pydantic import BaseModel

from nodeward_common.api.orders import DrainOptions
from nodeward_common.api.resources import OperationState, Workload
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.fleet.occupancy import workloads_on
from nodeward_controller.model.drain.workloads import Fate
from nodeward_controller.model.gate import Drained, DrainState, Refusal, Request, Verb, needs_drain
from nodeward_controller.model.intent import AUTOMATION
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import Operation, OperationCause
from nodeward_controller.model.policy.rules import Rules
from nodeward_controller.model.reasons import Code, Reason
from nodeward_controller.operations import records
from nodeward_controller.operations.context import Context, Failed
from nodeward_controller.operations.workflows import drain
from nodeward_controller.schedulers.base import SchedulerError

_LOOKS_WHILE_STUCK = 20


class Draining(Code):
    DRAINING = "draining{why:after=: }"
    DRAIN_ENDED = "its drain {state}: {why}"
    DRAIN_BLOCKED = "its drain was blocked for {patience:duration}: {why}"
    HOLD_LOST = "it has lost the hold {hold}"
    OPTIONS_CHANGED = "its options have changed"


class NotDrained(Failed):
    pass


class ReportProgress(Protocol):
    def __call__(self, cause: Reason, *, blocked: bool = False, waiting_for: Sequence[Workload] = ()) -> None: ...


def options_for(rules: Rules, node: Node, actor: str, order: BaseModel) -> DrainOptions:
    pool = node.verdict.pool
    return rules.emptying_options(pool) if actor == AUTOMATION else rules.planned_options(pool, order)


class ChildDrain:
    """It counts only what it has seen itself, so after a restart the node is drained and watched anew."""

    def __init__(
        self, ctx: Context, node: Node, hold: str, patience: float | None = None, report: ReportProgress | None = None
    ) -> None:
        """`patience` is how long the drain may stay blocked."""
        self.state = DrainState()
        """As of the last check. The write that follows shows it to the gate."""
        self._ctx = ctx
        self._node = node
        self._hold = hold
        self._patience = patience or ctx.cluster.rules.repair.blocked_drain_deadline
        self._report = report or ctx.report
        self._began = ctx.clock.now()
        on_node = ctx.cluster.operations.on_node(node.name)
        earlier = (each for each in on_node if (each.parent, each.kind) == (ctx.id, drain.DRAIN.kind))
        self._id = max(earlier, key=lambda each: each.accepted.clock, default=ctx.operation).id
        self._blocked_since: float | None = None
        self._read_at = self._stuck_at = -math.inf
        self._overdue_at: dict[str, float] = {}

    @property
    def operation(self) -> Operation | None:
        return self._ctx.cluster.operations.get(self._id) if self._id != self._ctx.id else None

    @property
    def options(self) -> DrainOptions:
        """The same order again, with other flags, changes them."""
        return options_for(self._ctx.cluster.rules, self._node, self._ctx.actor, self._ctx.params)

    async def check(self, request: Request) -> Reason | None:
        """Ask the gate, and drain for as long as the answer is NOT_DRAINED. Raises NotDrained.

        The drain goes ahead of other waits, such as that for a window, unless the gate forbids evictions too.
        """
        gate, node = self._ctx.gate, self._node
        if not needs_drain(request.verb):
            self.state = self._ctx.reconciler.drain_state(node)
            return gate.refusal(node, request, self.state)
        self.state = await self._look(urgent=not gate.refusal(node, request))
        if (refusal := gate.refusal(node, request, self.state)) is None:
            return None
        undrained, child = refusal.is_a(Refusal.NOT_DRAINED, Refusal.NOT_HELD), self.operation
        if forbidden := gate.refusal(node, Request(Verb.EVICT, request.actor)):
            self.restart_patience()
            if not undrained or (child and not child.finished):
                return forbidden if undrained else refusal
        if child is None or (child.finished and undrained) or self._has_other_options(child):
            await self._begin()
        elif child.finished or (self.state.level is Drained.STUCK and not undrained):
            return refusal
        return Refusal.NOT_DRAINED()

    def restart_patience(self) -> None:
        """Waiting for the gate has no deadline."""
        self._blocked_since = None

    def give_up_if_blocked(self) -> None:
        child, since = self.operation, self._blocked_since
        if child and not child.finished and since and self._ctx.clock.now() - since >= self._patience:
            raise NotDrained(Draining.DRAIN_BLOCKED(patience=self._patience, why=child.cause))

    async def _look(self, *, urgent: bool) -> DrainState:
        child, now = self.operation, self._ctx.clock.now()
        if not self._node.listings and not self._ctx.reconciler.obstacles(self._node):  # so nothing can run there
            return DrainState(Drained.EMPTY, now)
        if child is None:
            return DrainState()
        if child.finished:
            if child.state is not OperationState.SUCCEEDED:
                raise NotDrained(Draining.DRAIN_ENDED(state=child.state, why=child.cause))
            holds_good = child.finished.clock >= self._began and not self._ctx.reconciler.obstacles(self._node)
            return DrainState(Drained.EMPTY, child.finished.clock) if holds_good else DrainState()
        blocked = child.state is OperationState.BLOCKED
        why = None if child.cause.is_a(OperationCause.ACCEPTED) else child.cause
        self._report(Draining.DRAINING(why=why), blocked=blocked, waiting_for=child.waiting_for)
        stuck = await self._is_stuck(child, urgent=urgent)
        awaits_job = child.cause.is_a(drain.DrainCause.FAULT_OUTLASTED)  # if that ends, the work can still go on
        self._blocked_since = (self._blocked_since or now) if (blocked and not awaits_job) or stuck else None
        return DrainState(Drained.STUCK, self._stuck_at) if stuck else DrainState()

    def _has_other_options(self, child: Operation) -> bool:
        return not child.finished and drain.DRAIN.params_of(child).model_dump() != self.options.model_dump()

    async def _begin(self) -> None:
        def begin(draft: Draft) -> Operation:
            if not draft.intent(self._node).hold(self._hold):
                raise NotDrained(Draining.HOLD_LOST(hold=self._hold))
            if (old := self.operation) and not old.finished:
                records.cancel(draft, old.id, Draining.OPTIONS_CHANGED())
            return drain.begin_unattended(draft, self._node, self._hold, self.options)

        self._id, self._blocked_since = (await self._ctx.start_child(begin)).id, None
        self._report(Draining.DRAINING(why=None))

    async def _is_stuck(self, child: Operation, *, urgent: bool) -> bool:
        ctx, now, patience = self._ctx, self._ctx.clock.now(), self._ctx.cluster.rules.repair.stuck_after
        if not child.waiting_for or ctx.reconciler.obstacles(self._node):
            self._overdue_at = {}
            return False
        was_stuck = self._stuck_at == self._read_at > -math.inf
        if now - self._read_at < (1.0 if was_stuck and urgent else patience / _LOOKS_WHILE_STUCK):
            return was_stuck
        try:
            (found,) = await workloads_on(ctx.cluster, [self._node], self.options)
        except SchedulerError:
            found = []
        self._read_at = now = ctx.clock.now()
        left = [each for each in found if each.fate is not Fate.STAY]
        ending = {each.id: now + each.grace for each in left if each.grace is not None}
        only_ending = len(ending) == len(left)
        self._overdue_at = {key: self._overdue_at.get(key, due) for key, due in ending.items()} if only_ending else {}
        if now - max(self._overdue_at.values(), default=math.inf) >= patience:
            self._stuck_at = now
        return self._stuck_at == now
