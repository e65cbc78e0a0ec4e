"""One node's part in a roll: drain, do the work, wait for checks measured after it, validate, release."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from nodeward_common.api.resources import OperationState
from nodeward_common.api.rolls import Work, WorkDone
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.gate import Refusal, Request, Verb
from nodeward_controller.model.intent import ROLL_HOLD, ActionRequest, Rolled
from nodeward_controller.model.nodes.node import Doubt, Node
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.reasons import Code, Reason, quoted, several
from nodeward_controller.model.tests import required
from nodeward_controller.model.tests.rules import Occasion
from nodeward_controller.operations import records
from nodeward_controller.operations.context import Done, Failed, OperationContext
from nodeward_controller.operations.steps.agent_requests import Withheld, address
from nodeward_controller.operations.steps.child_drain import ChildDrain
from nodeward_controller.operations.steps.health import act, wait_for_boot, wait_for_health
from nodeward_controller.operations.steps.schedulers import confirm_release
from nodeward_controller.operations.steps.validate import validate
from nodeward_controller.operations.workflow import Workflow
from nodeward_controller.operations.workflows.roll.eligibility import RollParams, unmet_by
from nodeward_controller.operations.workflows.test.holds import retest
from nodeward_controller.schedulers.base import Write
from nodeward_controller.turns import in_turns

RollContext = OperationContext[RollParams]


class RollNode(Code):
    UNATTENDED = "nobody is there to run its command; run the same `nodeward roll` again"
    COMMAND_HANDED_OVER = "had the roll's command run for {node}"
    COMMAND_RUNNING = "the command is running"
    WORK_FAILED = "{action} failed: {why}"
    UNHEALTHY_AFTER_WORK = "it is not healthy after the work: {why}"
    ROLL_STOPPING = "the roll is stopping"
    NO_WORK_BEGUN = "no work was begun"
    NODE_DONE = "it is done"


def release_if_untouched(draft: Draft, node: Node, actor: str) -> None:
    rolled, refusal = draft.intent(node).rolled, draft.refusal(node, Request(Verb.RELEASE, actor))
    if (rolled is None or rolled.done) and refusal != Refusal.GPUS_UNVALIDATED():
        draft.release(node, ROLL_HOLD, actor, RollNode.NO_WORK_BEGUN())


async def note_work_done(draft: Draft, roll_id: str, done: Sequence[WorkDone]) -> None:
    by_id = {each.id: each for each in done}
    async for part in in_turns(draft.unfinished_children(roll_id)):
        if part.errand and part.errand.id in by_id and not part.work_done:
            draft.put(replace(part, work_done=by_id[part.errand.id]))


class _Worker:
    def __init__(self, ctx: RollContext) -> None:
        self._ctx = ctx
        self._workers = ctx.services.roll_workers
        self._roll = ctx.operation.parent or ""
        self._drain = ChildDrain(ctx, ctx.node, ROLL_HOLD)

    async def run(self) -> None:
        while True:
            try:
                return await self._work()
            except Withheld:
                await self._ctx.edit(self._take_back)

    async def _work(self) -> None:
        ctx = self._ctx
        while not (action := ctx.operation.errand):
            await (ctx.edit(self._begin) if await self._is_ready() else ctx.pause())
        if ctx.params.action:
            failure = await act(ctx, action, ctx.params.request(ctx.actor, ctx.node), self._drain)
        else:
            failure = await self._have_client_run(action)
        if failure:
            raise Failed(RollNode.WORK_FAILED(action=action.action, why=failure))

    async def _is_ready(self) -> bool:
        ctx, order = self._ctx, self._ctx.params
        refusal = ctx.gate.refusal(ctx.node, order.request(ctx.actor, ctx.node))
        if refusal and refusal.is_a(Refusal.CLAIMED) and not ctx.operation.errand:
            await ctx.edit(functools.partial(self._give_way, refusal))
            return False
        absent = self._nobody_to_do_it(order)
        if absent and (drain := self._drain.operation) and drain.state is OperationState.SUCCEEDED:
            obstacle: Reason | None = absent  # there is no use in proving it empty again and again
        else:
            obstacle = await self._drain.check(order.request(ctx.actor, ctx.node)) or absent
        if obstacle and obstacle.is_a(Refusal.NOT_DRAINED):
            self._drain.give_up_if_blocked()
        elif obstacle:
            ctx.report(obstacle, blocked=True)
        return not obstacle

    def _give_way(self, claimed: Reason, draft: Draft) -> None:
        records.cancel(draft, self._ctx.id, claimed)
        release_if_untouched(draft, self._ctx.node, self._ctx.actor)

    def _nobody_to_do_it(self, order: RollParams) -> Reason | None:
        if order.action:
            return None if self._ctx.node.agent else Doubt.AGENT_NOT_REPORTING()
        return None if self._workers.is_ready(self._roll) else RollNode.UNATTENDED()

    def _begin(self, draft: Draft) -> None:
        ctx, order, intent = self._ctx, self._ctx.params, draft.intent(self._ctx.node)
        action = address(ctx.node, order.action or "the command", draft.now.clock + order.deadline)
        draft.update(ctx.id, lambda part: replace(part, errand=action))
        since = intent.rolled.at if intent.rolled and not intent.rolled.done else draft.now.clock
        draft.set_intent(ctx.node, replace(intent, rolled=Rolled(order.work, since)))
        retest(draft, ctx.node, ctx.actor)

    def _take_back(self, draft: Draft) -> None:
        """The node is untouched again, unless an earlier roll left it half done."""
        ctx, intent = self._ctx, draft.intent(self._ctx.node)
        draft.update(ctx.id, lambda part: replace(part, errand=None))
        if intent.rolled and intent.rolled.at > ctx.operation.accepted.clock:
            draft.set_intent(ctx.node, replace(intent, rolled=None))

    async def _have_client_run(self, action: ActionRequest) -> Reason | None:
        ctx, workers, name = self._ctx, self._workers, self._ctx.node.name
        hand_over = functools.partial(workers.hand_over, self._roll, Work(id=action.id, node=name))
        write = Write("requested", RollNode.COMMAND_HANDED_OVER(node=name), hand_over)
        try:
            while (done := ctx.operation.work_done) is None:
                if not workers.has(self._roll, action.id) and await self._is_ready():
                    try:
                        await ctx.gate.perform(
                            ctx.node, write, ctx.params.request(ctx.actor, ctx.node), self._drain.state
                        )
                    except Refused as error:
                        ctx.report(error.reason, blocked=True)
                if workers.has(self._roll, action.id):
                    ctx.report(RollNode.COMMAND_RUNNING())
                await ctx.pause()
        finally:
            workers.take_back(self._roll, action.id)
        return quoted(done.failure) if done.failure else None


async def _check(ctx: RollContext) -> None:
    order, action = ctx.params, ctx.operation.errand
    assert action
    deadline = ctx.clock.now() + order.deadline
    if "boot" in order.expect and (failure := await wait_for_boot(ctx, replace(action, deadline=deadline))):
        raise Failed(failure)
    if trouble := await wait_for_health(ctx, deadline, order.settle):
        raise Failed(RollNode.UNHEALTHY_AFTER_WORK(why=trouble))
    if unmet := list(unmet_by(ctx.node, order)):
        raise Failed(several(unmet, len(unmet)))


async def _validate(ctx: RollContext) -> None:
    if not ctx.params.skip_validation:
        node = ctx.node
        await validate(ctx, ROLL_HOLD, required.before_return(node, node.intent, ctx.cluster.tests, Occasion.ROLL))


async def _release(ctx: RollContext) -> Done:
    node = ctx.node

    def release(draft: Draft) -> None:
        if draft.intent(node).hold(ROLL_HOLD):
            draft.set_intent(
                node, replace(draft.intent(node), rolled=Rolled(ctx.params.work, draft.now.clock, done=True))
            )
            draft.release(node, ROLL_HOLD, ctx.actor, RollNode.NODE_DONE())
            records.cancel_for_hold(draft, node.name, ROLL_HOLD, RollNode.NODE_DONE(), but=ctx.id)

    await ctx.edit(release)
    return await confirm_release(ctx)


def _conclude(draft: Draft, operation: Operation) -> None:
    if operation.state is OperationState.FAILED and (node := draft.cluster.nodes.get(operation.subject)):
        release_if_untouched(draft, node, operation.actor)


MAINTAIN = Workflow(
    "maintain",
    RollParams,
    {"work": lambda ctx: _Worker(ctx).run(), "check": _check, "validate": _validate, "release": _release},
    conclude=_conclude,
    own_hold=ROLL_HOLD,
    leads=True,
)
