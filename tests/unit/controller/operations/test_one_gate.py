"""Every write asks the same gate as `explain` and the previews do, and is recorded before and after."""

from datetime import timedelta

import pytest

from nodeward_common.api import orders
from nodeward_controller.operations.workflows import adopt
from tests.rigs.causes import has
from tests.rigs.virtual.controller import NAME, VirtualController, document, gpu
from tests.rigs.virtual.fleet import VirtualFleet

pytestmark = pytest.mark.looptime

NIGHT = [{"start": "22:00", "end": "23:00", "time_zone": "UTC"}]


async def stop_automation(fleet, how):
    """Returns what ends it, and the refusal's code."""

    async def lift():
        fleet.scheduler().claim("n0", None)

    async def stop_twin():
        del fleet.twins["n0"]

    match how:
        case "hold":
            await fleet.hold()
            return fleet.release, "claimed"
        case "outside cordon":
            fleet.scheduler().claim("n0")
            return lift, "claimed"
        case "trip":
            await fleet.trip()
            return fleet.reset, "tripped"
    fleet.start_twin()
    await fleet.until(lambda: fleet.node("n0").agent.conflict)
    return stop_twin, "twins"


@pytest.mark.parametrize("when", ["draining", "growing", "destroying"])
async def test_a_machine_that_is_marked_ignore_during_its_replacement_is_not_destroyed(when):
    async with VirtualFleet(0) as fleet:
        old = await fleet.machine_of_ours()
        fleet.fail("destroy", 1, node=old)
        replacement = await fleet.replace(old)
        reached = {
            "draining": lambda: old in fleet.scheduler().closed(),
            "growing": lambda: len(fleet.create_calls) == 2,
            "destroying": lambda: fleet.manager.cluster.node(old).intent.stage == "destroying",
        }
        await fleet.until(reached[when])
        fleet.set_ignored(old)
        assert (await fleet.outcome(replacement)).state == "failed"
        assert ("destroy", old) not in fleet.log
        assert fleet.pool("gpu").node_count == len(fleet.nodes)


@pytest.mark.parametrize("mode", ["drain", "repair"])
@pytest.mark.parametrize("how", ["twins", "hold", "outside cordon", "trip"])
async def test_an_automatic_drain_stops_evicting_when_explain_says_so_and_goes_on_afterwards(mode, how):
    async with VirtualFleet(1, mode=mode) as fleet:
        fleet.scheduler().guarded.add("n0")
        fleet.agents["n0"].break_down("kernel", "reboot", xid=79)
        await fleet.until(lambda: fleet.scheduler().closed())
        await fleet.wait(2)
        allow, code = await stop_automation(fleet, how)
        await fleet.stands(code)
        fleet.scheduler().guarded.clear()
        await fleet.wait(90)  # longer than a blocked drain may take
        assert has(fleet.node("n0").automation_cause, code)
        assert (len(fleet.pods("n0")), fleet.done) == (3, [])
        await allow()
        await fleet.until(lambda: not fleet.pods("n0"))
        assert await fleet.events("repair.needs_person") == []


@pytest.mark.parametrize("mode", ["drain", "repair"])
@pytest.mark.parametrize("how", ["hold", "outside cordon"])
async def test_a_fatal_fault_on_a_claimed_node_is_held_and_nothing_more(mode, how):
    async with VirtualFleet(1, mode=mode) as fleet:
        allow, _ = await stop_automation(fleet, how)
        fleet.agents["n0"].break_down("kernel", "reboot", xid=79)
        await fleet.stands("claimed")
        await fleet.wait(90)
        assert ("auto" in fleet.holds(), len(fleet.pods("n0")), fleet.done) == (True, 3, [])
        await allow()
        await fleet.until(lambda: fleet.actions() == ["reboot"] if mode == "repair" else not fleet.pods("n0"))


async def test_a_failure_that_can_pass_is_left_to_whoever_cordoned_the_node():
    async with VirtualFleet(1) as fleet:
        await stop_automation(fleet, "outside cordon")
        fleet.agents["n0"].break_down("kubelet", "restart-kubelet")
        await fleet.stands("left_to_others")
        await fleet.wait(30)
        assert (fleet.holds(), fleet.done, fleet.manager.cluster.intent.spent) == ([], [], {})


async def test_a_persons_repair_goes_ahead_under_a_claim():
    async with VirtualFleet(1) as fleet:
        await stop_automation(fleet, "outside cordon")
        await fleet.succeeds(fleet.repair("n0", rung="reboot"))
        assert fleet.actions() == ["reboot", "validate"]


async def test_a_persons_repair_replaces_the_machine_that_it_holds_itself():
    async with VirtualFleet(0) as fleet:
        await fleet.succeeds(fleet.repair(old := await fleet.machine_of_ours(), rung="replace"))
        assert fleet.log[-1] == ("destroy", old)


@pytest.mark.parametrize("stopped", [False, True])
async def test_adopting_a_hold_keeps_its_drain_going_and_restarts_none_that_was_stopped(stopped):
    async with VirtualFleet(1, mode="drain") as fleet:
        fleet.scheduler().guarded.add("n0")
        fleet.agents["n0"].break_down("kernel", xid=79)
        await fleet.until(lambda: fleet.scheduler().closed())
        if stopped:
            await fleet.trip()
        await fleet.succeeds(fleet.command(adopt.submit, orders.Adopt(nodes=["n0"])))
        fleet.scheduler().guarded.clear()
        await fleet.wait(20)
        assert (len(fleet.pods("n0")), fleet.manager.cluster.operations) == (3 * stopped, {})


