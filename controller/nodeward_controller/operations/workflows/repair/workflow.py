"""A repair's command, and the loop that takes it through its phases.

Each turn looks at the stored phase and what is seen now, and does the one thing that is due. So a repair resumes
anywhere, and follows a fault that changes or passes while it waits.
"""

from collections.abc import Sequence
from dataclasses import replace

from nodeward_common.api import orders
from nodeward_controller.bulk import names_of, sorted_names
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.gate import Refusal, Request, Verb
from nodeward_controller.model.intent import (
    AUTOMATIC_HOLD,
    AUTOMATION,
    REPAIR_HOLD,
    ROLL_HOLD,
    Hold,
    NodeIntent,
    Repair,
)
from nodeward_controller.model.nodes.advice import release_command
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.observations import hold_reason_for
from nodeward_controller.model.operations import Operation, Stopping
from nodeward_controller.model.policy.decisions import Standing
from nodeward_controller.model.reasons import Code, Reason, several
from nodeward_controller.model.repair import repairs
from nodeward_controller.model.repair.phases import TRANSITIONS, RepairPhase, Trigger
from nodeward_controller.model.repair.repairs import RepairRecord
from nodeward_controller.model.tests import required
from nodeward_controller.operations import node_orders, records
from nodeward_controller.operations.context import Context, Done, Failed, OperationContext
from nodeward_controller.operations.steps.child_drain import NotDrained
from nodeward_controller.operations.steps.schedulers import confirm_release
from nodeward_controller.operations.workflow import Workflow
from nodeward_controller.operations.workflows.repair import validation
from nodeward_controller.operations.workflows.repair.context import RepairContext
from nodeward_controller.operations.workflows.repair.escalation import Escalation, offered
from nodeward_controller.operations.workflows.repair.preview import preview
from nodeward_controller.operations.workflows.replace import REPLACE
from nodeward_controller.operations.workflows.test.holds import retest
from nodeward_controller.turns import in_turns

_DOUBT_PATIENCE = 1800.0


class RepairCause(Code):
    HELD_BY_A_ROLL = "{node} has the hold {hold}; resume its roll, or first run `{command}`"
    RUNG_NOT_OFFERED = "{node} does not offer {rung}; it offers {offered:list=7}"
    BEING_REPLACED = "{node} is being replaced; see `nodeward op wait {operation}`"
    TAKEN_OVER = "{actor} took the repair over"
    NO_LADDER = "what still fails has no ladder, so the node stays held until that passes"
    IN_DOUBT = "for {patience:duration}, {why}"
    REPAIR_GIVEN_UP = "{node} {why}"
    RECOVERED = "recovered after {rungs:join=, then }; {released}"
    NEEDED_NO_REPAIR = "it needed no repair; {released}"


async def submit(draft: Draft, order: orders.Repair, actor: str) -> Operation:
    nodes = await node_orders.holdable(draft, order, actor)
    names = set(await names_of(nodes))
    under_way = [each async for each in in_turns(REPAIR.under_way(draft)) if not names.isdisjoint(each.nodes)]
    # Asking again, as after a Ctrl-C, joins the repair. Asking for automation's takes that over.
    for each in under_way:
        if each.actor != AUTOMATION and set(each.nodes) == names and REPAIR.params_of(each).rung is order.rung:
            await _override_claims(draft, nodes)
            return await _restate(draft, each, order)
    if replacing := next((each for each in under_way if each.stopping is Stopping.NEVER), None):
        raise Refused(RepairCause.BEING_REPLACED(node=replacing.subject, operation=replacing.id))
    await _require_repairable(draft, nodes, order, actor)
    taken_over = RepairCause.TAKEN_OVER(actor=actor)
    await records.cancel_all(draft, (each for each in under_way if len(each.nodes) == 1), taken_over)
    async for name in in_turns(await sorted_names(names)):
        records.cancel_for_hold(draft, name, AUTOMATIC_HOLD, taken_over)
    whole = await REPAIR.begin_on_each(
        draft, order, actor, order.reason, nodes, holds=dict.fromkeys(names, REPAIR_HOLD)
    )
    async for node, part in in_turns(zip(nodes, draft.parts_of(whole), strict=True)):
        _hold(draft, node, order, actor)
        draft.set_intent(node, repairs.begin(draft.intent(node), part.id))
    await _override_claims(draft, nodes)
    return whole


