"""The step of a roll: choose which nodes go next, and when to stop. Each node's part is a child operation."""

import asyncio
import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from nodeward_common.api import orders
from nodeward_common.api.resources import NodeStatus, OperationState, Progress
from nodeward_controller.fleet.editor import Draft
from nodeward_controller.fleet.occupancy import workloads_on
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.intent import ROLL_HOLD, Hold, Rolled
from nodeward_controller.model.nodes.node import Doubt, Node
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.reasons import Code, Reason, about, several
from nodeward_controller.operations import records
from nodeward_controller.operations.context import Done, Failed
from nodeward_controller.operations.workflows.roll.eligibility import RollParams, allowance, left_to_do, no_room, unfit
from nodeward_controller.operations.workflows.roll.roll_node import (
    MAINTAIN,
    RollContext,
    RollNode,
    release_if_untouched,
)
from nodeward_controller.schedulers.base import SchedulerError

_LOOK_EVERY = 0.25
_READ_TOGETHER = 32
_BUSY_FOR = 300.0
_TIME_TO_ARRIVE = 5.0


class RollCause(Code):
    CHOOSING = "choosing the next nodes"
    WITH_FAILURES = "{why}; {number} failed ({nodes:list=3})"
    CANARY_FAILED = "a canary failed"
    NODE_FAILED = "a node failed"
    TOO_MANY_FAILED = "more than {limit:count=node} failed"
    FAILURES_FILL_LIMIT = "failed nodes fill max_unavailable"
    ROLL_STOPPING = "the roll is stopping"
    ENDING = "ending"
    LEFT_THE_CLUSTER = "it has left the cluster"
    PART_CANCELLED = "its part was cancelled: {why}"
    ANOTHER_MACHINE = "another machine has taken its name"
    SKIPPED = "{number} skipped ({groups:clauses})"
    SKIPPED_FOR = "{nodes:hostlist}: {why}"
    ROLLED = "{done} of {total:count=node} done{skipped:after=; }"
    ROLL_INCOMPLETE = "{summary}; once they can be taken, run it again for just those"
    ROLL_FAILED = "{summary}; {number} failed ({why}); run it again to resume"
    ROLL_STOPPED = "stopped, as {why}; {outcome}"


