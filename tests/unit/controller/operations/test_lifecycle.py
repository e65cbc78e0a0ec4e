"""Creating, scaling and deleting, on a virtual clock."""

import pytest

from nodeward_common.api import orders
from nodeward_common.api.resources import PoolCounts
from nodeward_controller.model.errors import Invalid
from nodeward_controller.model.nodes.observations import Listing
from nodeward_controller.operations.workflows import cordon, forget
from tests.rigs.causes import has, refused
from tests.rigs.virtual.controller import NAME, VirtualController, document, gpu, in_lab

pytestmark = pytest.mark.looptime


@in_lab
async def test_a_dry_run_is_refused_if_the_provider_has_too_few_spares(lab):
    lab.spares = ["host1", "host2", "host3"]
    with refused("too_few_spares", pool="other", missing=2, spare=1):  # as both pools draw on the same spares
        await lab.apply(document(gpu=2, other=2), dry_run=True)
    await lab.succeeds(lab.apply(document(gpu=2)))
    with refused("too_few_spares", missing=2, spare=1):
        await lab.scale("gpu", 4, dry_run=True)
    with refused("too_few_spares", missing=2, spare=1):
        await lab.add_pool("other", 2, dry_run=True)
    assert (await lab.replace("host1", dry_run=True)).counts is None

    assert (await lab.scale("gpu", 3, dry_run=True)).counts == PoolCounts(old=2, new=3)
    await lab.succeeds(lab.scale("gpu", 3))
    with refused("too_few_spares", missing=1, spare=0):
        await lab.replace("host1", dry_run=True)
    assert len((await lab.scale("gpu", 1, dry_run=True)).nodes) == 2


@in_lab
async def test_a_cluster_is_built_control_plane_first_and_a_node_joins_only_once_it_is_healthy(lab):
    lab.born_sick.add("train-gpu-3")
    creation = await lab.apply(document(gpu=2, cp=1))
    assert (lab.cluster.status, lab.pool("gpu").status, lab.cluster.ready) == ("pending", "pending", False)

    await lab.until(lambda: len(lab.made) == 3)
    await lab.wait(30)
    assert lab.log[0] == ("create", "train-cp-1")
    assert (lab.cluster.status, lab.pool("cp").status, lab.pool("gpu").status) == (
        "deploying",
        "running",
        "provisioning",
    )
    assert has(lab.live(creation).cause, "check_failing", check="gpu")
    assert lab.cluster.status_message == lab.live(creation).message
    assert [lab.node(name).status for name in gpu(2, 3)] == ["running", "provisioning"]
    assert (lab.pool("gpu").node_count, lab.pool("gpu").actual_node_count, lab.cluster.billable) == (2, 1, 3)
    assert (await lab.apply(document(gpu=2, cp=1))).id == creation.id

    lab.agents["train-gpu-3"].heal()
    assert (await lab.outcome(creation)).state == "succeeded"
    assert (lab.cluster.status, lab.cluster.ready) == ("running", True)
    assert await lab.events("cluster.progress") == [{"node": None, "cluster": "train"}]


@in_lab
async def test_a_create_that_errors_is_tried_three_times_then_rolled_back_and_can_be_applied_again(lab):
    lab.fail("create", node="train-gpu-2")
    outcome = await lab.outcome(await lab.apply(document(gpu=3)))

    tries = [time for node, time in lab.create_calls if node == "train-gpu-2"]
    assert len(tries) == 3
    assert tries[-1] - tries[0] < 30
    assert (outcome.state, lab.cluster.status, lab.cluster.billable, lab.made) == ("failed", "failed", 0, {})
    assert has(outcome.cause, "provider_failed", doing="create train-gpu-2", tries=3, error="no capacity")
    assert outcome.message in lab.cluster.status_message
    assert lab.scheduler().names() == []
    with refused("never_built"):
        await lab.add_pool("more", 1)

    await lab.succeeds(lab.apply(document(gpu=2)))
    assert (lab.nodes, lab.cluster.ready) == (gpu(4, 5), True)