async def _override_claims(draft: Draft, nodes: Sequence[Node]) -> None:
    async for node in in_turns(nodes):
        if record := (intent := draft.intent(node)).repair:
            overrides = tuple(claim.key for claim in node.claims)
            draft.set_intent(node, replace(intent, repair=replace(record, overrides=overrides)))


async def _restate(draft: Draft, whole: Operation, order: orders.Repair) -> Operation:
    """It goes on with the flags that are given now."""
    async for part in in_turns(draft.unfinished_children(whole.id)):
        if part.kind == REPAIR.kind:
            draft.put(REPAIR.with_params(part, order))
    return draft.put(REPAIR.with_params(whole, order))


def begin_unattended(draft: Draft, node: Node) -> None:
    hold = draft.intent(node).hold(AUTOMATIC_HOLD)
    assert hold
    repair = REPAIR.begin(draft, orders.Repair(), AUTOMATION, hold.reason, node=node, hold=hold.name)
    draft.set_intent(node, repairs.begin(draft.intent(node), repair.id))


async def _require_repairable(draft: Draft, nodes: Sequence[Node], order: orders.Repair, actor: str) -> None:
    await node_orders.require(draft, nodes, Request(Verb.REPAIR, actor))
    await node_orders.require_agents(nodes)
    async for node in in_turns(nodes):
        if draft.intent(node).hold(ROLL_HOLD):
            command = release_command(node.name, ROLL_HOLD)
            raise Refused(RepairCause.HELD_BY_A_ROLL(node=node.name, hold=ROLL_HOLD, command=command))
        if order.rung and order.rung not in (rungs := offered(draft.cluster, node)):
            raise Refused(
                RepairCause.RUNG_NOT_OFFERED(node=node.name, rung=order.rung, offered=sorted(rungs) or ["nothing"])
            )


def _hold(draft: Draft, node: Node, order: orders.Repair, actor: str) -> None:
    """It takes the place of an automatic hold, in the same edit, so that the node is never open."""
    intent, rules = draft.intent(node), draft.cluster.rules.repair
    record, automatic = intent.repair or Repair(), intent.hold(AUTOMATIC_HOLD) if intent.held_automatically else None
    if record.phase.needs_person:  # a person has seen to it, so the ladder starts from the bottom
        record = Repair(drained=record.drained)
    elif not (automatic or intent.hold(REPAIR_HOLD)):
        record = repairs.remembered(record, rules.relapse_within, draft.now.clock) or Repair()
    faults = node.verdict.to_repair_by_hand
    record = replace(record, first_rung=order.rung, drained=record.drained or not (faults or order.rung))
    reason = order.reason or hold_reason_for(faults) or _earlier_reason(intent) or "taken out for a repair"
    draft.place(node, Hold(REPAIR_HOLD, reason, actor, automatic.placed if automatic else draft.now, adopted=True))
    intent = draft.intent(node)
    draft.set_intent(node, replace(intent.release(AUTOMATIC_HOLD, actor) if automatic else intent, repair=record))
    retest(draft, node, actor)


def _earlier_reason(intent: NodeIntent) -> str | None:
    return hold.reason if (hold := intent.hold(AUTOMATIC_HOLD) or intent.hold(REPAIR_HOLD)) else None


async def _mend(ctx: OperationContext[orders.Repair]) -> Done | None:
    if ctx.operation.subject not in ctx.cluster.nodes and (replacements := await ctx.children(REPLACE.kind)):
        return Done(await ctx.wait_for_child(replacements[-1].id))
    return await _Repairer(RepairContext(ctx)).run()


