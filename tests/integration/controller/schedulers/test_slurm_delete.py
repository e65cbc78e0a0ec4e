"""Deleting a node from Slurm."""

import pytest

from nodeward_controller.schedulers.slurm.access import SlurmAccess
from nodeward_controller.schedulers.slurm.client import SlurmError
from nodeward_controller.schedulers.slurm.factory import connect
from tests.rigs.slurm_releases import in_every_way, on_oldest_slurm
from tests.rigs.waiting import eventually


@in_every_way
async def test_slurm_deletes_only_a_dynamic_node_that_no_job_uses(slurm, slurm_way):
    client = connect(SlurmAccess(**slurm.access(slurm_way)))
    slurmd, _ = slurm.join("pod-0")
    eventually(lambda: slurm.state("pod-0") == {"IDLE", "DYNAMIC_NORM"})
    job = slurm.run_job("pod-0")
    for name, why in (("pod-0", "nodes are busy"), ("n1", "it is not a dynamic node")):
        with pytest.raises(SlurmError, match=f"cannot delete {name} from Slurm: .*{why}"):
            await client.delete(name)
    slurm.run("scancel", str(job))
    eventually(lambda: not slurm.squeue())
    slurmd.kill()

    for name in ("ALL", "pod-[0-1]"):
        await client.delete(name)
    assert len(await client.nodes()) == 4
    await client.delete("pod-0")
    await client.delete("pod-0")
    assert [node.name for node in await client.nodes()] == ["n1", "n2", "n3"]
    await client.close()


@on_oldest_slurm
async def test_a_slurmrestd_that_cannot_write_says_so(slurm):
    slurm.add_dynamic_node("pod-0")
    rest = connect(SlurmAccess(**slurm.access("rest")))
    with pytest.raises(SlurmError, match=r"cannot delete pod-0 from Slurm: slurmrestd's v0\.0\.38 can only read"):
        await rest.delete("pod-0")
    await rest.close()
