"""Waiting for the schedulers to show a node's stored holds, or their release."""

import asyncio
from collections.abc import Awaitable, Callable

from nodeward_controller.bulk import mapped
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.reasons import Code, Reason, several
from nodeward_controller.operations.context import Context, Done, Failed
from nodeward_controller.queues import result_of
from nodeward_controller.schedulers.base import SchedulerError

HOLDING_DEADLINE = 3600.0

_BLOCKED_AFTER = 5.0
_RETRY_AFTER = 2.0


class Shown(Code):
    IS_CORDONED = "{node} is cordoned in {schedulers:join= and }{remarks:after=; }"
    IS_SCHEDULABLE = "{node} is schedulable{remarks:after=; }"
    STAYS_CLOSED = "{node} stays closed: {holders:clauses}"
    NOWHERE_TO_WRITE = "no scheduler lists {node}; its hold is stored, and is written when one does"
    CALL_FAILED = "{error}"


async def wait_until_clear(
    ctx: Context, obstacles: Callable[[], list[Reason] | Awaitable[list[Reason]]], *, polled: bool = True
) -> None:
    """Unless they must be `polled`, a change to the obstacles comes as news of the node."""
    began, blocked = ctx.clock.now(), False
    while found := await result_of(obstacles()):
        if not blocked:  # once it is, it stays so, or a slow scheduler's every write would fill the feed
            began = max(began, min(await mapped(found, ctx.reconciler.queue_moved_at)))
            blocked = ctx.clock.now() - began >= _BLOCKED_AFTER
        ctx.report(several(found), blocked=blocked)
        await ctx.pause(0.0 if polled else began + _BLOCKED_AFTER - ctx.clock.now())


async def pause_after(ctx: Context, error: SchedulerError, doing: Code = Shown.CALL_FAILED) -> None:
    ctx.report(doing(error=str(error)), blocked=True)
    await asyncio.sleep(max(_RETRY_AFTER, error.retry_after))


async def close(ctx: Context) -> None:
    await wait_until_clear(ctx, lambda: ctx.reconciler.obstacles(ctx.node))
    require_listed(ctx.node)


def require_listed(node: Node) -> None:
    if not node.listings:
        raise Failed(Shown.NOWHERE_TO_WRITE(node=node.name))


async def confirm_cordon(ctx: Context) -> Done:
    await wait_until_clear(ctx, lambda: ctx.reconciler.obstacles(ctx.node), polled=False)  # thousands may wait
    require_listed(node := ctx.node)
    return Done(
        Shown.IS_CORDONED(node=node.name, schedulers=sorted(node.listings), remarks=ctx.reconciler.remarks(node))
    )


async def confirm_release(ctx: Context) -> Done:
    reservations = ctx.services.reservations
    await wait_until_clear(ctx, lambda: ctx.reconciler.obstacles(ctx.node) + reservations.leftovers(ctx.node))
    node = ctx.node
    if holders := node.holders:
        return Done(Shown.STAYS_CLOSED(node=node.name, holders=holders), {node.name: holders})
    if claims := [claim.detail for claim in node.claims if claim.closes]:
        return Done(Shown.STAYS_CLOSED(node=node.name, holders=claims))
    return Done(Shown.IS_SCHEDULABLE(node=node.name, remarks=ctx.reconciler.remarks(node)))
