"""Other people's stakes in a node. The gate keeps automation from undoing or disturbing their work."""

from dataclasses import dataclass
from enum import StrEnum

from nodeward_controller.model.intent import AUTOMATION, NodeIntent
from nodeward_controller.model.nodes.node import Node


class ClaimKind(StrEnum):
    HOLD = "hold"
    CORDON = "cordon"


@dataclass(frozen=True, slots=True)
class Claim:
    kind: ClaimKind
    name: str
    """Of the hold, or of the scheduler that shows the claim."""
    by: str | None
    detail: str
    covers_faults: bool = False
    """Whoever made it has taken even the node's fatal faults in hand."""

    @property
    def key(self) -> str:
        return f"{self.kind}/{self.name}"


def claims_on(node: Node, intent: NodeIntent) -> list[Claim]:
    holds = [
        Claim(ClaimKind.HOLD, each.name, each.actor, f"hold {each}", each.adopted) for each in intent.personal_holds
    ]
    return holds + [
        Claim(ClaimKind.CORDON, scheduler, None, cordon)
        for scheduler, cordon in node.outside_cordons.items()
        if not node.listings[scheduler].closed_by_scheduler
    ]


def overridden_by(actor: str, node: Node, intent: NodeIntent) -> tuple[str, ...]:
    """The keys of the claims that an order about just this node goes ahead under. Automation's goes under none."""
    return () if actor == AUTOMATION else tuple(claim.key for claim in claims_on(node, intent))
