"""The table of a repair's transitions."""

import re

from nodeward_controller.model.repair.phases import TRANSITIONS, RepairPhase
from tests.rigs import REPOSITORY


def test_the_manual_draws_every_transition_and_no_other():
    diagram = re.search(r"```mermaid\n(.*?)```", (REPOSITORY / "docs/repair.md").read_text(), re.DOTALL)[1]
    drawn = {(before, trigger): after for before, after, trigger in re.findall(r"(\w+) --> (\w+): (\w+)", diagram)}
    inside = re.search(r"state between_attempts \{(.*?)\}", diagram, re.DOTALL)[1].split()
    for before, trigger in [key for key in drawn if key[0] == "between_attempts"]:
        drawn |= dict.fromkeys([(phase, trigger) for phase in inside], drawn.pop((before, trigger)))
    assert drawn == TRANSITIONS


def test_a_node_returns_only_through_validation_and_probation():
    def reachable_without(avoided):
        reached = {RepairPhase.REMEDIATING}
        for _ in RepairPhase:
            steps = ((trigger, after) for (before, trigger), after in TRANSITIONS.items() if before in reached)
            reached |= {after for trigger, after in steps if after is not avoided and trigger != "stand_down"}
        return reached

    assert reachable_without(None) == set(RepairPhase)
    assert RepairPhase.IDLE not in reachable_without(RepairPhase.VALIDATING) | reachable_without(RepairPhase.PROBATION)
