"""A hold that expires opens only a node that is seen to be healthy, and a node with new GPUs is validated first."""

from dataclasses import replace

import pytest

from nodeward_common.protocol.health import CheckResult, Status
from nodeward_common.protocol.messages import Outcome
from tests.rigs.causes import has, refused
from tests.rigs.virtual.fleet import VirtualFleet

pytestmark = pytest.mark.looptime


def fall_silent(agent):
    agent.running = False


def lose_sight(agent):
    agent.checks["gpu"] = CheckResult(name="gpu", status=Status.UNKNOWN)


@pytest.mark.parametrize(
    ("ail", "why"),
    [
        (fall_silent, "agent_not_reporting"),
        (lambda it: it.fail("filer"), "check_failing"),
        (lose_sight, "check_unknown"),
    ],
)
async def test_an_expiry_waits_for_a_healthy_node_and_says_so_once(ail, why):
    async with VirtualFleet(1, mode="observe") as fleet:
        await fleet.hold(expires_in=60)
        ail(agent := fleet.agents["n0"])
        await fleet.wait(100)
        fleet.crash()
        await fleet.wait(100)
        assert (fleet.scheduler().closed(), bool(fleet.node("n0").holds[0].overdue)) == ({"n0"}, True)
        assert [each["why"]["code"] for each in await fleet.events("hold.overdue")] == [why]
        agent.running = True
        agent.heal()
        await fleet.until(lambda: not fleet.scheduler().closed(), 15)


async def test_a_hold_expires_on_time_under_a_muted_failure_and_on_a_node_that_never_had_an_agent():
    async with VirtualFleet(1, mode="observe") as fleet:
        fleet.bear("bare", "gpu")
        fleet.agents["bare"].running = False
        fleet.agents["n0"].fail("filer")
        await fleet.wait(1)
        await fleet.mute("filer")
        for node in ("n0", "bare"):
            await fleet.hold(node, expires_in=5)
        await fleet.wait(7)
        assert (fleet.most_closed, fleet.scheduler().closed()) == (2, set())


async def test_a_repair_that_waits_for_an_overdue_hold_advises_its_release():
    async with VirtualFleet(1) as fleet:
        await fleet.hold(name="flash", expires_in=5)
        fleet.agents["n0"].break_down("kernel", "reboot", xid=79)
        await fleet.wait(30)
        assert (fleet.done, fleet.node("n0").next_step.endswith("nodeward uncordon n0 --hold flash")) == ([], True)
        await fleet.release(name="flash")
        await fleet.goes_out_and_returns()


async def swap_under_a_hold(fleet, **order):
    fleet.scheduler().empty("n0")
    await fleet.hold(name="rma", **order)
    fleet.swap_gpu()
    await fleet.wait(1)


async def test_new_gpus_are_validated_before_the_hold_goes_also_across_a_crash():
    async with VirtualFleet(2, mode="observe") as fleet:
        await swap_under_a_hold(fleet)
        fleet.crash()
        await fleet.wait(15)
        (preview,) = (await fleet.release(name="rma", dry_run=True)).nodes
        assert has(preview.cause, "would_validate_first", hold="rma", actor="bob")
        release = await fleet.release(name="rma")
        await fleet.until(fleet.actions)
        assert fleet.scheduler().closed() == {"n0"}
        fleet.crash()
        assert (await fleet.outcome(release)).state == "succeeded"
        await fleet.hold()
        await fleet.succeeds(fleet.release())
        assert (fleet.actions(), fleet.scheduler().closed()) == (["validate"], set())


async def test_a_node_that_fails_that_validation_stays_held_unless_a_person_insists():
    async with VirtualFleet(1, mode="observe") as fleet:
        fleet.agents["n0"].outcomes["validate"] = [Outcome.FAILED]
        await swap_under_a_hold(fleet)
        failed = await fleet.outcome(await fleet.release(name="rma"))
        assert (failed.state, has(failed.cause, "failed_validation"), fleet.holds()) == ("failed", True, ["rma"])
        await fleet.succeeds(fleet.release(name="rma", skip_validation=True))
        assert (fleet.actions(), fleet.scheduler().closed()) == (["validate"], set())


@pytest.mark.parametrize("of_the_system", [False, True])
async def test_an_uncordon_evicts_nothing_for_that_validation(of_the_system):
    async with VirtualFleet(1, mode="observe") as fleet:
        for pod in fleet.pods("n0"):
            pod.workload = replace(pod.workload, incidental=of_the_system)
        await fleet.hold()
        fleet.swap_gpu()
        await fleet.wait(1)
        assert has((await fleet.outcome(await fleet.release())).cause, "too_busy_to_validate")
        assert (len(fleet.pods("n0")), fleet.holds(), fleet.done) == (3, ["manual"], [])


async def test_a_hold_that_is_placed_again_during_the_validation_stays():
    async with VirtualFleet(1, mode="observe") as fleet:
        await swap_under_a_hold(fleet)
        release = await fleet.release(name="rma")
        await fleet.until(fleet.actions)
        await fleet.hold(name="rma", reason="the wrong part")
        await fleet.wait(10)
        assert ((await fleet.outcome(release)).state, fleet.holds()) == ("cancelled", ["rma"])