@pytest.mark.parametrize("paused_by", ["config", "set-mode"])
async def test_a_vanished_machine_is_not_replaced_in_observe_mode(paused_by):
    async with VirtualController(made={"automation": {"mode": "cordon"}} if paused_by == "set-mode" else {}) as lab:
        await lab.succeeds(lab.apply(document(gpu=1)))
        await lab.set_mode("observe" if paused_by == "set-mode" else "config")
        lab.lose("train-gpu-1")
        await lab.wait(120)
        (told,) = await lab.events("machine.vanished")
        assert (lab.nodes, has(told["why"], "mode", mode="observe")) == ([], True)
        await lab.set_mode("cordon")
        await lab.until(lambda: lab.nodes == gpu(2))


async def test_a_rolls_preview_names_the_closed_window_that_then_blocks_it():
    async with VirtualFleet(1, maintenance_windows=NIGHT) as fleet:
        opens = {"opens": "Mon 2030-01-07 22:00 UTC"}
        assert has((await fleet.roll(dry_run=True)).nodes[0].cause, "window_closed", **opens)
        assert not has((await fleet.roll(dry_run=True, ignore_windows=True)).nodes[0].cause, "window_closed")
        roll = await fleet.roll()
        await fleet.until(lambda: has(fleet.live(roll).cause, "window_closed", **opens))
        fleet.wall_offset = timedelta(hours=10)
        assert (await fleet.outcome(roll)).progress.done == 1


async def test_a_power_cycle_rests_on_a_fresh_drain_however_long_the_provider_takes_to_list():
    async with VirtualFleet(1) as fleet:
        fleet.can_reboot, machines = True, fleet.machines

        async def list_slowly(cluster):
            await fleet.wait(8)
            return await machines(cluster)

        fleet.machines = list_slowly
        fleet.cut_power("n0")
        await fleet.goes_out_and_returns()
        assert (fleet.actions(), await fleet.events("repair.withheld")) == (["power-cycle", "validate"], [])


async def test_each_write_is_recorded_before_and_after_with_its_fields():
    async with VirtualFleet(0) as fleet:
        await fleet.succeeds(fleet.repair(node := await fleet.machine_of_ours(), rung="reboot"))
        await fleet.succeeds(fleet.scale("gpu", 0))
        started = await fleet.events("write.started")
        kinds = ("created", "cordoned", "evicted", "requested", "uncordoned", "destroyed", "removed")
        done = {kind: await fleet.events(f"write.{kind}") for kind in kinds}
        assert all(done.values())
        assert sorted(each["verb"] for each in started) == sorted(it["verb"] for some in done.values() for it in some)
        assert done["evicted"][0] == {"node": node, "verb": "evict", "kind": "pod", "workload": "demo/train-1"}
        feed = await fleet.store.events(before=None, limit=1000, cluster=NAME)
        assert "write.started" not in {event.kind for _, event in feed}


async def test_a_harmful_write_is_on_disk_before_it_is_made():
    async with VirtualFleet(0) as fleet:
        create = fleet.create

        async def crash_once(*arguments):
            del fleet.create
            fleet.crash()
            return await create(*arguments)

        fleet.create = crash_once
        await fleet.machine_of_ours()
        assert [len(await fleet.events(f"write.{kind}")) for kind in ("started", "created")] == [2, 1]


async def test_a_write_that_keeps_failing_is_recorded_once_in_ten_minutes_and_when_it_succeeds():
    async with VirtualFleet(1) as fleet:
        fleet.scheduler().read_only.add("n0")
        order = await fleet.hold()
        await fleet.wait(590)
        (failed,) = await fleet.events("write.failed")
        assert (failed["error"], has(failed["write"], "cordoned")) == ("403: nodes is forbidden", True)
        await fleet.wait(30)
        fleet.scheduler().read_only.clear()
        await fleet.outcome(order)
        assert [len(await fleet.events(f"write.{kind}")) for kind in ("started", "failed", "cordoned")] == [2, 2, 1]


async def test_a_providers_failed_write_is_recorded():
    async with VirtualFleet(0) as fleet:
        fleet.fail("create", 1)
        await fleet.machine_of_ours()
        assert [(each["verb"], each["error"]) for each in await fleet.events("write.failed")] == [
            ("create", "no capacity")
        ]


@pytest.mark.parametrize("ends_by", ["acceptance", "release"])
async def test_a_hold_that_the_scheduler_keeps_refusing_is_a_warning_that_names_the_node(ends_by):
    async with VirtualFleet(2, mode="cordon") as fleet:
        fleet.scheduler().read_only.add("n0")
        fleet.agents["n0"].break_down("kernel", xid=79)
        await fleet.until(lambda: fleet.holds() == ["auto"])
        assert fleet.cluster.status == "running"  # one refusal is ordinary
        await fleet.until(lambda: fleet.cluster.status == "warning", 20)
        assert "n0: 403: nodes is forbidden" in fleet.cluster.warnings["holds/simulated"]
        assert (fleet.node("n0").schedulable, has(fleet.node("n0").status_cause, "hold_refused")) == (True, True)
        if ends_by == "acceptance":
            fleet.scheduler().read_only.clear()
        else:
            fleet.agents["n0"].reboot()
        await fleet.until(lambda: fleet.cluster.status == "running", 60)
        assert fleet.node("n0").schedulable is (ends_by == "release")
        assert not has(fleet.node("n0").status_cause, "hold_refused")
