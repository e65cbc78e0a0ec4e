"""A preview names all that an order would do, and with its digest the order does that or nothing."""

import asyncio

import pytest

from nodeward_common.api import orders
from nodeward_controller import turns
from nodeward_controller.model.drain.workloads import Fate, WorkloadCause
from nodeward_controller.model.errors import Refused
from nodeward_controller.operations.workflows import adopt, cordon, drain, scale
from nodeward_controller.schedulers.base import SchedulerError
from tests.rigs.causes import has, refused
from tests.rigs.virtual.cluster import VirtualCluster
from tests.rigs.virtual.controller import VirtualController, document, gpu
from tests.rigs.virtual.fleet import VirtualFleet

pytestmark = pytest.mark.looptime

(OURS,) = gpu(1)
ORDERS = {
    "drain": lambda fleet, **order: fleet.command(drain.submit, orders.Drain(nodes=[OURS], **order)),
    "repair": lambda fleet, **order: fleet.repair(OURS, **order),
    "roll": lambda fleet, **order: fleet.roll(**order),
    "replace": lambda fleet, **order: fleet.replace(OURS, **order),
    "scale": lambda fleet, **order: fleet.scale("gpu", 0, **order),
    "pool delete": lambda fleet, **order: fleet.delete_pool("gpu", **order),
    "apply": lambda fleet, **order: fleet.apply(document(gpu=0), **order),
}


@pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
async def test_each_order_names_its_workloads_and_is_refused_once_it_would_evict_another(order):
    async with VirtualFleet(0) as fleet:
        await fleet.machine_of_ours()
        fleet.add_job(OURS)
        preview = await order(fleet, dry_run=True)
        (node,) = preview.nodes
        assert {each.name: each.action for each in node.workloads} == {
            pod.workload.name: "wait" if pod.workload.kind == "job" else "evict" for pod in fleet.pods(OURS)
        }
        fleet.add_workload(OURS, "late", Fate.EVICT, WorkloadCause.REPLACEABLE(owner="Job"))
        with refused("do_something_else"):
            await order(fleet, if_digest=preview.digest)
        assert (fleet.holds(OURS), fleet.manager.cluster.operations, fleet.pool("gpu").node_count) == ([], {}, 1)


@pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
async def test_a_digest_outlasts_time_a_restart_and_what_loses_nothing(order):
    async with VirtualFleet(0, mode="observe") as fleet:
        await fleet.machine_of_ours()
        preview = await order(fleet, dry_run=True)
        fleet.crash()
        await fleet.wait(600)
        fleet.add_job(OURS)
        fleet.add_workload(OURS, "done", Fate.EVICT, WorkloadCause.POD_FINISHED())
        fleet.scheduler().change(OURS, labels={"team": "vision"})
        accepted = await order(fleet, if_digest=preview.digest, reason="typed after the dry run")
        assert accepted.kind == preview.kind


async def test_a_preview_says_that_it_cannot_see_the_workloads_and_its_digest_covers_no_eviction(monkeypatch):
    async def refuse(*_):
        raise SchedulerError("503")

    async with VirtualFleet(0) as fleet:
        await fleet.machine_of_ours()
        with monkeypatch.context() as patch:
            patch.setattr(fleet.scheduler(), "workloads", refuse)
            preview = await fleet.replace(OURS, dry_run=True)
            with pytest.raises(SchedulerError):
                await ORDERS["drain"](fleet, dry_run=True)
        assert has(preview.nodes[0].cause, "workloads_unknown")
        with refused("do_something_else"):
            await fleet.replace(OURS, if_digest=preview.digest)


