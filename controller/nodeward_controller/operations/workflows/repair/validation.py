"""The way back for a node whose checks pass: fresh checks, validation, probation, release."""

import functools
import math
from dataclasses import replace

from nodeward_common.protocol.tests import VALIDATE
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.gate import SPARES_WORK, Verb
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.intent import TEST_CHECK
from nodeward_controller.model.operations import OperationCause
from nodeward_controller.model.policy import decisions
from nodeward_controller.model.policy.decisions import Standing
from nodeward_controller.model.reasons import Code
from nodeward_controller.model.repair import repairs
from nodeward_controller.model.tests import required
from nodeward_controller.model.tests.rules import Occasion
from nodeward_controller.operations import records
from nodeward_controller.operations.steps.agent_requests import Asking
from nodeward_controller.operations.steps.health import measure
from nodeward_controller.operations.steps.validate import Validated, Validating, note_passed, run_tests
from nodeward_controller.operations.workflows.repair.context import RepairContext


class Validation(Code):
    AGENT_DOES_NOT_MEASURE = "its agent does not measure its checks again"


async def validate(repair: RepairContext) -> None:
    ctx, node, report = repair.ctx, repair.node, repair.node.last_report()
    if (tests := _due(repair)) and not await repair.may("validation", repair.request(Verb.VALIDATE)):
        return None
    if report and not await measure(ctx):
        return await repair.stall("validation", Validation.AGENT_DOES_NOT_MEASURE(), repair.rules.validate_deadline)
    if node.verdict.doubt:
        return await ctx.pause()
    if not tests:
        return await repair.change(lambda record: repairs.validated(record, ctx.clock.now()))
    return await see_through(repair)


async def see_through(repair: RepairContext) -> None:
    result = await run_tests(repair.ctx, repair.hold, _due(repair))
    await repair.ctx.edit(functools.partial(_conclude, repair, result))


def _due(repair: RepairContext) -> list[str]:
    occasion = Occasion.REPAIR if repair.record.drained and not _spares_work(repair) else None
    return required.before_return(repair.node, repair.node.intent, repair.ctx.cluster.tests, occasion)


def _spares_work(repair: RepairContext) -> bool:
    """The fault has passed by itself before the node was empty, and a validation is no cause to evict the rest."""
    refusal, drain = repair.ctx.gate.refusal(repair.node, repair.request(Verb.EVICT)), repair.drain.operation
    left = drain is not None and any(each.action != "wait" for each in drain.waiting_for)
    return left and refusal is not None and refusal.is_a(*SPARES_WORK)


def _conclude(repair: RepairContext, result: Validated, draft: Draft) -> None:
    ctx, node, why = repair.ctx, repair.node, result.said or Asking.ACTION_FAILED()
    draft.update(ctx.id, lambda it: replace(it, validations={}))
    rejection = EventKind.REPAIR_REJECTED(node=node.name, why=why)
    if result.passed:
        repair.change_in(draft, lambda record: repairs.validated(record, draft.now.clock))
        note_passed(draft, ctx, result.said)
    elif result.passed is None:
        repair.give_up_in(draft, Validating.COULD_NOT_VALIDATE(why=why), for_good=True, then_drain=True)
    elif result.test == VALIDATE:
        repair.change_in(draft, lambda record: repairs.rejected(record, why), rejection)
    elif any(fault.name == TEST_CHECK + result.test for fault in node.verdict.faults):
        draft.record(rejection, ctx.actor)  # it is a fault like any other, with a ladder only if the config gives one
    else:  # its check is muted
        repair.give_up_in(draft, Validating.FAILED_VALIDATION(why=why), for_good=True, then_drain=True)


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
        records.cancel_for_hold(draft, node.name, repair.hold, OperationCause.NODE_RECOVERED(), but=ctx.id)
