"""What automation does beyond the hold depends on the fault, and fatal faults have budgets of their own."""

import pytest

from nodeward_controller.fleet.view import ClusterView
from nodeward_controller.model.drain.workloads import Fate, WorkloadCause
from nodeward_controller.web import views
from tests.rigs.causes import has
from tests.rigs.turns import at_once
from tests.rigs.virtual.fleet import VirtualFleet

pytestmark = pytest.mark.looptime


def drain_of(fleet, node="n0"):
    live = fleet.manager.cluster.operations.values()
    return next((each for each in live if (each.kind, each.nodes) == ("drain", (node,)) and not each.finished), None)


@pytest.mark.parametrize("mode", ["drain", "repair"])
@pytest.mark.parametrize("check", ["filer", "host"])
async def test_a_check_that_is_not_known_to_harm_work_only_closes_the_node(check, mode):
    async with VirtualFleet(1, mode=mode) as fleet:
        fleet.agents["n0"].break_down(check, "reboot")
        await fleet.stands("not_known_to_harm", check=check)
        await fleet.wait(400)
        assert fleet.scheduler().closed() == {"n0"}
        fleet.agents["n0"].heal()
        await fleet.goes_out_and_returns()
        assert (len(fleet.pods("n0")), fleet.done, await fleet.events("repair.needs_person")) == (3, [], [])


@pytest.mark.parametrize(
    ("config", "pods", "actions"),
    [
        ({"checks": {"filer": {"mode": "drain"}}}, 0, []),
        ({"checks": {"filer": {"mode": "repair"}}}, 0, []),
        ({"pools": {"gpu": {"mode": "repair"}}}, 3, []),
        ({"repair": {"ladders": {"filer": ["reboot"]}}}, 3, []),
        ({"repair": {"ladders": {"filer": ["restart-kubelet"]}}}, 3, ["restart-kubelet"] * 2),
        ({"checks": {"filer": {"mode": "repair"}}, "repair": {"ladders": {"default": ["reboot"]}}}, 0, ["reboot"]),
    ],
)
async def test_it_evicts_if_the_config_names_it_and_has_rungs_if_the_config_gives_it_a_ladder(config, pods, actions):
    async with VirtualFleet(1, **config) as fleet:
        fleet.agents["n0"].break_down("filer")
        await fleet.wait(100)
        assert (len(fleet.pods("n0")), fleet.actions()) == (pods, actions)


async def test_with_a_ladder_alone_the_rung_runs_once_the_work_has_ended_by_itself():
    async with VirtualFleet(1, repair={"ladders": {"filer": ["reboot"]}}) as fleet:
        fleet.agents["n0"].break_down("filer", "reboot")
        await fleet.wait(200)
        assert drain_of(fleet).state == "running"
        fleet.scheduler().empty("n0")
        await fleet.goes_out_and_returns()
        assert fleet.actions() == ["reboot", "validate"]


@pytest.mark.parametrize(("check", "xid"), [("gpu", None), ("kernel", None), ("infiniband", None), ("plugin", 79)])
async def test_a_fault_that_harms_work_evicts_at_once(check, xid):
    async with VirtualFleet(1, evict_after=300) as fleet:
        fleet.agents["n0"].break_down(check, "reboot", xid=xid)
        await fleet.until(lambda: not fleet.pods("n0"), 20)
        await fleet.goes_out_and_returns()
        assert fleet.done[-2:] == [("n0", "reboot", 0), ("n0", "validate", 0)]


@pytest.mark.parametrize("mode", ["drain", "repair"])
@pytest.mark.parametrize("offers", [(), ("restart-kubelet", "reboot", "validate")])
async def test_a_dead_kubelet_costs_no_pod_until_it_has_lasted(mode, offers):
    async with VirtualFleet(1, mode=mode, evict_after=300) as fleet:
        agent = fleet.agents["n0"]
        agent.offers = offers
        agent.break_down("kubelet")
        await fleet.wait(290)
        restarts = ["restart-kubelet"] * 2 if offers and mode == "repair" else []
        assert (len(fleet.pods("n0")), fleet.actions(), await fleet.events("operation.blocked")) == (3, restarts, [])
        agent.heal()
        await fleet.goes_out_and_returns()
        assert (len(fleet.pods("n0")), fleet.actions()) == (3, restarts)
        agent.break_down("kubelet")
        await fleet.wait(295)
        assert len(fleet.pods("n0")) == 3
        await fleet.until(lambda: not fleet.pods("n0"), 20)


