"""Rolls on a virtual clock, judged by what the nodes were made to do and what the scheduler saw."""

from datetime import timedelta

import pytest

from nodeward_common import orders
from nodeward_common.messages import Outcome
from nodeward_common.rolls import Attend, WorkDone
from nodeward_controller.model.errors import Refused
from nodeward_controller.operations import commands
from nodeward_controller.operations.maintenance.commands import note_work_done
from tests.rigs.garage import Garage

pytestmark = pytest.mark.looptime


def rolled(garage):
    return [node for node, _, _ in garage.done]


async def test_a_roll_takes_idle_nodes_first_counts_those_that_are_out_and_leaves_their_holds():
    async with Garage(6, mode="observe") as garage:
        await garage.command(commands.cordon, orders.Cordon(nodes=["n0"]))
        garage.scheduler().empty("n4")
        roll = await garage.succeeds(garage.roll(max_unavailable="50%", canary=1, expect={"gpu.driver": "580"}))
        assert (roll.message, garage.most_closed) == ("6 of 6 nodes done", 3)
        first, *between, last = rolled(garage)
        assert (first, sorted(between), last) == ("n4", ["n1", "n2", "n3", "n5"], "n0")
        assert [pods for _, _, pods in garage.done] == [0] * 6
        assert (garage.scheduler().closed(), garage.holds(), garage.steward.cluster.operations) == (
            {"n0"},
            ["manual"],
            {},
        )


async def test_a_roll_waits_while_others_fill_its_limit_and_skips_a_broken_node():
    async with Garage(mode="observe") as garage:
        garage.agents["n2"].break_down("gpu")
        await garage.wait(1)
        roll = await garage.roll()
        await garage.wait(10)
        assert (garage.live(roll).state, garage.done) == ("blocked", [])
        assert garage.live(roll).message == "1 node out already, and max_unavailable is 1"
        with pytest.raises(Refused, match="is under way in the same pool"):
            await garage.roll(action="reboot")
        assert (await garage.roll(max_unavailable=2)).id == roll.id
        assert (await garage.outcome(roll)).message == "2 of 3 nodes done; 1 skipped (n2: it is not_ready)"


@pytest.mark.parametrize("fails", [False, True])
async def test_a_roll_names_every_node_that_it_skipped_and_why_however_it_ends(fails):
    async with Garage(10, mode="observe") as garage:
        for number in range(2, 9):
            garage.agents[f"n{number}"].break_down("gpu")
        garage.agents["n9"].running = False
        garage.agents["n0"].outcomes["site-upgrade"] = [Outcome.FAILED] * fails
        await garage.until(lambda: "silent" in garage.node("n9").status_message)
        roll = await garage.outcome(await garage.roll(max_unavailable=8))
        assert (roll.state, roll.progress.done, roll.progress.total) == (
            ("failed", 0, 10) if fails else ("succeeded", 2, 10)
        )
        assert " of 10 nodes done; 8 skipped (n[2-8]: it is not_ready; n9: its agent is silent)" in roll.message
        await garage.wait(2)
        told = await garage.events("roll.skipped")
        assert (len(told), told[-1]) == (8, f"roll {roll.id} skipped n9: its agent is silent")


async def test_a_node_that_leaves_the_cluster_during_a_roll_is_skipped():
    async with Garage(0) as garage:
        await garage.succeeds(garage.add_pool("gpu", 2))
        garage.scheduler().guarded.add("train-gpu-1")
        roll = await garage.roll()
        await garage.until(garage.scheduler().closed)
        await garage.succeeds(garage.replace("train-gpu-2"))
        garage.scheduler().guarded.clear()
        assert (
            await garage.outcome(roll)
        ).message == "1 of 2 nodes done; 1 skipped (train-gpu-2: it has left the cluster)"


async def test_a_node_whose_part_is_cancelled_is_skipped_for_that_cause():
    async with Garage(2) as garage:
        garage.scheduler().guarded.add("n0")
        roll = await garage.roll(max_unavailable=2)
        await garage.until(lambda: garage.actions("n1"))
        live = garage.steward.cluster.operations.values()
        await garage.cancel(next(each for each in live if (each.kind, each.nodes) == ("maintain", ("n0",))))
        assert "1 skipped (n0: its part was cancelled: bob cancelled it" in (await garage.outcome(roll)).message


