"""Drains and rolls that have a set time, and what platforms announce, on a virtual clock."""

from dataclasses import replace
from datetime import timedelta

import pytest

from nodeward_common.api import orders
from nodeward_controller.model.drain.workloads import Fate, WorkloadCause
from nodeward_controller.model.errors import Invalid, Refused
from nodeward_controller.model.nodes.observations import Announcement
from nodeward_controller.operations.workflows import planned_drain, uncordon
from nodeward_controller.web import plan_views
from tests.rigs.causes import has
from tests.rigs.turns import at_once
from tests.rigs.virtual.fleet import MONDAY_NOON, VirtualFleet

pytestmark = pytest.mark.looptime

SIX_PM = MONDAY_NOON + timedelta(hours=6)
HOLD = "maintenance@platform"


class Fleet(VirtualFleet):
    async def plan(self, *nodes, at="18:00 UTC", **order):
        operation = await self.command(planned_drain.submit, orders.Drain(nodes=list(nodes or ["n0"]), at=at, **order))
        await self.wait(1)
        return operation

    async def skip_to(self, seconds, time=SIX_PM):
        """Set the wall clock to so many seconds from that time, and let the controller notice."""
        self.wall_offset += time + timedelta(seconds=seconds - 10) - self.clock.wall()
        await self.wait(10)

    async def announce(self, at=SIX_PM, node="n0", **more):
        self.scheduler().change(node, announcement=Announcement("GKE", "maintenance", at, **more))
        await self.wait(1)

    def change_a_pod(self, **workload):
        pod = self.pods("n0")[0]
        pod.workload = replace(pod.workload, **workload)

    @property
    def plans(self):
        async def listed():
            return [(each.kind, each.nodes, each.state) async for each in plan_views.plans(self.manager)]

        return at_once(listed())


async def test_nodes_work_until_the_last_moment_are_empty_in_time_and_return_at_the_end():
    async with Fleet() as fleet:
        drain = await fleet.plan("n0", "n1", until="18:02")
        assert has(fleet.live(drain).cause, "cordon_due", due="2030-01-07 17:59:15 UTC", lead=45)
        fleet.crash()
        await fleet.skip_to(-46)
        assert (fleet.scheduler().closed(), fleet.plans) == (set(), [("drain", ["n0", "n1"], "planned")])
        assert [(each.at, each.by, each.id) for each in fleet.node("n0").maintenance] == [(SIX_PM, "bob", drain.id)]

        assert (await fleet.outcome(drain)).state == "succeeded"
        assert fleet.clock.wall() < SIX_PM
        assert (fleet.pods("n0"), fleet.pods("n1"), fleet.plans) == ([], [], [("drain", ["n0", "n1"], "begun")])
        await fleet.wait(120)
        assert fleet.scheduler().closed() == {"n0", "n1"}
        await fleet.wait(50)
        assert (fleet.scheduler().closed(), fleet.plans) == (set(), [])


async def test_a_pod_that_comes_later_and_needs_longer_brings_the_cordon_forward():
    async with Fleet() as fleet:
        drain = await fleet.plan(at="10m")
        fleet.change_a_pod(takes=240)
        await fleet.wait(340)
        assert has(fleet.live(drain).cause, "longest_grace", grace=240)
        assert not fleet.scheduler().closed()
        await fleet.wait(10)
        assert fleet.scheduler().closed() == {"n0"}


@pytest.mark.parametrize(
    ("pod", "order", "why"),
    [
        ({}, {}, "usual_grace"),
        ({"budgets": ("ml/keep",)}, {}, "under_a_budget"),
        ({}, {"lead": "2h"}, "as_asked"),
        ({}, {"wait_for_jobs": True}, "jobs_of_any_length"),
        ({"fate": Fate.WAIT}, {}, "may_outlast"),
    ],
)
async def test_a_dry_run_says_how_early_the_cordon_comes_and_why(pod, order, why):
    async with Fleet() as fleet:
        for each in fleet.pods("n0"):
            each.workload = replace(each.workload, takes=5)
        fleet.change_a_pod(**pod)
        preview = await fleet.plan(dry_run=True, **order)
        assert has(preview.nodes[0].cause, why)
        assert fleet.plans == []
        assert (await fleet.plan(if_digest=preview.digest, **order)).kind == "planned-drain"


async def test_an_early_cordon_evicts_nothing_yet_and_goes_with_its_cancelled_plan():
    async with Fleet() as fleet:
        drain = await fleet.plan("n0", "n1", lead="7h")
        await fleet.wait(60)
        assert (fleet.scheduler().closed(), len(fleet.pods("n0"))) == ({"n0", "n1"}, 3)
        await fleet.cancel(drain)
        await fleet.skip_to(60)
        assert (fleet.scheduler().closed(), fleet.plans) == (set(), [])


