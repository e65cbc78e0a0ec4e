"""Where a repair, a roll, a removal and a person meet on one node."""

from dataclasses import replace
from functools import partial

import pytest

from nodeward_common import orders
from nodeward_common.messages import Outcome
from nodeward_controller.model import restoring
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.observations import Listing, Mark
from nodeward_controller.model.workloads import Fate
from nodeward_controller.operations import commands
from nodeward_controller.schedulers.slurm import states
from nodeward_controller.schedulers.slurm.client import SlurmJob, SlurmNode
from nodeward_controller.store.changes import Changes
from tests.rigs.estate import NAME, document, in_lab
from tests.rigs.garage import Garage

pytestmark = pytest.mark.looptime

ONLY_REPLACE = {"ladders": {"gpu-lost": ["replace"]}}


def hold(garage, node):
    return garage.command(commands.cordon, orders.Cordon(nodes=[node], reason="the vendor wants to see it"))


def release(garage, node, name=orders.MANUAL_HOLD):
    command = partial(commands.uncordon, automation=garage.steward.automation)
    return garage.command(command, orders.Uncordon(nodes=[node], hold=name))


async def one_machine_of_ours(garage):
    await garage.succeeds(garage.add_pool("gpu", 1))
    return garage.nodes[0]


async def restore_a_backup_made_now(garage):
    cluster, changes = garage.steward.cluster, Changes()
    changes.node_intents = {(NAME, name): restoring.of_node(node.intent) for name, node in cluster.nodes.items()}
    changes.cluster_intents[NAME] = restoring.of_cluster(cluster.intent, changes.node_intents.values())
    for each in cluster.operations.values():
        changes.operations[each.id] = restoring.of_operation(each, garage.clock.moment())

    async def restore():
        await garage.store.commit(changes)
        garage.crash()
        await garage.wait(3)

    return restore


@pytest.mark.parametrize("asked_for", [False, True])
async def test_a_hold_placed_during_a_replacement_keeps_the_machine(asked_for):
    async with Garage(0, repair=ONLY_REPLACE) as garage:
        old = await one_machine_of_ours(garage)
        if asked_for:
            await garage.replace(old)
        else:
            garage.agents[old].break_down("kernel", xid=79)
        await garage.until(lambda: "removal" in garage.holds(old))
        await hold(garage, old)
        await garage.until(
            lambda: all(each.finished for each in garage.steward.cluster.operations.values() if each.pool)
        )
        assert garage.nodes == [old]
        assert garage.holds(old) == (["manual"] if asked_for else ["auto", "manual"])


async def test_a_node_that_was_held_before_can_be_replaced():
    async with Garage(0) as garage:
        old = await one_machine_of_ours(garage)
        await garage.succeeds(hold(garage, old))
        await garage.succeeds(garage.replace(old))
        assert old not in garage.nodes


async def test_the_hold_of_a_node_that_a_repair_is_replacing_cannot_be_released():
    async with Garage(0, repair=ONLY_REPLACE) as garage:
        old = await one_machine_of_ours(garage)
        garage.agents[old].break_down("kernel", xid=79)
        await garage.until(lambda: "removal" in garage.holds(old))
        with pytest.raises(Refused, match="is being replaced; to keep it, first run `nodeward op cancel"):
            await release(garage, old, "auto")


async def test_a_replacement_that_fails_the_same_way_goes_to_a_person():
    async with Garage(0, repair=ONLY_REPLACE) as garage:
        old = await one_machine_of_ours(garage)
        garage.agents[old].break_down("kernel", xid=79)
        await garage.until(lambda: old not in garage.nodes and not garage.steward.cluster.operations)
        (new,) = garage.nodes
        garage.agents[new].break_down("kernel", xid=79)
        await garage.until(lambda: new not in garage.nodes or "needs a person" in (garage.node(new).automation or ""))
        assert garage.nodes == [new]


async def test_a_reboot_that_is_stored_but_not_yet_delivered_yields_to_a_persons_hold():
    async with Garage(1) as garage:
        agent, lost = garage.agents["n0"], []
        receive, agent.receive = agent.receive, lost.append
        agent.break_down("kernel", "reboot", xid=79)
        await garage.until(lambda: lost)
        await hold(garage, "n0")
        agent.receive = receive
        await garage.wait(12)
        assert garage.done == []
        await release(garage, "n0")
        await garage.until(lambda: garage.actions() == ["reboot"])


async def test_a_power_cycle_yields_to_a_hold_placed_while_the_provider_was_listing():
    async with Garage(1) as garage:
        garage.can_reboot, machines = True, garage.machines

        async def list_slowly(cluster):
            if "auto" in garage.holds() and not garage.pods("n0") and "manual" not in garage.holds():
                await hold(garage, "n0")
            return await machines(cluster)

        garage.machines = list_slowly
        garage.cut_power("n0")
        await garage.until(lambda: "manual" in garage.holds())
        await garage.wait(3)
        assert garage.done == []


