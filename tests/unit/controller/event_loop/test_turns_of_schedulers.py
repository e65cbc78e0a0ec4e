"""Reading a scheduler's or a provider's list leaves the event loop to others."""

import asyncio
import contextlib
import json
import threading
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from nodeward_common import hostlist
from nodeward_controller import bulk
from nodeward_controller.clock import Clock
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.model.nodes.observations import Listing
from nodeward_controller.model.policy.rules import Rules
from nodeward_controller.providers import command as exec_provider
from nodeward_controller.providers import programs
from nodeward_controller.schedulers.kubernetes.api import ApiError
from nodeward_controller.schedulers.kubernetes.config import KubernetesConfig
from nodeward_controller.schedulers.kubernetes.nodes import KubeNode
from nodeward_controller.schedulers.kubernetes.scheduler import KubernetesScheduler
from nodeward_controller.schedulers.slurm import replies, states
from nodeward_controller.schedulers.slurm.client import SlurmNode
from nodeward_controller.schedulers.slurm.commands import CommandClient
from nodeward_controller.schedulers.slurm.config import SlurmConfig
from nodeward_controller.schedulers.slurm.scheduler import SlurmScheduler
from tests.rigs.turns import Calls, threads_of
from tests.rigs.virtual.cluster import VirtualCluster, _Store

FLEET = 1000
virtual = pytest.mark.looptime


class Slurm:
    def __init__(self):
        self.shown = {f"n{i}": SlurmNode(f"n{i}", "IDLE", frozenset(), "", (), "", 0) for i in range(FLEET)}

    def drain(self, *names):
        for name in names:
            self.shown[name] = replace(self.shown[name], flags=frozenset({"DRAIN"}), reason="fan")

    async def nodes(self):
        return list(self.shown.values())

    async def some_nodes(self, names):
        return [self.shown[name] for name in names]

    async def topology(self):
        return {}


@contextlib.asynccontextmanager
async def polled(slurm):
    scheduler = SlurmScheduler(slurm, SlurmConfig(), clock := Clock())
    cluster = Cluster("prod", [scheduler], Rules(), {}, _Store(), clock)
    polling = asyncio.create_task(scheduler.observe(cluster))
    await cluster.all_read.wait()
    yield cluster, scheduler
    polling.cancel()


def closed(cluster):
    return {name for name, node in cluster.nodes.items() if node.listings and node.listings["slurm"].closed}


@virtual
async def test_slurms_poll_takes_in_a_fleet_that_appears_changes_and_goes_a_few_nodes_at_a_time(monkeypatch):
    listings, changes = Calls(monkeypatch, states, "listing"), Calls(monkeypatch, Cluster, "changed")
    async with polled(slurm := Slurm()) as (cluster, _):
        assert (len(cluster.nodes), changes.total) == (FLEET, FLEET)
        slurm.shown["n0"] = replace(slurm.shown["n0"], base="ALLOCATED")
        await asyncio.sleep(5)
        assert changes.total == FLEET  # a job that starts is no news
        slurm.drain(*slurm.shown)
        await asyncio.sleep(3)
        assert len(closed(cluster)) == FLEET
        slurm.shown.clear()
        await asyncio.sleep(3)
        assert not any(node.listings for node in cluster.nodes.values())
    assert (changes.total, changes.most_in_a_turn <= 200, listings.most_in_a_turn <= 300) == (3 * FLEET, True, True)


@virtual
async def test_a_node_that_is_read_again_while_a_poll_is_taken_in_keeps_the_newer_state():
    async with polled(slurm := Slurm()) as (cluster, scheduler):
        slurm.drain("n0")
        first_is_in = asyncio.Event()
        cluster.listeners.append(lambda _node: first_is_in.set())
        await first_is_in.wait()
        slurm.drain("n999")
        await scheduler.reread("n999")
        await asyncio.sleep(0.1)
        assert closed(cluster) == {"n0", "n999"}


@virtual
async def test_a_read_of_all_nodes_for_another_purpose_puts_the_next_poll_off():
    async def slowly():
        began.append(round(clock() - start, 1))
        await asyncio.sleep(1)
        return list(slurm.shown.values())

    async with polled(slurm := Slurm()) as (_, scheduler):
        began, clock, slurm.nodes = [], asyncio.get_running_loop().time, slowly
        start = clock()
        await asyncio.sleep(1.5)
        await scheduler.reread("unlisted")
        await asyncio.sleep(6)
    assert began == [1.5, 4.5, 7.5]


