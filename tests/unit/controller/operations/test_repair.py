"""Repairs on a virtual clock, judged by what the nodes were made to do and what the scheduler saw."""

from datetime import timedelta

import pytest

from nodeward_common.api import orders
from nodeward_common.protocol.health import CheckResult, Status
from nodeward_common.protocol.messages import Outcome
from nodeward_controller.operations.workflows import adopt, cordon
from tests.rigs.causes import fields_of, has, refused
from tests.rigs.virtual.fleet import MONDAY_NOON, VirtualFleet

pytestmark = pytest.mark.looptime


async def test_a_relapse_starts_one_rung_higher_until_it_is_forgotten():
    async with VirtualFleet(repair={"relapse_within": 20}) as fleet:
        for _ in range(2):
            fleet.agents["n0"].break_down("kubelet", "restart-kubelet", "reboot")
            await fleet.goes_out_and_returns()
        assert fleet.done == [("n0", "restart-kubelet", 3), ("n0", "reboot", 0), ("n0", "validate", 0)]
        await fleet.wait(21)
        fleet.agents["n0"].break_down("kubelet", "restart-kubelet")
        await fleet.until(lambda: len(fleet.done) == 4)
        assert fleet.actions()[-1] == "restart-kubelet"


@pytest.mark.parametrize(
    ("xid", "offers", "expected"),
    [
        (48, ("reset-gpu", "reboot", "validate"), ["reset-gpu", "validate"]),
        (48, ("reboot",), ["reboot"]),
        (79, ("reset-gpu", "reboot", "validate"), ["reboot", "validate"]),
    ],
)
async def test_a_gpu_fault_gets_the_mildest_rung_that_is_offered_and_can_help(xid, offers, expected):
    async with VirtualFleet() as fleet:
        fleet.agents["n0"].offers = offers
        fleet.agents["n0"].break_down("kernel", "reset-gpu", "reboot", xid=xid)
        await fleet.goes_out_and_returns()
        assert fleet.done == [("n0", action, 0) for action in expected]


async def test_a_node_that_keeps_failing_stays_with_a_person_until_they_ask_for_a_repair():
    async with VirtualFleet() as fleet:
        agent = fleet.agents["n0"]
        agent.break_down("kubelet")
        tried = fields_of(await fleet.stands("needs_person"), "tried")
        assert [each["rung"] for each in tried if has(each["why"], "no_change")] == fleet.actions()
        agent.heal()
        fleet.crash()
        await fleet.wait(30)
        assert fleet.actions() == ["restart-kubelet", "restart-kubelet", "reboot"]
        assert fleet.node("n0").holds[0].reason == "needs a person: kubelet: broken"
        assert len(await fleet.events("repair.needs_person")) == 1

        agent.gpu = agent.gpu.model_copy(update={"serial": "222"})
        await fleet.succeeds(fleet.repair("n0"))
        assert (fleet.actions()[3:], fleet.scheduler().closed()) == (["validate"], set())
        assert await fleet.events("gpu.replaced") == [
            {"node": "n0", "pci": "0000:18:00.0", "old_serial": "111", "serial": "222"}
        ]

        await fleet.wait(1)
        figures = (await fleet.manager.metering.report(MONDAY_NOON, fleet.clock.wall(), "gpu")).total
        assert (figures.faults, figures.needed_person, figures.worst_nodes[0].checks) == (1, 1, ["kubelet"])
        assert 3 <= figures.time_to_detect.median < 4
        assert figures.time_to_repair.median == figures.worst_nodes[0].out_seconds > 30


async def test_with_no_rung_on_offer_a_node_is_drained_and_returns_when_the_fault_has_passed():
    async with VirtualFleet() as fleet:
        fleet.agents["n0"].offers = ("validate",)
        fleet.agents["n0"].break_down("gpu")
        await fleet.stands("no_rung_on_offer")
        await fleet.until(lambda: not fleet.pods("n0"))
        fleet.agents["n0"].heal()
        await fleet.goes_out_and_returns()
        assert fleet.actions() == ["validate"]


