"""Deleting a node from Slurm. The slurmrestd of 22.05 cannot write, so a stand-in plays a later one."""

import json

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from nodeward_controller.schedulers.slurm.access import SlurmAccess
from nodeward_controller.schedulers.slurm.client import SlurmError
from nodeward_controller.schedulers.slurm.factory import connect
from tests.rigs import REPOSITORY
from tests.rigs.waiting import eventually

RECORDED = REPOSITORY / "tests/data/slurm"


async def test_slurm_deletes_only_a_dynamic_node_that_no_job_uses(slurm):
    client = connect(SlurmAccess(conf=slurm.conf))
    slurmd, _ = slurm.join("pod-0")
    eventually(lambda: slurm.state("pod-0") == {"IDLE", "DYNAMIC_NORM"})
    job = slurm.run_job("pod-0")
    for name, why in (("pod-0", "nodes are busy"), ("n1", "it is not a dynamic node")):
        with pytest.raises(SlurmError, match=f"cannot delete {name} from Slurm: .*{why}"):
            await client.delete(name)
    rest = connect(SlurmAccess(rest_url=slurm.rest_url, user=slurm.user, token_file=slurm.token_file))
    with pytest.raises(SlurmError, match=r"cannot delete pod-0 from Slurm: slurmrestd's v0\.0\.38 can only read"):
        await rest.delete("pod-0")
    await rest.close()
    slurm.run("scancel", str(job))
    eventually(lambda: not slurm.squeue())
    slurmd.kill()

    for name in ("ALL", "pod-[0-1]"):
        await client.delete(name)
    assert len(await client.nodes()) == 4
    await client.delete("pod-0")
    await client.delete("pod-0")
    assert [node.name for node in await client.nodes()] == ["n1", "n2", "n3"]


async def test_a_later_slurmrestd_is_asked_to_delete_just_that_node(tmp_path):
    listing = json.loads((RECORDED / "v0.0.44-nodes.json").read_text())
    listing["nodes"][1]["state"].append("DYNAMIC_NORM")
    replies, deleted = ["v0.0.44-updated", "update-refused"], []

    async def handle(request):
        if request.method == "GET":
            return web.json_response(listing)
        deleted.append((request.method, request.path))
        return web.Response(body=(RECORDED / f"{replies.pop(0)}.json").read_bytes())

    (tmp_path / "token").write_text("a.b.c")
    async with RawTestServer(handle) as server:
        client = connect(SlurmAccess(rest_url=str(server.make_url("/")), user="slurm", token_file=tmp_path / "token"))
        await client.delete("n2")
        for name in ("n1", "n2"):
            with pytest.raises(SlurmError, match=f"cannot delete {name} from Slurm"):
                await client.delete(name)
        await client.close()
    assert deleted == [("DELETE", "/slurm/v0.0.44/node/n2")] * 2
