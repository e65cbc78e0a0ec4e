"""Watching and scaling a SunkCluster on the real API server, as the user `nodeward`."""

import asyncio
import contextlib

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from nodeward_controller.model.clusters.sunk import NodeGroup, SunkCluster
from nodeward_controller.model.errors import Refused
from nodeward_controller.schedulers.base import Outdated, SchedulerError
from nodeward_controller.schedulers.kubernetes.api import Api
from nodeward_controller.schedulers.kubernetes.config import KubernetesConfig, SunkConfig
from nodeward_controller.schedulers.kubernetes.sunk import SunkResource
from tests.rigs.sunk import Sunk, group
from tests.rigs.waiting import eventually_async


class Watcher:
    """`heard` has each list that was seen, and each problem."""

    def __init__(self, api, config):
        self.api = api
        self.resource = SunkResource(api, config)
        self.heard = []

    async def first(self):
        return (await eventually_async(lambda: self.heard))[0]

    async def until(self, holds):
        await eventually_async(lambda: self.heard and isinstance(self.heard[-1], list) and holds(self.heard[-1]))
        return self.heard[-1]


@contextlib.asynccontextmanager
async def watching(kubeconfig, **config):
    async with _api(kubeconfig) as api:
        watcher = Watcher(api, SunkConfig(**config))
        task = asyncio.create_task(watcher.resource.observe(watcher.heard.append, watcher.heard.append))
        try:
            yield watcher
        finally:
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task


@contextlib.asynccontextmanager
async def _api(kubeconfig):
    api = Api(KubernetesConfig(kubeconfig=kubeconfig))
    try:
        yield api
    finally:
        await api.close()


@pytest.fixture
def sunk(kubernetes):
    with Sunk(kubernetes) as sunk:
        yield sunk


async def test_a_cluster_is_followed_from_its_creation_to_its_deletion(kubernetes, sunk):
    sunk.grant(scaling=False)
    async with watching(kubernetes.nodeward_kubeconfig) as watcher:
        await watcher.until(lambda clusters: clusters == [])
        sunk.create(group("cpu", 2, "genoa", control_plane=True), group("gpu", 4, "h100"), ready=False)
        sunk.report("Bootstrapping", "0 of 6 nodes")
        groups = (NodeGroup("cpu", "genoa", 2, True), NodeGroup("gpu", "h100", 4, False))
        progress = "SunkCluster default/slurm is in progress: NodePoolsAvailable=False (Bootstrapping: 0 of 6 nodes)"
        await watcher.until(
            lambda seen: seen == [SunkCluster("default", "slurm", "8.0.0", groups, False, progress, None)]
        )
        sunk.report("Ready")
        await watcher.until(lambda seen: seen == [SunkCluster("default", "slurm", "8.0.0", groups, True, None, None)])
        sunk.report("Degraded", "a volume is lost", "VolumesAvailable")
        (ailing,) = await watcher.until(lambda seen: seen[0].trouble)
        assert ailing.ever_ready
        assert ailing.trouble.endswith("is in trouble: VolumesAvailable=False (Degraded: a volume is lost)")
        sunk.delete()
        await watcher.until(lambda clusters: clusters == [])


async def test_scaling_changes_one_count_however_the_list_has_changed(kubernetes, sunk):
    sunk.grant()
    sunk.create(group("a", 1), group("b", 2))
    async with watching(kubernetes.nodeward_kubeconfig, allow_scaling=True, namespace="default") as watcher:
        await watcher.until(bool)
        write, doomed = watcher.resource.scaling("b", 5), watcher.resource.scaling("a", 0)
        assert kubernetes.audit.writes() == []
        patch, edits = watcher.api.patch, [[group("b", 2) | {"unknown": "kept"}, group("c", 3)]]

        async def overtaken(*arguments):
            if edits:
                sunk.set_groups(*edits.pop())
            return await patch(*arguments)

        watcher.api.patch = overtaken
        await write.perform()
        with pytest.raises(Outdated, match="no longer has a node group a"):
            await doomed.perform()
        assert sunk.get()["spec"]["nodes"] == [group("b", 5) | {"unknown": "kept"}, group("c", 3)]
        assert [call.code for call in kubernetes.audit.writes()] == [409, 200]
        assert write.summary.fields == {"pool": "b", "count": 5, "resource": "default/slurm"}

        Sunk(kubernetes, name="twin").create(group("c", 1))
        await watcher.until(lambda clusters: len(clusters) == 2)
        with pytest.raises(SchedulerError, match="default/slurm, default/twin all have a group c"):
            watcher.resource.scaling("c", 1)
        with pytest.raises(SchedulerError, match="no SunkCluster has a node group named a"):
            watcher.resource.scaling("a", 1)
        with pytest.raises(Refused, match=r"spec\.nodes\[\]\.count"):
            SunkResource(watcher.api, SunkConfig()).scaling("b", 1)


async def test_only_a_kind_that_is_not_defined_counts_as_no_cluster(kubernetes):
    async def first_heard(kubeconfig=kubernetes.admin_kubeconfig):
        async with watching(kubeconfig) as watcher:
            return await watcher.first()

    sunk = Sunk(kubernetes)
    assert await first_heard() == await first_heard(kubernetes.nodeward_kubeconfig) == []
    with sunk:
        assert "deploy/rbac-sunk.yaml grants the right" in await first_heard(kubernetes.nodeward_kubeconfig)
    try:
        sunk.define(kind="NodeSet")
        assert await first_heard() == []
        sunk.define("v2")
        await eventually_async(lambda: "v2" in str(kubernetes.api("GET", "/apis/sunk.coreweave.com")))
        assert await first_heard() == "SunkClusters are defined in v2, and we can read only v1alpha1"
    finally:
        sunk.undefine()


async def test_the_404_of_a_proxy_is_a_failure(tmp_path):
    async def no_route(_):
        return web.Response(status=404, text="404 page not found")

    async with RawTestServer(no_route) as proxy:
        (tmp_path / "kubeconfig").write_text(
            "current-context: c\ncontexts: [{name: c, context: {cluster: c, user: u}}]\nusers: [{name: u, user: {}}]\n"
            f"clusters: [{{name: c, cluster: {{server: '{proxy.make_url('/')}'}}}}]"
        )
        async with watching(tmp_path / "kubeconfig") as watcher:
            assert await watcher.first() == "the API server answered 404: 404 page not found"
