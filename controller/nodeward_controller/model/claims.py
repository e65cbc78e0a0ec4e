"""Other people's stakes in a node. The gate keeps automation from undoing or disturbing their work."""

from nodeward_common.api.resources import ClaimKind
from nodeward_controller.model.intent import AUTOMATION, NodeIntent
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.observations import Claim


def claims_on(node: Node, intent: NodeIntent) -> list[Claim]:
    holds = [
        Claim(ClaimKind.HOLD, each.name, each.actor, f"hold {each}", covers_faults=each.adopted)
        for each in intent.personal_holds
    ]
    return holds + node.claims


def overridden_by(actor: str, node: Node, intent: NodeIntent) -> tuple[str, ...]:
    """The keys of the claims that an order about just this node goes ahead under. Automation's goes under none."""
    return () if actor == AUTOMATION else tuple(claim.key for claim in claims_on(node, intent))
