"""The step of a roll: choose which nodes go next, and when to stop. Each node's part is a child operation."""

import asyncio
import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace

from nodeward_common.api import orders
from nodeward_common.api.resources import NodeStatus, OperationState
from nodeward_common.text import some
from nodeward_controller.bulk import compressed, kept, mapped
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.fleet.occupancy import workloads_on
from nodeward_controller.model.gate import Refusal
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.intent import ROLL_HOLD, Hold, Rolled
from nodeward_controller.model.nodes.node import Doubt, Node
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.reasons import Code, Reason, several, several_of, with_hostlist
from nodeward_controller.operations import records
from nodeward_controller.operations.context import Done, Failed
from nodeward_controller.operations.workflows.roll.eligibility import allowance, is_out, no_room, unfit
from nodeward_controller.operations.workflows.roll.roll_node import (
    MAINTAIN,
    RollContext,
    RollNode,
    release_if_untouched,
)
from nodeward_controller.operations.workflows.roll.survey import Survey, survey
from nodeward_controller.schedulers.base import SchedulerError
from nodeward_controller.turns import in_turns

_LOOK_EVERY = 0.25
_READ_TOGETHER = 32
_TAKE_AT_ONCE = 100
_BUSY_FOR = 300.0
_TIME_TO_ARRIVE = 5.0