async def test_a_reboot_counts_only_with_a_new_boot_id():
    async with VirtualFleet() as fleet:
        fleet.agents["n0"].outcomes["reboot"] = [Outcome.SUCCEEDED]
        repair = await fleet.repair("n0", rung="reboot")
        await fleet.until(fleet.actions)
        await fleet.wait(3)
        fleet.agents["n0"].restart()
        assert has((await fleet.outcome(repair)).cause, "did_not_reboot")
        assert (fleet.actions(), fleet.holds()) == (["reboot"], ["repairing"])


async def test_an_action_is_not_sent_again_to_an_agent_that_crashed_while_it_ran():
    async with VirtualFleet() as fleet:
        fleet.agents["n0"].offers = ("reset-gpu",)
        fleet.agents["n0"].break_down("kernel", "reset-gpu", xid=48)
        await fleet.until(fleet.actions)
        fleet.agents["n0"].restart()
        await fleet.stands("agent_restarted")
        assert fleet.actions() == ["reset-gpu"]


@pytest.mark.parametrize(
    ("outcomes", "expected", "ending"),
    [
        ([Outcome.FAILED], ["reset-gpu", "validate", "reboot", "validate"], None),
        ([Outcome.FAILED] * 2, ["reset-gpu", "validate", "reboot", "validate"], "validation_failed"),
        ([Outcome.UNKNOWN], ["reset-gpu", "validate"], "could_not_validate"),
    ],
)
async def test_a_failed_validation_climbs_and_one_that_cannot_run_does_not(outcomes, expected, ending):
    async with VirtualFleet() as fleet:
        fleet.agents["n0"].outcomes["validate"] = list(outcomes)
        fleet.agents["n0"].break_down("kernel", "reset-gpu", xid=48)
        if ending:
            await fleet.stands("needs_person")
            await fleet.set_mode("cordon")
            await fleet.wait(10)
            assert has(fleet.node("n0").automation_cause, ending)
        else:
            await fleet.goes_out_and_returns()
        assert (fleet.actions(), fleet.holds()) == (expected, ["auto"] if ending else [])


async def test_a_check_that_cannot_measure_is_no_reason_to_climb():
    async with VirtualFleet() as fleet:
        agent = fleet.agents["n0"]
        agent.break_down("kubelet", "restart-kubelet")
        await fleet.stands("on_probation")
        agent.checks["gpu"] = CheckResult(name="gpu", status=Status.UNKNOWN)
        await fleet.wait(30)
        assert has(fleet.node("n0").automation_cause, "check_unknown", check="gpu")
        assert (fleet.actions(), fleet.holds()) == (["restart-kubelet"], ["auto"])


async def test_stuck_pods_allow_only_a_reboot_and_only_long_after_their_grace_period():
    async with VirtualFleet() as fleet:
        fleet.stick_a_pod("n0", grace=15)
        fleet.agents["n0"].break_down("kernel", "reset-gpu", "reboot", xid=48)
        await fleet.wait(15 + 20)
        assert fleet.done == []
        await fleet.goes_out_and_returns()
        assert fleet.done == [("n0", "reboot", 1), ("n0", "validate", 0)]


async def test_nothing_kills_work_that_a_disruption_budget_keeps():
    async with VirtualFleet() as fleet:
        fleet.stick_a_pod("n0", grace=1)
        fleet.scheduler().guarded.add("n0")
        fleet.agents["n0"].break_down("kernel", "reboot", xid=79)
        cause = await fleet.stands("needs_person")
        assert has(cause, "drain_blocked", patience=60)
        assert has(cause, "disruption_budget", budgets=["demo/keep"])
        assert (fleet.done, len(fleet.pods("n0"))) == ([], 3)


async def test_an_automatic_reboot_waits_for_its_window_and_a_restart_does_not():
    window = {"days": ["mon"], "start": "22:00", "end": "02:00", "time_zone": "Asia/Tokyo"}  # 13:00 in UTC
    async with VirtualFleet(maintenance_windows=[window]) as fleet:
        fleet.agents["n0"].break_down("kernel", "reboot", xid=79)
        fleet.agents["n1"].break_down("kubelet", "restart-kubelet")
        await fleet.goes_out_and_returns("n1")
        assert has(fleet.node("n0").automation_cause, "window_closed", opens="Mon 2030-01-07 22:00 Asia/Tokyo")
        assert (fleet.actions(), fleet.pods("n0")) == ([], [])
        fleet.wall_offset = timedelta(hours=1)
        await fleet.goes_out_and_returns()
        assert fleet.actions() == ["reboot", "validate"]


