"""Which nodes a roll takes, and which it passes by. Its preview and its steps both go by this."""

from nodeward_common.api import orders
from nodeward_common.api.resources import AgentState, NodeStatus, Progress
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.model.gate import GateFacts, Request, Verb, ask
from nodeward_controller.model.intent import REPAIR_HOLD, ROLL_HOLD, NodeIntent
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.status import NodeCause
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.reasons import Code, Reason

_RESUMES_WITHIN = 7 * 86400.0


class Unfit(Code):
    HELD_FOR_A_FAULT = "it is held for a fault"
    OUT_OF_SERVICE = "it is {status}"
    POWERED_DOWN = "it is powered down"


def left_to_do(cluster: Cluster, roll: Operation, order: orders.Roll) -> tuple[list[Node], Progress]:
    left = [node for node in map(cluster.record_of, roll.nodes) if not is_done(node.intent, order, roll.accepted.clock)]
    return left, Progress(done=len(roll.nodes) - len(left), total=len(roll.nodes))


def is_done(intent: NodeIntent, order: orders.Roll, accepted: float) -> bool:
    """By this roll, or by a recent one of the same work that stopped early."""
    rolled = intent.rolled
    since = accepted - (0.0 if order.restart else _RESUMES_WITHIN)
    return rolled is not None and rolled.done and rolled.work == order.work and rolled.at >= since


def unfit(node: Node, actor: str, facts: GateFacts) -> Reason | None:
    """Why a roll passes it by. One that an earlier roll left held is taken in any state."""
    verdict, intent = node.verdict, node.intent
    if refusal := ask(Request(Verb.MAINTAIN, actor, ignore_windows=True), node, intent, facts):
        return refusal
    if intent.held_automatically or intent.hold(REPAIR_HOLD):
        return Unfit.HELD_FOR_A_FAULT()
    if intent.hold(ROLL_HOLD):
        return None
    if verdict.status not in (NodeStatus.RUNNING, NodeStatus.CORDONED):
        return Unfit.OUT_OF_SERVICE(status=verdict.status)
    if any(listing.dormant for listing in node.listings.values()):
        return Unfit.POWERED_DOWN()
    return NodeCause.AGENT_SILENT() if verdict.agent is AgentState.SILENT else None
