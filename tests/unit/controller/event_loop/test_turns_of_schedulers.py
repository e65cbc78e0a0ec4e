"""Reading a scheduler's or a provider's list leaves the event loop to others."""

import asyncio
import contextlib
import json
import threading
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from nodeward_common import hostlist
from nodeward_common.api.orders import DrainOptions
from nodeward_controller import bulk, turns
from nodeward_controller.clock import Clock
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.model.nodes.observations import Listing
from nodeward_controller.model.policy.rules import Rules
from nodeward_controller.providers import command as exec_provider
from nodeward_controller.providers import programs
from nodeward_controller.schedulers.kubernetes import pending, pod_watches
from nodeward_controller.schedulers.kubernetes.api import ApiError
from nodeward_controller.schedulers.kubernetes.config import KubernetesConfig
from nodeward_controller.schedulers.kubernetes.informer import Informer
from nodeward_controller.schedulers.kubernetes.nodes import KubeNode
from nodeward_controller.schedulers.kubernetes.pods import DisruptionBudget, Pod, SlurmPods
from nodeward_controller.schedulers.kubernetes.scheduler import KubernetesScheduler
from nodeward_controller.schedulers.slurm import commands, replies, states
from nodeward_controller.schedulers.slurm.client import PendingJob, SlurmJob, SlurmNode
from nodeward_controller.schedulers.slurm.commands import CommandClient
from nodeward_controller.schedulers.slurm.config import PodsConfig, SlurmConfig
from nodeward_controller.schedulers.slurm.hosted import HostedSlurmScheduler
from nodeward_controller.schedulers.slurm.scheduler import SlurmScheduler
from tests.rigs.turns import Calls, Freed, threads_of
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
        self.pods, self.budgets, self.ping = {}, {}, AsyncMock()
        self.between_pages = AsyncMock()

    async def get(self, path, params):
        kinds = {"nodes": self.nodes, "pods": self.pods, "poddisruptionbudgets": self.budgets}
        items, start = list(kinds[path.rpartition("/")[2]].values()), int(params.get("continue", 0))
        if start:
            await self.between_pages()
        end = start + int(params.get("limit", len(items)))
        more = {"continue": str(end)} if end < len(items) else {}
        return {"items": items[start:end], "metadata": {"resourceVersion": "1", **more}}

    async def list_unpaged(self, _path, _params):
        return list(self.pods.values())

    def set_pod(self, name, node, namespace="ml", **status):
        metadata = {"name": name, "namespace": namespace, "uid": name, "resourceVersion": "1"}
        metadata["ownerReferences"] = [
            {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "controller": True}
        ]
        self.pods[name] = {"metadata": metadata, "spec": {"nodeName": node, "containers": []}, "status": status}

    @contextlib.asynccontextmanager
    async def watch(self, _path, _params):
        await asyncio.sleep(10)
        raise ApiError(410, {})
        yield


@contextlib.asynccontextmanager
async def watched(api):
    scheduler = KubernetesScheduler(api, KubernetesConfig(), SlurmPods(), clock := Clock())
    cluster = Cluster("prod", [scheduler], Rules(), {}, _Store(), clock)
    observing = asyncio.create_task(scheduler.observe(cluster))
    await cluster.all_read.wait()
    yield cluster, scheduler
    observing.cancel()


def closed_in_kubernetes(cluster):
    return {name for name, node in cluster.nodes.items() if node.listings and node.listings["kubernetes"].closed}


@virtual
async def test_what_an_expired_watch_missed_is_told_in_turns_and_as_soon_as_a_plan_can_rest_on_it(monkeypatch):
    async def compare():
        planned_on = {name for name in cluster.nodes if scheduler.is_closed(name)}
        compared.append((len(planned_on), planned_on == closed_in_kubernetes(cluster)))

    listings, compared = Calls(monkeypatch, KubeNode, "listing"), []
    async with watched(api := ApiServer()) as (cluster, scheduler):
        api.between_pages = compare
        del api.nodes["n999"]
        for node in api.nodes.values():
            node["spec"] = {"unschedulable": True}  # with the same version, as after a restore of etcd
        await asyncio.sleep(15)
        assert (closed_in_kubernetes(cluster), cluster.nodes["n999"].listings) == (api.nodes.keys(), {})
    assert (compared, listings.most_in_a_turn) == ([(500, True)], 100)


