"""Rolls on a virtual clock, judged by what the nodes were made to do and what the scheduler saw."""

import asyncio
from datetime import timedelta

import pytest

from nodeward_common.api import orders
from nodeward_common.api.rolls import Attend, WorkDone
from nodeward_common.protocol.health import CheckResult, Finding, Status
from nodeward_common.protocol.messages import Outcome
from nodeward_controller.operations.workflows import cordon
from nodeward_controller.operations.workflows.roll import rollout
from nodeward_controller.operations.workflows.roll.roll_node import note_work_done
from tests.rigs.causes import fields_of, has, refused
from tests.rigs.virtual.fleet import VirtualFleet

pytestmark = pytest.mark.looptime


def skipped(roll):
    return {node: each["why"]["code"] for each in fields_of(roll.cause, "skipped_for") for node in each["nodes"]}


def rolled(fleet):
    return [node for node, action, _ in fleet.done if action != "validate"]


async def test_a_roll_takes_idle_nodes_first_counts_those_that_are_out_and_leaves_their_holds():
    async with VirtualFleet(6, mode="observe") as fleet:
        await fleet.command(cordon.submit, orders.Cordon(nodes=["n0"]))
        fleet.scheduler().empty("n4")
        roll = await fleet.succeeds(fleet.roll(max_unavailable="50%", canary=1, expect={"gpu.driver": "580"}))
        assert (roll.progress.done, fleet.most_closed) == (6, 3)
        first, *between, last = rolled(fleet)
        assert (first, sorted(between), last) == ("n4", ["n1", "n2", "n3", "n5"], "n0")
        assert [pods for _, _, pods in fleet.done] == [0] * 12
        assert (fleet.scheduler().closed(), fleet.holds(), fleet.manager.cluster.operations) == (
            {"n0"},
            ["manual"],
            {},
        )


async def test_a_roll_waits_while_others_fill_its_limit_and_skips_a_broken_node():
    async with VirtualFleet(mode="observe") as fleet:
        fleet.agents["n2"].break_down("gpu")
        await fleet.wait(1)
        roll = await fleet.roll()
        await fleet.wait(10)
        assert (fleet.live(roll).state, fleet.done) == ("blocked", [])
        assert has(fleet.live(roll).cause, "no_room", nodes=["n2"], limit=1)
        with refused("other_roll", operation=roll.id):
            await fleet.roll(action="reboot")
        assert (await fleet.roll(max_unavailable=2)).id == roll.id
        assert skipped(await fleet.outcome(roll)) == {"n2": "out_of_service"}


@pytest.mark.parametrize("fails", [False, True])
async def test_a_roll_names_every_node_that_it_skipped_and_why_however_it_ends(fails):
    async with VirtualFleet(10, mode="observe") as fleet:
        for number in range(2, 9):
            fleet.agents[f"n{number}"].break_down("gpu")
        fleet.agents["n9"].running = False
        fleet.agents["n0"].outcomes["site-upgrade"] = [Outcome.FAILED] * fails
        await fleet.until(lambda: "silent" in fleet.node("n9").status_message)
        roll = await fleet.outcome(await fleet.roll(max_unavailable=8))
        assert (roll.state, roll.progress.done, roll.progress.total) == ("failed", 0 if fails else 2, 10)
        assert " of 10 nodes done; 8 skipped (n[2-8]: it is not_ready; n9: its agent is silent)" in roll.message
        await fleet.wait(2)
        told = await fleet.events("roll.skipped")
        assert {each["node"]: each["why"]["code"] for each in told} == skipped(roll)


async def test_a_node_that_leaves_the_cluster_during_a_roll_is_skipped():
    async with VirtualFleet(0) as fleet:
        await fleet.succeeds(fleet.add_pool("gpu", 2))
        fleet.scheduler().guarded.add("train-gpu-1")
        roll = await fleet.roll()
        await fleet.until(fleet.scheduler().closed)
        await fleet.succeeds(fleet.replace("train-gpu-2"))
        fleet.scheduler().guarded.clear()
        assert skipped(await fleet.outcome(roll)) == {"train-gpu-2": "left_the_cluster"}


async def test_a_node_whose_part_is_cancelled_is_skipped_for_that_cause():
    async with VirtualFleet(2) as fleet:
        fleet.scheduler().guarded.add("n0")
        roll = await fleet.roll(max_unavailable=2)
        await fleet.until(lambda: fleet.actions("n1"))
        live = fleet.manager.cluster.operations.values()
        await fleet.cancel(next(each for each in live if (each.kind, each.nodes) == ("maintain", ("n0",))))
        assert skipped(await fleet.outcome(roll)) == {"n0": "part_cancelled"}


async def test_a_node_does_not_fail_when_the_window_closes_on_a_request_that_has_not_arrived():
    async with VirtualFleet(1, maintenance_windows=[{"start": "12:00", "end": "13:00", "time_zone": "UTC"}]) as fleet:
        agent, lost = fleet.agents["n0"], []
        receive, agent.receive = agent.receive, lost.append
        roll = await fleet.roll(deadline=60)
        await fleet.until(lambda: lost)
        agent.receive, fleet.wall_offset = receive, timedelta(hours=2)
        await fleet.wait(90)
        assert (fleet.live(roll).state, fleet.done) == ("blocked", [])
        fleet.wall_offset = timedelta(days=1)
        assert ((await fleet.outcome(roll)).progress.done, rolled(fleet)) == (1, ["n0"])


