"""Repairs on a virtual clock, judged by what the nodes were made to do and what the scheduler saw."""

from datetime import timedelta
from functools import partial

import pytest

from nodeward_common import orders
from nodeward_common.health import CheckResult, Status
from nodeward_common.messages import Outcome
from nodeward_controller.model import reliability
from nodeward_controller.model.errors import Refused
from nodeward_controller.operations import commands
from tests.rigs.estate import NAME
from tests.rigs.garage import MONDAY_NOON, Garage
from tests.rigs.virtual import VirtualAgent

pytestmark = pytest.mark.looptime


async def edit(garage, command, order):
    await garage.steward.editor.edit(lambda draft: command(draft, order, "bob"))


async def test_a_relapse_starts_one_rung_higher_until_it_is_forgotten():
    async with Garage(repair={"relapse_within": 20}) as garage:
        for _ in range(2):
            garage.agents["n0"].break_down("kubelet", "restart-kubelet", "reboot")
            await garage.goes_out_and_returns()
        assert garage.done == [("n0", "restart-kubelet", 3), ("n0", "reboot", 0), ("n0", "validate", 0)]
        await garage.wait(21)
        garage.agents["n0"].break_down("kubelet", "restart-kubelet")
        await garage.until(lambda: len(garage.done) == 4)
        assert garage.actions()[-1] == "restart-kubelet"


@pytest.mark.parametrize(
    ("xid", "offers", "expected"),
    [
        (48, ("reset-gpu", "reboot", "validate"), ["reset-gpu", "validate"]),
        (48, ("reboot",), ["reboot"]),
        (79, ("reset-gpu", "reboot", "validate"), ["reboot", "validate"]),
    ],
)
async def test_a_gpu_fault_gets_the_mildest_rung_that_is_offered_and_can_help(xid, offers, expected):
    async with Garage() as garage:
        garage.agents["n0"].offers = offers
        garage.agents["n0"].break_down("kernel", "reset-gpu", "reboot", xid=xid)
        await garage.goes_out_and_returns()
        assert garage.done == [("n0", action, 0) for action in expected]


async def test_a_node_that_keeps_failing_stays_with_a_person_until_they_ask_for_a_repair():
    async with Garage() as garage:
        agent = garage.agents["n0"]
        agent.break_down("kubelet")
        evidence = await garage.says("needs a person")
        assert "kubelet: broken; tried restart-kubelet (no change), restart-kubelet (no change), reboot" in evidence
        agent.heal()
        garage.crash()
        await garage.wait(30)
        assert garage.actions() == ["restart-kubelet", "restart-kubelet", "reboot"]
        assert garage.node("n0").holds[0].reason == "needs a person: kubelet: broken"
        assert len(await garage.events("repair.needs_person")) == 1

        agent.gpu = agent.gpu.model_copy(update={"serial": "222"})
        await garage.succeeds(garage.repair("n0"))
        assert (garage.actions()[3:], garage.scheduler().closed()) == (["validate"], set())
        assert await garage.events("gpu.replaced") == [
            "the GPU at 0000:18:00.0 of n0 has changed: its serial was 111, and is 222"
        ]

        faults = reliability.Faults()
        async for event in garage.store.events_since(NAME, MONDAY_NOON, reliability.EVENT_KINDS):
            faults.add(event)
        figures = faults.figures("gpu", [], garage.clock.wall())
        assert (figures.faults, figures.needed_person, figures.worst_nodes[0].checks) == (1, 1, ["kubelet"])
        assert 3 <= figures.time_to_detect.median < 4
        assert figures.time_to_repair.median == figures.worst_nodes[0].out_seconds > 30


async def test_with_no_rung_on_offer_a_node_is_drained_and_returns_when_the_fault_has_passed():
    async with Garage() as garage:
        garage.agents["n0"].offers = ("validate",)
        garage.agents["n0"].break_down("gpu")
        await garage.says("no rung of its ladder is on offer")
        await garage.until(lambda: not garage.pods("n0"))
        garage.agents["n0"].heal()
        await garage.goes_out_and_returns()
        assert garage.actions() == ["validate"]


async def test_a_reboot_counts_only_with_a_new_boot_id():
    async with Garage() as garage:
        garage.agents["n0"].outcomes["reboot"] = [Outcome.SUCCEEDED]
        repair = await garage.repair("n0", rung="reboot")
        await garage.until(garage.actions)
        await garage.wait(3)
        garage.agents["n0"].restart()
        assert "tried reboot (it did not reboot; as scripted)" in (await garage.outcome(repair)).message
        assert (garage.actions(), garage.holds()) == (["reboot"], ["repairing"])