class _Repairer:
    def __init__(self, repair: RepairContext) -> None:
        self._repair = repair
        self._ctx = repair.ctx
        self._node = repair.node
        self._escalation = Escalation(repair)
        self._doubted_since: float | None = None

    async def run(self) -> Done | None:
        repair = self._repair
        while (record := repair.record).operation == self._ctx.id:
            if record.phase.needs_person:
                why = RepairRecord.NEEDS_PERSON(node=self._node.name, why=record.given_up)
                raise Failed(RepairCause.REPAIR_GIVEN_UP(node=self._node.name, why=why))
            try:
                if record.phase is not RepairPhase.REMEDIATING:
                    await self._take_turn(record.phase)
                elif done := await self._escalation.remediate():
                    return done
            except NotDrained as error:
                await repair.give_up(error.reason, for_good=True, then_drain=False)
        return None

    async def _take_turn(self, phase: RepairPhase) -> None:
        repair, node = self._repair, self._node
        if refusal := self._ctx.gate.refusal(node, repair.request(Verb.REPAIR)):
            if refusal.is_a(Refusal.MODE):
                return await self._stand_down(refusal)
            return await repair.wait(Standing.LEFT_ALONE(why=refusal), blocked=True)
        if self._ctx.operation.validations:
            return await validation.see_through(repair)
        if trigger := next((each for each in self._observed() if (phase, each) in TRANSITIONS), None):
            self._doubted_since = None
            return await repair.change(lambda record: repairs.move(record, trigger))
        if phase is RepairPhase.PREPARING:
            no_ladder = repair.automatic and self._escalation.has_no_ladder()
            return await (self._stand_down(RepairCause.NO_LADDER()) if no_ladder else self._escalation.prepare())
        if node.verdict.doubt:
            return await self._wait_out(node.verdict.doubt)
        self._doubted_since = None
        if repair.automatic and (episode := node.intent.episode) and episode.is_still_latched(node.latch_epoch):
            return await repair.wait(Standing.STILL_LATCHED(node=node.name), blocked=True)
        return await (validation.validate if phase is RepairPhase.VALIDATING else validation.serve_probation)(repair)

    def _observed(self) -> list[Trigger]:
        if self._escalation.is_due():
            return [Trigger.FAULT]
        if self._node.verdict.doubt:
            return [Trigger.FAULT_GONE]
        node, tests = self._node, self._ctx.cluster.tests
        swapped = [Trigger.GPUS_CHANGED] if required.for_new_gpus(node, node.intent, tests) else []
        return [Trigger.FAULT_GONE, Trigger.HEALTHY, *swapped]

    async def _wait_out(self, doubt: Reason) -> None:
        """What cannot be measured is no reason to climb, but somebody has to know of it."""
        now = self._ctx.clock.now()
        is_expected = (self._node.verdict.away and not self._node.dormant) or not self._ctx.cluster.facts.feed.alive
        if self._doubted_since is None or is_expected:
            self._doubted_since = now
        if now - self._doubted_since >= _DOUBT_PATIENCE:
            return await self._repair.give_up(RepairCause.IN_DOUBT(patience=_DOUBT_PATIENCE, why=doubt), for_good=False)
        return await self._repair.wait(Standing.BEFORE_PROBATION(why=doubt))

    async def _stand_down(self, why: Reason) -> None:
        repair = self._repair
        if repair.record.suspected:  # no check shows this fault, so probation alone must not end the hold
            return await repair.give_up(several([*repair.evidence(()), why]), for_good=True, then_drain=False)

        def stand_down(draft: Draft) -> None:
            repair.change_in(draft, repairs.stand_down)
            repair.leave_drain_to_policy(draft)
            records.cancel(draft, self._ctx.id, why)

        return await self._ctx.edit(stand_down)


async def _reopen(ctx: Context) -> Done:
    released = await confirm_release(ctx)
    attempts = (ctx.node.intent.repair or Repair()).attempts
    rungs = [each.rung for each in attempts if (each.ended_at or 0.0) >= ctx.operation.accepted.clock]
    ended = RepairCause.RECOVERED if rungs else RepairCause.NEEDED_NO_REPAIR
    return replace(released, cause=ended(rungs=rungs, released=released.cause))


REPAIR = Workflow(
    "repair", orders.Repair, {"mend": _mend, "reopen": _reopen}, preview, own_hold=REPAIR_HOLD, leads=True
)