async def test_no_rung_runs_past_the_budget_a_trip_or_a_persons_hold():
    async with VirtualFleet(max_new=1) as fleet:
        await fleet.command(cordon.submit, orders.Cordon(nodes=["n0"]))
        fleet.agents["n0"].break_down("kernel", "reboot", xid=79)
        await fleet.stands("claimed")
        fleet.agents["n1"].break_down("kernel", "reboot", xid=79)
        await fleet.stands("waiting_for_budget", "n1")
        await fleet.release()
        await fleet.stands("tripped")
        await fleet.wait(10)
        assert fleet.done == []
        await fleet.reset()
        await fleet.until(lambda: "reboot" in fleet.actions() and "reboot" in fleet.actions("n1"))


@pytest.mark.parametrize("how", ["lower the mode", "cancel", "adopt"])
async def test_a_person_can_stop_a_repair(how):
    async with VirtualFleet() as fleet:
        fleet.agents["n0"].break_down("kernel", "reboot", xid=79)
        await fleet.stands("draining")
        repair = next(each for each in fleet.manager.cluster.operations.values() if each.kind == "repair")
        if how == "lower the mode":
            await fleet.set_mode("drain")
        elif how == "cancel":
            await fleet.cancel(repair)
        else:
            await fleet.command(adopt.submit, orders.Adopt(nodes=["n0"]))
        assert (await fleet.outcome(repair)).state == "cancelled"
        await fleet.wait(15)
        assert (fleet.done, fleet.scheduler().closed(), fleet.manager.cluster.operations) == ([], {"n0"}, {})
        assert bool(await fleet.events("repair.needs_person")) is (how == "cancel")


async def test_a_persons_repair_needs_no_mode_and_leaves_other_holds():
    async with VirtualFleet(mode="observe") as fleet:
        await fleet.command(cordon.submit, orders.Cordon(nodes=["n1"]))
        for node in ("n0", "n1"):
            fleet.agents[node].break_down("kubelet", "restart-kubelet")
        await fleet.wait(1)
        with refused("rung_not_offered", offered=["reboot", "reset-gpu", "restart-kubelet"]):
            await fleet.repair("n0", rung="replace")
        assert has((await fleet.repair("n0", dry_run=True)).nodes[0].cause, "would_begin_with", rung="restart-kubelet")
        repair = await fleet.repair("n0", "n1")
        assert (await fleet.repair("n1", "n0")).id == repair.id
        assert (await fleet.outcome(repair)).still_held == {"n1": ["hold manual by bob"]}
        assert sorted(fleet.done) == [("n0", "restart-kubelet", 3), ("n1", "restart-kubelet", 3)]
        assert fleet.scheduler().closed() == {"n1"}


async def test_the_provider_reboots_an_unreachable_node_only_if_it_lists_it():
    async with VirtualFleet() as fleet:
        fleet.can_reboot = True
        fleet.fail("reboot", after=True)
        del fleet.made["n1"]
        for node in ("n0", "n1"):
            fleet.cut_power(node)
        await fleet.goes_out_and_returns()
        await fleet.stands("machine_not_listed", "n1")
        assert fleet.done == [("n0", "power-cycle", 0), ("n0", "validate", 0)]


async def test_a_machine_of_ours_is_replaced_and_stays_with_a_person_if_that_fails():
    async with VirtualFleet(size=0) as fleet:
        await fleet.succeeds(fleet.add_pool("gpu", 2))
        first, second = fleet.nodes
        fleet.agents[first].break_down("kernel", xid=79)
        await fleet.until(lambda: first not in fleet.nodes and not fleet.manager.cluster.operations)
        assert (fleet.actions(first), len(fleet.nodes)) == (["reboot"], 2)
        assert has((await fleet.events("operation.succeeded"))[-1]["why"], "replaced", node=first)

        fleet.fail("create")
        fleet.agents[second].break_down("kernel", xid=79)
        assert has(await fleet.stands("needs_person", second), "provider_failed", error="no capacity")
        assert (second in fleet.nodes, fleet.holds(second)) == (True, ["auto"])
