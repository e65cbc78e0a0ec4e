"""Having a held node pass its tests, before a repair, a roll or a release returns it. Each is a child operation."""

import asyncio
import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from nodeward_common.api.resources import OperationState
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.reasons import Code, Reason, several
from nodeward_controller.model.tests import required
from nodeward_controller.operations.context import Context, Failed
from nodeward_controller.operations.steps.health import wait_for_health
from nodeward_controller.operations.workflow import flags_of
from nodeward_controller.operations.workflows.test import idle, outcome, workflow
from nodeward_controller.operations.workflows.test.params import TestParams, time_limit
from nodeward_controller.schedulers.base import SchedulerError

_TIME_TO_SETTLE = 60.0
_PAUSE_BETWEEN_SEARCHES = 2.0


class Validating(Code):
    COULD_NOT_VALIDATE = "it could not be validated: {why}"
    FAILED_VALIDATION = "it has failed validation: {why}"
    UNHEALTHY_AFTER_VALIDATION = "it is not healthy after its validation: {why}"
    WOULD_BE_VALIDATED = "would be validated by {tests:join= and }"
    WOULD_BORROW_PARTNERS = "up to {partners} idle like nodes would be held meanwhile, to be paired with it"
    AWAITING_ROOM = "waiting for other nodes to finish the test {test}"
    AWAITING_PARTNER = "the test {test} needs an idle like node to be paired with"


@dataclass(frozen=True, slots=True)
class Validated:
    """How it ended, with the last test that ran."""

    passed: bool | None
    """None if that is not known."""
    test: str
    said: Reason | None


def foresee(node: Node, tests: Sequence[str]) -> list[Reason]:
    pairs = any(required.needs_partner(node, test) for test in tests)
    effects = [Validating.WOULD_BE_VALIDATED(tests=tests)] if tests else []
    return effects + [Validating.WOULD_BORROW_PARTNERS(partners=idle.MOST_PARTNERS)] * pairs


async def validate(ctx: Context, hold: str, tests: Sequence[str]) -> None:
    """Raises Failed unless the node passes."""
    if not (tests or ctx.operation.validations):
        return
    result = await run_tests(ctx, hold, tests)
    if result.passed is None:
        raise Failed(Validating.COULD_NOT_VALIDATE(why=result.said))
    if not result.passed:
        ctx.cluster.record(EventKind.REPAIR_REJECTED(node=ctx.node.name, why=result.said), ctx.actor)
        raise Failed(Validating.FAILED_VALIDATION(why=result.said))
    if trouble := await wait_for_health(ctx, ctx.clock.now() + _TIME_TO_SETTLE, _TIME_TO_SETTLE):  # load finds faults
        raise Failed(Validating.UNHEALTHY_AFTER_VALIDATION(why=trouble))
    await ctx.edit(lambda draft: note_passed(draft, ctx, result.said))


async def run_tests(ctx: Context, hold: str, tests: Sequence[str]) -> Validated:
    """One after another, until one is not passed. Those that were begun before a crash are not begun again."""
    remarks = []
    for test in dict.fromkeys([*ctx.operation.validations, *tests]):
        if test not in ctx.operation.validations and (obstacle := await _begin(ctx, hold, test)):
            return Validated(None, test, obstacle)
        child = ctx.operation.validations[test]
        while (ending := ctx.child_ending(child)) is None:
            await ctx.pause()
        if ending.state is not OperationState.SUCCEEDED:
            return Validated(None, test, ending.cause)
        passed, said = outcome.of_node(ctx.cluster.operations[child], ctx.node.name)
        if not passed:
            return Validated(passed, test, said)
        remarks += [said] if said else []
    return Validated(True, "", several(remarks) if remarks else None)


def note_passed(draft: Draft, ctx: Context, said: Reason | None) -> None:
    draft.set_intent(ctx.node, replace(draft.intent(ctx.node), serials=ctx.node.verdict.serials))
    draft.record(EventKind.REPAIR_VALIDATED(node=ctx.node.name, said=said), ctx.actor)


async def _begin(ctx: Context, hold: str, test: str) -> Reason | None:
    """Returns why it could not, if it has waited in vain for a partner."""
    search, pair = idle.IdleSearch(ctx.cluster, test, ctx.actor), required.needs_partner(ctx.node, test)
    params = TestParams(test=test, pair=pair, parents_hold=hold, **flags_of(ctx.params).model_dump())
    give_up_at = ctx.clock.now() + time_limit(ctx.cluster, test)
    while True:
        if not idle.has_room(draft := Draft(ctx.cluster), test, ctx.actor, pair=pair):
            ctx.report(Validating.AWAITING_ROOM(test=test))
        else:
            wanted, partners = min(idle.room(draft, test, ctx.actor) - 1, idle.MOST_PARTNERS), []
            with contextlib.suppress(SchedulerError):
                partners = await search.partners_for([ctx.node], int(wanted)) if pair else []
            if partners or not pair:
                if await ctx.edit(functools.partial(_accept, ctx, params, partners)):
                    return None
            elif ctx.clock.now() < give_up_at:
                ctx.report(Validating.AWAITING_PARTNER(test=test), blocked=True)
            else:
                return Validating.AWAITING_PARTNER(test=test)
        await asyncio.sleep(_PAUSE_BETWEEN_SEARCHES)


async def _accept(ctx: Context, params: TestParams, partners: Sequence[Node], draft: Draft) -> bool:
    test = params.test
    if idle.room(draft, test, ctx.actor) <= len(partners) or not idle.are_still_free(draft, partners, test, ctx.actor):
        return False
    params = params.model_copy(update={"partners": tuple(node.name for node in partners)})
    child = await workflow.begin(draft, [ctx.node, *partners], params, ctx.actor, ctx.operation.reason, parent=ctx.id)
    draft.update(ctx.id, lambda it: replace(it, validations={**it.validations, test: child.id}))
    return True