async def test_only_the_last_hold_waits_for_it_and_only_on_a_node_that_offers_one():
    async with VirtualFleet(2, mode="observe") as fleet:
        fleet.agents["n1"].offers = ()
        await swap_under_a_hold(fleet)
        for node in ("n0", "n1"):
            await fleet.hold(node)
        fleet.swap_gpu("n1")
        await fleet.wait(1)
        await fleet.succeeds(fleet.release(name="rma"))
        await fleet.succeeds(fleet.release("n1"))
        assert fleet.done == []
        await fleet.succeeds(fleet.release())
        assert fleet.done == [("n0", "validate", 0)]


@pytest.mark.parametrize(("outcomes", "holds"), [([], []), ([Outcome.FAILED], ["rma"])])
async def test_an_expiry_validates_new_gpus_once(outcomes, holds):
    async with VirtualFleet(1, mode="observe") as fleet:
        fleet.agents["n0"].outcomes["validate"] = outcomes
        await swap_under_a_hold(fleet, expires_in=10)
        await fleet.wait(60)
        assert (fleet.actions(), fleet.holds()) == (["validate"], holds)


async def test_automation_leaves_new_gpus_to_a_person_unless_its_mode_lets_it_validate():
    async with VirtualFleet(1, mode="drain") as fleet:
        fleet.agents["n0"].break_down("gpu")
        await fleet.until(lambda: not fleet.pods("n0"))
        fleet.swap_gpu()
        fleet.agents["n0"].heal()
        await fleet.stands("gpus_unvalidated")
        await fleet.set_mode("repair")
        await fleet.goes_out_and_returns()
        assert fleet.actions() == ["validate"]


async def test_gpus_that_change_during_a_repairs_probation_are_validated_again():
    async with VirtualFleet(1, probation=60) as fleet:
        fleet.agents["n0"].break_down("gpu", "reset-gpu")
        await fleet.stands("on_probation")
        fleet.swap_gpu()
        await fleet.goes_out_and_returns()
        assert fleet.actions() == ["reset-gpu", "validate", "validate"]


async def test_a_node_that_never_had_an_agent_keeps_its_expired_hold_while_its_scheduler_has_it_down():
    async with VirtualFleet(0, mode="observe") as fleet:
        fleet.bear("bare", "gpu")
        fleet.cut_power("bare")
        await fleet.wait(1)
        await fleet.hold("bare", expires_in=5)
        await fleet.wait(20)
        assert fleet.scheduler().closed() == {"bare"}


@pytest.mark.parametrize("by_a_roll", [False, True])
async def test_a_node_that_loses_a_gpu_under_its_validation_stays_held(by_a_roll):
    async with VirtualFleet(1, mode="observe") as fleet:
        await (fleet.roll() if by_a_roll else swap_under_a_hold(fleet, expires_in=10))
        await fleet.until(lambda: "validate" in fleet.actions())
        fleet.agents["n0"].break_down("kernel", xid=79)
        failure, *_ = await fleet.until_event("operation.failed")
        assert (has(failure["why"], "unhealthy_after_validation"), fleet.scheduler().closed()) == (True, {"n0"})


async def test_a_persons_repair_that_takes_over_a_hold_remembers_that_the_gpus_were_swapped():
    async with VirtualFleet(1, mode="cordon") as fleet:
        fleet.agents["n0"].break_down("kubelet", "restart-kubelet")
        await fleet.until(fleet.holds)
        fleet.swap_gpu()
        await fleet.wait(1)
        await fleet.succeeds(fleet.repair("n0"))
        assert fleet.actions() == ["restart-kubelet", "validate"]


async def test_a_roll_does_not_give_back_untouched_a_node_whose_new_gpus_it_was_left_with():
    async with VirtualFleet(1, mode="observe") as fleet:
        fleet.scheduler().guarded.add("n0")
        await fleet.hold(name="rma")
        fleet.swap_gpu()
        roll = await fleet.roll()
        await fleet.until(lambda: "rolling" in fleet.holds())
        await fleet.release(name="rma")
        assert ((await fleet.outcome(roll)).state, fleet.holds()) == ("failed", ["rolling"])


async def test_a_repair_that_cannot_validate_new_gpus_without_evicting_says_so_and_keeps_its_hold():
    async with VirtualFleet(1) as fleet:
        fleet.agents["n0"].break_down("filer")
        await fleet.until(fleet.holds)
        fleet.swap_gpu()
        fleet.agents["n0"].heal()
        (told,) = await fleet.until_event("operation.blocked")
        assert (has(told["why"], "action_is_next", action="validation"), len(fleet.pods("n0"))) == (True, 3)
        with refused("repair_validates"):
            await fleet.release(name="auto")
        await fleet.succeeds(fleet.release(name="auto", skip_validation=True))