async def test_an_action_is_not_sent_again_to_an_agent_that_crashed_while_it_ran():
    async with Garage() as garage:
        garage.agents["n0"].offers = ("reset-gpu",)
        garage.agents["n0"].break_down("kernel", "reset-gpu", xid=48)
        await garage.until(garage.actions)
        garage.agents["n0"].restart()
        await garage.says("its agent restarted before it gave a result")
        assert garage.actions() == ["reset-gpu"]


@pytest.mark.parametrize(
    ("outcomes", "expected", "ending"),
    [
        ([Outcome.FAILED], ["reset-gpu", "validate", "reboot", "validate"], None),
        ([Outcome.FAILED] * 2, ["reset-gpu", "validate", "reboot", "validate"], "validation failed: as scripted"),
        ([Outcome.UNKNOWN], ["reset-gpu", "validate"], "it could not be validated"),
    ],
)
async def test_a_failed_validation_climbs_and_one_that_cannot_run_does_not(outcomes, expected, ending):
    async with Garage() as garage:
        garage.agents["n0"].outcomes["validate"] = list(outcomes)
        garage.agents["n0"].break_down("kernel", "reset-gpu", xid=48)
        if ending:
            await garage.says("needs a person")
            await edit(garage, commands.set_mode, orders.SetMode(mode="cordon"))
            await garage.wait(10)
            assert ending in garage.node("n0").automation
        else:
            await garage.goes_out_and_returns()
        assert (garage.actions(), garage.holds()) == (expected, ["auto"] if ending else [])


async def test_a_check_that_cannot_measure_is_no_reason_to_climb():
    async with Garage() as garage:
        agent = garage.agents["n0"]
        agent.break_down("kubelet", "restart-kubelet")
        await garage.says("on probation")
        agent.checks["gpu"] = CheckResult(name="gpu", status=Status.UNKNOWN)
        await garage.wait(30)
        assert "the gpu check is unknown" in garage.node("n0").automation
        assert (garage.actions(), garage.holds()) == (["restart-kubelet"], ["auto"])


async def test_stuck_pods_allow_only_a_reboot_and_only_long_after_their_grace_period():
    async with Garage() as garage:
        garage.stick_a_pod("n0", grace=15)
        garage.agents["n0"].break_down("kernel", "reset-gpu", "reboot", xid=48)
        await garage.wait(15 + 20)
        assert garage.done == []
        await garage.goes_out_and_returns()
        assert garage.done == [("n0", "reboot", 1), ("n0", "validate", 0)]


async def test_nothing_kills_work_that_a_disruption_budget_keeps():
    async with Garage() as garage:
        garage.stick_a_pod("n0", grace=1)
        garage.scheduler().guarded.add("n0")
        garage.agents["n0"].break_down("kernel", "reboot", xid=79)
        assert "demo/keep" in await garage.says("needs a person: its drain was blocked for 1m")
        assert (garage.done, len(garage.pods("n0"))) == ([], 3)


async def test_an_automatic_reboot_waits_for_its_window_and_a_restart_does_not():
    window = {"days": ["mon"], "start": "22:00", "end": "02:00", "time_zone": "Asia/Tokyo"}  # 13:00 in UTC
    async with Garage(maintenance_windows=[window]) as garage:
        garage.agents["n0"].break_down("kernel", "reboot", xid=79)
        garage.agents["n1"].break_down("kubelet", "restart-kubelet")
        await garage.goes_out_and_returns("n1")
        assert "the maintenance window at Mon 2030-01-07 22:00 Asia/Tokyo" in garage.node("n0").automation
        assert (garage.actions(), garage.pods("n0")) == ([], [])
        garage.wall_offset = timedelta(hours=1)
        await garage.goes_out_and_returns()
        assert garage.actions() == ["reboot", "validate"]


async def test_no_rung_runs_past_the_budget_a_trip_or_a_persons_hold():
    async with Garage(max_new=1) as garage:
        await garage.command(commands.cordon, orders.Cordon(nodes=["n0"]))
        garage.agents["n0"].break_down("kernel", "reboot", xid=79)
        await garage.says("automation does nothing to a node that a person holds")
        garage.agents["n1"].break_down("kernel", "reboot", xid=79)
        await garage.says("waits for its budget", "n1")
        release = partial(commands.uncordon, automation=garage.steward.automation)
        await garage.command(release, orders.Uncordon(nodes=["n0"]))
        await garage.says("automation has tripped, and repairs nothing")
        await garage.wait(10)
        assert garage.done == []
        await edit(garage, commands.reset_automation, orders.Order())
        await garage.until(lambda: "reboot" in garage.actions() and "reboot" in garage.actions("n1"))


