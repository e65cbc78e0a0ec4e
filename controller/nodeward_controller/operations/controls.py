"""The commands that take effect at once, and so begin no operation."""

from dataclasses import replace

from nodeward_common.api import orders
from nodeward_common.api.resources import Mode
from nodeward_controller.fleet.editor import Draft
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.intent import Mute
from nodeward_controller.model.nodes import selection
from nodeward_controller.model.nodes.node import UNREACHABLE
from nodeward_controller.model.operations import OperationCause, Stopping
from nodeward_controller.model.policy import budgets
from nodeward_controller.model.reasons import Code
from nodeward_controller.operations import records


class Control(Code):
    HAS_ENDED = "operation {operation} cannot be cancelled: it has ended"
    IS_UNDOING = "operation {operation} cannot be cancelled: it is undoing its work"
    TOO_LATE = "operation {operation} cannot be cancelled: it is too late"
    CAN_ONLY_OBSERVE = "cluster {cluster} has no scheduler, so automation can only observe"


def cancel(draft: Draft, operation_id: str, order: orders.Order, actor: str) -> None:
    if (operation := draft.unfinished(operation_id)) is None:
        raise Refused(Control.HAS_ENDED(operation=operation_id))
    if operation.ending or operation.stopping is Stopping.NEVER:
        raise Refused((Control.IS_UNDOING if operation.ending else Control.TOO_LATE)(operation=operation_id))
    remark = None if operation.reshapes else "holds stay as they are"
    chosen = {each.id for each in draft.all_unfinished() if each.parent == operation_id}
    if not (operation.gathers and operation.reshapes):  # which ends when its pools have undone their work
        chosen.add(operation_id)
    why = OperationCause.CANCELLED_BY(actor=actor, reason=order.reason, remark=remark)
    records.cancel(draft, why, lambda each: each.id in chosen)


def mute(draft: Draft, check: str, order: orders.MuteCheck, actor: str) -> None:
    known = {UNREACHABLE, *(each.name for node in draft.cluster.nodes.values() for each in node.verdict.checks)}
    if check not in known:
        raise selection.unknown("check", [check], known)
    mutes = {**draft.cluster_intent.mutes, check: Mute(order.reason, actor, draft.now.clock + order.duration)}
    draft.cluster_intent = replace(draft.cluster_intent, mutes=mutes)
    draft.record(EventKind.CHECK_MUTED(check=check, seconds=order.duration, reason=order.reason), actor)


def unmute(draft: Draft, check: str, order: orders.Order, actor: str) -> None:
    mutes = dict(draft.cluster_intent.mutes)
    if not mutes.pop(check, None):
        raise selection.unknown("muted check", [check], mutes)
    draft.cluster_intent = replace(draft.cluster_intent, mutes=mutes)
    draft.record(EventKind.CHECK_UNMUTED(check=check, reason=order.reason), actor)


def reset_automation(draft: Draft, order: orders.Order, actor: str) -> None:
    draft.cluster_intent = budgets.reset(draft.cluster_intent, draft.now.clock)
    draft.record(EventKind.AUTOMATION_RESET(reason=order.reason), actor)


def set_mode(draft: Draft, order: orders.SetMode, actor: str) -> None:
    mode = order.mode if isinstance(order.mode, Mode) else None
    if mode and mode.allows(Mode.CORDON) and not draft.cluster.schedulers:
        raise Refused(Control.CAN_ONLY_OBSERVE(cluster=draft.cluster.name))
    draft.cluster_intent = replace(draft.cluster_intent, mode=mode)
    draft.record(EventKind.AUTOMATION_MODE(mode=mode or "its configured mode", reason=order.reason), actor)
