"""Tests that nobody asks for: those on the way in, and those of idle nodes."""

import asyncio

import pytest

from nodeward_controller.model.intent import AUTOMATION
from nodeward_controller.model.nodes.identity import MachineIdentity
from nodeward_controller.model.nodes.observations import Mark
from nodeward_controller.operations.workflows.test.idle import IdleSearch
from tests.rigs.causes import has
from tests.rigs.virtual.active_tests import BROKEN, CANNOT_RUN, FleetWithTests

pytestmark = pytest.mark.looptime

ON_JOIN = {"burn": {"on": ["join"], "min": 90}}


async def test_turning_it_on_closes_no_node_that_is_there_and_one_that_joins_later_must_pass():
    async with FleetWithTests(2, idle=True, mode="cordon") as fleet:
        await fleet.restart_with(ON_JOIN)
        assert (fleet.most_closed, fleet.runs) == (0, [])
        fleet.bear("new", "gpu")
        await fleet.goes_out_and_returns("new")
        fleet.crash()
        fleet.scheduler()._observer = None
        fleet.bear("unseen", "gpu")
        await fleet.goes_out_and_returns("unseen")
        assert fleet.runs == [("new",), ("unseen",)]


async def test_a_new_node_that_fails_stays_closed_until_a_repair_finds_that_it_passes():
    async with FleetWithTests(1, idle=True, tests=ON_JOIN) as fleet:
        fleet.speeds["new"] = 80
        fleet.bear("new", "gpu")
        await fleet.until(lambda: fleet.holds("new") == ["untested@burn", "auto"])
        await fleet.wait(30)
        assert (fleet.failing("new"), set(fleet.actions("new"))) == (["test:burn"], {"test:burn"})
        del fleet.speeds["new"]
        await fleet.succeeds(fleet.repair("new"))
        assert (fleet.actions("new")[-2:], fleet.closed()) == (["validate", "test:burn"], set())


@pytest.mark.parametrize("trouble", ["not offered", "cannot run", "busy"])
async def test_a_new_node_that_cannot_be_tested_stays_closed_says_why_and_can_be_let_in(trouble):
    async with FleetWithTests(1, idle=True, tests=ON_JOIN) as fleet:
        fleet.speeds["new"] = CANNOT_RUN
        fleet.bear("new", "gpu")
        if trouble == "not offered":
            fleet.agents["new"].offers = ()
        elif trouble == "busy":
            fleet.give_work("new")
        await fleet.wait(30)
        (hold,) = fleet.node("new").holds
        assert {"not offered": "has no test burn", "cannot run": "no verdict", "busy": "still runs"}[
            trouble
        ] in hold.reason
        assert (len(fleet.runs), len(fleet.pods("new"))) == (trouble == "cannot run", 3 * (trouble == "busy"))
        await fleet.succeeds(fleet.release("new", "untested@burn"))
        assert fleet.closed() == set()


@pytest.mark.parametrize("settings", [{"mode": "observe"}, {"tests": {"burn": {"on": ["join"], "pools": ["other"]}}}])
async def test_no_node_is_held_in_observe_mode_or_outside_the_pools(settings):
    async with FleetWithTests(1, idle=True, **{"tests": {"burn": {"on": ["join"], "every": 5}}} | settings) as fleet:
        fleet.bear("new", "gpu")
        await fleet.wait(15)
        assert (fleet.most_closed, len(await fleet.events("test.skipped"))) == (0, "mode" in settings)


async def test_many_new_nodes_keep_to_max_nodes_and_a_pair_test_borrows_idle_partners():
    async with FleetWithTests(3, idle=True, tests={"link": {"on": ["join"], "max_nodes": 3}}) as fleet:
        fleet.give_work("n0")
        fleet.speeds["new3"] = 50
        for number in range(4):
            fleet.bear(f"new{number}", "gpu")
        await fleet.until(lambda: fleet.closed() == {"new3"} and fleet.failing("new3"))
        assert (fleet.most_running <= 3, len(fleet.pods("n0"))) == (True, 3)
        assert {node for run in fleet.runs for node in run} >= {"new0", "new1", "new2", "new3", "n1", "n2"}


async def test_machines_that_a_pool_gains_are_tested_before_they_are_open():
    async with FleetWithTests(0, idle=True, tests=ON_JOIN) as fleet:
        node = await fleet.machine_of_ours()
        assert fleet.closed() == {node}
        await fleet.until(lambda: not fleet.closed())
        assert fleet.runs == [(node,)]


async def test_a_machine_that_takes_anothers_name_must_pass_and_one_that_leaves_untested_keeps_no_hold():
    async with FleetWithTests(2, idle=True, tests=ON_JOIN) as fleet:
        fleet.speeds["n0"] = CANNOT_RUN
        fleet.scheduler().change("n0", identity=MachineIdentity(machine_id="another"))
        await fleet.until(lambda: fleet.runs and fleet.holds() == ["untested@burn"])
        fleet.lose("n0")
        await fleet.scheduler().removal("n0").perform()
        await fleet.until(lambda: fleet.manager.cluster.record_of("n0").retired, 900)
        await fleet.wait(1)
        assert fleet.manager.cluster.record_of("n0").intent.holds == ()