async def test_a_roll_that_failed_resumes_with_the_failed_node_and_a_finished_one_starts_anew():
    async with VirtualFleet(4) as fleet:
        fleet.agents["n1"].outcomes["site-upgrade"] = [Outcome.FAILED]
        stopped = await fleet.outcome(await fleet.roll())
        assert (stopped.state, stopped.progress.done) == ("failed", 1)
        assert has(stopped.cause, "work_failed", action="site-upgrade")
        assert fleet.scheduler().closed() == {"n1"}
        fleet.crash()
        await fleet.wait(3)
        await fleet.succeeds(fleet.roll())
        assert (rolled(fleet), fleet.scheduler().closed()) == (["n0", "n1", "n1", "n2", "n3"], set())
        await fleet.succeeds(fleet.roll(max_unavailable=4))
        assert len(rolled(fleet)) == 9


@pytest.mark.parametrize(
    ("order", "touched", "why"),
    [
        ({"max_unavailable": 3, "canary": 1, "max_failures": 3}, ["n0"], "canary_failed"),
        ({"max_unavailable": 1, "max_failures": 3}, ["n0"], "failures_fill_limit"),
        ({"max_unavailable": 2, "max_failures": 1}, ["n0", "n1"], "too_many_failed"),
    ],
)
async def test_a_wrong_driver_stops_the_roll_and_keeps_the_node_out(order, touched, why):
    async with VirtualFleet(5) as fleet:
        roll = await fleet.outcome(await fleet.roll(expect={"gpu.driver": "590"}, **order))
        assert (has(roll.cause, why), roll.progress.done) == (True, 0)
        assert has(roll.cause, "expectation_unmet", key="gpu.driver", found=["580"], wanted="590")
        assert (sorted(rolled(fleet)), fleet.scheduler().closed()) == (touched, set(touched))


async def test_a_stopping_roll_gives_back_the_nodes_whose_work_has_not_begun():
    async with VirtualFleet() as fleet:
        fleet.scheduler().guarded.add("n1")
        fleet.agents["n0"].outcomes["site-upgrade"] = [Outcome.FAILED]
        assert (await fleet.outcome(await fleet.roll(max_unavailable=2))).state == "failed"
        await fleet.wait(1)
        assert (rolled(fleet), fleet.scheduler().closed()) == (["n0"], {"n0"})


async def test_what_the_work_does_to_a_node_is_no_fault_and_spends_no_budget():
    async with VirtualFleet(max_new=0) as fleet:
        roll = await fleet.roll(action="reboot", max_unavailable=3)
        await fleet.wait(1)
        for agent in fleet.agents.values():
            agent.break_down("kernel", "reboot", xid=79)
        assert (await fleet.outcome(roll)).state == "succeeded"
        assert (fleet.manager.cluster.intent.tripped_fatal, await fleet.events("fault.confirmed")) == (None, [])
        assert [fleet.actions(node) for node in fleet.agents] == [["reboot", "validate"]] * 3


async def test_a_roll_keeps_to_its_window():
    async with VirtualFleet(2, maintenance_windows=[{"start": "13:00", "end": "14:00", "time_zone": "UTC"}]) as fleet:
        roll = await fleet.roll()
        await fleet.wait(5)
        assert (fleet.live(roll).state, fleet.most_closed) == ("blocked", 0)
        fleet.wall_offset = timedelta(hours=1)
        await fleet.until(fleet.scheduler().closed)
        fleet.wall_offset = timedelta(hours=2)  # it closes during the drain
        await fleet.wait(10)
        assert fleet.done == []
        assert has(fleet.live(roll).cause, "window_closed", opens="Tue 2030-01-08 13:00 UTC")
        await fleet.succeeds(fleet.roll(ignore_windows=True))


async def test_one_client_at_a_time_runs_the_command_and_another_takes_over_its_work():
    async with VirtualFleet(1) as fleet:
        roll = await fleet.roll(command="abc")

        def attend(client):
            return fleet.manager.roll_workers.attend(roll.id, Attend(client=client))

        await fleet.wait(8)
        assert (fleet.live(roll).state, fleet.most_closed) == ("blocked", 0)
        (work,) = await fleet.until(lambda: attend("first"))
        assert (work.node, fleet.pods("n0"), attend("second")) == ("n0", [], None)
        assert await fleet.until(lambda: attend("second")) == [work]
        await fleet.manager.editor.edit(lambda draft: note_work_done(draft, roll.id, [WorkDone(id=work.id)]))
        fleet.crash()
        assert (await fleet.outcome(roll)).progress.done == 1