async def test_what_is_in_the_way_blocks_it_ahead_of_time_and_a_late_cancel_keeps_the_hold():
    async with Fleet() as fleet:
        fleet.add_workload("n0", "ml/bare", Fate.NEEDS_FLAG, WorkloadCause.NEEDS_FORCE())
        drain = await fleet.plan()
        assert (fleet.plans, has(fleet.live(drain).cause, "needs_force")) == ([("drain", ["n0"], "blocked")], True)
        await fleet.skip_to(20)
        assert has(fleet.live(drain).cause, "late")
        await fleet.cancel(drain)
        assert (fleet.holds(), len(fleet.pods("n0")), fleet.manager.cluster.operations) == (["manual"], 4, {})


async def test_a_job_that_ends_in_time_is_not_requeued():
    async with Fleet() as fleet:
        fleet.change_a_pod(kind="job", ends_at=SIX_PM.timestamp() - 5)
        await fleet.plan(requeue=True)
        await fleet.skip_to(-30)
        await fleet.wait(10)
        assert [(each.workload.kind, each.gone_at) for each in fleet.pods("n0")] == [("job", None)]


async def test_the_same_order_joins_a_plan_another_moves_it_and_another_hold_goes_beside_it():
    async with Fleet() as fleet:
        first = await fleet.plan("n0", "n1")
        assert (await fleet.plan("n0", "n1")).id == first.id
        assert has((await fleet.plan("n1", at="20:00 UTC")).cause, "planned", replaced=["2030-01-07 18:00 UTC"])
        await fleet.plan("n0", at="21:00 UTC", hold="bios")
        hours = [[each.at.hour for each in fleet.node(name).maintenance] for name in ("n0", "n1")]
        assert hours == [[18, 21], [20]]


async def test_a_plan_outlasts_a_cordon_and_its_release_but_not_an_uncordon_that_can_only_mean_it():
    async with Fleet() as fleet:
        await fleet.plan("n0", "n1")
        await fleet.hold()
        await fleet.succeeds(fleet.command(uncordon.submit, orders.Uncordon(pool="gpu")))
        await fleet.succeeds(fleet.command(uncordon.submit, orders.Uncordon(pool="gpu"), "eve"))
        assert fleet.plans == [("drain", ["n0", "n1"], "planned")]
        released = await fleet.succeeds(fleet.command(uncordon.submit, orders.Uncordon(nodes=["n0"])))
        assert has(released.cause, "plan_dropped")
        assert fleet.plans == [("drain", ["n1"], "planned")]


async def test_the_end_of_a_plan_does_not_release_a_hold_that_stood_before_it():
    async with Fleet() as fleet:
        await fleet.hold(reason="RMA")
        await fleet.succeeds(fleet.plan(at="1m", until="2m"))
        await fleet.wait(180)
        assert [hold.reason for hold in fleet.node("n0").holds] == ["RMA"]


async def test_a_plan_that_was_slept_through_drains_nothing():
    async with Fleet() as fleet:
        drain = await fleet.plan(until="19:00")
        await fleet.skip_to(7200)
        assert has((await fleet.outcome(drain)).cause, "time_is_over")
        assert (fleet.holds(), len(fleet.pods("n0"))) == ([], 3)


async def test_a_plan_that_had_cordoned_early_and_was_slept_through_evicts_nothing_and_opens_its_node():
    async with Fleet() as fleet:
        drain = await fleet.plan(until="19:00", lead="7h")
        await fleet.until(fleet.scheduler().closed)
        fleet.crash()
        await fleet.skip_to(7200)
        await fleet.wait(15)
        assert (await fleet.outcome(drain)).state != "succeeded"
        assert (await fleet.events("write.evicted"), fleet.scheduler().closed()) == ([], set())


async def test_a_drain_ends_with_its_plan_although_the_hold_stays():
    async with Fleet() as fleet:
        await fleet.hold(reason="RMA")
        fleet.scheduler().guarded.add("n0")
        drain = await fleet.plan(at="1m", until="2m")
        await fleet.wait(125)
        fleet.scheduler().guarded.clear()
        await fleet.wait(70)
        assert has((await fleet.outcome(drain)).cause, "time_is_over")
        assert (fleet.holds(), len(fleet.pods("n0"))) == (["manual"], 3)


async def test_a_plan_that_is_ordered_again_opens_its_nodes_only_if_their_cordon_is_no_longer_due():
    async with Fleet() as fleet:
        await fleet.plan("n0", "n1", lead="7h")
        again = {"lead": "7h", "force": True, "until": "19:00"}
        preview = await fleet.plan("n0", "n1", dry_run=True, **again)
        drain = await fleet.plan("n0", "n1", if_digest=preview.digest, **again)
        await fleet.wait(10)
        assert (await fleet.events("hold.released"), [each.id for each in fleet.node("n0").maintenance]) == (
            [],
            [drain.id],
        )
        await fleet.plan("n1", at="22:00 UTC", lead="7h")
        await fleet.wait(10)
        assert fleet.scheduler().closed() == {"n0"}


@pytest.mark.parametrize("change", [Fleet.cancel, lambda fleet, _: fleet.plan("n0", "n1", at="22:00 UTC")])
async def test_a_node_that_was_empty_early_opens_when_its_plan_is_cancelled_or_moved(change):
    async with Fleet() as fleet:
        fleet.change_a_pod(takes=3600)
        drain = await fleet.plan("n0", "n1", at="1h")
        await fleet.wait(20)
        assert (fleet.scheduler().closed(), fleet.pods("n0")) == ({"n0"}, [])
        await change(fleet, drain)
        await fleet.wait(10)
        assert fleet.scheduler().closed() == set()


