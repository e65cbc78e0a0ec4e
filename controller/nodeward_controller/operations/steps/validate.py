"""Running a held node's `validate` action, before a roll or a release returns it."""

from dataclasses import replace

from nodeward_common.protocol.messages import Action, Outcome
from nodeward_controller.fleet.editor import Draft
from nodeward_controller.model.gate import Refusal, Request, Verb
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.nodes.node import Doubt
from nodeward_controller.model.reasons import Code, Reason
from nodeward_controller.operations.context import Context, Failed
from nodeward_controller.operations.steps.agent_requests import Answer, Asking, Withheld, address, ask_agent
from nodeward_controller.operations.steps.child_drain import ChildDrain
from nodeward_controller.operations.steps.health import wait_for_health

_TIME_TO_SETTLE = 60.0


class Validating(Code):
    COULD_NOT_VALIDATE = "it could not be validated: {why}"
    FAILED_VALIDATION = "it has failed validation: {why}"
    UNHEALTHY_AFTER_VALIDATION = "it is not healthy after its validation: {why}"
    WOULD_BE_VALIDATED = "would be validated"


async def validate(ctx: Context, hold: str) -> None:
    """Raises Failed unless the node passes."""
    drain, request = ChildDrain(ctx, ctx.node, hold), Request(Verb.VALIDATE, ctx.actor)
    while not (answer := await _run(ctx, drain, request)):
        await ctx.pause()
    why = answer.said or Asking.ACTION_FAILED()
    if answer.outcome is Outcome.UNKNOWN:
        raise Failed(Validating.COULD_NOT_VALIDATE(why=why))
    if answer.outcome is Outcome.FAILED:
        ctx.cluster.record(EventKind.REPAIR_REJECTED(node=ctx.node.name, why=why), ctx.actor)
        raise Failed(Validating.FAILED_VALIDATION(why=why))
    if trouble := await wait_for_health(ctx, ctx.clock.now() + _TIME_TO_SETTLE, _TIME_TO_SETTLE):  # load finds faults
        raise Failed(Validating.UNHEALTHY_AFTER_VALIDATION(why=trouble))
    await ctx.edit(lambda draft: note_passed(draft, ctx, answer.said))


def note_passed(draft: Draft, ctx: Context, said: Reason | None) -> None:
    draft.set_intent(ctx.node, replace(draft.intent(ctx.node), serials=ctx.node.verdict.serials))
    draft.record(EventKind.REPAIR_VALIDATED(node=ctx.node.name, said=said), ctx.actor)


async def _run(ctx: Context, drain: ChildDrain, request: Request) -> Answer | None:
    """None if it cannot run yet."""
    if not (action := ctx.operation.validation):
        if obstacle := await drain.check(request) if ctx.node.agent else Doubt.AGENT_NOT_REPORTING():
            drain.give_up_if_blocked()
            if not obstacle.is_a(Refusal.NOT_DRAINED):
                ctx.report(Asking.ACTION_IS_NEXT(action="validation", why=obstacle), blocked=True)
            return None
        action = address(ctx.node, Action.VALIDATE, ctx.clock.now() + ctx.cluster.rules.repair.validate_deadline)
        await ctx.update(lambda it: replace(it, validation=action))
    try:
        return await ask_agent(ctx, action, request, drain)
    except Withheld:
        await ctx.update(lambda it: replace(it, validation=None))
        return None