async def test_an_idle_node_that_is_unreachable_is_not_power_cycled_before_that_has_lasted():
    async with VirtualFleet(1, evict_after=300) as fleet:
        fleet.can_reboot = True
        fleet.scheduler().empty("n0")
        fleet.cut_power("n0")
        await fleet.stands("too_soon", check="unreachable", evict_after=300)
        await fleet.wait(280)
        assert fleet.done == []
        await fleet.goes_out_and_returns()
        assert fleet.actions() == ["power-cycle", "validate"]


async def test_a_harmless_fault_beside_it_does_not_hasten_the_reboot_for_a_kubelet():
    async with VirtualFleet(1, evict_after=300) as fleet:
        fleet.scheduler().empty("n0")
        for check in ("filer", "kubelet"):
            fleet.agents["n0"].break_down(check)
        await fleet.wait(290)
        assert "reboot" not in fleet.actions()
        await fleet.until(lambda: "reboot" in fleet.actions(), 30)


@pytest.mark.parametrize("mode", ["drain", "repair"])
async def test_a_drain_evicts_no_more_once_its_fault_has_passed(mode):
    async with VirtualFleet(1, mode=mode, probation=60) as fleet:
        fleet.scheduler().guarded.add("n0")
        fleet.agents["n0"].break_down("gpu")
        await fleet.until(lambda: (drain := drain_of(fleet)) and drain.state == "blocked")
        fleet.agents["n0"].heal()
        await fleet.wait(1)
        fleet.scheduler().guarded.clear()
        await fleet.goes_out_and_returns()
        assert (len(fleet.pods("n0")), fleet.done) == (3, [])


async def test_a_restart_of_the_controller_does_not_make_a_drain_wait_for_its_fault_again():
    async with VirtualFleet(1, mode="drain", evict_after=300) as fleet:
        fleet.scheduler().guarded.add("n0")
        fleet.agents["n0"].break_down("kubelet")
        await fleet.until(lambda: drain_of(fleet), 320)
        fleet.crash()
        fleet.scheduler().guarded.clear()
        await fleet.until(lambda: not fleet.pods("n0"), 30)


async def test_past_max_held_a_fatal_fault_is_only_closed_and_takes_the_next_slot_before_any_other():
    async with VirtualFleet(12, max_held=1) as fleet:
        fleet.add_job("n0")
        fleet.agents["n0"].break_down("kernel", "reboot", xid=79)
        fleet.agents["n1"].break_down("gpu", "reset-gpu")
        await fleet.wait(10)
        for node in ("n2", "n3", "n4"):
            fleet.agents[node].break_down("kernel", "reboot", xid=79)
            await fleet.wait(1)
        fleet.crash()
        await fleet.stands("waiting_for_slot", "n3")
        await fleet.stands("pool_full_for_fatal", "n4", limit=3)
        assert (fleet.scheduler().closed(), fleet.done) == ({"n0", "n2", "n3"}, [])
        assert [len(fleet.pods(node)) for node in ("n2", "n3")] == [3, 3]
        await fleet.until(
            lambda: at_once(views.automation(ClusterView(fleet.manager.cluster))).waiting == ["n1", "n2", "n3", "n4"],
            10,
        )
        fleet.scheduler().empty("n0")
        await fleet.until(lambda: len(fleet.done) == 10, 600)
        assert ([node for node, _, _ in fleet.done[::2]], fleet.most_closed) == (["n0", "n2", "n3", "n4", "n1"], 3)