@in_lab
async def test_past_its_deadline_a_cluster_is_rolled_back_and_its_record_can_be_deleted(lab):
    lab.born_sick.add("train-gpu-1")
    outcome = await lab.outcome(await lab.apply(document(gpu=2)))
    assert outcome.finished.clock - outcome.accepted.clock >= 120
    assert (lab.cluster.status, lab.made) == ("failed", {})
    assert has(outcome.cause, "timed_out")
    assert outcome.message in lab.cluster.status_message

    await lab.succeeds(lab.delete())
    assert NAME not in lab.registry.managers


@in_lab
async def test_a_changed_document_adds_scales_and_deletes_only_when_told_to(lab):
    await lab.succeeds(lab.apply(document(gpu=2, old=1)))
    changed = document(gpu=3, new=1)

    preview = await lab.apply(changed, dry_run=True)
    assert preview.changes == [
        "scale pool gpu from 2 to 3",
        "delete pool old",
        "add pool new: 1 of h100",
    ]
    assert (preview.deletes_pools, [each.node for each in preview.nodes]) == (["old"], ["train-old-3"])
    with refused("pools_dropped", pools=["old"]):
        await lab.apply(changed)
    mistaken = document(gpu=5, old=1)
    mistaken["pools"][1]["instance_type"] = "a100"
    with pytest.raises(Invalid, match="instance_type cannot change"):
        await lab.apply(mistaken)
    assert (lab.pool("gpu").node_count, lab.cluster.ready) == (2, True)

    operation = await lab.apply(changed, allow_deletion=True)
    assert [lab.pool(name).status for name in ("gpu", "old", "new")] == ["scaling", "deleting", "pending"]
    assert (await lab.outcome(operation)).state == "succeeded"
    assert sorted(machine.pool for machine in lab.made.values()) == ["gpu", "gpu", "gpu", "new"]
    assert list(lab.manager.cluster.verdict().pools) == ["gpu", "new"]
    assert has((await lab.succeeds(lab.apply(changed))).cause, "nothing_to_do")


@in_lab
async def test_a_pool_has_one_operation_at_a_time_and_keeps_to_its_limits(lab):
    await lab.succeeds(lab.apply(document(gpu=1)))
    await lab.succeeds(lab.add_pool("cpu", 1, min_count=1, max_count=2))
    first = await lab.scale("gpu", 2)
    assert (lab.cluster.status, lab.cluster.ready_blockers) == ("running", ["pool gpu is scaling"])
    with refused("pool_busy", operation=first.id):
        await lab.scale("gpu", 3)
    for count in (0, 3):
        with refused("outside_limits", count=count):
            await lab.scale("cpu", count)
    await lab.succeeds(lab.scale("cpu", 2))
    await lab.succeeds(lab.delete_pool("cpu"))
    assert lab.nodes == gpu(1, 3)


@in_lab
async def test_scaling_down_takes_broken_then_idle_then_newest_and_never_a_persons_node(lab):
    await lab.succeeds(lab.apply(document(gpu=6)))
    lab.agents["train-gpu-1"].fail()
    lab.agents["train-gpu-6"].fail()
    lab.scheduler().empty("train-gpu-2")
    await lab.succeeds(lab.command(cordon.submit, orders.Cordon(nodes=gpu(6), reason="RMA")))
    await lab.wait(1)

    for count, victims in ((5, gpu(1)), (4, gpu(1, 2)), (3, gpu(1, 2, 5))):
        assert [each.node for each in (await lab.scale("gpu", count, dry_run=True)).nodes] == victims
    with refused("too_few_may_go", kept=gpu(6)):
        await lab.scale("gpu", 0)

    operation = await lab.scale("gpu", 3)
    assert (lab.node("train-gpu-5").status, lab.node("train-gpu-5").billable) == ("deleting", True)
    await lab.until(lambda: "train-gpu-2" not in lab.made)
    assert "train-gpu-5" in lab.made  # its pods have not ended yet
    assert (await lab.outcome(operation)).state == "succeeded"
    assert lab.nodes == lab.scheduler().names() == sorted(lab.manager.cluster.nodes) == gpu(3, 4, 6)


