"""What the commands about nodes share: choosing the nodes, and holding them."""

from collections.abc import Iterable, Mapping

from nodeward_common.api import orders
from nodeward_controller.bulk import kept, names_of
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.fleet.view import ClusterView
from nodeward_controller.model.drain.desired_state import stray_marks
from nodeward_controller.model.errors import Invalid, Refused
from nodeward_controller.model.gate import Request, Verb
from nodeward_controller.model.intent import CONTROLLER, Hold
from nodeward_controller.model.nodes.advice import release_command
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.observations import Mark
from nodeward_controller.model.operations import OperationCause
from nodeward_controller.model.reasons import Code, Reason
from nodeward_controller.operations import records
from nodeward_controller.turns import in_turns

_MAX_HOLDS = 16


class NodeOrderRefusal(Code):
    NO_SCHEDULER = "cluster {cluster} has no scheduler, so there is nothing to cordon or drain"
    NOT_ALLOWED = "nothing was done, because of {nodes:list}: {why}"
    TOO_MANY_HOLDS = "{node} has {limit} holds already, which is the limit"
    HOLD_OF_ANOTHER = "{node} has the hold {hold}; give yours another name, or first release theirs with `{command}`"
    NEVER_REPORTED = "no agent has ever reported for {nodes:list}, and this needs one"


async def chosen(cluster: Cluster, order: orders.NodeOrder, *, retired_too: bool = False) -> list[Node]:
    if not order.nodes and order.pool is None and order.rack is None and order.selector is None:
        raise Invalid("no node is named; give names, a pool, a rack or a label selector")
    nodes = await ClusterView(cluster).select(
        order.nodes, order.pool, order.selector, rack=order.rack, retired_too=retired_too
    )
    if not nodes:
        raise Invalid("no node matches")
    return nodes


async def holdable(draft: Draft, order: orders.NodeOrder, actor: str) -> list[Node]:
    nodes = await chosen(draft.cluster, order)
    if not draft.cluster.schedulers:
        raise Refused(NodeOrderRefusal.NO_SCHEDULER(cluster=draft.cluster.name))
    await require(draft, nodes, Request(Verb.HOLD, actor))
    return nodes


async def require(draft: Draft, nodes: Iterable[Node], request: Request) -> None:
    """An order is refused whole if the gate refuses one of its nodes."""
    await refuse_any(
        {node.name: refusal async for node in in_turns(nodes) if (refusal := draft.refusal(node, request))}
    )


async def refuse_any(refusals: Mapping[str, Reason]) -> None:
    if first := next(iter(refusals.values()), None):
        alike = await kept(refusals, lambda name: refusals[name] == first)
        raise Refused(NodeOrderRefusal.NOT_ALLOWED(nodes=alike, why=first))


async def require_agents(nodes: Iterable[Node]) -> None:
    if agentless := await kept(nodes, lambda node: not node.presence.runs):
        raise Refused(NodeOrderRefusal.NEVER_REPORTED(nodes=await names_of(agentless)))


def require_free_name(draft: Draft, hold: str) -> None:
    if hold in draft.cluster.own_holds:
        raise Invalid(f"the hold name {hold} is Nodeward's own; choose another")


async def hold(draft: Draft, order: orders.Cordon, actor: str) -> tuple[list[Node], dict[str, str]]:
    """Place the order's hold on each of its nodes. Returns them, and the name that the hold has on each."""
    nodes, holds = await holdable(draft, order, actor), {}
    require_free_name(draft, order.hold)
    expires_at = None if order.expires_in is None else draft.now.clock + order.expires_in
    placed_again = OperationCause.ITS_HOLD_PLACED_AGAIN(actor=actor)
    async for node in in_turns(nodes):
        holds[node.name] = name = name_for(draft, node, order.hold, actor)
        reason = order.reason or next((mark.reason for mark in _lost_holds(draft, node) if mark.name == name), "")
        place(draft, node, Hold(name, reason, actor, draft.now, expires_at=expires_at, blind=not node.joined))
        for operation in draft.unfinished_on(node.name):
            if operation.releases and operation.hold == name:
                records.cancel(draft, operation.id, placed_again)
    return nodes, holds


def place(draft: Draft, node: Node, hold: Hold) -> None:
    draft.place(node, hold)
    if len(draft.intent(node).holds) > _MAX_HOLDS:
        raise Refused(NodeOrderRefusal.TOO_MANY_HOLDS(node=node.name, limit=_MAX_HOLDS))


def name_for(draft: Draft, node: Node, wanted: str, actor: str) -> str:
    """Another actor's hold is never rewritten: a default one goes beside it, and a named one is refused."""
    intent = draft.intent(node)
    for mark in _lost_holds(draft, node):
        intent = intent.place(Hold(mark.name, mark.reason, mark.actor or CONTROLLER, draft.now))
    if wanted == orders.MANUAL_HOLD:
        return intent.default_hold(actor)
    if (theirs := intent.hold(wanted)) and theirs.actor not in (actor, CONTROLLER):
        command = release_command(node.name, wanted)
        raise Refused(NodeOrderRefusal.HOLD_OF_ANOTHER(node=node.name, hold=str(theirs), command=command))
    return wanted


def _lost_holds(draft: Draft, node: Node) -> list[Mark]:
    """Those that a scheduler shows and the database lacks, which are about to be rebuilt."""
    return [mark for listing in node.listings.values() for mark in stray_marks(draft.intent(node), listing)]