@virtual
async def test_a_page_of_a_list_does_not_undo_a_write_that_is_newer():
    async def cordon():
        newer = {"metadata": api.nodes["n999"]["metadata"] | {"resourceVersion": "2"}, "spec": {"unschedulable": True}}
        api.patch = AsyncMock(return_value=newer)
        await scheduler._patch("n999", {})

    async with watched(api := ApiServer()) as (cluster, scheduler):
        api.between_pages = cordon
        await asyncio.sleep(15)
        assert closed_in_kubernetes(cluster) == {"n999"}


@contextlib.asynccontextmanager
async def followed(scheduler, nodes):
    """Gives the names of the workloads that each node's drain has seen, each time."""

    async def follow(node):
        async for workloads in scheduler.follow(node, DrainOptions()):
            seen[node].append([each.name for each in workloads])

    seen = {node: [] for node in nodes}
    drains = [asyncio.create_task(follow(node)) for node in nodes]
    await asyncio.sleep(1)
    yield seen
    for drain in drains:
        drain.cancel()
    await asyncio.sleep(1)


@pytest.fixture
def one_shared_watch(monkeypatch):
    monkeypatch.setattr(pod_watches, "_MOST_WATCHED_SINGLY", 0)


@virtual
async def test_the_pods_of_a_whole_cluster_are_taken_in_and_let_go_in_turns(monkeypatch, one_shared_watch):
    monkeypatch.setattr(turns, "_WOKEN_AT_ONCE", 100)
    api, freed, parse = ApiServer(), Freed(monkeypatch), Pod.parse
    for number in range(3 * FLEET):
        api.set_pod(f"p{number}", "busy")
    api.set_pod("web", "n7")
    monkeypatch.setattr(Pod, "parse", lambda raw: replace(parse(raw), labels=freed.watch(Counter())))
    parsed, looks = Calls(monkeypatch, Pod, "parse"), Calls(monkeypatch, Informer, "under")
    async with watched(api) as (_, scheduler), followed(scheduler, api.nodes) as seen:
        assert seen["n7"][-1] == ["ml/web"]
    assert (parsed.most_in_a_turn, freed.calls.total, freed.calls.most_in_a_turn) == (100, 3 * FLEET + 1, 1000)
    assert looks.most_in_a_turn <= 2 * FLEET // 10


@virtual
async def test_half_a_list_of_pods_never_shows_a_drain_a_node_that_is_empty(one_shared_watch):
    async def look():
        scheduler._pod_watches.wake("n0")
        await asyncio.sleep(1)

    api = ApiServer()
    api.set_pod("first", "n0")
    async with watched(api) as (_, scheduler), followed(scheduler, ["n0"]) as seen:
        api.set_pod("first", "n1")
        for number in range(500):
            api.set_pod(f"p{number}", "n1")
        api.set_pod("last", "n0")
        api.between_pages = look
        await asyncio.sleep(15)
    assert set(map(tuple, seen["n0"])) == {("ml/first",), ("ml/last",)}


@virtual
async def test_slurm_in_pods_is_never_assigned_to_machines_by_half_a_list():
    async def assign():
        assigned.append(asyncio.create_task(scheduler._assign([])))
        await asyncio.sleep(1)

    api, assigned = ApiServer(), []
    scheduler = HostedSlurmScheduler(Slurm(), SlurmConfig(), PodsConfig(selector="app=slurmd"), api, None, Clock())
    api.between_pages = assign
    for first, last in (("m0", "m1"), ("m2", "m0")):
        for number, machine in enumerate([first, *["other"] * 500, last]):
            api.set_pod(f"slurmd-{number}", machine)
        await scheduler._pods.load()
        assert set(await assigned.pop()) == {first, "other", last}


@virtual
async def test_a_node_that_is_read_again_is_told_although_the_list_that_brought_it_is_not_over():
    async def reread():
        api.get = AsyncMock(return_value=api.nodes["n0"])
        await scheduler.reread("n0")
        del api.get
        told.append(closed_in_kubernetes(cluster))

    async with watched(api := ApiServer()) as (cluster, scheduler):
        told, scheduler._nodes.synced = [], False  # as after an outage
        api.nodes["n0"]["spec"], api.between_pages = {"unschedulable": True}, reread
        await asyncio.sleep(15)
    assert told == [{"n0"}]


@virtual
async def test_a_pod_is_compared_only_with_the_budgets_of_its_namespace(monkeypatch):
    api, compared = ApiServer(), Calls(monkeypatch, DisruptionBudget, "covers")
    api.set_pod("web", "n0", namespace="team7", phase="Running")
    for number in range(FLEET):
        metadata = {"name": "all", "namespace": f"team{number}", "resourceVersion": "1"}
        api.budgets[number] = {"metadata": metadata, "spec": {"selector": {}}, "status": {"disruptionsAllowed": 0}}
    async with watched(api) as (_, scheduler):
        (workload,) = await scheduler.workloads("n0", DrainOptions())
    assert (workload.disruptions_allowed, compared.total) == (0, 1)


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


