"""`replace`: swap one machine for a new one. The old one goes last, so that no failure leaves the pool short."""

import asyncio
from dataclasses import replace

from nodeward_common.api import orders
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.claims import overridden_by
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.gate import Request, Verb
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.intent import Stage
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.reasons import Code
from nodeward_controller.model.repair import repairs
from nodeward_controller.operations import node_orders, pool_orders, records
from nodeward_controller.operations.context import Done, Failed, OperationContext, steps_together
from nodeward_controller.operations.pool_orders import PoolOrder
from nodeward_controller.operations.steps import resize
from nodeward_controller.operations.steps.machines import LOOK_EVERY, machines_of
from nodeward_controller.operations.steps.scale_down import require_allowed, scale_down
from nodeward_controller.operations.workflow import Forecast, Workflow, flags_of


class ReplaceParams(orders.EvictionFlags):
    overrides: tuple[str, ...] = ()
    """Whoever names a machine has seen these claims on it, but not those that come later."""


class Replacing(Code):
    MACHINE_ONLY_ADOPTED = "{node} was only adopted, and we never destroy a machine that we did not make"
    WOULD_REPLACE = "replace {node} in pool {pool}"
    NO_REPLACEMENT = "no replacement within {allowed:duration}: {why}"
    REPLACED = "{node} is replaced by {successors:list}"


async def submit(draft: Draft, order: orders.Removal, actor: str, *, node: Node) -> Operation:
    pool_orders.provider(draft, "replaced")
    if not (owned := draft.intent(node).owned):
        raise Refused(Replacing.MACHINE_ONLY_ADOPTED(node=node.name))
    params = ReplaceParams(overrides=overridden_by(actor, node, draft.intent(node)), **flags_of(order).model_dump())
    await node_orders.require(draft, [node], Request(Verb.DECOMMISSION, actor, overrides=params.overrides))
    pool_orders.require_idle(draft, owned.pool)
    operation = REPLACE.begin(draft, params, actor, order.reason, node=node, pool=owned.pool)
    records.announce(draft, operation, PoolOrder.ON_POOL(pool=owned.pool))
    pool_orders.send_away(draft, node, operation, order.reason or "being replaced")
    return operation


async def _drain(ctx: OperationContext[ReplaceParams]) -> None:
    await scale_down(ctx, ctx.params.overrides, only_drain=True)


async def _grow(ctx: OperationContext[ReplaceParams]) -> None:
    """It stops as soon as the old machine has to stay, while the new one can still be undone."""
    old = ctx.cluster.record_of(ctx.operation.subject)
    request = Request(Verb.DECOMMISSION, ctx.actor, overrides=ctx.params.overrides)
    allowed = ctx.provider.spec.create_deadline  # from now: the drain before it may rightly take days
    try:
        async with asyncio.timeout(allowed), steps_together() as tasks:
            growing = tasks.create_task(resize.grow(ctx))
            while not growing.done():
                require_allowed(ctx, old, request)
                await asyncio.wait([growing], timeout=LOOK_EVERY)
    except TimeoutError:
        raise Failed(Replacing.NO_REPLACEMENT(allowed=allowed, why=ctx.operation.cause)) from None


async def _destroy(ctx: OperationContext[ReplaceParams]) -> Done:
    old, successors = ctx.operation.subject, await machines_of(ctx, Stage.JOINED)
    names = [node.name for node in successors]

    def hand_on(draft: Draft) -> None:
        draft.change_incident(old, lambda incident: incident.handed_to(names))
        if record := repairs.handed_on(draft.cluster.record_of(old).intent.repair, draft.now.clock):
            for node in successors:
                draft.set_intent(node, replace(draft.intent(node), repair=draft.intent(node).repair or record))

    await ctx.edit(hand_on)
    await scale_down(ctx, ctx.params.overrides)
    ctx.cluster.record(EventKind.NODE_REPLACED(node=old, successors=names), ctx.actor)
    return Done(Replacing.REPLACED(node=old, successors=names))


async def _preview(draft: Draft, operation: Operation, params: ReplaceParams) -> Forecast:
    change = Replacing.WOULD_REPLACE(node=operation.subject, pool=operation.pool)
    return replace(await resize.forecast(draft, operation, params), changes=[change])


REPLACE = Workflow(
    "replace",
    ReplaceParams,
    {"drain": _drain, "grow": _grow, "destroy": _destroy},
    _preview,
    resize.undo,
    resize.conclude,
)
