"""Orders about hundreds of nodes, and what is known of a fleet straight after a restart."""

import asyncio
import itertools
from dataclasses import replace

import pytest

from nodeward_common.api import orders
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.manager.cluster_manager import ClusterManager
from nodeward_controller.model.nodes.racks import Racks
from nodeward_controller.operations import gpu_watch
from nodeward_controller.operations.workflows import cordon
from tests.rigs.virtual.cluster import VirtualCluster
from tests.rigs.virtual.fleet import VirtualFleet

pytestmark = pytest.mark.looptime


async def test_the_nodes_of_a_large_cordon_end_in_few_transactions():
    async with VirtualCluster({"a": 600}) as rig:
        plan, commit, delays, endings = rig.scheduler.plan, rig.store.commit, itertools.count(), []

        def each_at_its_own_time(node, desired):
            async def perform():
                await asyncio.sleep(0.005 + next(delays) % 16 / 1e4)
                await planned.write.perform()

            planned = plan(node, desired)
            return replace(planned, write=planned.write and replace(planned.write, perform=perform))

        async def counted(changes, **options):
            endings.append(sum(each.state.finished for each in changes.operations.values()))
            await commit(changes, **options)

        rig.scheduler.plan, rig.store.commit = each_at_its_own_time, counted
        order = await rig.command(cordon.submit, orders.Cordon(pool="a"))
        await rig.wait(1)
        assert rig.store.saved.operations[order.id].progress.done == 600
        assert len(rig.scheduler.closed()) == 600
        assert len(list(filter(None, endings))) < 150


async def test_nodes_that_were_ailing_before_a_restart_are_in_their_configured_racks_at_once():
    async with VirtualCluster({"a": 2}, mode="observe") as rig:
        rig.agents["a0"].fail()
        await rig.wait(2)
    cluster = Cluster("prod", [rig.scheduler], rig.rules, {}, rig.store, rig.clock)
    cluster.racks = Racks(configured={"a0": "r1"})
    await cluster.restore()
    manager = ClusterManager(cluster, rig.store, None)
    await manager.restore()
    assert manager.metering.problem_index.affected["a0"].rack == "r1"


async def test_gpus_are_recorded_after_a_fleet_has_started_even_if_the_first_few_came_early(monkeypatch):
    async def slowly(_watch, had):
        recorded.extend(had)
        await asyncio.sleep(1)

    recorded = []
    monkeypatch.setattr(gpu_watch, "_AT_ONCE", 2)
    monkeypatch.setattr(gpu_watch, "_GATHER_FOR", 1.2)
    monkeypatch.setattr(gpu_watch.GpuWatch, "_record", slowly)
    async with VirtualFleet(0) as fleet:
        for number, newcomers in enumerate([1, *[5] * 10]):
            for each in range(newcomers):
                fleet.bear(f"n{number}-{each}", "gpu", unasked=True)
            await fleet.wait(0.6)
        assert recorded == ["n0-0"]
        await fleet.wait(40)
        assert sorted(recorded) == fleet.nodes


async def test_under_steady_churn_the_node_that_has_waited_longest_has_its_gpus_recorded_first(monkeypatch):
    async def slowly(_watch, had):
        recorded.extend(had)
        await asyncio.sleep(1)

    recorded, names = [], [f"n{number}" for number in range(20)]
    monkeypatch.setattr(gpu_watch, "_AT_ONCE", 2)
    monkeypatch.setattr(gpu_watch.GpuWatch, "_record", slowly)
    async with VirtualFleet(0) as fleet:
        for name in names:
            fleet.bear(name, "gpu", unasked=True)
            await fleet.wait(0.4)
        await fleet.wait(40)
        assert recorded == names