class RollCause(Code):
    CHOOSING = "choosing the next nodes"
    WITH_FAILURES = "{why}; {number} failed ({nodes})"
    CANARY_FAILED = "a canary failed"
    NODE_FAILED = "a node failed"
    TOO_MANY_FAILED = "more than {limit:count=node} failed"
    FAILURES_FILL_LIMIT = "failed nodes fill max_unavailable"
    ENDING = "ending"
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
        ctx = self._ctx
        while True:
            found = await survey(ctx)
            if found.was_reordered(Draft(self._cluster)):
                continue
            stop = await self._reason_to_stop(found)
            if not found.active and (stop or not found.waiting):
                ctx.report(RollCause.ENDING(), progress=found.progress)
                return await self._end(stop, found)
            obstacle = None
            if stop:
                await ctx.edit(functools.partial(self._withdraw, found.active))
            elif found.waiting:
                obstacle = await self._take_more(found)
            await self._report(found, stop or obstacle)
            await asyncio.sleep(_LOOK_EVERY * (1 + len(found.roll.nodes) / 500))

    async def _reason_to_stop(self, found: Survey) -> Reason | None:
        order, failed = found.order, found.failed
        if failed and found.passed < order.canary:
            return RollCause.CANARY_FAILED()
        if len(failed) > order.max_failures:
            return (
                RollCause.TOO_MANY_FAILED(limit=order.max_failures) if order.max_failures else RollCause.NODE_FAILED()
            )
        held = await kept(failed, lambda each: self._cluster.record_of(each.subject).intent.hold(ROLL_HOLD))
        limit, _ = allowance(self._cluster, order, found.pools)
        return RollCause.FAILURES_FILL_LIMIT() if found.waiting and len(held) >= limit else None

    async def _take_more(self, found: Survey) -> Reason | None:
        """Returns what stands in the way, if anything does."""
        ctx, order, active = self._ctx, found.order, len(found.active)
        if order.command and not ctx.services.roll_workers.is_ready(ctx.id):
            return None if ctx.clock.now() - self._began < _TIME_TO_ARRIVE else RollNode.UNATTENDED()
        errors = self._cluster.facts.schedulers.items()
        if unread := [Doubt.SCHEDULER_UNREADABLE(scheduler=name, error=error) for name, error in errors if error]:
            return several(unread)
        due, refusal = await self._within_windows(found)
        if not due:
            return refusal
        limit, out = allowance(self._cluster, order, found.pools)
        room = min(limit - active, order.canary - found.passed - active if found.passed < order.canary else len(due))
        # Those that an earlier roll left out come first. Those that others hold come last, and take no more capacity.
        chosen = [node async for node in in_turns(due) if node.intent.hold(ROLL_HOLD)]
        in_service = [node async for node in in_turns(due) if node.verdict.status is NodeStatus.RUNNING]
        if in_service and not chosen:
            room = min(room, limit - out)
            chosen = await self._idle_first(in_service, room) if room > 0 else []
        if room <= 0:
            return None if active else await self._no_room(found, limit)
        chosen = (chosen or due)[:room]
        for start in range(0, len(chosen), _TAKE_AT_ONCE):
            await ctx.edit(functools.partial(self._take, found, chosen[start : start + _TAKE_AT_ONCE]))
        return None

    async def _within_windows(self, found: Survey) -> tuple[list[Node], Reason | None]:
        """The waiting nodes that may begin now, and why the first of the others may not. Windows are set by pool."""
        ctx, due, refusals = self._ctx, list[Node](), dict[str, Reason | None]()
        async for node in in_turns(found.waiting):
            if (pool := node.verdict.pool) not in refusals:
                refusal = ctx.gate.refusal(node, found.order.request(ctx.actor, node))
                refusals[pool] = refusal if refusal and refusal.is_a(Refusal.WINDOW_CLOSED) else None
            if not refusals[pool]:
                due.append(node)
        return due, next(filter(None, refusals.values()), None)

    async def _no_room(self, found: Survey, limit: int) -> Reason:
        return await no_room(
            [node.name async for node in self._cluster.each_node() if is_out(node, found.pools)], limit
        )

    async def _idle_first(self, nodes: Sequence[Node], wanted: int) -> list[Node]:
        """It reads only until it has found enough, and remembers for a while which were busy."""
        now, idle = self._cluster.clock.now(), list[Node]()
        unread = iter([node async for node in in_turns(nodes) if self._busy_until.get(node.name, 0.0) <= now])
        while len(idle) < wanted and (batch := list(itertools.islice(unread, _READ_TOGETHER))):
            try:
                found = await workloads_on(self._cluster, batch, orders.DrainOptions())
            except SchedulerError:  # the order is only a preference
                break
            for node, workloads in zip(batch, found, strict=True):
                if any(each.is_work for each in workloads):
                    self._busy_until[node.name] = now + _BUSY_FOR
                else:
                    idle.append(node)
        return list(dict.fromkeys([*idle, *nodes[:wanted]]))

    async def _take(self, found: Survey, chosen: Sequence[Node], draft: Draft) -> None:
        if found.was_reordered(draft) or await found.has_new_failure(draft):  # so the next survey has to decide
            return
        roll, order = found.roll, found.order
        limit, out = allowance(self._cluster, order, found.pools)  # again, as a node may have failed while we read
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
                draft, order.for_node(node.name), roll.actor, reason, node=node, hold=ROLL_HOLD, parent=roll.id
            )

    async def _withdraw(self, active: Sequence[Operation], draft: Draft) -> None:
        """Work that has failed elsewhere is begun on no further node."""
        async for part in in_turns(draft.unfinished(each.id) for each in active):
            if part and part.errand is None:
                records.cancel(draft, part.id, RollNode.ROLL_STOPPING())
                release_if_untouched(draft, self._cluster.record_of(part.subject), part.actor)

    async def _report(self, found: Survey, obstacle: Reason | None) -> None:
        active, failed = found.active, found.failed
        blocked = await kept(active, lambda each: each.state is OperationState.BLOCKED)
        moving = await kept(active, lambda each: each.state is not OperationState.BLOCKED)
        cause = several_of(blocked + moving, Operation.as_reason) if active else obstacle or RollCause.CHOOSING()
        if failed:
            names = await mapped(failed, lambda each: each.subject)
            cause = RollCause.WITH_FAILURES(why=cause, number=len(failed), nodes=some(names, 3))
        self._ctx.report(
            cause,
            blocked=not moving and bool(active or obstacle),
            progress=found.progress,
            waiting_for=[workload for each in active[:100] for workload in each.waiting_for],
        )

    async def _end(self, stop: Reason | None, found: Survey) -> Done:
        failed, by_cause = found.failed, dict[Reason, list[str]]()
        async for name, why in in_turns(found.skipped.items()):
            self._cluster.record(EventKind.ROLL_SKIPPED(operation=self._ctx.id, node=name, why=why), self._ctx.actor)
            by_cause.setdefault(why, []).append(name)
        # All of them, as hostlists that the next roll can be given.
        groups = [
            with_hostlist(RollCause.SKIPPED_FOR(nodes=names, why=why), "nodes", await compressed(names))
            async for why, names in in_turns(by_cause.items())
        ]
        skipped = RollCause.SKIPPED(number=len(found.skipped), groups=groups) if groups else None
        summary = RollCause.ROLLED(done=found.done, total=len(found.roll.nodes), skipped=skipped)
        if not failed:
            if skipped:
                raise Failed(RollCause.ROLL_INCOMPLETE(summary=summary))
            return Done(summary)
        causes = several_of(failed, Operation.as_reason)
        outcome = RollCause.ROLL_FAILED(summary=summary, number=len(failed), why=causes)
        raise Failed(RollCause.ROLL_STOPPED(why=stop, outcome=outcome) if stop else outcome)
