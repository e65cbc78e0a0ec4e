"""Fault 24: the provider times out, but did the work. The rig checks each status at every instant."""

import pytest

from tests.rigs.causes import has
from tests.rigs.provider_controller import Lab
from tests.rigs.providers import Provider
from tests.rigs.virtual.controller import document, gpu, in_lab


@pytest.mark.looptime
@in_lab
async def test_a_create_that_timed_out_gives_one_machine(lab):
    lab.fail("create", 2, after=True)
    await lab.succeeds(lab.apply(document(gpu=1)))
    assert lab.log == [("create", "train-gpu-1")]


@pytest.mark.looptime
@in_lab
async def test_failed_waits_until_the_provider_lists_nothing(lab):
    lab.fail("create", after=True)
    lab.fail("destroy")
    creation = await lab.apply(document(gpu=2))
    await lab.wait(300)
    assert (lab.cluster.status, lab.cluster.billable, lab.nodes) == ("deploying", 2, gpu(1, 2))
    assert has(lab.live(creation).cause, "undoing")

    lab.mend()
    lab.fail("list")
    for node in lab.nodes:
        lab.lose(node)
    await lab.wait(60)
    assert lab.cluster.status == "deploying"

    lab.mend()
    assert (await lab.outcome(creation)).state == "failed"
    assert (lab.cluster.status, lab.cluster.billable) == ("failed", 0)


@pytest.mark.looptime
@in_lab
async def test_a_destroy_that_timed_out_is_never_delete_failed(lab):
    await lab.succeeds(lab.apply(document(gpu=2)))
    lab.fail("destroy", after=True)
    await lab.succeeds(lab.scale("gpu", 1))
    await lab.succeeds(lab.delete(destroy_workloads=True))
    assert "delete_failed" not in lab.statuses
    assert lab.made == {}


def test_a_machine_born_late_is_an_orphan_that_bills_until_the_cluster_is_deleted(tmp_path, broker):
    with Provider(tmp_path) as provider, Lab(tmp_path, broker, provider) as lab:
        provider.late("create")
        assert lab.apply(document(gpu=1)).returncode == 1
        lab.shows("clusters/train", quoting="the request timed out", status="failed", billable=0)

        provider.release()
        lab.shows("clusters/train", "orphans", status="warning", billable=1, orphans=gpu(1))
        assert ["gpu", "orphan", "1"] in [line.split()[:3] for line in lab.cli("billing").stdout.splitlines()]

        assert lab.cli("cluster", "delete", "train", "--yes", user="root").returncode == 0
        assert provider.machines() == []