@pytest.mark.parametrize("work", ["repair", "roll", "scale"])
async def test_a_pod_selector_leaves_no_pod_to_die_with_its_machine(work):
    async with Garage(0, drain={"pod_selector": "app=none"}) as garage:
        node, scheduler = await one_machine_of_ours(garage), garage.scheduler()
        workloads, pods = scheduler.workloads, garage.pods(node)

        async def selected(name, options):
            found = await workloads(name, options)
            return [replace(each, fate=Fate.STAY) for each in found] if options.pod_selector else found

        scheduler.workloads = selected
        requests = {"repair": partial(garage.repair, node, rung="reboot"), "roll": garage.roll}
        await garage.succeeds(requests.get(work, partial(garage.scale, "gpu", 0))())
        assert [pod.workload.why for pod in pods] == ["terminating"] * 3


@pytest.mark.parametrize(("jobs", "actions"), [(["COMPLETING"], ["reboot"]), (["COMPLETING", "RUNNING"], [])])
async def test_a_reboot_may_run_over_completing_jobs_and_no_others(jobs, actions):
    async with Garage(1) as garage:
        node = SlurmNode("n0", "MIXED", frozenset({"DRAIN", "COMPLETING"}), "", (), "", 8)
        listed = [SlurmJob(n, "train", "ann", it, frozenset({"n0"}), None, None, False) for n, it in enumerate(jobs)]
        pods = garage.scheduler()._nodes["n0"].pods
        pods[:] = [replace(pods[0], workload=each) for each in states.workloads(node, listed, requeue=False)]
        garage.agents["n0"].break_down("kernel", "reboot", xid=79)
        await garage.wait(19)
        assert garage.done == []
        await garage.wait(8)
        assert garage.actions() == actions


async def test_a_repair_that_is_asked_for_again_does_not_trust_the_validation_of_the_one_before():
    async with Garage(1) as garage:
        first = await garage.repair("n0")
        await garage.until(garage.actions)
        await garage.cancel(first)
        await garage.wait(5)
        await garage.succeeds(garage.repair("n0"))
        assert garage.actions() == ["validate", "validate"]


async def test_a_roll_gives_back_no_node_that_it_found_held_by_an_earlier_one():
    """The backup does not know that the work was begun."""
    async with Garage(1, repair={"blocked_drain_deadline": 5}) as garage:
        garage.scheduler().guarded.add("n0")
        await garage.roll()
        await garage.until(garage.scheduler().closed)
        await (await restore_a_backup_made_now(garage))()
        assert "its drain was blocked" in (await garage.outcome(await garage.roll())).message
        assert garage.holds() == ["rolling"]


async def test_a_restored_repair_does_nothing_again_and_waits_for_a_person():
    async with Garage(1) as garage:
        garage.agents["n0"].break_down("kernel", "reboot", xid=79)
        await garage.until(garage.actions)
        restore = await restore_a_backup_made_now(garage)
        await garage.goes_out_and_returns()
        await restore()
        await garage.steward.editor.edit(lambda draft: commands.set_mode(draft, orders.SetMode(mode="config"), "bob"))
        await garage.says("needs a person")
        await garage.wait(10)
        assert (garage.actions(), garage.holds()) == (["reboot", "validate"], ["auto"])


async def test_a_machine_that_takes_a_name_is_not_done_because_the_one_before_was():
    async with Garage(2) as garage:
        garage.agents["n1"].outcomes["site-upgrade"] = [Outcome.FAILED]
        await garage.outcome(await garage.roll())
        garage.scheduler().add("n0", Listing(pool="gpu", identity={"machine_id": "another"}))
        await garage.wait(1)
        await garage.succeeds(garage.roll())
        assert garage.actions("n0") == ["site-upgrade"] * 2


@in_lab
async def test_a_cluster_is_not_deleted_while_an_orphan_of_it_runs_work(lab):
    await lab.succeeds(lab.apply(document(gpu=1)))
    lab.scheduler().empty("train-gpu-1")
    lab.bear("stray", "gpu", unasked=True)
    assert "it still runs 3 workloads" in (await lab.outcome(await lab.delete())).message
    assert (lab.nodes, lab.scheduler().closed()) == (["stray", "train-gpu-1"], set())


@pytest.mark.parametrize("marked", [True, False])
async def test_a_cordon_with_no_reason_keeps_that_of_a_mark_that_was_not_read_yet(marked):
    garage = Garage(1)
    marks, scheduler = (Mark("manual", "RMA 17", "ann"),) * marked, garage.scheduler()
    scheduler._show("n0", Listing(pool="gpu", closed=marked, marks=marks))
    scheduler.answering.clear()
    async with garage:
        cordon = await garage.command(commands.cordon, orders.Cordon(nodes=["n0"]))
        scheduler.answering.set()
        assert (await garage.outcome(cordon)).state == "succeeded"
        assert scheduler._nodes["n0"].listing.marks == (marks or (Mark("manual", "", "bob"),))