async def test_a_time_that_cannot_be_meant_is_refused():
    async with Fleet() as fleet:
        for order, cause in (
            ({"at": "2030-01-07 11:00Z"}, "in the past"),
            ({"at": "18:00"}, "no time zone"),
            ({"at": "400d"}, "more than a year"),
            ({"at": "2h", "until": "1h"}, "not after the start"),
        ):
            with pytest.raises(Invalid, match=cause):
                await fleet.plan(**order)


async def test_a_roll_begins_at_its_time_and_is_in_no_other_rolls_way_until_then():
    async with Fleet() as fleet:
        roll = await fleet.roll(at="17:00 UTC")
        assert (await fleet.roll(at="18:00 UTC")).id == roll.id
        await fleet.succeeds(fleet.roll(nodes=["n0"]))
        fleet.crash()
        await fleet.skip_to(-5)
        assert (fleet.actions("n1"), fleet.plans) == ([], [("roll", ["n0", "n1", "n2"], "planned")])

        other = await fleet.roll(nodes=["n0"], action="restart-kubelet")
        await fleet.wait(7)
        assert has(fleet.live(roll).cause, "other_roll", operation=other.id)
        await fleet.until(lambda: not fleet.plans)
        with pytest.raises(Refused, match="has begun"):
            await fleet.roll(at="20:00 UTC")
        assert (await fleet.outcome(roll)).progress.done == 3


@pytest.mark.parametrize(
    ("automation", "announced", "holds", "pods"),
    [
        ({"platform_maintenance": {}}, {}, [], 3),
        ({"mode": "observe"}, {}, [], 3),
        ({"mode": "cordon"}, {}, [HOLD], 3),
        ({"mode": "drain", "max_held": 0}, {}, [HOLD], 0),
        ({}, {"stops_work": False}, [], 3),
        ({}, {"at": None}, [], 3),
        ({}, {"at": MONDAY_NOON - timedelta(days=1)}, [], 3),
    ],
)
async def test_announced_maintenance_always_shows_and_is_drained_for_only_as_configured(
    automation, announced, holds, pods
):
    async with Fleet(**{"platform_maintenance": {"drain": True}} | automation) as fleet:
        await fleet.announce(**announced)
        assert has(fleet.node("n0").status_cause, "maintenance_announced")
        assert len(await fleet.events("maintenance.announced")) == 1
        await fleet.skip_to(-50)
        assert fleet.holds() == []
        await fleet.wait(49)
        assert (fleet.holds(), len(fleet.pods("n0"))) == (holds, pods)


@pytest.mark.parametrize(("mode", "of_check", "pods"), [("drain", "observe", 0), ("cordon", "drain", 3)])
async def test_the_mode_of_a_check_that_has_failed_has_no_say_in_announced_maintenance(mode, of_check, pods):
    rules = {"mode": mode, "probation": 600, "checks": {"kubelet": {"mode": of_check, "evict_after": 600}}}
    async with Fleet(platform_maintenance={"drain": True}, **rules) as fleet:
        fleet.agents["n0"].break_down("kubelet")
        await fleet.wait(10)
        await fleet.announce()
        await fleet.skip_to(-50)
        await fleet.wait(49)
        assert (HOLD in fleet.holds(), len(fleet.pods("n0"))) == (True, pods)


async def test_a_node_returns_once_its_platform_is_done_and_it_is_healthy():
    async with Fleet(platform_maintenance={"drain": True}) as fleet:
        await fleet.announce()
        await fleet.skip_to(-50)
        await fleet.until(lambda: not fleet.pods("n0"))
        fleet.scheduler().claim("n0", "maintenance", away=True)
        fleet.scheduler().change("n0", announcement=None)
        await fleet.wait(60)
        assert fleet.holds() == [HOLD]

        fleet.agents["n0"].break_down("infiniband")
        await fleet.wait(2)
        fleet.scheduler().claim("n0", None)
        await fleet.wait(60)
        assert fleet.holds() == [HOLD]
        fleet.agents["n0"].heal()
        await fleet.until(lambda: not fleet.scheduler().closed())


async def test_the_plan_moves_with_the_announcement_and_a_person_can_overrule_it():
    async with Fleet(platform_maintenance={"drain": True, "lead": "7h"}) as fleet:
        await fleet.announce()
        assert fleet.holds() == [HOLD]
        await fleet.announce(later := SIX_PM + timedelta(days=2))
        await fleet.until(lambda: not fleet.scheduler().closed())
        assert [each.at for each in fleet.node("n0").maintenance] == [later, later]

        await fleet.skip_to(-3600, later)
        await fleet.succeeds(fleet.release(name=HOLD))
        fleet.crash()
        await fleet.skip_to(-5, later)
        assert (fleet.holds(), fleet.plans) == ([], [("platform", ["n0"], "announced")])