@pytest.mark.parametrize(("max_new", "closed"), [("5%", 2), ("100%", 10)])
async def test_a_fatal_fault_on_every_node_at_once_closes_no_more_than_its_budget(max_new, closed):
    async with VirtualFleet(40, mode="drain", max_new=max_new, max_held="10%") as fleet:
        for agent in fleet.agents.values():
            agent.break_down("kernel", xid=79)
        await fleet.wait(60)
        assert fleet.most_closed == closed
        assert sum(not fleet.pods(node) for node in fleet.agents) == (0 if closed == 2 else 4)


@pytest.mark.parametrize("fatal_first", [False, True])
async def test_fatal_faults_and_the_others_trip_apart(fatal_first):
    async with VirtualFleet(4, mode="drain", max_new=1) as fleet:
        for node, fatal in {"n0": fatal_first, "n1": fatal_first, "n2": not fatal_first}.items():
            fleet.agents[node].break_down("gpu", xid=79 if fatal else None)
            await fleet.wait(15)
        assert (fleet.scheduler().closed(), fleet.pods("n2")) == ({"n0", "n2"}, [])
        assert [each["fatal"] for each in await fleet.events("automation.tripped")] == [fatal_first]
        assert "tripped" in fleet.cluster.warnings
        await fleet.reset()
        await fleet.until(lambda: "n1" in fleet.scheduler().closed())


@pytest.mark.parametrize(("mode", "command"), [("drain", "drain n0"), ("repair", "repair n0")])
async def test_a_drain_for_a_fatal_fault_that_waits_for_a_job_is_blocked_once_and_goes_on_when_it_ends(mode, command):
    async with VirtualFleet(1, mode=mode) as fleet:
        fleet.add_job("n0")
        fleet.agents["n0"].break_down("kernel", "reboot", xid=79)
        await fleet.wait(18)
        assert drain_of(fleet).state == "running"
        await fleet.wait(200)
        drain = drain_of(fleet)
        assert (drain.state, has(drain.cause, "offer_requeue", command=command)) == ("blocked", True)
        assert has(drain.cause, "fault_outlasted", jobs=["job 41"])
        assert [each["kind"] for each in await fleet.events("operation.blocked")].count("drain") == 1
        assert [pod.workload.name for pod in fleet.pods("n0")] == ["41"]
        fleet.scheduler().empty("n0")
        assert (await fleet.outcome(drain)).state == "succeeded"
        await fleet.until(lambda: mode == "drain" or "reboot" in fleet.actions())


async def test_a_drain_for_another_fault_waits_for_a_job_and_is_not_blocked():
    async with VirtualFleet(1) as fleet:
        fleet.add_job("n0")
        fleet.agents["n0"].break_down("gpu")
        await fleet.wait(200)
        assert drain_of(fleet).state == "running"


async def test_planned_work_evicts_nothing_while_a_pod_needs_a_flag_and_automation_evicts_what_it_may():
    async with VirtualFleet(2) as fleet:
        for node in ("n0", "n1"):
            fleet.add_workload(node, f"bare-{node}", Fate.NEEDS_FLAG, WorkloadCause.NEEDS_FORCE())
        repair = await fleet.repair("n0")
        fleet.agents["n1"].break_down("gpu")
        await fleet.wait(30)
        assert (fleet.live(repair).state, len(fleet.pods("n0")), len(fleet.pods("n1"))) == ("blocked", 4, 1)
        assert (await fleet.repair("n0", force=True)).id == repair.id
        await fleet.until(lambda: drain_of(fleet).order["force"])


@pytest.mark.parametrize("by_hand", [False, True])
async def test_a_hold_names_a_sites_check_and_not_what_it_printed(by_hand):
    async with VirtualFleet(1, mode="observe" if by_hand else "cordon") as fleet:
        for check in ("filer", "gpu"):
            fleet.agents["n0"].break_down(check)
        await fleet.wait(1)
        if by_hand:
            await fleet.repair("n0")
        (hold,) = await fleet.until(lambda: fleet.node("n0").holds)
        assert sorted(hold.reason.split("; ")) == ["filer: the check fails", "gpu: broken"]