@pytest.mark.parametrize("held", [False, True])
async def test_a_node_with_a_new_gpu_must_pass_whether_or_not_it_was_held(held):
    async with FleetWithTests(1, idle=True, mode="cordon", tests={"burn": {"on": ["swap"]}}) as fleet:
        await (fleet.hold() if held else fleet.wait(0))
        fleet.swap_gpu()
        await fleet.until(fleet.closed)
        await fleet.wait(1)
        await (fleet.succeeds(fleet.release()) if held else fleet.until(lambda: not fleet.closed()))
        assert (fleet.actions(), fleet.closed()) == (["validate"] * held + ["test:burn"], set())


async def test_a_roll_keeps_out_a_node_that_is_slow_after_it():
    async with FleetWithTests(3, tests={"burn": {"on": ["roll"]}, "validate": {"on": []}}) as fleet:
        assert has((await fleet.roll(dry_run=True)).nodes[0].cause, "would_be_validated", tests=["burn"])
        fleet.speeds["n2"] = 70
        assert has((await fleet.outcome(await fleet.roll())).cause, "failed_validation")
        assert (fleet.actions(), fleet.closed()) == (["site-upgrade", "test:burn"], {"n2"})
        del fleet.speeds["n2"]
        await fleet.succeeds(fleet.roll())
        await fleet.until(lambda: not fleet.closed())


@pytest.mark.parametrize("ladder", [None, ["reset-gpu", "reboot"]])
async def test_a_test_that_fails_after_a_repair_climbs_only_a_ladder_that_the_config_gives_it(ladder):
    repair = {"ladders": {"test:burn": ladder}} if ladder else {}
    async with FleetWithTests(2, tests={"burn": {"on": ["repair"]}}, repair=repair) as fleet:
        fleet.agents["n0"].break_down("gpu", "reset-gpu")
        await fleet.until(lambda: "validate" in fleet.actions())
        fleet.speeds["n0"], fleet.agents["n0"].cured_by = BROKEN, {"reboot"}
        await fleet.wait(150)
        tested = ["validate", "test:burn"]
        later = ["reset-gpu", *tested, "reboot", *tested] if ladder else []
        assert (fleet.actions(), fleet.holds()) == (["reset-gpu", *tested, *later], [] if ladder else ["auto"])


async def test_idle_nodes_are_tested_a_few_at_a_time_and_again_when_they_are_due():
    async with FleetWithTests(6, idle=True, mode="cordon", tests={"burn": {"every": 100, "max_nodes": 2}}) as fleet:
        fleet.give_work("n5")
        await fleet.hold("n4")
        await fleet.wait(40)
        fleet.crash()
        await fleet.wait(40)
        assert (sorted(fleet.runs), fleet.most_running) == ([("n0",), ("n1",), ("n2",), ("n3",)], 2)
        await fleet.until(lambda: len(fleet.runs) == 8)
        assert (fleet.most_closed, len(fleet.pods("n5"))) == (3, 3)


async def test_a_test_of_idle_nodes_gives_way_to_waiting_work_and_begins_again_after_it():
    async with FleetWithTests(2, idle=True, mode="cordon", tests={"burn": {"every": 100}}) as fleet:
        fleet.takes = 3000
        await fleet.until(lambda: len(fleet.running) == 2)
        fleet.scheduler().wanted = dict.fromkeys(fleet.nodes, "job 7")
        await fleet.wait(4)
        assert (fleet.running, fleet.closed()) == (set(), set())
        assert has((await fleet.events("operation.cancelled"))[0]["why"], "gave_way", work="job 7")
        await fleet.wait(30)
        assert len(fleet.runs) == 2
        fleet.scheduler().wanted = {}
        await fleet.until(lambda: len(fleet.runs) == 4)


async def test_two_tasks_can_look_for_partners_at_once(monkeypatch):
    monkeypatch.setattr("nodeward_controller.turns._TURN", 1)
    async with FleetWithTests(4, idle=True) as fleet:
        search = IdleSearch(fleet.manager.cluster, "link", AUTOMATION)
        search.begin()
        found = await asyncio.gather(*(search.take(4, lambda _node: True) for _ in range(2)))
        assert sorted(node.name for some in found for node in some) == ["n0", "n1", "n2", "n3"]


async def test_a_mark_that_names_no_possible_test_is_a_hold_like_any_other():
    hold = "untested@" + "x" * 51
    async with FleetWithTests(1, idle=True, tests=ON_JOIN) as fleet:
        fleet.scheduler().change("n0", closed=True, marks=(Mark(hold, "edited by hand"),))
        await fleet.until(lambda: fleet.holds() == [hold])
        await fleet.wait(5)
        await fleet.succeeds(fleet.release("n0", hold))
        assert (fleet.runs, fleet.closed()) == ([], set())