@pytest.mark.parametrize("how", ["lower the mode", "cancel", "adopt"])
async def test_a_person_can_stop_a_repair(how):
    async with Garage() as garage:
        garage.agents["n0"].break_down("kernel", "reboot", xid=79)
        await garage.says("draining")
        repair = next(each for each in garage.steward.cluster.operations.values() if each.kind == "repair")
        if how == "lower the mode":
            await edit(garage, commands.set_mode, orders.SetMode(mode="drain"))
        elif how == "cancel":
            await garage.cancel(repair)
        else:
            await garage.command(commands.adopt, orders.Adopt(nodes=["n0"]))
        assert (await garage.outcome(repair)).state == "cancelled"
        await garage.wait(15)
        assert (garage.done, garage.scheduler().closed(), garage.steward.cluster.operations) == ([], {"n0"}, {})
        assert bool(await garage.events("repair.needs_person")) is (how == "cancel")


async def test_a_persons_repair_needs_no_mode_and_leaves_other_holds():
    async with Garage(mode="observe") as garage:
        await garage.command(commands.cordon, orders.Cordon(nodes=["n1"]))
        for node in ("n0", "n1"):
            garage.agents[node].break_down("kubelet", "restart-kubelet")
        await garage.wait(1)
        with pytest.raises(Refused, match="n0 does not offer replace; it offers reboot, reset-gpu, restart-kubelet"):
            await garage.repair("n0", rung="replace")
        assert "would begin with restart-kubelet" in (await garage.repair("n0", dry_run=True)).nodes[0].message
        repair = await garage.repair("n0", "n1")
        assert (await garage.repair("n1", "n0")).id == repair.id
        assert (await garage.outcome(repair)).still_held == {"n1": ["hold manual by bob"]}
        assert sorted(garage.done) == [("n0", "restart-kubelet", 3), ("n1", "restart-kubelet", 3)]
        assert garage.scheduler().closed() == {"n1"}


async def test_the_provider_reboots_an_unreachable_node_only_if_it_lists_it():
    async with Garage() as garage:
        garage.can_reboot = True
        garage.fail("reboot", after=True)
        del garage.made["n1"]
        for node in ("n0", "n1"):
            garage.cut_power(node)
        await garage.goes_out_and_returns()
        await garage.says("lab does not list its machine", "n1")
        assert garage.done == [("n0", "power-cycle", 0), ("n0", "validate", 0)]


async def test_a_machine_of_ours_is_replaced_and_stays_with_a_person_if_that_fails():
    async with Garage(size=0) as garage:
        await garage.succeeds(garage.add_pool("gpu", 2))
        first, second = garage.nodes
        garage.agents[first].break_down("kernel", xid=79)
        await garage.until(lambda: first not in garage.nodes and not garage.steward.cluster.operations)
        assert (garage.actions(first), len(garage.nodes)) == (["reboot"], 2)
        assert "is replaced by" in (await garage.events("operation.succeeded"))[-1]

        garage.fail("create")
        garage.agents[second].break_down("kernel", xid=79)
        assert "no capacity" in await garage.says("needs a person", second)
        assert (second in garage.nodes, garage.holds(second)) == (True, ["auto"])


async def test_an_agent_that_knows_no_actions_is_cleared_and_returned_but_asked_for_nothing_else():
    async with Garage(1) as garage:
        garage.agents["n0"].stop()
        old, asked = VirtualAgent(), []

        def receive(request):
            asked.append(request.action)
            old.heal()
            old.unlatched_at, now = 1.0, garage.clock.now()
            presence = garage.steward.cluster.presence("n0")
            presence.hear(old.report(now, answers=request.id), now)
            garage.steward.cluster.heard("n0", presence)

        old.receive, old.stop, garage.agents["n0"] = receive, lambda: None, old
        old.fail(fatal=True)
        await garage.says("no rung of its ladder is on offer")
        await garage.succeeds(garage.command(commands.clear, orders.NodeOrder(nodes=["n0"])))
        await garage.goes_out_and_returns()
        assert asked == ["clear"]