class Rollout:
    def __init__(self, ctx: RollContext) -> None:
        self._ctx = ctx
        self._cluster = ctx.cluster
        self._began = ctx.clock.now()
        self._busy_until: dict[str, float] = {}

    async def run(self) -> Done:
        ctx, cluster = self._ctx, self._cluster
        while True:
            order, children, facts = ctx.params, ctx.children(MAINTAIN.kind), cluster.gate_facts()
            active = [each for each in children if not each.state.finished]
            failed = [each for each in children if each.state is OperationState.FAILED]
            passed = sum(each.state is OperationState.SUCCEEDED for each in children)
            nodes = [cluster.nodes[name] for name in ctx.operation.nodes if name in cluster.nodes]
            left, progress = left_to_do(cluster, ctx.operation, order)
            taken = {each.subject for each in children}
            untaken = (node for node in left if node.name in cluster.nodes and node.name not in taken)
            waiting = [node for node in untaken if not unfit(node, order, ctx.actor, facts)]
            stop = self._reason_to_stop(order, nodes, failed, passed, more=bool(waiting))
            if not active and (stop or not waiting):
                ctx.report(RollCause.ENDING(), progress=progress)
                return self._end(stop, self._skipped(left, children), failed, progress)
            obstacle = None
            if stop:
                await ctx.edit(functools.partial(self._withdraw, active))
            elif waiting:
                canaries_left = order.canary - passed - len(active) if passed < order.canary else len(waiting)
                obstacle = await self._take_more(order, nodes, waiting, len(active), canaries_left)
            self._report(active, failed, stop or obstacle, progress)
            await asyncio.sleep(_LOOK_EVERY * (1 + len(nodes) / 500))

    def _reason_to_stop(
        self, order: RollParams, nodes: Sequence[Node], failed: Sequence[Operation], passed: int, *, more: bool
    ) -> Reason | None:
        if failed and passed < order.canary:
            return RollCause.CANARY_FAILED()
        if len(failed) > order.max_failures:
            return (
                RollCause.TOO_MANY_FAILED(limit=order.max_failures) if order.max_failures else RollCause.NODE_FAILED()
            )
        held = sum(self._cluster.record_of(each.subject).intent.hold(ROLL_HOLD) is not None for each in failed)
        return RollCause.FAILURES_FILL_LIMIT() if more and held >= allowance(self._cluster, order, nodes)[0] else None

    async def _take_more(
        self, order: RollParams, nodes: Sequence[Node], waiting: Sequence[Node], active: int, canaries_left: int
    ) -> Reason | None:
        """Returns what stands in the way, if anything does."""
        ctx = self._ctx
        if order.command and not ctx.services.roll_workers.is_ready(ctx.id):
            return None if ctx.clock.now() - self._began < _TIME_TO_ARRIVE else RollNode.UNATTENDED()
        errors = self._cluster.facts.schedulers.items()
        if unread := [Doubt.SCHEDULER_UNREADABLE(scheduler=name, error=error) for name, error in errors if error]:
            return several(unread)
        one_of_each_pool = {node.verdict.pool: node for node in waiting}  # windows are set by pool
        refusals = {
            pool: ctx.gate.refusal(node, order.request(ctx.actor, node)) for pool, node in one_of_each_pool.items()
        }
        if not (due := [node for node in waiting if not refusals[node.verdict.pool]]):
            return next(iter(refusals.values()))
        limit, out = allowance(self._cluster, order, nodes)
        room = min(limit - active, canaries_left)
        # Those that an earlier roll left out come first. Those that others hold come last, and take no more capacity.
        chosen = [node for node in due if node.intent.hold(ROLL_HOLD)]
        if not chosen and (in_service := [node for node in due if node.verdict.status is NodeStatus.RUNNING]):
            room = min(room, limit - out)
            chosen = await self._idle_first(in_service, room)
        if room <= 0:
            return None if active else no_room(self._cluster, nodes, limit)
        await ctx.edit(functools.partial(self._take, nodes, (chosen or due)[:room]))
        return None

    async def _idle_first(self, nodes: Sequence[Node], wanted: int) -> list[Node]:
        """It reads only until it has found enough, and remembers for a while which were busy."""
        now, idle = self._cluster.clock.now(), list[Node]()
        unread = [node for node in nodes if self._busy_until.get(node.name, 0.0) <= now]
        while unread and len(idle) < wanted:
            batch, unread = unread[:_READ_TOGETHER], unread[_READ_TOGETHER:]
            try:
                found = await workloads_on(self._cluster, batch, orders.DrainOptions())
            except SchedulerError:  # the order is only a preference
                break
            for node, workloads in zip(batch, found, strict=True):
                if any(each.is_work for each in workloads):
                    self._busy_until[node.name] = now + _BUSY_FOR
                else:
                    idle.append(node)
        return list(dict.fromkeys([*idle, *nodes]))

    def _take(self, nodes: Sequence[Node], chosen: Sequence[Node], draft: Draft) -> None:
        roll, order = self._ctx.operation, self._ctx.params
        limit, out = allowance(self._cluster, order, nodes)  # again, as a node may have failed while we read
        for node in chosen:
            in_service = node.verdict.status is NodeStatus.RUNNING
            intent = draft.intent(node)  # if an edit in the same batch has changed it, its verdict is out of date
            if (
                intent is not node.intent
                or unfit(node, order, roll.actor, draft.gate_facts)
                or (in_service and out >= limit)
            ):
                continue
            out += in_service
            # What an earlier roll left held may be half done, even if a restored database does not say so.
            rolled = Rolled(order.work, draft.now.clock) if intent.hold(ROLL_HOLD) else None
            draft.set_intent(node, replace(intent, rolled=rolled))
            # Adopted, so that automation takes nothing that the work does to the node for a fault.
            reason = roll.reason or f"roll {roll.id}"
            draft.place(node, Hold(ROLL_HOLD, reason, roll.actor, draft.now, adopted=True))
            MAINTAIN.begin(
                draft, order.for_node(node.name), roll.actor, reason, nodes=[node], hold=ROLL_HOLD, parent=roll.id
            )

    def _withdraw(self, active: Sequence[Operation], draft: Draft) -> None:
        """Work that has failed elsewhere is begun on no further node."""
        current = filter(None, (draft.unfinished(each.id) for each in active))
        unbegun = {each.id: each for each in current if each.errand is None}
        if unbegun:
            records.cancel(draft, RollCause.ROLL_STOPPING(), lambda each: each.id in unbegun)
        for each in unbegun.values():
            release_if_untouched(draft, self._cluster.record_of(each.subject), each.actor)

    def _report(
        self, active: Sequence[Operation], failed: Sequence[Operation], obstacle: Reason | None, progress: Progress
    ) -> None:
        blocked = [each for each in active if each.state is OperationState.BLOCKED]
        doing = [about(each.subject, each.cause) for each in sorted(active, key=lambda it: it not in blocked)]
        cause = several(doing) if doing else obstacle or RollCause.CHOOSING()
        if failed:
            cause = RollCause.WITH_FAILURES(why=cause, number=len(failed), nodes=[each.subject for each in failed])
        self._ctx.report(
            cause,
            blocked=len(blocked) == len(active) and bool(active or obstacle),
            progress=progress,
            waiting_for=[workload for each in active[:100] for workload in each.waiting_for],
        )

    def _skipped(self, left: Sequence[Node], children: Sequence[Operation]) -> dict[str, Reason]:
        """Each node that was passed by, and why. One that a stopped roll did not get to is not among them."""
        parts = {each.subject: each for each in children}
        return {node.name: why for node in left if (why := self._why_skipped(node, parts.get(node.name)))}

    def _why_skipped(self, node: Node, part: Operation | None) -> Reason | None:
        if part and (part.state is OperationState.FAILED or part.cause.is_a(RollCause.ROLL_STOPPING)):
            return None
        if node.name not in self._cluster.nodes:
            return RollCause.LEFT_THE_CLUSTER()
        if part is None:
            return unfit(node, self._ctx.params, self._ctx.actor, self._cluster.gate_facts())
        if part.state is OperationState.CANCELLED:
            return RollCause.PART_CANCELLED(why=part.cause)
        return RollCause.ANOTHER_MACHINE()

    def _end(
        self, stop: Reason | None, skipped: Mapping[str, Reason], failed: Sequence[Operation], progress: Progress
    ) -> Done:
        for name, why in skipped.items():
            self._cluster.record(EventKind.ROLL_SKIPPED(operation=self._ctx.id, node=name, why=why), self._ctx.actor)
        summary = RollCause.ROLLED(done=progress.done, total=progress.total, skipped=_by_cause(skipped))
        if not failed:
            if skipped:
                raise Failed(RollCause.ROLL_INCOMPLETE(summary=summary))
            return Done(summary)
        causes = several(about(each.subject, each.cause) for each in failed)
        outcome = RollCause.ROLL_FAILED(summary=summary, number=len(failed), why=causes)
        raise Failed(RollCause.ROLL_STOPPED(why=stop, outcome=outcome) if stop else outcome)


def _by_cause(skipped: Mapping[str, Reason]) -> Reason | None:
    """All of them, as hostlists that the next roll can be given."""
    groups: dict[Reason, list[str]] = {}
    for name, why in skipped.items():
        groups.setdefault(why, []).append(name)
    listed = [RollCause.SKIPPED_FOR(nodes=names, why=why) for why, names in groups.items()]
    return RollCause.SKIPPED(number=len(skipped), groups=listed) if skipped else None
