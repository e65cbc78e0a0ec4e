"""Taking machines away: each is drained, and destroyed as soon as it is empty."""

import asyncio
import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from nodeward_common.api.resources import Progress, Workload
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.gate import DrainState, Request, Verb
from nodeward_controller.model.intent import REMOVAL_HOLD, Stage
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.reasons import Code, Reason, about, several_of
from nodeward_controller.operations.context import Context, Failed, steps_together
from nodeward_controller.operations.steps.child_drain import ChildDrain, Draining, NotDrained, ReportProgress
from nodeward_controller.operations.steps.destroy import destroy
from nodeward_controller.operations.steps.machines import LOOK_EVERY, machines_of
from nodeward_controller.turns import gather_in_turns, in_turns


class ScaleDown(Code):
    MACHINE_STAYS = "{node} stays, as {why}"
    NOT_EMPTIED = "{node} was not drained: {why}"


@dataclass(slots=True)
class _Removal:
    """How one machine's removal is going."""

    node: str
    cause: Reason
    blocked: bool = False
    waiting_for: Sequence[Workload] = ()

    def report(self, cause: Reason, *, blocked: bool = False, waiting_for: Sequence[Workload] = ()) -> None:
        self.cause, self.blocked, self.waiting_for = cause, blocked, waiting_for


async def scale_down(ctx: Context, overrides: Collection[str] = (), *, only_drain: bool = False) -> None:
    """The first machine that cannot go ends it for all that are not yet being destroyed."""
    request = Request(Verb.DECOMMISSION, ctx.actor, overrides=overrides)
    nodes = await machines_of(ctx, Stage.LEAVING, Stage.DESTROYING)
    removals = {node.name: _Removal(node.name, Draining.DRAINING(why=None)) async for node in in_turns(nodes)}
    pause = LOOK_EVERY * (1 + len(nodes) / 500)

    async def remove(node: Node) -> None:
        report = removals[node.name].report
        drain = ChildDrain(ctx, node, REMOVAL_HOLD, ctx.provider.spec.blocked_drain_deadline, report)
        while node.intent.stage is Stage.LEAVING:
            await _wait_until_drained(ctx, node, request, drain, pause)
            if only_drain:
                break
            await ctx.edit(functools.partial(_give_up, node, request, drain.state))
        if not only_drain:
            await destroy_or_keep(ctx, node, report)
        del removals[node.name]

    async with steps_together() as tasks:
        tasks.create_task(gather_in_turns(remove, nodes))
        while removals:
            await _report(ctx, list(removals.values()), len(nodes))
            await asyncio.sleep(pause)


async def _report(ctx: Context, left: Sequence[_Removal], total: int) -> None:
    blocked, moving, waiting_for = list[_Removal](), list[_Removal](), list[Workload]()
    async for each in in_turns(left):
        (blocked if each.blocked else moving).append(each)
        waiting_for += each.waiting_for
    ctx.report(
        several_of(blocked + moving, lambda each: about(each.node, each.cause)),
        blocked=bool(blocked),
        progress=Progress(done=total - len(left), total=total),
        waiting_for=waiting_for,
    )


def require_allowed(ctx: Context, node: Node, request: Request) -> None:
    if refusal := ctx.gate.refusal(node, request):
        raise Failed(ScaleDown.MACHINE_STAYS(node=node.name, why=refusal))


async def destroy_or_keep(ctx: Context, node: Node, report: ReportProgress) -> None:
    try:
        await destroy(ctx, [node], report, may_fail=True)
    except Failed:  # the provider says that it is still there, so it can go back to work
        await ctx.edit(lambda draft: draft.set_intent(node, draft.intent(node).at(Stage.LEAVING)))
        raise


async def _wait_until_drained(ctx: Context, node: Node, request: Request, drain: ChildDrain, pause: float) -> None:
    try:
        while True:
            require_allowed(ctx, node, request)
            if await drain.check(request) is None:
                return
            drain.give_up_if_blocked()
            await asyncio.sleep(pause)
    except NotDrained as error:
        raise Failed(ScaleDown.NOT_EMPTIED(node=node.name, why=error.reason)) from None


def _give_up(node: Node, request: Request, drained: DrainState, draft: Draft) -> None:
    """The last look before a destroy, in the edit from which there is no way back."""
    if not draft.refusal(node, request, drained):
        draft.set_intent(node, draft.intent(node).at(Stage.DESTROYING))
