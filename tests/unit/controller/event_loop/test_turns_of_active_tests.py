"""An active test of many nodes leaves the event loop to others."""

import pytest

from nodeward_controller import bulk, queues
from nodeward_controller.operations.workflows.test import holds, judging, outcome, rounds
from tests.rigs.turns import Calls, threads_of
from tests.rigs.virtual.active_tests import FleetWithTests

virtual = pytest.mark.looptime


@virtual
async def test_a_test_of_many_nodes_is_judged_off_the_event_loop_and_begun_and_ended_in_turns(monkeypatch):
    monkeypatch.setattr(queues, "_TURN", 2)
    monkeypatch.setattr(bulk, "_FEW", 2)
    async with FleetWithTests(9, idle=True, mode="observe") as fleet:
        judged = threads_of(monkeypatch, judging, "next_step")
        steps = (judging, "_subject"), (rounds, "address"), (outcome, "LatestResult"), (outcome, "_act_on")
        looks = [Calls(monkeypatch, *each) for each in (*steps, (holds, "release"))]
        assert set((await fleet.results(await fleet.run("burn"))).values()) == {"ok"}
        assert (judged, [each.most_in_a_turn <= 3 < each.total for each in looks]) == ([True, True], [True] * 5)
