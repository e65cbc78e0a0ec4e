"""The last rung: a child operation that swaps the machine through its provider."""

import asyncio
import functools
from dataclasses import replace

from nodeward_common.api import orders
from nodeward_common.api.resources import OperationState
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.intent import ActionRequest, Stage
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import Ending, Operation, Stopping
from nodeward_controller.model.reasons import Code
from nodeward_controller.operations import records
from nodeward_controller.operations.context import Context, OperationContext
from nodeward_controller.operations.steps.agent_requests import Withheld
from nodeward_controller.operations.steps.scale_down import ScaleDown
from nodeward_controller.operations.workflow import flags_of
from nodeward_controller.operations.workflows import replace as replacing

_LOOK_EVERY = 0.5
_TIME_TO_WIND_UP = 300.0


class Replacement(Code):
    PAST_DEADLINE = "it was not done by its deadline"
    GOES_ON_ALONE = "it was not done by its deadline, and operation {operation} goes on: {why}"


async def begin(draft: Draft, ctx: OperationContext[orders.Repair]) -> Operation:
    """Until the child ends, only it can be cancelled: the repair has to outlive its node. Raises Refused."""
    hold = draft.intent(ctx.node).hold(ctx.operation.hold or "")
    order = orders.Removal(reason=hold.reason if hold else "", **flags_of(ctx.params).model_dump())
    child = await replacing.submit(draft, order, ctx.actor, node=ctx.node)
    draft.update(ctx.id, lambda repair: replace(repair, stopping=Stopping.NEVER))
    return child


async def supervise(ctx: Context, child: ActionRequest) -> Ending:
    """Call it off if time runs out while the old machine can still be kept.

    Raises Withheld if the gate has stopped it, and it has left nothing behind.
    """
    node = ctx.cluster.record_of(ctx.operation.subject)

    def call_off(draft: Draft) -> None:
        if draft.intent(node).stage is Stage.LEAVING:
            records.cancel(draft, child.id, Replacement.PAST_DEADLINE())

    # Also from now, as a controller that was away has had no time to wind it up.
    last_moment = max(child.deadline, ctx.clock.now()) + _TIME_TO_WIND_UP
    while (ending := ctx.child_ending(child.id)) is None:
        if ctx.clock.now() >= last_moment and (ending := await ctx.edit(functools.partial(_let_go, node, child.id))):
            break
        if ctx.clock.now() >= child.deadline and node.intent.stage is Stage.LEAVING:
            await ctx.edit(call_off)
        await asyncio.sleep(_LOOK_EVERY)
    await ctx.update(lambda repair: replace(repair, stopping=Stopping.AT_ONCE))
    if ending.cause.is_a(ScaleDown.MACHINE_STAYS) and await _has_left_nothing(ctx.cluster, node, child.id):
        raise Withheld(ending.cause)
    return ending


def _let_go(node: Node, child_id: str, draft: Draft) -> Ending | None:
    """It has machines to destroy, which bill, so it goes on without the repair."""
    if not (draft.intent(node).owned and (child := draft.unfinished(child_id))):
        return None
    draft.put(replace(child, parent=None))
    return Ending(OperationState.FAILED, Replacement.GOES_ON_ALONE(operation=child_id, why=child.cause))


async def _has_left_nothing(cluster: Cluster, old: Node, child_id: str) -> bool:
    """Or else to begin again would leave the pool with a machine too many."""
    others = [ours async for node in cluster.each_node() if node is not old and (ours := node.intent.owned)]
    return old.intent.stage is Stage.JOINED and not any(ours.operation == child_id for ours in others)
