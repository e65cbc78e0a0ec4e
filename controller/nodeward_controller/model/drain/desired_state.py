"""What one scheduler should show for one node."""

from dataclasses import dataclass

from nodeward_common.protocol.health import Status
from nodeward_controller.model.intent import CONTROLLER, REPAIR_HOLD, ROLL_HOLD, TEST_HOLD, Hold, NodeIntent
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.observations import Listing, Mark
from nodeward_controller.model.repair.phases import RepairPhase


@dataclass(frozen=True, slots=True)
class DesiredState:
    holds: tuple[Hold, ...] = ()
    releasing: bool = False
    lift_outside_cordon: bool = False
    slurmd_failing: bool = False
    under_repair: bool = False
    """It is meant to come back, although a drained node looks unneeded to an autoscaler."""
    tested: bool = False
    """The last hold that awaited a test has just gone, and the taint for that goes with it."""


def desired_state_of(node: Node, scheduler: str) -> DesiredState:
    intent = node.intent
    to_lift = intent.lifting.get(scheduler)
    return DesiredState(
        holds=tuple(hold for hold in intent.holds if hold.open_in != scheduler),
        releasing=bool(intent.releasing),
        # Only the cordon that the person saw: a new one in its place stands.
        lift_outside_cordon=to_lift is not None and to_lift == node.outside_cordons.get(scheduler),
        slurmd_failing=any(check.name == "slurmd" and check.status is Status.FAIL for check in node.verdict.checks),
        under_repair=_is_under_repair(intent),
        tested=intent.is_newly_tested and not node.arrivals,
    )


def _is_under_repair(intent: NodeIntent) -> bool:
    """A broken node that nothing repairs is left to the autoscaler, which replaces it."""
    if intent.repair and intent.repair.phase is not RepairPhase.IDLE and intent.held_automatically:
        return True
    return any(hold.name in (REPAIR_HOLD, ROLL_HOLD) or hold.name.startswith(TEST_HOLD) for hold in intent.holds)


def stray_marks(intent: NodeIntent, listing: Listing | None) -> list[Mark]:
    """Marks that know of a hold what we do not."""
    return [mark for mark in (listing.marks if listing else ()) if _is_stray(mark, intent)]


def _is_stray(mark: Mark, intent: NodeIntent) -> bool:
    if hold := intent.hold(mark.name):
        if hold.blind and not hold.reason:
            return bool(mark.reason)
        # Slurm's marks seldom name an actor, so a hold rebuilt from one gives way to a mark that does.
        return hold.adopted and hold.actor == CONTROLLER and (mark.actor or CONTROLLER) != CONTROLLER
    return mark.name not in intent.releasing