@in_lab
async def test_a_drain_that_stays_blocked_ends_the_scale_and_releases_its_node(lab):
    await lab.succeeds(lab.apply(document(gpu=3)))
    lab.scheduler().guarded.add("train-gpu-2")
    outcome = await lab.outcome(await lab.scale("gpu", 1))

    pool = lab.pool("gpu")
    assert (outcome.state, pool.status, pool.node_count, pool.actual_node_count) == ("failed", "running", 2, 2)
    assert has(outcome.cause, "drain_blocked", patience=60)
    assert "demo/train-" in pool.status_message
    assert "demo/keep" in pool.status_message
    assert (lab.node("train-gpu-2").status, lab.scheduler().closed(), lab.cluster.ready) == ("running", set(), True)

    lab.scheduler().guarded.clear()
    await lab.wait(120)
    assert lab.nodes == gpu(1, 2)


@in_lab
async def test_a_hold_placed_during_the_drain_keeps_the_machine(lab):
    await lab.succeeds(lab.apply(document(gpu=2)))
    operation = await lab.scale("gpu", 1)
    await lab.command(cordon.submit, orders.Cordon(nodes=gpu(2), reason="evidence"))
    assert has((await lab.outcome(operation)).cause, "claimed", kind="hold", by="bob")
    assert (lab.nodes, [hold.name for hold in lab.node("train-gpu-2").holds]) == (gpu(1, 2), ["manual"])


@in_lab
async def test_a_failed_scale_up_destroys_only_its_own_unfinished_machines_and_is_not_retried(lab):
    await lab.succeeds(lab.apply(document(gpu=1)))
    lab.born_sick.add("train-gpu-3")
    outcome = await lab.outcome(await lab.scale("gpu", 3))
    await lab.wait(60)
    assert (outcome.state, lab.nodes, lab.pool("gpu").node_count, lab.cluster.ready) == ("failed", gpu(1, 2), 2, True)
    assert len(lab.create_calls) == 3


@in_lab
async def test_a_machine_that_cannot_be_destroyed_goes_back_to_work(lab):
    await lab.succeeds(lab.apply(document(gpu=2)))
    lab.fail("destroy")
    outcome = await lab.outcome(await lab.scale("gpu", 1))
    assert has(outcome.cause, "provider_failed", doing="destroy train-gpu-2", tries=3)
    assert (lab.pool("gpu").node_count, lab.node("train-gpu-2").status) == (2, "running")


@in_lab
async def test_cancelling_undoes_what_is_unfinished(lab):
    await lab.succeeds(lab.apply(document(gpu=2)))
    lab.scheduler().guarded.add("train-gpu-2")
    lab.born_sick.add("train-gpu-3")
    for count in (1, 3):
        operation = await lab.scale("gpu", count)
        await lab.wait(10)
        await lab.cancel(operation)
        assert (await lab.outcome(operation)).state == "cancelled"
        assert (lab.nodes, lab.scheduler().closed(), lab.pool("gpu").node_count) == (gpu(1, 2), set(), 2)


@in_lab
async def test_a_replacement_joins_before_the_old_machine_goes_and_a_failed_one_changes_nothing(lab):
    await lab.succeeds(lab.apply(document(gpu=2)))
    lab.fail("create", 3)
    assert (await lab.outcome(await lab.replace("train-gpu-1"))).state == "failed"
    assert (lab.nodes, lab.node("train-gpu-1").status) == (gpu(1, 2), "running")

    assert has((await lab.succeeds(lab.replace("train-gpu-1"))).cause, "replaced", successors=gpu(4))
    assert lab.log[-2:] == [("create", "train-gpu-4"), ("destroy", "train-gpu-1")]


@in_lab
async def test_a_vanished_machine_is_made_good_but_not_on_the_providers_word_alone(lab):
    await lab.succeeds(lab.apply(document(gpu=2)))
    await lab.set_mode("cordon")
    await lab.wait(1)
    hidden = lab.made.pop("train-gpu-1")
    await lab.wait(90)
    lab.made["train-gpu-1"] = hidden
    assert len(lab.create_calls) == 2

    lab.lose("train-gpu-2")
    await lab.until(lambda: lab.nodes == gpu(1, 3) and lab.cluster.ready)
    assert lab.scheduler().names() == gpu(1, 3)


