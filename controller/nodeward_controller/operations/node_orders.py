"""What the commands about nodes share: choosing the nodes, and holding them."""

from collections.abc import Iterable

from nodeward_common.api import orders
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.editor import Draft
from nodeward_controller.model.drain.desired_state import stray_marks
from nodeward_controller.model.errors import Invalid, Refused
from nodeward_controller.model.gate import Request, Verb
from nodeward_controller.model.intent import Hold
from nodeward_controller.model.nodes import selection
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import OperationCause
from nodeward_controller.model.reasons import Code
from nodeward_controller.operations import records

_MAX_HOLDS = 16


class NodeOrderRefusal(Code):
    NO_SCHEDULER = "cluster {cluster} has no scheduler, so there is nothing to cordon or drain"
    NOT_ALLOWED = "nothing was done, because of {nodes:list}: {why}"
    TOO_MANY_HOLDS = "{node} has {limit} holds already, which is the limit"
    NEVER_REPORTED = "no agent has ever reported for {nodes:list}, and this needs one"


def chosen(cluster: Cluster, order: orders.NodeOrder) -> list[Node]:
    if not order.nodes and order.pool is None and order.selector is None:
        raise Invalid("no node is named; give names, a pool or a label selector")
    nodes = selection.select(cluster.nodes, cluster.pools, order.nodes, order.pool, order.selector)
    if not nodes:
        raise Invalid("no node matches")
    return nodes


def holdable(draft: Draft, order: orders.NodeOrder, actor: str) -> list[Node]:
    nodes = chosen(draft.cluster, order)
    if not draft.cluster.schedulers:
        raise Refused(NodeOrderRefusal.NO_SCHEDULER(cluster=draft.cluster.name))
    require(draft, nodes, Request(Verb.HOLD, actor))
    return nodes


def require(draft: Draft, nodes: Iterable[Node], request: Request) -> None:
    """An order is refused whole if the gate refuses one of its nodes."""
    refusals = {node.name: refusal for node in nodes if (refusal := draft.refusal(node, request))}
    if first := next(iter(refusals.values()), None):
        alike = [name for name, refusal in refusals.items() if refusal == first]
        raise Refused(NodeOrderRefusal.NOT_ALLOWED(nodes=alike, why=first))


def require_agents(nodes: Iterable[Node]) -> None:
    if agentless := [node.name for node in nodes if not node.presence.runs]:
        raise Refused(NodeOrderRefusal.NEVER_REPORTED(nodes=agentless))


def require_free_name(draft: Draft, hold: str) -> None:
    if hold in draft.cluster.own_holds:
        raise Invalid(f"the hold name {hold} is Nodeward's own; choose another")


def hold(draft: Draft, order: orders.Cordon, actor: str) -> list[Node]:
    """Place the order's hold on each of its nodes."""
    nodes = holdable(draft, order, actor)
    require_free_name(draft, order.hold)
    expires_at = None if order.expires_in is None else draft.now.clock + order.expires_in
    names, placed_again = {node.name for node in nodes}, OperationCause.ITS_HOLD_PLACED_AGAIN(actor=actor)
    records.cancel(draft, placed_again, lambda it: it.releases and it.hold == order.hold and it.subject in names)
    for node in nodes:
        marks = (mark for listing in node.listings.values() for mark in stray_marks(draft.intent(node), listing))
        reason = order.reason or next((mark.reason for mark in marks if mark.name == order.hold), "")
        draft.place(node, Hold(order.hold, reason, actor, draft.now, expires_at=expires_at, blind=not node.joined))
        if len(draft.intent(node).holds) > _MAX_HOLDS:
            raise Refused(NodeOrderRefusal.TOO_MANY_HOLDS(node=node.name, limit=_MAX_HOLDS))
    return nodes