@virtual
async def test_each_of_many_drains_in_slurm_looks_only_at_its_own_jobs_and_they_wake_in_turns(monkeypatch):
    monkeypatch.setattr(turns, "_WOKEN_AT_ONCE", 100)
    slurm, looked_at, workloads = Slurm(), [], states.workloads
    jobs = [SlurmJob(i, "train", "al", "RUNNING", frozenset({f"n{i}"}), None, None, True) for i in range(FLEET)]
    slurm.jobs = AsyncMock(return_value=jobs)
    monkeypatch.setattr(
        states, "workloads", lambda n, its, **how: looked_at.append(len(its)) or workloads(n, its, **how)
    )
    async with polled(slurm) as (_, scheduler), followed(scheduler, slurm.shown) as seen:
        woken = Calls(monkeypatch, SlurmScheduler, "workloads")
        await asyncio.sleep(2)
    assert (seen["n7"][:2], set(looked_at), woken.most_in_a_turn) == ([["7"], ["7"]], {1}, 100)


@virtual
async def test_slurms_queue_is_compared_with_many_nodes_in_turns(monkeypatch):
    monkeypatch.setattr(turns, "_TURN", 5)
    slurm, compared = Slurm(), Calls(monkeypatch, PendingJob, "could_use")
    slurm.shown["n7"] = replace(slurm.shown["n7"], partitions=("gpu",))
    slurm.pending_jobs = AsyncMock(return_value=[PendingJob(i, {"gpu"}, set(), set()) for i in range(4)])
    async with polled(slurm) as (_, scheduler):
        assert (await scheduler.pending_work(slurm.shown), compared.most_in_a_turn) == ({"n7": "job 0"}, 4 * 5)


@virtual
async def test_pending_pods_are_compared_with_many_nodes_in_turns(monkeypatch):
    monkeypatch.setattr(turns, "_TURN", 5)
    api, compared = ApiServer(), Calls(monkeypatch, pending, "could_use")
    api.nodes["n7"]["metadata"]["labels"] = {"gpu": "h100"}
    for name in "abcd":
        api.set_pod(name, None)
        api.pods[name]["spec"]["nodeSelector"] = {"gpu": "h100"}
    async with watched(api) as (_, scheduler):
        assert (await scheduler.pending_work(api.nodes), compared.most_in_a_turn) == ({"n7": "pod ml/a"}, 4 * 5)


async def test_slurms_hostlists_are_expanded_and_made_off_the_event_loop(monkeypatch):
    async def run(_lane, *command):
        if "topology" in command:
            return "SwitchName=leaf Level=0 LinkSpeed=1 Nodes=n[1-100]"
        if "reservations" in command:
            return "ReservationName=plan StartTime=1 EndTime=2 Duration=1 Nodes=n[1-100] NodeCnt=100 Flags=MAINT"
        return json.dumps({"errors": [], "jobs": []})

    monkeypatch.setattr(commands._Lane, "run", run)
    expanded, compressed = threads_of(monkeypatch, hostlist, "expand"), threads_of(monkeypatch, hostlist, "compress")
    client = CommandClient(None)
    client._release = (24, 11)
    leaves, (reservation,) = await client.topology(), await client.reservations()
    assert (len(leaves), len(reservation.nodes), await client.jobs(reservation.nodes)) == (100, 100, [])
    assert (expanded, compressed) == ([True, True], [True])


@virtual
async def test_deletions_from_slurm_share_a_read_and_keep_no_drain_waiting(monkeypatch):
    async def run(lane, *command):
        async with lane._turn:
            await asyncio.sleep(1)
            ran.append(command[1])

    ran, dynamic = [], [replace(each, flags=frozenset({"DYNAMIC_NORM"})) for each in Slurm().shown.values()]
    monkeypatch.setattr(commands._Lane, "run", run)
    monkeypatch.setattr(CommandClient, "_read_nodes", reads := AsyncMock(return_value=dynamic))
    client = CommandClient(None)
    deletions = asyncio.gather(*(client.delete(f"n{number}") for number in range(10)))
    await asyncio.sleep(0.5)
    await client.update(["n99"], "DRAIN", "fatal")
    await deletions
    assert (ran, reads.await_count) == (["delete", "update", *["delete"] * 9], 1)
