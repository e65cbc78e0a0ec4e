"""A restart leaves the event loop to others."""

from dataclasses import replace
from unittest.mock import AsyncMock

import pytest

from nodeward_controller.fleet import problem_index
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.incidents.recorder import IncidentRecorder
from nodeward_controller.fleet.plans import PlanIndex
from nodeward_controller.fleet.problem_index import ProblemIndex
from nodeward_controller.fleet.usage import Metering
from nodeward_controller.manager.cluster_manager import ClusterManager
from tests.rigs.turns import Calls
from tests.rigs.virtual.cluster import VirtualCluster

virtual = pytest.mark.looptime


@virtual
async def test_a_restored_cluster_is_indexed_a_few_nodes_at_a_time(monkeypatch):
    async with VirtualCluster({"a": 300}, mode="observe") as rig:
        rig.agents["a299"].fail()
        await rig.wait(1.5)
    await (cluster := Cluster("prod", [rig.scheduler], rig.rules, {}, rig.store, rig.clock)).restore()
    looks = [Calls(monkeypatch, each, "_look_at") for each in (Metering, ProblemIndex, PlanIndex)]
    await (manager := ClusterManager(cluster, rig.store, None)).restore()
    assert [(each.total, each.most_in_a_turn) for each in looks] == [(300, 100)] * 3
    assert list(manager.metering.problem_index.affected) == ["a299"]


@virtual
async def test_what_a_restart_finds_of_a_storm_is_taken_up_a_few_nodes_at_a_time(monkeypatch):
    async with VirtualCluster({"a": 250}, mode="observe") as rig:
        for agent in rig.agents.values():
            agent.fail(fatal=True)
        await rig.wait(1.5)
    await (cluster := Cluster("prod", [rig.scheduler], rig.rules, {}, rig.store, rig.clock)).restore()
    cluster.incidents = rig.cluster.incidents
    incidents, dated = Calls(monkeypatch, IncidentRecorder, "_look_at"), Calls(monkeypatch, problem_index, "replace")
    await (manager := ClusterManager(cluster, rig.store, None)).restore()
    times = {(name, "check.failed"): rig.clock.wall() for name in cluster.nodes}
    rig.store.latest_event_times = AsyncMock(return_value=times)
    await manager.metering.problem_index.problems()
    assert [(each.total, each.most_in_a_turn) for each in (incidents, dated)] == [(250, 100)] * 2


@virtual
async def test_a_restart_reads_which_owners_were_told_a_few_incidents_at_a_time(monkeypatch):
    class Jobs(tuple):
        pass

    async with VirtualCluster({"a": 250}, mode="observe") as rig:
        for agent in rig.agents.values():
            agent.fail(fatal=True)
        await rig.wait(1.5)
    await (cluster := Cluster("prod", [rig.scheduler], rig.rules, {}, rig.store, rig.clock)).restore()
    cluster.incidents = {name: replace(each, jobs=Jobs()) for name, each in rig.cluster.incidents.items()}
    reads = Calls(monkeypatch, Jobs, "__iter__")
    await ClusterManager(cluster, rig.store, None).restore()
    assert (reads.total, reads.most_in_a_turn) == (250, 100)