async def test_a_scale_destroys_no_machine_but_those_that_its_dry_run_showed():
    async with VirtualFleet(0, mode="observe") as fleet:
        await fleet.succeeds(fleet.add_pool("gpu", 3))
        shrinking, growing = [await fleet.scale("gpu", count, dry_run=True) for count in (2, 4)]
        assert [each.node for each in shrinking.nodes] == gpu(3)
        fleet.agents[OURS].break_down("kubelet")
        await fleet.wait(1)
        with refused("do_something_else"):
            await fleet.scale("gpu", 2, if_digest=shrinking.digest)
        await fleet.succeeds(fleet.scale("gpu", 6))
        with refused("do_something_else"):
            await fleet.scale("gpu", 4, if_digest=growing.digest)
        assert fleet.nodes == gpu(1, 2, 3, 4, 5, 6)


async def test_a_preview_says_whose_hold_would_change_and_why_it_was_placed():
    async with VirtualFleet(0) as fleet:
        await fleet.machine_of_ours()
        await fleet.hold(OURS, reason="RMA 7", expires_in=3600)
        theirs = {"hold": "manual", "actor": "bob", "reason": "RMA 7"}
        overwrite = await fleet.command(cordon.submit, orders.Cordon(nodes=[OURS], dry_run=True), "bob")
        assert has(overwrite.nodes[0].cause, "replace_hold", **theirs, expiring="which expires")
        assert has((await fleet.release(OURS, dry_run=True)).nodes[0].cause, "release_hold", **theirs)
        assert has((await fleet.replace(OURS, dry_run=True)).nodes[0].cause, "hold_would_go", **theirs)


async def test_a_hold_that_is_placed_in_the_same_moment_as_the_order_makes_its_digest_stale():
    async with VirtualFleet(1) as fleet:
        order = orders.Cordon(nodes=["n0"], if_digest=(await fleet.hold(dry_run=True)).digest)
        both = fleet.hold(reason="RMA 7"), fleet.command(cordon.submit, order, "alice")
        _, second = await asyncio.gather(*both, return_exceptions=True)
        assert (type(second), fleet.node("n0").holds[0].actor) == (Refused, "bob")


async def test_the_release_of_a_node_that_still_fails_shows_the_repair_that_would_begin():
    async with VirtualFleet(1) as fleet:
        fleet.scheduler().guarded.add("n0")
        fleet.agents["n0"].break_down("kernel", xid=79)
        await fleet.stands("draining")
        (node,) = (await fleet.release(name="auto", dry_run=True)).nodes
        assert has(node.cause, "release_hold", hold="auto", actor="automation")
        assert has(node.cause, "cancel", kind="repair")
        assert has(node.cause, "place_hold", hold="auto")
        assert has(node.cause, "would_begin_with", rung="reboot")
        assert [each.action for each in node.workloads] == ["evict"] * 3


async def test_a_repairs_preview_has_every_rung_that_it_may_come_to():
    async with VirtualFleet(0, mode="observe") as fleet:
        await fleet.machine_of_ours()
        fleet.agents[OURS].break_down("kubelet")
        await fleet.wait(1)
        (node,) = (await fleet.repair(OURS, dry_run=True)).nodes
        assert has(node.cause, "would_begin_with", rung="restart-kubelet")
        assert has(node.cause, "might_go_on_to", rungs=["reboot", "replace"])
        assert (has(node.cause, "might_be_destroyed"), len(node.workloads)) == (True, 3)


async def test_the_deletion_of_a_cluster_names_the_work_that_would_be_lost():
    async with VirtualController() as fleet:
        await fleet.succeeds(fleet.apply(document(gpu=1)))
        (node,) = (await fleet.delete(destroy_workloads=True, dry_run=True)).nodes
        assert [each.cause.code for each in node.workloads] == ["lost_with_machine"] * 3


async def test_a_rung_that_was_asked_for_shows_where_a_failed_validation_would_lead():
    async with VirtualFleet(0, mode="observe") as fleet:
        await fleet.machine_of_ours()
        (node,) = (await fleet.repair(OURS, rung="reboot", dry_run=True)).nodes
        assert has(node.cause, "if_rejected", rungs=["reset-gpu", "reboot", "replace"])
        assert has(node.cause, "might_be_destroyed")