async def test_slurms_list_of_nodes_is_parsed_off_the_event_loop(monkeypatch):
    async def run(_lane, *command):
        nodes = [{"name": "n1", "state": ["IDLE"], "reason": "", "energy": {"average_watts": 0}}]
        return "slurm 24.11.5" if "--version" in command else json.dumps({"errors": [], "nodes": nodes})

    threads, parse = [], replies.parse_nodes
    monkeypatch.setattr("nodeward_controller.schedulers.slurm.commands._Lane.run", run)
    monkeypatch.setattr(replies, "parse_nodes", lambda text: threads.append(threading.get_ident()) or parse(text))
    assert [node.name for node in await CommandClient(None).nodes()] == ["n1"]
    assert len(threads) == 1
    assert threading.get_ident() not in threads


@virtual
async def test_a_change_during_a_complete_read_is_not_undone_by_it():
    async with VirtualCluster({"a": 300}) as rig:
        scheduler = rig.scheduler
        reading = asyncio.create_task(rig.cluster.listed(scheduler.name, scheduler._nodes, scheduler._listing_of))
        await asyncio.sleep(0)
        scheduler.add("new", Listing(pool="a"))
        scheduler.unlist("a299")
        assert not reading.done()
        await reading
        assert [bool(rig.cluster.node(name).listings) for name in ("new", "a299")] == [True, False]


class ApiServer:
    """Its watches show nothing until they expire, so each change comes with a list."""

    def __init__(self):
        self.nodes = {
            f"n{i}": {"metadata": {"name": f"n{i}", "uid": str(i), "resourceVersion": "1"}} for i in range(FLEET)
        }
        self.ping = AsyncMock()

    async def get(self, _path, _params):
        return {"items": list(self.nodes.values()), "metadata": {"resourceVersion": "1"}}

    @contextlib.asynccontextmanager
    async def watch(self, _path, _params):
        await asyncio.sleep(10)
        raise ApiError(410, {})
        yield


@virtual
async def test_kubernetes_list_is_taken_in_turns_but_what_an_expired_watch_missed_comes_first(monkeypatch):
    listings, api = Calls(monkeypatch, KubeNode, "listing"), ApiServer()
    scheduler = KubernetesScheduler(api, KubernetesConfig(), None, clock := Clock())
    cluster, news = Cluster("prod", [scheduler], Rules(), {}, _Store(), clock), []
    observing = asyncio.create_task(scheduler.observe(cluster))
    await cluster.all_read.wait()
    cluster.listeners.append(lambda node: news.append((node.name, listings.total - FLEET)))
    del api.nodes["n998"]
    api.nodes["n999"] = {
        "metadata": {"name": "n999", "uid": "999", "resourceVersion": "2"},
        "spec": {"unschedulable": True},
    }
    await asyncio.sleep(15)
    observing.cancel()
    assert (news, listings.most_in_a_turn) == ([("n998", 0), ("n999", 1)], 100)


async def test_a_providers_list_is_parsed_off_the_event_loop_which_runs_between_its_machines(monkeypatch):
    listed = [{"id": i, "node": f"n{i}", "pool": "a"} for i in range(3)]
    monkeypatch.setattr(programs, "run", AsyncMock(return_value=json.dumps({"machines": listed})))
    pauses = threads_of(monkeypatch, bulk, "_as_it_is")
    config = exec_provider.ExecConfig(kind="exec", command=["provider"])
    machines = await exec_provider.ExecProvider(config).machines("prod")
    assert ([each.node for each in machines], pauses) == (["n0", "n1", "n2"], [True] * 4)


@virtual
async def test_the_nodes_of_a_reservation_are_named_off_the_event_loop(monkeypatch):
    named = threads_of(monkeypatch, hostlist, "compress")
    async with polled(slurm := Slurm()) as (_, scheduler):
        write = await scheduler.reservation("plan", SimpleNamespace(nodes=frozenset(slurm.shown)), exists=True)
    assert ("n[0-999]" in str(write.summary), named) == (True, [True])