async def test_a_node_does_not_fail_when_the_window_closes_on_a_request_that_has_not_arrived():
    async with Garage(1, maintenance_windows=[{"start": "12:00", "end": "13:00", "time_zone": "UTC"}]) as garage:
        agent, lost = garage.agents["n0"], []
        receive, agent.receive = agent.receive, lost.append
        roll = await garage.roll(deadline=60)
        await garage.until(lambda: lost)
        agent.receive, garage.wall_offset = receive, timedelta(hours=2)
        await garage.wait(90)
        assert (garage.live(roll).state, garage.done) == ("blocked", [])
        garage.wall_offset = timedelta(days=1)
        assert ((await garage.outcome(roll)).message, rolled(garage)) == ("1 of 1 node done", ["n0"])


async def test_a_roll_that_failed_resumes_with_the_failed_node_and_a_finished_one_starts_anew():
    async with Garage(4) as garage:
        garage.agents["n1"].outcomes["site-upgrade"] = [Outcome.FAILED]
        stopped = await garage.outcome(await garage.roll())
        assert stopped.message.startswith("stopped, as a node failed; 1 of 4 nodes done; 1 failed (n1: site-upgrade")
        assert garage.scheduler().closed() == {"n1"}
        garage.crash()
        await garage.wait(3)
        await garage.succeeds(garage.roll())
        assert (rolled(garage), garage.scheduler().closed()) == (["n0", "n1", "n1", "n2", "n3"], set())
        await garage.succeeds(garage.roll(max_unavailable=4))
        assert len(garage.done) == 9


@pytest.mark.parametrize(
    ("order", "touched", "why"),
    [
        ({"max_unavailable": 3, "canary": 1, "max_failures": 3}, ["n0"], "a canary failed"),
        ({"max_unavailable": 1, "max_failures": 3}, ["n0"], "failed nodes fill max_unavailable"),
        ({"max_unavailable": 2, "max_failures": 1}, ["n0", "n1"], "more than 1 node failed"),
    ],
)
async def test_a_wrong_driver_stops_the_roll_and_keeps_the_node_out(order, touched, why):
    async with Garage(5) as garage:
        roll = await garage.outcome(await garage.roll(expect={"gpu.driver": "590"}, **order))
        assert roll.message.startswith(f"stopped, as {why}; 0 of 5 nodes done")
        assert "n0: gpu.driver is 580, not 590" in roll.message
        assert (rolled(garage), garage.scheduler().closed()) == (touched, set(touched))


async def test_a_stopping_roll_gives_back_the_nodes_whose_work_has_not_begun():
    async with Garage() as garage:
        garage.scheduler().guarded.add("n1")
        garage.agents["n0"].outcomes["site-upgrade"] = [Outcome.FAILED]
        assert (await garage.outcome(await garage.roll(max_unavailable=2))).state == "failed"
        await garage.wait(1)
        assert (rolled(garage), garage.scheduler().closed()) == (["n0"], {"n0"})


async def test_what_the_work_does_to_a_node_is_no_fault_and_spends_no_budget():
    async with Garage(max_new=0) as garage:
        roll = await garage.roll(action="reboot", max_unavailable=3)
        await garage.wait(1)
        for agent in garage.agents.values():
            agent.break_down("kernel", "reboot", xid=79)
        assert (await garage.outcome(roll)).state == "succeeded"
        assert (garage.steward.cluster.intent.tripped, await garage.events("fault.confirmed")) == (None, [])
        assert [action for _, action, _ in garage.done] == ["reboot"] * 3


async def test_a_roll_keeps_to_its_window():
    async with Garage(2, maintenance_windows=[{"start": "13:00", "end": "14:00", "time_zone": "UTC"}]) as garage:
        roll = await garage.roll()
        await garage.wait(5)
        assert (garage.live(roll).state, garage.most_closed) == ("blocked", 0)
        garage.wall_offset = timedelta(hours=1)
        await garage.until(garage.scheduler().closed)
        garage.wall_offset = timedelta(hours=2)  # it closes during the drain
        await garage.wait(10)
        assert (garage.done, "Tue 2030-01-08 13:00 UTC" in garage.live(roll).message) == ([], True)
        await garage.succeeds(garage.roll(ignore_windows=True))


async def test_one_client_at_a_time_runs_the_command_and_another_takes_over_its_work():
    async with Garage(1) as garage:
        roll = await garage.roll(command="abc")

        def attend(client):
            return garage.steward.attendants.attend(roll.id, Attend(client=client))

        await garage.wait(8)
        assert (garage.live(roll).state, garage.most_closed) == ("blocked", 0)
        (work,) = await garage.until(lambda: attend("first"))
        assert (work.node, garage.pods("n0"), attend("second")) == ("n0", [], None)
        assert await garage.until(lambda: attend("second")) == [work]
        await garage.steward.editor.edit(lambda draft: note_work_done(draft, roll.id, [WorkDone(id=work.id)]))
        garage.crash()
        assert (await garage.outcome(roll)).message == "1 of 1 node done"
