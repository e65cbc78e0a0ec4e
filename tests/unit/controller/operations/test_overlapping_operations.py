"""Where a repair, a roll, a removal and a person meet on one node."""

import asyncio
from dataclasses import replace
from functools import partial

import pytest

from nodeward_common.api import orders
from nodeward_common.protocol.messages import Outcome
from nodeward_controller.model.drain.workloads import Fate
from nodeward_controller.model.nodes.identity import MachineIdentity
from nodeward_controller.model.nodes.observations import Listing, Mark
from nodeward_controller.model.server import restore as restored
from nodeward_controller.operations.workflows import drain
from nodeward_controller.schedulers.slurm import states
from nodeward_controller.schedulers.slurm.client import SlurmJob, SlurmNode
from nodeward_controller.store.changes import Changes
from tests.rigs.causes import fields_of, has, refused
from tests.rigs.virtual.controller import NAME, document, in_lab
from tests.rigs.virtual.fleet import VirtualFleet

pytestmark = pytest.mark.looptime

ONLY_REPLACE = {"ladders": {"gpu-lost": ["replace"]}}


async def restore_a_backup_made_now(fleet):
    cluster, changes = fleet.manager.cluster, Changes()
    changes.node_intents = {(NAME, name): restored.of_node(node.intent) for name, node in cluster.nodes.items()}
    changes.cluster_intents[NAME] = restored.of_cluster(cluster.intent, changes.node_intents.values())
    for each in cluster.operations.values():
        changes.operations[each.id] = restored.of_operation(each, fleet.clock.moment())

    async def restore():
        await fleet.store.commit(changes)
        fleet.crash()
        await fleet.wait(3)

    return restore


@pytest.mark.parametrize("asked_for", [False, True])
async def test_a_hold_placed_during_a_replacement_keeps_the_machine(asked_for):
    async with VirtualFleet(0, repair=ONLY_REPLACE) as fleet:
        old = await fleet.machine_of_ours()
        if asked_for:
            await fleet.replace(old)
        else:
            fleet.agents[old].break_down("kernel", xid=79)
        await fleet.until(lambda: "removal" in fleet.holds(old))
        await fleet.hold(old)
        await fleet.until(lambda: all(each.finished for each in fleet.manager.cluster.operations.values() if each.pool))
        assert fleet.nodes == [old]
        assert fleet.holds(old) == (["manual"] if asked_for else ["auto", "manual"])


async def test_a_node_that_was_held_before_can_be_replaced():
    async with VirtualFleet(0) as fleet:
        old = await fleet.machine_of_ours()
        await fleet.succeeds(fleet.hold(old))
        await fleet.succeeds(fleet.replace(old))
        assert old not in fleet.nodes


async def test_the_hold_of_a_node_that_a_repair_is_replacing_cannot_be_released():
    async with VirtualFleet(0, repair=ONLY_REPLACE) as fleet:
        old = await fleet.machine_of_ours()
        fleet.agents[old].break_down("kernel", xid=79)
        await fleet.until(lambda: "removal" in fleet.holds(old))
        with refused("hold_of_a_replacement", node=old):
            await fleet.release(old, "auto")


async def test_a_replacement_that_fails_the_same_way_goes_to_a_person():
    async with VirtualFleet(0, repair=ONLY_REPLACE) as fleet:
        old = await fleet.machine_of_ours()
        fleet.agents[old].break_down("kernel", xid=79)
        await fleet.until(lambda: old not in fleet.nodes and not fleet.manager.cluster.operations)
        (new,) = fleet.nodes
        fleet.agents[new].break_down("kernel", xid=79)
        await fleet.until(lambda: new not in fleet.nodes or fleet.node(new).repair_phase == "failed")
        assert fleet.nodes == [new]


async def test_a_reboot_that_is_stored_but_not_yet_delivered_yields_to_a_persons_hold():
    async with VirtualFleet(1) as fleet:
        agent, lost = fleet.agents["n0"], []
        receive, agent.receive = agent.receive, lost.append
        agent.break_down("kernel", "reboot", xid=79)
        await fleet.until(lambda: lost)
        await fleet.hold("n0")
        agent.receive = receive
        await fleet.wait(12)
        assert fleet.done == []
        await fleet.release("n0")
        await fleet.until(lambda: fleet.actions() == ["reboot"])


async def test_a_power_cycle_yields_to_a_hold_placed_while_the_provider_was_listing():
    async with VirtualFleet(1) as fleet:
        fleet.can_reboot, machines = True, fleet.machines

        async def list_slowly(cluster):
            if "auto" in fleet.holds() and not fleet.pods("n0") and "manual" not in fleet.holds():
                await fleet.hold("n0")
            return await machines(cluster)

        fleet.machines = list_slowly
        fleet.cut_power("n0")
        await fleet.until(lambda: "manual" in fleet.holds())
        await fleet.wait(3)
        assert fleet.done == []