@in_lab
async def test_a_deletion_that_fails_its_checks_leaves_everything_as_it_was(lab):
    await lab.succeeds(lab.apply(document(gpu=2)))
    await lab.succeeds(lab.command(cordon.submit, orders.Cordon(nodes=gpu(1))))
    lab.fail("list")
    for cause in ("provider_silent", "still_runs"):
        outcome = await lab.outcome(await lab.delete())
        assert outcome.finished.clock - outcome.accepted.clock < 5
        assert (outcome.state, lab.cluster.status) == ("failed", "delete_failed")
        assert has(outcome.cause, cause)
        assert outcome.message in lab.cluster.status_message
        assert (lab.nodes, lab.scheduler().closed()) == (gpu(1, 2), set(gpu(1)))
        lab.mend()

    await lab.succeeds(lab.delete(destroy_workloads=True))
    assert (lab.made, lab.registry.managers) == ({}, {})


@in_lab
async def test_once_a_destroy_may_have_happened_the_cluster_stays_deleting_until_it_is_gone(lab):
    await lab.succeeds(lab.apply(document(cp=1, gpu=2)))
    lab.fail("destroy", node="train-gpu-3")
    deletion = await lab.delete(destroy_workloads=True)
    await lab.wait(200)
    assert (lab.cluster.status, lab.pool("gpu").status, lab.nodes) == ("deleting", "deleting", ["train-cp-1", *gpu(3)])
    assert has(lab.live(deletion).cause, "tearing_down", gone=1, total=3)
    with refused("too_late"):
        await lab.cancel(deletion)
    with refused("being_deleted"):
        await lab.scale("gpu", 4)

    lab.crash()
    await lab.wait(10)
    assert has(lab.live(deletion).cause, "tearing_down", gone=1, total=3)
    lab.mend()
    assert (await lab.outcome(deletion)).state == "succeeded"
    assert lab.log[-1] == ("destroy", "train-cp-1")
    assert len(await lab.events("machine.gone")) == 3

    await lab.succeeds(lab.apply(document(gpu=1)))
    assert list(lab.manager.cluster.nodes) == gpu(1)


@in_lab
async def test_a_machine_born_after_its_cluster_was_deleted_shows_once_the_name_is_applied_again(lab):
    await lab.succeeds(lab.apply(document(gpu=1)))
    await lab.succeeds(lab.delete(destroy_workloads=True))
    lab.bear("train-gpu-2", "gpu", unasked=True)

    await lab.succeeds(lab.apply(document(gpu=0)))
    await lab.until(lambda: lab.cluster.orphans == gpu(2))
    await lab.succeeds(lab.delete(destroy_workloads=True))
    assert lab.made == {}


async def test_an_adopted_machine_is_never_destroyed():
    async with VirtualController(adopted={NAME: {}}) as lab:
        lab.bear("theirs", "old")
        await lab.succeeds(lab.add_pool("gpu", 1))
        requests = [lab.scale("old", 0), lab.delete_pool("old"), lab.replace("theirs"), lab.delete()]
        for request, what in zip(requests, ("pool", "pool", "machine", "cluster"), strict=True):
            with refused(f"{what}_only_adopted"):
                await request
        await lab.succeeds(lab.delete_pool("gpu"))
        assert (lab.nodes, lab.cluster.orphans, lab.cluster.ready) == (["theirs"], [], True)


async def test_only_a_node_that_is_gone_can_be_forgotten():
    async with VirtualController(adopted={NAME: {}}) as lab:
        lab.scheduler().add("old", Listing())
        with refused("still_listed"):
            await lab.command(forget.submit, orders.NodeOrder(nodes=["old"]))
        await lab.scheduler().removal("old").perform()
        await lab.succeeds(lab.command(forget.submit, orders.NodeOrder(nodes=["old"])))
        lab.crash()
        await lab.wait(5)
        assert lab.cluster.billable == 0


@in_lab
async def test_node_hours_are_kept_by_pool_and_status_across_a_restart(lab):
    await lab.succeeds(lab.apply(document(gpu=3)))
    lab.agents["train-gpu-1"].fail()
    await lab.command(cordon.submit, orders.Cordon(nodes=gpu(2)))
    await lab.wait(100)
    lab.crash()
    await lab.wait(80)

    seconds = lab.manager.metering.read().seconds["gpu"]
    assert [seconds[status] for status in ("running", "not_ready", "cordoned")] == pytest.approx([180] * 3, abs=3)
    assert lab.manager.metering.billable() == {"gpu": {"running": 1, "not_ready": 1, "cordoned": 1}}
