"""What adding, scaling and deleting a pool and replacing a machine share: their steps, undoing and preview."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace

from pydantic import BaseModel

from nodeward_common.api.orders import EvictionFlags
from nodeward_common.api.resources import OperationState
from nodeward_controller.bulk import kept
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.clusters import pool_size
from nodeward_controller.model.intent import REMOVAL_HOLD, Stage
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import Lifecycle, Operation
from nodeward_controller.model.reasons import Code, Reason, quoted
from nodeward_controller.operations import records
from nodeward_controller.operations.context import Context, Done, Failed
from nodeward_controller.operations.steps.child_drain import options_for
from nodeward_controller.operations.steps.destroy import destroy
from nodeward_controller.operations.steps.machines import machines_of, settle
from nodeward_controller.operations.steps.scale_down import destroy_or_keep, scale_down
from nodeward_controller.operations.steps.scale_up import scale_up
from nodeward_controller.operations.workflow import Forecast, Step, Workflow
from nodeward_controller.turns import in_turns


class Resize(Code):
    POOL_HAS = "pool {pool} has {nodes:count=node}"
    POOL_DELETED = "pool {pool} is deleted"
    NODE_STAYS = "its node stays after all"
    WOULD_BE_REMOVED = "would be drained and destroyed ({status})"
    HOLD_WOULD_GO = "the hold {hold} by {actor} would go with it{reason:after=: }"


def resizing(kind: str) -> Workflow[EvictionFlags]:
    steps: Mapping[str, Step[EvictionFlags]] = {"shrink": scale_down, "grow": grow}
    return Workflow(kind, EvictionFlags, steps, forecast, undo, conclude, own_hold=REMOVAL_HOLD)


async def grow(ctx: Context) -> Done:
    spec = ctx.cluster.intent.pools[ctx.operation.pool or ""]
    await scale_up(ctx, [spec])
    ended = Resize.POOL_DELETED if ctx.operation.kind == Lifecycle.POOL_DELETE else Resize.POOL_HAS
    return Done(ended(pool=spec.name, nodes=spec.count))


async def undo(ctx: Context) -> None:
    """Machines that had not yet joined are destroyed, and those that were not yet destroyed go back to work."""

    async def put_back(draft: Draft) -> None:
        await records.cancel_all(draft, draft.unfinished_children(ctx.id), Resize.NODE_STAYS())
        async for node in in_turns(await machines_of(ctx, Stage.LEAVING)):
            draft.set_intent(node, draft.intent(node).at(Stage.JOINED))
            draft.release(node, REMOVAL_HOLD, ctx.actor, Resize.NODE_STAYS())

    released = await machines_of(ctx, Stage.LEAVING, Stage.DESTROYING)
    await ctx.edit(put_back)
    async for node in in_turns(await machines_of(ctx, Stage.DESTROYING)):
        if node.intent.hold(REMOVAL_HOLD):
            with contextlib.suppress(Failed):
                await destroy_or_keep(ctx, node, ctx.report)
    await ctx.edit(put_back)
    if unfinished := await machines_of(ctx, Stage.REQUESTED, Stage.DESTROYING):
        await destroy(ctx, unfinished, ctx.report)
    await settle(ctx, released)


async def conclude(draft: Draft, operation: Operation) -> None:
    intent, name = draft.cluster_intent, operation.pool or ""
    pools, messages = dict(intent.pools), {**intent.pool_messages, name: operation.message}
    if operation.state is not OperationState.SUCCEEDED:
        # What is wanted becomes what there is, so that nothing is tried again until someone asks.
        pools[name] = pools[name].model_copy(update={"count": len(await draft.members(name))})
        messages[name] = f"{operation.kind} {operation.state}: {operation.message}"
    elif operation.kind == Lifecycle.POOL_DELETE:
        del pools[name], messages[name]
    draft.cluster_intent = replace(intent, pools=pools, pool_messages=messages, delete_failure=None)


async def forecast(draft: Draft, operation: Operation, order: BaseModel) -> Forecast:
    on_pools = await kept(draft.changes.operations.values(), lambda each: each.pool)
    deleted = [each.pool or "" for each in on_pools if each.kind == Lifecycle.POOL_DELETE]
    effects, drains = {}, {}
    async for node, intent in in_turns(await draft.members()):
        if intent.stage != draft.intent_before(node).stage:
            removed = Resize.WOULD_BE_REMOVED(status=quoted(node.verdict.status))
            effects[node.name] = [removed, *holds_lost_with(draft, node)]
            drains[node.name] = options_for(draft.cluster.rules, node, operation.actor, order)
    named = {each.pool for each in on_pools}
    is_new = operation.kind == Lifecycle.CREATE
    return Forecast(
        effects,
        drains,
        changes=list(pool_size.difference(draft.cluster_intent_before.pools, draft.cluster_intent.pools, deleted)),
        deletes_pools=deleted,
        fills=[spec for spec in draft.cluster_intent.pools.values() if is_new or spec.name in named],
    )


def holds_lost_with(draft: Draft, node: Node) -> list[Reason]:
    holds = draft.intent_before(node).holds
    return [Resize.HOLD_WOULD_GO(hold=each.name, actor=each.actor, reason=each.text) for each in holds]