async def test_a_roll_that_skipped_a_node_fails_and_the_same_order_then_takes_just_that_node():
    async with VirtualFleet(mode="observe") as fleet:
        fleet.agents["n2"].break_down("gpu")
        await fleet.wait(1)
        roll = await fleet.outcome(await fleet.roll(max_unavailable=2))
        assert (roll.state, has(roll.cause, "roll_incomplete")) == ("failed", True)
        fleet.agents["n2"].heal()
        await fleet.wait(1)
        await fleet.succeeds(fleet.roll(max_unavailable=2))
        assert rolled(fleet) == ["n0", "n1", "n2"]


@pytest.mark.parametrize(
    ("outcome", "why"), [(Outcome.FAILED, "failed_validation"), (Outcome.UNKNOWN, "could_not_validate")]
)
async def test_a_node_that_does_not_pass_its_validation_stays_out_unless_the_roll_is_told_not_to_validate(outcome, why):
    async with VirtualFleet(2) as fleet:
        fleet.agents["n0"].outcomes["validate"] = [outcome]
        roll = await fleet.outcome(await fleet.roll())
        assert (roll.state, has(roll.cause, why), fleet.scheduler().closed()) == ("failed", True, {"n0"})
        fleet.done.clear()
        await fleet.succeeds(fleet.roll(skip_validation=True))
        assert [action for _, action, _ in fleet.done] == ["site-upgrade"] * 2


async def test_a_crash_during_a_validation_does_not_run_it_again():
    async with VirtualFleet(1) as fleet:
        roll = await fleet.roll()
        await fleet.until(lambda: "validate" in fleet.actions())
        fleet.crash()
        assert ((await fleet.outcome(roll)).state, fleet.actions()) == ("succeeded", ["site-upgrade", "validate"])


async def test_a_roll_can_pass_over_the_nodes_that_meet_its_expectation_and_counts_them_as_done():
    async with VirtualFleet(2) as fleet:
        agent, order = fleet.agents["n0"], {"expect": {"gpu.driver": "580"}, "skip_if_met": True}
        agent.gpu, agent.offers = agent.gpu.model_copy(update={"driver": "580"}), ()
        await fleet.wait(1)
        passed_over, taken = (await fleet.roll(**order, dry_run=True)).nodes
        assert (has(passed_over.cause, "meets_expectation"), passed_over.workloads) == (True, [])
        assert len(taken.workloads) == 3
        roll = await fleet.succeeds(fleet.roll(**order))
        assert (roll.progress.done, rolled(fleet), len(fleet.pods("n0"))) == (2, ["n1"], 3)


async def test_a_rolls_dry_run_names_the_nodes_that_it_would_wait_for():
    async with VirtualFleet(4) as fleet:
        for node in ("n2", "n3"):
            await fleet.hold(node)
        first, *_ = (await fleet.roll(max_unavailable=2, dry_run=True)).nodes
        assert has(first.cause, "no_room", nodes=["n2", "n3"], limit=2)


@pytest.mark.parametrize(("status", "state", "holds"), [("ok", "succeeded", []), ("fail", "failed", ["rolling"])])
async def test_a_node_whose_driver_is_still_coming_up_stays_held_until_that_is_decided(status, state, holds):
    async with VirtualFleet(1) as fleet:
        missing = Finding(kind="driver_missing", status=Status.WARN, message="an install may be under way")
        fleet.agents["n0"].checks["gpu"] = CheckResult(name="gpu", status=Status.WARN, findings=(missing,))
        roll = await fleet.roll()
        await fleet.wait(120)
        assert (fleet.holds(), has(fleet.live(roll).cause, "check_starting")) == (["rolling"], True)
        fleet.agents["n0"].checks["gpu"] = CheckResult(name="gpu", status=status)
        assert ((await fleet.outcome(roll)).state, fleet.holds()) == (state, holds)


@pytest.fixture
def slow_survey(monkeypatch):
    """As in a large fleet, what a roll has seen is old by the time that it acts."""
    survey = rollout.survey

    async def slow(ctx):
        found = await survey(ctx)
        await asyncio.sleep(30)
        return found

    monkeypatch.setattr(rollout, "survey", slow)


@pytest.mark.usefixtures("slow_survey")
async def test_a_roll_takes_no_more_nodes_if_one_has_failed_while_it_looked_at_them():
    async with VirtualFleet(3, mode="observe") as fleet:
        fleet.agents["n0"].outcomes["site-upgrade"] = [Outcome.FAILED]
        await fleet.hold("n2")  # so that at first there is room for only one
        roll = await fleet.roll(max_unavailable=2)
        await fleet.until(lambda: fleet.actions("n0"))
        await fleet.release("n2")
        assert has((await fleet.outcome(roll)).cause, "node_failed")
        assert [each["node"] for each in await fleet.events("hold.placed") if each["hold"] == "rolling"] == ["n0"]


@pytest.mark.usefixtures("slow_survey")
async def test_a_roll_that_is_ordered_again_while_it_looks_at_its_nodes_takes_only_those_named_now():
    async with VirtualFleet(2, mode="observe") as fleet:
        roll = await fleet.roll()
        await fleet.wait(1)
        await fleet.roll(nodes=["n1"])
        assert ((await fleet.outcome(roll)).state, rolled(fleet)) == ("succeeded", ["n1"])
