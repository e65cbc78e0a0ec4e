"""What a person can ask for. Each command is one edit: its holds and its operation are stored together."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from nodeward_common.api import orders
from nodeward_common.api.resources import AgentState, Mode, OperationState
from nodeward_common.durations import format_duration
from nodeward_common.text import one_line, some
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.editor import Draft
from nodeward_controller.model.drain import desired_state
from nodeward_controller.model.errors import Invalid, NotFound, Refused
from nodeward_controller.model.intent import (
    AUTOMATIC_HOLD,
    REMOVAL_HOLD,
    REPAIR_HOLD,
    ROLL_HOLD,
    TEARDOWN_HOLD,
    Hold,
    Mute,
)
from nodeward_controller.model.nodes import selection
from nodeward_controller.model.nodes.node import UNREACHABLE, Node
from nodeward_controller.model.operations import Kind, Operation, Stopping
from nodeward_controller.model.policy import budgets
from nodeward_controller.operations import asking, records
from nodeward_controller.operations.automation import Automation

_MAX_HOLDS = 16
_HOLDING_DEADLINE = 3600.0


def chosen(cluster: Cluster, order: orders.NodeOrder) -> list[Node]:
    if not order.nodes and order.pool is None and order.selector is None:
        raise Invalid("no node is named; give names, a pool or a label selector")
    nodes = selection.select(cluster.nodes, cluster.pools, order.nodes, order.pool, order.selector)
    if not nodes:
        raise Invalid("no node matches")
    return nodes


def writable(cluster: Cluster, order: orders.NodeOrder) -> list[Node]:
    nodes = chosen(cluster, order)
    if not cluster.schedulers:
        raise Refused(f"cluster {cluster.name} has no scheduler, so there is nothing to cordon or drain")
    if ignored := [node.name for node in nodes if node.ignored]:
        raise Refused(f"nothing is written to a node with the annotation nodeward/ignore=true: {some(ignored)}")
    return nodes


def cordon(draft: Draft, order: orders.Cordon, actor: str) -> Operation:
    nodes = writable(draft.cluster, order)
    _place(draft, nodes, order, actor)
    return records.begin(draft, Kind.CORDON, nodes, order, actor, _HOLDING_DEADLINE)


def drain(draft: Draft, order: orders.Drain, actor: str) -> Operation:
    nodes = writable(draft.cluster, order)
    _place(draft, nodes, order, actor)
    names, asked = {node.name for node in nodes}, records.stored_form(order)
    earlier = [each for each in draft.all_unfinished() if each.kind is Kind.DRAIN and each.order["hold"] == order.hold]
    # Asking again, as after a Ctrl-C, joins the drain that is under way. Asking for something else replaces it.
    if same := next((each for each in earlier if set(each.nodes) == names and each.order == asked), None):
        return same
    replaced = {each.id for each in earlier if len(each.nodes) == 1 and each.nodes[0] in names}
    records.cancel(draft, f"{actor} began another drain in its place", lambda each: each.id in replaced)
    return records.begin(draft, Kind.DRAIN, nodes, order, actor, order.deadline)


def uncordon(draft: Draft, order: orders.Uncordon, actor: str, automation: Automation) -> Operation:
    nodes = writable(draft.cluster, order)
    held = [node for node in nodes if draft.intent(node).hold(order.hold)]
    if not held and order.hold != orders.MANUAL_HOLD:
        raise NotFound(f"there is no hold {order.hold} on {some(node.name for node in nodes)}")
    if order.hold in (REMOVAL_HOLD, TEARDOWN_HOLD) and any(each.reshapes for each in draft.all_unfinished()):
        raise Refused(f"the hold {order.hold} belongs to an operation; see `nodeward op list`, and cancel that instead")
    _require_no_replacement(draft, {node.name for node in held}, order.hold)
    records.cancel_for_hold(draft, {node.name for node in held}, order.hold, f"{actor} released its hold")
    for node in held:
        intent = draft.intent(node).release(order.hold, actor)
        if order.hold == AUTOMATIC_HOLD:
            intent = replace(intent, episode=None, overruled_at=draft.now.clock)
        draft.set_intent(node, intent)
        draft.record(
            "hold.released", f"released the hold {order.hold} on {node.name}{_because(order)}", node.name, actor
        )
        automation.review(draft, node)  # in the same edit, so that a node that still fails is never open
    return records.begin(draft, Kind.UNCORDON, nodes, order, actor, _HOLDING_DEADLINE)


def _require_no_replacement(draft: Draft, nodes: Collection[str], hold: str) -> None:
    """A repair cannot end before its replacement does, which would then give back a broken node with no hold."""
    for each in draft.all_unfinished():
        repair = draft.unfinished(each.parent) if each.kind is Kind.REPLACE and each.parent else None
        if repair and each.subject in nodes and repair.order["hold"] == hold:
            raise Refused(f"{each.subject} is being replaced; to keep it, first run `nodeward op cancel {each.id}`")


def adopt(draft: Draft, order: orders.Adopt, actor: str) -> Operation:
    nodes = chosen(draft.cluster, order)
    _require_own_name(order.hold)
    if lacking := [node.name for node in nodes if not draft.intent(node).held_automatically]:
        raise Refused(f"there is no automatic hold to adopt on {some(lacking)}")
    for node in nodes:
        draft.set_intent(node, draft.intent(node).adopt(order.hold, order.reason, actor))
        message = f"adopted the automatic hold on {node.name} as {order.hold}{_because(order)}"
        draft.record("hold.adopted", message, node.name, actor)
    names = {(node.name,) for node in nodes}
    for each in list(draft.all_unfinished()):
        if each.kind is Kind.DRAIN and each.nodes in names and each.order["hold"] == AUTOMATIC_HOLD:
            # It goes on, and ends with the new hold.
            draft.put(replace(each, order={**each.order, "hold": order.hold}, parent=None))
    records.cancel_for_hold(draft, {node.name for node in nodes}, AUTOMATIC_HOLD, f"{actor} adopted its hold")
    return records.begin(draft, Kind.ADOPT, nodes, order, actor, _HOLDING_DEADLINE)


def clear(draft: Draft, order: orders.NodeOrder, actor: str) -> Operation:
    nodes = chosen(draft.cluster, order)
    if agentless := [node.name for node in nodes if not node.presence.runs]:
        raise Refused(f"no agent has ever reported for {some(agentless)}")
    return records.begin(draft, Kind.CLEAR, nodes, order, actor, asking.CLEAR_DEADLINE)


def forget(draft: Draft, order: orders.NodeOrder, actor: str) -> Operation:
    nodes = chosen(draft.cluster, order)
    for node in nodes:
        if draft.intent(node).owned:
            raise Refused(f"{node.name} was made by our provider, and may still bill; scale its pool down instead")
        if node.listings:
            raise Refused(
                f"{' and '.join(node.listings)} lists {node.name}, so it would be back at once; remove it there"
            )
        if node.verdict.agent is AgentState.REPORTING:
            raise Refused(f"the agent of {node.name} still reports; stop it, and wait until it counts as silent")
    names = tuple(node.name for node in nodes)
    records.cancel(draft, f"{actor} had its node forgotten", lambda each: each.subject in names and bool(each.nodes))
    draft.changes.dropped_nodes |= {(draft.cluster.name, name) for name in names}
    message = f"forgot {some(names)}{_because(order)}; no machine was touched"
    operation = records.new(draft, Kind.FORGET, order, actor, None)
    return records.finish(draft, replace(operation, nodes=names, state=OperationState.SUCCEEDED, message=message))


def cancel(draft: Draft, operation_id: str, order: orders.Order, actor: str) -> None:
    operation = draft.unfinished(operation_id)
    if operation is None or operation.stopping is Stopping.NEVER or operation.ending:
        why = (
            "it has ended" if operation is None else "it is undoing its work" if operation.ending else "it is too late"
        )
        raise Refused(f"operation {operation_id} cannot be cancelled: {why}")
    why = f"{actor} cancelled it{_because(order)}" + ("" if operation.reshapes else "; holds stay as they are")
    chosen = {operation_id, *(each.id for each in draft.all_unfinished() if each.parent == operation_id)}
    if operation.kind is Kind.APPLY:
        chosen.remove(operation_id)  # it ends when its pools have undone their work
    records.cancel(draft, why, lambda each: each.id in chosen)


def mute(draft: Draft, check: str, order: orders.MuteCheck, actor: str) -> None:
    known = {UNREACHABLE, *(each.name for node in draft.cluster.nodes.values() for each in node.verdict.checks)}
    if check not in known:
        raise selection.unknown("check", [check], known)
    mutes = {**draft.cluster_intent.mutes, check: Mute(order.reason, actor, draft.now.clock + order.duration)}
    draft.cluster_intent = replace(draft.cluster_intent, mutes=mutes)
    message = f"muted the check {check} for {format_duration(order.duration)}{_because(order)}"
    draft.record("check.muted", message, None, actor)


def unmute(draft: Draft, check: str, order: orders.Order, actor: str) -> None:
    mutes = dict(draft.cluster_intent.mutes)
    if not mutes.pop(check, None):
        raise selection.unknown("muted check", [check], mutes)
    draft.cluster_intent = replace(draft.cluster_intent, mutes=mutes)
    draft.record("check.unmuted", f"unmuted the check {check}{_because(order)}", None, actor)


def reset_automation(draft: Draft, order: orders.Order, actor: str) -> None:
    draft.cluster_intent = budgets.reset(draft.cluster_intent, draft.now.clock)
    draft.record("automation.reset", f"reset automation's budget{_because(order)}", None, actor)


def set_mode(draft: Draft, order: orders.SetMode, actor: str) -> None:
    mode = order.mode if isinstance(order.mode, Mode) else None
    if mode and mode.allows(Mode.CORDON) and not draft.cluster.schedulers:
        raise Refused(f"cluster {draft.cluster.name} has no scheduler, so automation can only observe")
    draft.cluster_intent = replace(draft.cluster_intent, mode=mode)
    message = f"set automation to {mode or 'its configured mode'}{_because(order)}"
    draft.record("automation.mode", message, None, actor)


def _place(draft: Draft, nodes: Sequence[Node], order: orders.Cordon, actor: str) -> None:
    _require_own_name(order.hold)
    expires_at = None if order.expires_in is None else draft.now.clock + order.expires_in
    for node in nodes:
        before = draft.intent(node)
        marks = (mark for listing in node.listings.values() for mark in desired_state.stray_marks(before, listing))
        reason = order.reason or next((mark.reason for mark in marks if mark.name == order.hold), "")
        intent = before.place(Hold(order.hold, reason, actor, draft.now, expires_at=expires_at, blind=not node.joined))
        if len(intent.holds) > _MAX_HOLDS:
            raise Refused(f"{node.name} has {_MAX_HOLDS} holds already, which is the limit")
        if intent.holds != before.holds:
            draft.set_intent(node, intent)
            draft.record(
                "hold.placed", f"placed the hold {order.hold} on {node.name}{_because(order)}", node.name, actor
            )


def _require_own_name(hold: str) -> None:
    if hold in (AUTOMATIC_HOLD, REMOVAL_HOLD, TEARDOWN_HOLD, REPAIR_HOLD, ROLL_HOLD):
        raise Invalid(f"the hold name {hold} is Nodeward's own; choose another")


def _because(order: orders.Order) -> str:
    return f": {one_line(order.reason)}" if order.reason else ""
