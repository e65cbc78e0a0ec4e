"""The commands that take effect at once, and so begin no operation."""

from dataclasses import replace

from nodeward_common.api import orders
from nodeward_common.api.resources import Mode
from nodeward_common.text import some
from nodeward_controller.bulk import compressed, kept
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.errors import NotFound, Refused
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.nodes import selection
from nodeward_controller.model.nodes.mutes import Mute, MuteScope
from nodeward_controller.model.nodes.observations import UNREACHABLE
from nodeward_controller.model.operations import OperationCause, Stopping
from nodeward_controller.model.policy import budgets
from nodeward_controller.model.reasons import Code
from nodeward_controller.operations import node_orders, records
from nodeward_controller.operations.workflows import planned_drain
from nodeward_controller.turns import in_turns

_MAX_MUTES = 100


class Control(Code):
    HAS_ENDED = "operation {operation} cannot be cancelled: it has ended"
    IS_UNDOING = "operation {operation} cannot be cancelled: it is undoing its work"
    TOO_LATE = "operation {operation} cannot be cancelled: it is too late"
    TOO_MANY_MUTES = "there are {limit} mutes already, which is the limit; one mute can name many nodes"
    CAN_ONLY_OBSERVE = "cluster {cluster} has no scheduler, so automation can only observe"


async def cancel(draft: Draft, operation_id: str, order: orders.Order, actor: str) -> None:
    if (operation := draft.unfinished(operation_id)) is None:
        raise Refused(Control.HAS_ENDED(operation=operation_id))
    if operation.ending or operation.stopping is Stopping.NEVER:
        raise Refused((Control.IS_UNDOING if operation.ending else Control.TOO_LATE)(operation=operation_id))
    is_ahead = planned_drain.is_ahead(draft, operation)
    undoes = operation.reshapes or operation.stopping is Stopping.AFTER_UNDOING
    parent = draft.unfinished(operation.parent or "")
    is_step = parent is not None and not parent.gathers  # the holds are then its parent's, which may release them
    remark = None if undoes or is_ahead or is_step else "holds stay as they are"
    chosen = [each async for each in in_turns(draft.unfinished_children(operation_id))]
    if not (operation.gathers and operation.reshapes):  # which ends when its pools have undone their work
        chosen.insert(0, operation)
    why = OperationCause.CANCELLED_BY(actor=actor, reason=order.reason, remark=remark)
    if is_ahead:
        await planned_drain.cancel(draft, await kept(chosen, lambda each: each.kind == operation.kind), why, actor)
    else:
        await records.cancel_all(draft, chosen, why)


async def mute(draft: Draft, check: str, order: orders.MuteCheck, actor: str) -> None:
    await _require_known(draft, check)
    scope = await _scope(draft, check, order)
    new = Mute(scope, order.fatal, order.reason, actor, draft.now.clock + order.duration)
    others = (each for each in draft.cluster_intent.mutes if each.scope != scope)
    draft.cluster_intent = replace(draft.cluster_intent, mutes=(*others, new))
    if len(draft.cluster_intent.mutes) > _MAX_MUTES:
        raise Refused(Control.TOO_MANY_MUTES(limit=_MAX_MUTES))
    event = EventKind.CHECK_MUTED(check=check, scope=await _summary(new), seconds=order.duration, reason=order.reason)
    draft.record(event, actor, scope.pool)


async def _require_known(draft: Draft, check: str) -> None:
    known = {UNREACHABLE}
    async for node in draft.cluster.each_node():
        known.update(each.name for each in node.verdict.checks)
        if check in known:  # as most nodes have the same checks, the first is usually enough
            break
    if check not in known:
        raise selection.unknown("check", [check], known)


async def unmute(draft: Draft, check: str, order: orders.UnmuteCheck, actor: str, only_pool: str | None = None) -> None:
    """With `only_pool`, it knows just the mutes that are limited to that pool."""
    mutes = [each for each in draft.cluster_intent.mutes if only_pool in (None, each.scope.pool)]
    scope = await _scope(draft, check, order)
    if not (of_check := [each for each in mutes if each.scope.check == check]):
        raise selection.unknown("muted check", [check], {each.scope.check for each in mutes})
    if not (lifted := [each for each in of_check if scope in (each.scope, MuteScope(check, pool=only_pool))]):
        summaries = [await _summary(each) for each in of_check]
        raise NotFound(f"no mute has just that scope; there is {some(summaries, separator='; ')}")
    for each in lifted:
        await lift(draft, each, order.reason, actor)


async def lift(draft: Draft, lifted: Mute, reason: str, actor: str) -> None:
    mutes = tuple(each for each in draft.cluster_intent.mutes if each is not lifted)
    draft.cluster_intent = replace(draft.cluster_intent, mutes=mutes)
    event = EventKind.CHECK_UNMUTED(check=lifted.scope.check, scope=await _summary(lifted), reason=reason)
    draft.record(event, actor, lifted.scope.pool)


async def _summary(of: Mute) -> str:
    return of.summary(await compressed(of.scope.nodes))


async def _scope(draft: Draft, check: str, order: orders.UnmuteCheck) -> MuteScope:
    """A pool's mute also covers the nodes that join it later."""
    if order.nodes is None and order.pool is None and order.rack is None:
        return MuteScope(check, code=order.code)
    nodes = await node_orders.chosen(
        draft.cluster, orders.NodeOrder(nodes=order.nodes, pool=order.pool, rack=order.rack)
    )
    names = [node.name async for node in in_turns(nodes if order.nodes or order.rack else ())]
    return MuteScope(check, frozenset(names), order.pool, order.code)


def reset_automation(draft: Draft, order: orders.Order, actor: str) -> None:
    draft.cluster_intent = budgets.reset(draft.cluster_intent, draft.now.clock)
    draft.record(EventKind.AUTOMATION_RESET(reason=order.reason), actor)


def set_mode(draft: Draft, order: orders.SetMode, actor: str) -> None:
    mode = order.mode if isinstance(order.mode, Mode) else None
    if mode and mode.allows(Mode.CORDON) and not draft.cluster.schedulers:
        raise Refused(Control.CAN_ONLY_OBSERVE(cluster=draft.cluster.name))
    draft.cluster_intent = replace(draft.cluster_intent, mode=mode)
    draft.record(EventKind.AUTOMATION_MODE(mode=mode or "its configured mode", reason=order.reason), actor)
