"""The way back for a node whose checks pass: fresh checks, validation, probation, release."""

import functools
import math
from dataclasses import replace

from nodeward_common.protocol.messages import Action, Outcome
from nodeward_controller.fleet.editor import Draft
from nodeward_controller.model.gate import SPARES_WORK, Verb
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.intent import ActionRequest
from nodeward_controller.model.operations import OperationCause
from nodeward_controller.model.policy import decisions
from nodeward_controller.model.policy.decisions import Standing
from nodeward_controller.model.reasons import Code
from nodeward_controller.model.repair import repairs
from nodeward_controller.operations import records
from nodeward_controller.operations.steps.agent_requests import Asking, Withheld, address, ask_agent
from nodeward_controller.operations.steps.health import measure
from nodeward_controller.operations.steps.validate import Validating, note_passed
from nodeward_controller.operations.workflows.repair.context import RepairContext


class Validation(Code):
    AGENT_DOES_NOT_MEASURE = "its agent does not measure its checks again"


async def validate(repair: RepairContext) -> None:
    ctx, node, record = repair.ctx, repair.node, repair.record
    if record.validation:
        return await _await_result(repair, record.validation)
    report = node.last_report()
    applies = node.has_unvalidated_gpus(node.intent) or (
        record.drained and node.can_validate and not _spares_work(repair)
    )
    if applies and not await repair.may("validation", repair.request(Verb.VALIDATE)):
        return None
    if report and not await measure(ctx):
        return await repair.stall("validation", Validation.AGENT_DOES_NOT_MEASURE(), repair.rules.validate_deadline)
    if node.verdict.doubt:
        return await ctx.pause()
    if not applies:
        return await repair.change(lambda record: repairs.validated(record, ctx.clock.now()))
    action = address(node, Action.VALIDATE, ctx.clock.now() + repair.rules.validate_deadline)
    return await repair.change(lambda record: replace(record, validation=action))


def _spares_work(repair: RepairContext) -> bool:
    """The fault has passed by itself before the node was empty, and a validation is no cause to evict the rest."""
    refusal, drain = repair.ctx.gate.refusal(repair.node, repair.request(Verb.EVICT)), repair.drain.operation
    left = drain is not None and any(each.action != "wait" for each in drain.waiting_for)
    return left and refusal is not None and refusal.is_a(*SPARES_WORK)


async def _await_result(repair: RepairContext, action: ActionRequest) -> None:
    ctx, name = repair.ctx, repair.node.name
    try:
        answer = await ask_agent(ctx, action, repair.request(Verb.VALIDATE), repair.drain)
    except Withheld:
        return await repair.change(lambda record: replace(record, validation=None))
    why = answer.said or Asking.ACTION_FAILED()
    if answer.outcome is Outcome.UNKNOWN:
        return await repair.give_up(Validating.COULD_NOT_VALIDATE(why=why), for_good=True)
    if answer.outcome is Outcome.FAILED:
        return await repair.change(lambda it: repairs.rejected(it, why), EventKind.REPAIR_REJECTED(node=name, why=why))

    def passed(draft: Draft) -> None:
        repair.change_in(draft, lambda record: repairs.validated(record, draft.now.clock))
        note_passed(draft, ctx, answer.said)

    return await ctx.edit(passed)


async def serve_probation(repair: RepairContext) -> None:
    ctx, node = repair.ctx, repair.node
    whole = decisions.probation(node.intent.episode, node.verdict.pool, ctx.cluster.rules)
    left = max(node.watch.healthy_since or 0.0, repair.record.validated_at) + whole - ctx.clock.now()
    if left <= 0:
        return await ctx.edit(functools.partial(_release, repair, whole))
    tenths = math.ceil(10 * left / (whole or left))  # whoever follows it gets ten lines, not hundreds
    return await repair.wait(Standing.ON_PROBATION(left=tenths * whole / 10, whole=whole))


def _release(repair: RepairContext, probation: float, draft: Draft) -> None:
    ctx, node = repair.ctx, repair.node
    if node.verdict.doubt is None and not draft.refusal(node, repair.request(Verb.RELEASE)):
        repair.change_in(draft, lambda record: repairs.finish(record, draft.now.clock))
        draft.set_intent(node, replace(draft.intent(node), episode=None))
        draft.release(node, repair.hold, ctx.actor, Standing.PASSED_PROBATION(whole=probation))
        records.cancel_for_hold(draft, [node.name], repair.hold, OperationCause.NODE_RECOVERED(), but=ctx.id)