@pytest.mark.parametrize(("mode", "effect"), [("drain", "would_be_drained"), ("repair", "would_be_repaired")])
@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("xid", [79, None])
async def test_the_end_of_a_claim_shows_what_automation_would_go_on_to_do(xid, external, mode, effect):
    async with VirtualFleet(1, mode=mode) as fleet:
        if external:
            fleet.scheduler().claim("n0")
        else:
            await fleet.hold()
        fleet.agents["n0"].break_down("kernel", xid=xid)
        await fleet.wait(30)
        (node,) = (await fleet.release(external=external, dry_run=True)).nodes
        assert (has(node.cause, effect), [each.action for each in node.workloads]) == (True, ["evict"] * 3)


@pytest.mark.parametrize(("budget", "why"), [({"max_new": 2}, "tripped"), ({"max_held": "10%"}, "pool_full_for_fatal")])
async def test_a_release_says_that_a_failing_node_would_take_work_if_the_budget_is_spent(budget, why):
    async with VirtualFleet(4, mode="cordon", **budget) as fleet:
        await fleet.hold()
        for node in ("n1", "n2", "n3", "n0"):
            fleet.agents[node].break_down("kernel", xid=79)
            await fleet.wait(2)
        (node,) = (await fleet.release(dry_run=True)).nodes
        assert (has(node.cause, "would_be_open", checks=["kernel"]), has(node.cause, why)) == (True, True)


async def previews_around(manager, command, order, other_command, turns):
    """A dry run alone, and one during which another order is stored."""
    alone = await manager.submit(command, order)
    disturbed = asyncio.create_task(manager.submit(command, order))
    for _ in range(turns):
        await asyncio.sleep(0)
    await manager.editor.edit(other_command)
    return alone, await disturbed


@pytest.mark.parametrize("delay", [2, 5, 8, 11, 16])
async def test_a_dry_run_shows_nothing_of_another_pool_that_is_scaled_meanwhile(monkeypatch, delay):
    async with VirtualFleet(1, mode="observe") as fleet:
        for pool in ("mine", "other"):
            await fleet.succeeds(fleet.add_pool(pool, 12))
        monkeypatch.setattr(turns, "_TURN", 2)
        order = orders.Scale(count=11, dry_run=True)
        alone, disturbed = await previews_around(
            fleet.manager,
            lambda draft: scale.submit(draft, order, "alice", pool="mine"),
            order,
            lambda draft: scale.submit(draft, orders.Scale(count=10), "bob", pool="other"),
            delay,
        )
        assert disturbed == alone


async def test_a_dry_run_does_not_take_a_hold_that_is_placed_meanwhile_for_one_that_it_would_release():
    async with VirtualCluster({"a": 600}) as rig:
        order = orders.Cordon(pool="a", dry_run=True)
        alone, disturbed = await previews_around(
            rig.manager,
            lambda draft: cordon.submit(draft, order, "alice"),
            order,
            lambda draft: cordon.submit(draft, orders.Cordon(nodes=["a0"], hold="rma"), "bob"),
            turns=6,
        )
        assert disturbed.nodes == alone.nodes


async def test_a_dry_run_of_adopting_outlasts_a_hold_that_goes_meanwhile(monkeypatch):
    async with VirtualCluster({"a": 20}, max_held="100%", max_new=100) as rig:
        for number in range(8):
            rig.agents[f"a{number}"].fail(fatal=True)
        await rig.wait(15)
        monkeypatch.setattr(turns, "_TURN", 1)
        order = orders.Adopt(nodes=["a[0-7]"], dry_run=True)
        alone, disturbed = await previews_around(
            rig.manager,
            lambda draft: adopt.submit(draft, order, "alice"),
            order,
            lambda draft: adopt.submit(draft, orders.Adopt(nodes=["a7"]), "bob"),
            turns=11,  # a7 has been checked by then, and is not yet adopted
        )
        assert disturbed.nodes == alone.nodes
