"""Short runs on the real servers: Nodeward passes, and a Nodeward with guards broken does not."""

import math

import pytest

from tests.chaos import report
from tests.chaos.judge import judge
from tests.chaos.plan import Hold, Plan, Spell, draw
from tests.chaos.runner import play
from tests.chaos.sabotage import GUARDS

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def test_no_rule_is_broken_in_a_short_run(cluster, tmp_path):
    plan = draw(seed=1186, seconds=40)  # it cuts the leader off for 15 s, kills slurmctld and freezes the API server
    evidence = play(plan, cluster, tmp_path)
    violations = judge(evidence)
    print(report.timeline(evidence, violations))

    assert violations == []
    assert {harm.kind for harm, _ in evidence.harms} == {"kill", "freeze", "cut"}
    assert len(evidence.leaders) > 1
    assert {change.scheduler for change in evidence.changes if change.ours} == {"kubernetes", "slurm"}


def test_broken_guards_are_caught(cluster, tmp_path):
    holds = (
        Hold(0.5, "kept", "n1", "cordon", patience=0, keep=None),
        Hold(1.5, "brief", "n1", "drain", patience=90, keep=0),
        Hold(1.5, "over-theirs", "n2", "cordon", patience=90, keep=0),
        Hold(0.5, "claim", "n3", "cordon", patience=0, keep=None),
    )
    spells = (
        *(Spell(0, math.inf, "lenience", node) for node in ("n1", "n3")),
        Spell(0, math.inf, "kubernetes", "n2"),
        Spell(4, math.inf, "fault", "n3"),
    )
    evidence = play(Plan(25, holds=holds, spells=spells), cluster, tmp_path, broken=list(GUARDS), rest=0)

    found = {violation.rule for violation in judge(evidence)}
    assert found >= {"hold dropped", "outside cordon undone", "no precondition", "wrong at rest"}
    assert found >= {"eviction under a claim", "reboot under a claim"}