@pytest.mark.parametrize("work", ["repair", "roll", "scale"])
async def test_a_pod_selector_leaves_no_pod_to_die_with_its_machine(work):
    async with VirtualFleet(0, drain={"pod_selector": "app=none"}) as fleet:
        node, scheduler = await fleet.machine_of_ours(), fleet.scheduler()
        workloads, pods = scheduler.workloads, fleet.pods(node)

        async def selected(name, options):
            found = await workloads(name, options)
            return [replace(each, fate=Fate.STAY) for each in found] if options.pod_selector else found

        scheduler.workloads = selected
        requests = {"repair": partial(fleet.repair, node, rung="reboot"), "roll": fleet.roll}
        await fleet.succeeds(requests.get(work, partial(fleet.scale, "gpu", 0))())
        assert [pod.workload.why.code for pod in pods] == ["terminating"] * 3


@pytest.mark.parametrize(("jobs", "actions"), [(["COMPLETING"], ["reboot"]), (["COMPLETING", "RUNNING"], [])])
async def test_a_reboot_may_run_over_completing_jobs_and_no_others(jobs, actions):
    async with VirtualFleet(1) as fleet:
        node = SlurmNode("n0", "MIXED", frozenset({"DRAIN", "COMPLETING"}), "", (), "", 8)
        listed = [SlurmJob(n, "train", "ann", it, frozenset({"n0"}), None, None, False) for n, it in enumerate(jobs)]
        pods = fleet.scheduler()._nodes["n0"].pods
        pods[:] = [replace(pods[0], workload=each) for each in states.workloads(node, listed, requeue=False)]
        fleet.agents["n0"].break_down("kernel", "reboot", xid=79)
        await fleet.wait(19)
        assert fleet.done == []
        await fleet.wait(8)
        assert fleet.actions() == actions


async def test_a_repair_that_is_asked_for_again_does_not_trust_the_validation_of_the_one_before():
    async with VirtualFleet(1) as fleet:
        first = await fleet.repair("n0")
        await fleet.until(fleet.actions)
        await fleet.cancel(first)
        await fleet.wait(5)
        await fleet.succeeds(fleet.repair("n0"))
        assert fleet.actions() == ["validate", "validate"]


async def test_a_roll_gives_back_no_node_that_it_found_held_by_an_earlier_one():
    """The backup does not know that the work was begun."""
    async with VirtualFleet(1, repair={"blocked_drain_deadline": 5}) as fleet:
        fleet.scheduler().guarded.add("n0")
        await fleet.roll()
        await fleet.until(fleet.scheduler().closed)
        await (await restore_a_backup_made_now(fleet))()
        assert has((await fleet.outcome(await fleet.roll())).cause, "drain_blocked")
        assert fleet.holds() == ["rolling"]


async def test_a_restored_repair_does_nothing_again_and_waits_for_a_person():
    async with VirtualFleet(1) as fleet:
        fleet.agents["n0"].break_down("kernel", "reboot", xid=79)
        await fleet.until(fleet.actions)
        restore = await restore_a_backup_made_now(fleet)
        await fleet.goes_out_and_returns()
        await restore()
        await fleet.set_mode("config")
        await fleet.stands("needs_person")
        await fleet.wait(10)
        assert (fleet.actions(), fleet.holds()) == (["reboot", "validate"], ["auto"])


async def test_a_machine_that_takes_a_name_is_not_done_because_the_one_before_was():
    async with VirtualFleet(2) as fleet:
        fleet.agents["n1"].outcomes["site-upgrade"] = [Outcome.FAILED]
        await fleet.outcome(await fleet.roll())
        fleet.scheduler().add("n0", Listing(pool="gpu", identity=MachineIdentity(machine_id="another")))
        await fleet.wait(1)
        await fleet.succeeds(fleet.roll())
        assert fleet.actions("n0") == ["site-upgrade", "validate"] * 2


@in_lab
async def test_a_cluster_is_not_deleted_while_an_orphan_of_it_runs_work(lab):
    await lab.succeeds(lab.apply(document(gpu=1)))
    lab.scheduler().empty("train-gpu-1")
    lab.bear("stray", "gpu", unasked=True)
    assert len(fields_of((await lab.outcome(await lab.delete())).cause, "still_runs")[0]["workloads"]) == 3
    assert (lab.nodes, lab.scheduler().closed()) == (["stray", "train-gpu-1"], set())


@pytest.mark.parametrize("marked", [True, False])
async def test_a_cordon_with_no_reason_keeps_that_of_a_mark_that_was_not_read_yet(marked):
    fleet = VirtualFleet(1)
    marks, scheduler = (Mark("manual", "RMA 17", "ann"),) * marked, fleet.scheduler()
    scheduler._show("n0", Listing(pool="gpu", closed=marked, marks=marks))
    scheduler.answering.clear()
    async with fleet:
        order = await fleet.hold()
        scheduler.answering.set()
        assert (await fleet.outcome(order)).state == "succeeded"
        assert scheduler._nodes["n0"].listing.marks == (marks or (Mark("manual", "", "bob"),))


async def test_a_drain_can_be_cancelled_at_any_turn_of_the_event_loop():
    async with VirtualFleet(1) as fleet:
        fleet.scheduler().guarded.add("n0")
        await fleet.succeeds(fleet.hold(name="kept"))
        for turns in range(60):
            draining = await fleet.command(drain.submit, orders.Drain(nodes=["n0"]))
            for _ in range(turns):
                await asyncio.sleep(0)
            await fleet.cancel(draining)
            assert (await fleet.outcome(draining)).state == "cancelled"