async def test_a_short_kubelet_fault_does_not_resume_the_drain_of_a_fault_that_has_passed():
    async with VirtualFleet(1, mode="drain", evict_after=300, probation=600) as fleet:
        fleet.scheduler().guarded.add("n0")
        fleet.agents["n0"].break_down("gpu")
        await fleet.until(lambda: drain_of(fleet))
        fleet.agents["n0"].heal()
        fleet.agents["n0"].break_down("kubelet")
        await fleet.wait(1)
        fleet.scheduler().guarded.clear()
        await fleet.wait(290)
        assert len(fleet.pods("n0")) == 3
        await fleet.until(lambda: not fleet.pods("n0"), 30)


async def test_a_blip_during_a_persons_repair_evicts_nothing():
    async with VirtualFleet(1, mode="observe", evict_after=300, probation=600) as fleet:
        agent = fleet.agents["n0"]
        agent.offers = ("reboot",)
        await fleet.wait(1)
        await fleet.repair("n0")
        await fleet.wait(100)
        agent.break_down("kubelet")
        await fleet.wait(60)
        assert (len(fleet.pods("n0")), fleet.done) == (3, [])


async def test_a_fatal_fault_on_a_node_that_needs_a_person_is_latched_and_drains_despite_the_other_trip():
    async with VirtualFleet(2, evict_after=300, max_new=1) as fleet:
        agent = fleet.agents["n0"]
        agent.offers = ()
        agent.break_down("kubelet")
        await fleet.stands("needs_person")
        fleet.agents["n1"].break_down("filer")
        await fleet.stands("tripped", "n1")
        agent.break_down("kernel", xid=79)
        await fleet.until(lambda: not fleet.pods("n0"), 30)
        agent.heal()
        await fleet.stands("still_latched")


async def test_a_repair_that_is_left_with_a_sites_check_ends_and_a_later_fault_gets_its_rung():
    async with VirtualFleet(1, evict_after=300) as fleet:
        agent = fleet.agents["n0"]
        for check in ("filer", "kubelet"):
            agent.break_down(check)
        await fleet.until(fleet.actions)
        agent.heal()
        agent.break_down("filer")
        await fleet.stands("held_undrained")
        agent.break_down("kernel", "reboot", xid=79)
        await fleet.goes_out_and_returns()
        assert (fleet.actions()[1:], await fleet.events("repair.needs_person")) == (["reboot", "validate"], [])


async def test_a_drain_goes_on_when_the_mode_is_lowered_from_repair_to_drain():
    async with VirtualFleet(1) as fleet:
        fleet.scheduler().guarded.add("n0")
        fleet.agents["n0"].break_down("gpu")
        await fleet.stands("draining")
        await fleet.set_mode("drain")
        await fleet.stands("held")
        fleet.scheduler().guarded.clear()
        await fleet.until(lambda: not fleet.pods("n0"), 30)


async def test_a_fault_that_flaps_and_never_lasts_is_told_in_the_end_and_still_evicts_nothing():
    async with VirtualFleet(1, evict_after=100, probation=600) as fleet:
        fleet.agents["n0"].offers = ("reboot",)
        for _ in range(3):
            fleet.agents["n0"].break_down("kubelet")
            await fleet.wait(80)
            fleet.agents["n0"].heal()
            await fleet.wait(3)
        (told,) = await fleet.events("operation.blocked")
        assert (has(told["why"], "too_soon"), len(fleet.pods("n0"))) == (True, 3)


async def test_a_node_that_was_only_closed_and_is_rebooted_by_hand_waits_for_a_slot_to_be_validated():
    async with VirtualFleet(12, max_held=1) as fleet:
        fleet.agents["n0"].break_down("filer")
        await fleet.until(fleet.holds)
        fleet.agents["n1"].break_down("kernel", xid=79)
        await fleet.stands("waiting_for_slot", "n1")
        fleet.scheduler().empty("n1")
        fleet.agents["n1"].reboot()
        await fleet.wait(100)
        fleet.agents["n0"].heal()
        await fleet.goes_out_and_returns("n1")
        assert fleet.done == [("n1", "validate", 0)]
