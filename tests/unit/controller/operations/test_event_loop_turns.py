"""Work on a whole fleet leaves the event loop to others. These count the work in one turn of it, and time nothing."""

import asyncio
import contextlib
import json
import threading
import weakref
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from nodeward_common import hostlist
from nodeward_common.api import orders
from nodeward_common.api.resources import NodePreview, Preview
from nodeward_controller import bulk, queues
from nodeward_controller.clock import Clock
from nodeward_controller.fleet import problem_index
from nodeward_controller.fleet.applier import Applier
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.fleet.gate import Gate
from nodeward_controller.fleet.incidents.recorder import IncidentRecorder
from nodeward_controller.fleet.plans import PlanIndex
from nodeward_controller.fleet.problem_index import ProblemIndex
from nodeward_controller.fleet.usage import Metering
from nodeward_controller.manager.cluster_manager import ClusterManager
from nodeward_controller.model.errors import NotFound, Refused
from nodeward_controller.model.gate import Request, Verb
from nodeward_controller.model.history import handover
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.intent import ClusterIntent
from nodeward_controller.model.nodes import problems
from nodeward_controller.model.nodes.observations import Listing
from nodeward_controller.model.policy import budgets
from nodeward_controller.model.policy.rules import Rules
from nodeward_controller.model.reasons import quoted
from nodeward_controller.operations import automation, controls
from nodeward_controller.operations.context import OperationContext
from nodeward_controller.operations.workflows import cordon, drain, planned_drain, uncordon
from nodeward_controller.operations.workflows.repair import escalation
from nodeward_controller.operations.workflows.repair import workflow as repair
from nodeward_controller.operations.workflows.roll import rollout, survey
from nodeward_controller.operations.workflows.roll import workflow as roll
from nodeward_controller.operations.workflows.test import holds, judging, outcome, rounds
from nodeward_controller.providers import command as exec_provider
from nodeward_controller.providers import programs
from nodeward_controller.schedulers.base import Write
from nodeward_controller.schedulers.kubernetes.api import ApiError
from nodeward_controller.schedulers.kubernetes.config import KubernetesConfig
from nodeward_controller.schedulers.kubernetes.nodes import KubeNode
from nodeward_controller.schedulers.kubernetes.scheduler import KubernetesScheduler
from nodeward_controller.schedulers.slurm import replies, states
from nodeward_controller.schedulers.slurm.client import SlurmNode
from nodeward_controller.schedulers.slurm.commands import CommandClient
from nodeward_controller.schedulers.slurm.config import SlurmConfig
from nodeward_controller.schedulers.slurm.scheduler import SlurmScheduler
from nodeward_controller.store import changes
from nodeward_controller.web import aiming, views
from nodeward_controller.web.auth import Caller, Role
from nodeward_controller.web.replies import as_json
from nodeward_controller.web.routes.handover import HandoverQuery, get_handover
from nodeward_controller.web.routing import Call
from tests.rigs.causes import has
from tests.rigs.virtual.active_tests import FleetWithTests
from tests.rigs.virtual.cluster import VirtualCluster, _Store
from tests.rigs.virtual.fleet import NAME, VirtualFleet

FLEET = 1000
virtual = pytest.mark.looptime


class Calls:
    """How often a function is called: in all, and at most within one turn of the event loop."""

    def __init__(self, monkeypatch, owner, name):
        self.total = self.most_in_a_turn = self._in_this_turn = 0
        function = getattr(owner, name)

        def counted(*arguments, **keywords):
            if not self._in_this_turn:
                asyncio.get_running_loop().call_soon(setattr, self, "_in_this_turn", 0)
            self.total += 1
            self._in_this_turn += 1
            self.most_in_a_turn = max(self.most_in_a_turn, self._in_this_turn)
            return function(*arguments, **keywords)

        monkeypatch.setattr(owner, name, counted)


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


@virtual
async def test_a_large_order_counts_at_once_and_its_nodes_are_judged_in_turns(monkeypatch):
    async with VirtualCluster({"a": 600}) as rig:
        judged, held_at_first_news = Calls(monkeypatch, Cluster, "_judge"), []
        nodes = rig.cluster.nodes.values()

        def count_holds(_node):
            held_at_first_news.append(held_at_first_news or sum(bool(node.intent.holds) for node in nodes))

        rig.cluster.listeners.append(count_holds)
        await rig.manager.editor.edit(lambda draft: cordon.submit(draft, orders.Cordon(pool="a"), "alice"))
        assert (held_at_first_news[0], rig.cluster.pools["a"].counts["cordoned"]) == (600, 600)
        assert judged.most_in_a_turn <= 250


ORDERS = {
    "cordon": (cordon.submit, orders.Cordon(pool="a")),
    "drain": (drain.submit, orders.Drain(pool="a")),
    "planned drain": (planned_drain.submit, orders.Drain(pool="a", at="24h")),
    "uncordon": (uncordon.submit, orders.Uncordon(pool="a", hold="rma")),
    "repair": (repair.submit, orders.Repair(pool="a")),
    "roll": (roll.submit, orders.Roll(pool="a", command="true")),
}


@virtual
@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize("verb", ORDERS)
async def test_a_large_order_and_its_dry_run_are_drafted_a_few_nodes_at_a_time(monkeypatch, verb, dry_run):
    monkeypatch.setattr(queues, "_TURN", 5)
    command, order = ORDERS[verb]
    async with VirtualCluster({"a": 120}, mode="observe") as rig:
        await rig.command(cordon.submit, orders.Cordon(pool="a", hold="rma"))
        looks, order = Calls(monkeypatch, Draft, "intent"), order.model_copy(update={"dry_run": dry_run})
        outcome = await rig.manager.submit(lambda draft: command(draft, order, "alice"), order)
        assert (len(outcome.nodes), looks.total >= 120, looks.most_in_a_turn < 120) == (120, True, True)


@virtual
async def test_the_parts_of_a_large_order_are_stopped_in_turns_and_none_goes_on_meanwhile(monkeypatch):
    async with VirtualCluster({"a": 350}) as rig:
        plan = await rig.command(planned_drain.submit, orders.Drain(pool="a", at="24h"))
        told, wakes = Calls(monkeypatch, Applier, "_tell_of"), [*rig.manager.engine._services.waiters.values()]
        rig.manager.editor.operation_listeners.append(lambda _: [it.set() for each in wakes for it in each])
        reports = Calls(monkeypatch, OperationContext, "report")
        await rig.command(controls.cancel, plan.id, orders.Order())
        assert (told.total, told.most_in_a_turn, reports.total) == (351, 100, 0)
        assert (rig.cluster.operations, rig.manager.engine._tasks) == ({}, {})


@virtual
async def test_the_parts_of_a_large_order_that_has_ended_leave_memory_in_turns(monkeypatch):
    async with VirtualCluster({"a": 350}) as rig:
        drops = Calls(monkeypatch, rig.cluster.operations, "drop")
        await rig.command(cordon.submit, orders.Cordon(pool="a"))
        await rig.wait(5)
        assert (drops.total, drops.most_in_a_turn, rig.cluster.operations) == (350 + 1, 100 + 1, {})


@virtual
async def test_an_order_that_is_refused_at_its_last_node_leaves_nothing_on_the_others():
    async with VirtualCluster({"a": 250}) as rig:
        await rig.command(cordon.submit, orders.Cordon(nodes=["a249"], hold="rma"), actor="bob")
        with pytest.raises(Refused, match="a249 has the hold rma by bob"):
            await rig.command(cordon.submit, orders.Cordon(nodes=["a[0-249]"], hold="rma"))
        await rig.wait(1)
        assert (rig.scheduler.closed(), len(rig.events("hold.placed")), rig.cluster.operations) == ({"a249"}, 1, {})


@virtual
async def test_a_caller_that_gives_up_on_an_order_as_it_is_drafted_does_not_stop_the_editor():
    async def refused(_draft):
        asking.cancel()
        await asyncio.sleep(0)
        raise NotFound("no such thing")

    async with VirtualCluster({"a": 1}) as rig:
        asking = asyncio.create_task(rig.manager.editor.edit(refused))
        await rig.wait(0.1)
        await rig.cordon("a0")
        assert rig.scheduler.closed() == {"a0"}


@virtual
async def test_an_urgent_edit_goes_ahead_of_a_long_queue_which_is_drafted_in_parts(monkeypatch):
    async with VirtualCluster({"a": 1}) as rig:
        drafts, done, editor = Calls(monkeypatch, Draft, "absorb"), [], rig.manager.editor
        edits = [editor.edit(lambda _, n=n: done.append(n), urgent=n == 600) for n in range(601)]
        await asyncio.gather(*edits)
        assert (done, drafts.most_in_a_turn) == ([600, *range(600)], 250)


@virtual
async def test_a_mute_judges_many_failing_nodes_in_turns_and_all_before_it_returns(monkeypatch):
    async with VirtualCluster({"a": 700}, mode="observe") as rig:
        for agent in rig.agents.values():
            agent.fail()
        await rig.wait(1.5)
        judged, order = Calls(monkeypatch, Cluster, "_judge"), orders.MuteCheck(duration=60)
        await rig.manager.editor.edit(lambda draft: controls.mute(draft, "gpu", order, "alice"))
        assert not any(node.verdict.faults for node in rig.cluster.nodes.values())
        assert judged.most_in_a_turn <= 400


@virtual
async def test_no_edit_or_write_rests_on_a_verdict_that_still_waits_for_its_turn():
    async with VirtualCluster({"a": 700}, mode="observe") as rig:
        await rig.command(cordon.submit, orders.Cordon(pool="a"))
        cluster, nodes = rig.cluster, list(rig.cluster.nodes.values())
        cluster.lost("simulated", "no answer")
        first, *_ = waiting = [node for node in nodes if not node.verdict.doubt]
        assert len(waiting) == 500
        write = Write("marked", quoted("a write"), AsyncMock())
        await Gate(cluster, rig.store).perform(first, write, Request(Verb.CORDON, "alice"))
        assert has(first.verdict.doubt, "scheduler_unreadable")
        assert await rig.manager.editor.edit(lambda _: all(node.verdict.doubt for node in nodes))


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
async def test_a_pool_is_made_and_shrunk_a_few_machines_at_a_time(monkeypatch):
    monkeypatch.setattr(queues, "_TURN", 2)
    async with VirtualFleet(1, mode="observe") as fleet:
        admitted, looks = Calls(monkeypatch, Cluster, "_admit"), Calls(monkeypatch, Draft, "refusal")
        await fleet.succeeds(fleet.add_pool("made", 12))
        await fleet.scale("made", 11)
        assert (admitted.total, admitted.most_in_a_turn, looks.total, looks.most_in_a_turn) == (12, 2, 12, 2)


@virtual
async def test_calls_for_many_nodes_begin_in_turns_and_an_error_ends_the_rest(monkeypatch):
    class Node:
        async def read(self):
            await asyncio.sleep(nodes.index(self))
            read.append(nodes.index(self))
            return 1 / (limit - len(read))

    nodes, read, limit = [Node() for _ in range(250)], [], 251
    calls = Calls(monkeypatch, Node, "read")
    assert await queues.gather_in_turns(Node.read, nodes) == [1 / (250 - number) for number in range(250)]
    assert calls.most_in_a_turn == 100
    read, limit = [], 3
    with pytest.raises(ZeroDivisionError):
        await queues.gather_in_turns(Node.read, nodes)
    await asyncio.sleep(300)
    assert read == [0, 1, 2]


async def test_the_rows_of_a_large_commit_are_made_a_statement_at_a_time(monkeypatch):
    dumped, cluster = Calls(monkeypatch, changes, "dump"), Cluster("prod", [], Rules(), {}, _Store(), Clock())
    events = [cluster.event(EventKind.NODE_RETIRED(node=f"n{i}"), "alice") for i in range(1200)]
    written = []
    for _, rows in changes.Changes(events=events).statements("sqlite"):
        written += (row["node"] for row in rows)
        await asyncio.sleep(0)
    assert (written, dumped.most_in_a_turn) == ([event.node for event in events], 500)


@virtual
async def test_automation_reviews_a_storm_a_few_nodes_at_a_time(monkeypatch):
    async with VirtualCluster({"a": 600}, mode="observe") as rig:
        reviews = Calls(monkeypatch, automation, "review")
        for agent in rig.agents.values():
            agent.fail(fatal=True)
        await rig.wait(1.5)
        assert (len(rig.events("automation.observed")), reviews.most_in_a_turn <= 250) == (600, True)


@virtual
async def test_automation_puts_a_storm_in_order_a_batch_at_a_time(monkeypatch):
    async with VirtualCluster({"a": 2100}, mode="observe") as rig:
        ranked = Calls(monkeypatch, automation, "urgency")
        await automation.Automation(rig.cluster, rig.manager.editor)._review(rig.cluster.nodes.values())
        assert (ranked.total > 2100, ranked.most_in_a_turn) == (True, 1000)


@virtual
async def test_the_advice_for_a_large_problem_reads_the_reports_of_a_few_nodes_at_a_time(monkeypatch):
    async with VirtualCluster({"a": 300}, mode="observe") as rig:
        await rig.command(cordon.submit, orders.Cordon(pool="a"))
        for agent in rig.agents.values():
            agent.fail(fatal=True)
        await rig.wait(1.5)
        (problem,) = await rig.manager.metering.problem_index.problems()
        reads = Calls(monkeypatch, escalation, "kinds_of")
        assert (await views.problem(rig.cluster, problem)).next_step.endswith("nodeward check clear 'a[0-299]'")
        assert (reads.total, reads.most_in_a_turn) == (300, 100)


@virtual
async def test_the_nodes_of_a_plan_are_known_without_a_look_at_each(monkeypatch):
    async with VirtualCluster({"a": 20}) as rig:
        at = (rig.clock.wall() + timedelta(days=1)).isoformat()
        order = await rig.command(planned_drain.submit, orders.Drain(pool="a", at=at))
        looks = Calls(monkeypatch, rig.manager.plans, "of")
        (nodes,) = rig.manager.plans.nodes_by_plan().values()
        assert (sorted(nodes), looks.total) == (sorted(rig.agents), 0)
        await rig.command(controls.cancel, order.id, orders.Order())
        assert rig.manager.plans.nodes_by_plan() == {}


@virtual
async def test_holds_that_expire_together_need_no_pass_over_the_operations(monkeypatch):
    async with VirtualCluster({"a": 50}) as rig:
        await rig.command(cordon.submit, orders.Cordon(pool="a", expires_in=60))
        passes = Calls(monkeypatch, Draft, "all_unfinished")
        await rig.wait(65)
        assert (len(rig.events("hold.expired")), passes.total) == (50, 0)


@virtual
async def test_a_roll_looks_at_its_nodes_and_takes_them_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr(queues, "_TURN", 2)
    monkeypatch.setattr(rollout, "_TAKE_AT_ONCE", 2)
    async with VirtualFleet(9, mode="observe") as fleet:
        fleet.agents["n8"].break_down("gpu")
        await fleet.wait(1)
        looks = [Calls(monkeypatch, *each) for each in ((survey, "is_done"), (rollout, "is_out"), (rollout, "unfit"))]
        roll = await fleet.roll()
        await fleet.until(lambda: has(fleet.live(roll).cause, "no_room", nodes=["n8"], limit=1))
        await fleet.roll(max_unavailable=6)
        assert has((await fleet.outcome(roll)).cause, "rolled", done=8, total=9)
        assert ([each.most_in_a_turn for each in looks], fleet.most_closed) == ([2, 2, 2], 5)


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


def threads_of(monkeypatch, owner, name):
    """For each call, whether it ran off the event loop."""
    function, loop_thread, found = getattr(owner, name), threading.get_ident(), []

    def noted(*arguments, **keywords):
        found.append(threading.get_ident() != loop_thread)
        return function(*arguments, **keywords)

    monkeypatch.setattr(owner, name, noted)
    return found


class Freed:
    """How many of the objects that it watches are freed: in all, and at most within one turn."""

    def __init__(self, monkeypatch):
        self.calls = Calls(monkeypatch, self, "_note")

    def _note(self):
        pass

    def watch(self, it):
        weakref.finalize(it, self._note)
        return it


@virtual
async def test_a_large_dry_run_has_few_reads_waiting_and_is_freed_in_batches(monkeypatch):
    class Watched(list):
        pass

    def put(draft, operation):
        return real_put(draft, replace(operation, waiting_for=drafted.watch(Watched())))

    async def read(*arguments):
        tasks.append(len(asyncio.all_tasks()))
        return await real_read(*arguments)

    monkeypatch.setattr(queues.in_batches, "__defaults__", (20,))
    async with VirtualCluster({"a": 150}, mode="observe") as rig:
        real_put, real_read, order = Draft.put, rig.scheduler.workloads, orders.Drain(pool="a", dry_run=True)
        drafted, tasks, idle = Freed(monkeypatch), [], len(asyncio.all_tasks())
        monkeypatch.setattr(Draft, "put", put)
        monkeypatch.setattr(rig.scheduler, "workloads", read)
        preview = await rig.manager.submit(lambda draft: drain.submit(draft, order, "alice"), order)
        assert (len(preview.nodes), max(tasks) - idle) == (150, 20)
        assert (drafted.calls.total >= 150, drafted.calls.most_in_a_turn) == (True, 20)


async def test_the_items_of_a_long_reply_are_freed_in_batches(monkeypatch):
    freed = Freed(monkeypatch)
    reply = Preview(kind="drain", nodes=[freed.watch(NodePreview(node=f"n{i}", message="")) for i in range(2500)])
    assert len(json.loads(await as_json(reply, bytes))["nodes"]) == 2500
    assert (freed.calls.total, freed.calls.most_in_a_turn) == (2500, 1000)


@virtual
async def test_a_large_problem_is_grouped_and_named_off_the_event_loop(monkeypatch):
    monkeypatch.setattr(problems, "_SORTED_AT_ONCE", 7)
    async with VirtualCluster({"a": 300, "b": 2}, mode="observe") as rig:
        for agent in rig.agents.values():
            agent.fail(fatal=True)
        await rig.wait(1.5)
        grouped, named = threads_of(monkeypatch, problems, "group"), threads_of(monkeypatch, hostlist, "compress")
        claims = Calls(monkeypatch, views, "claims_on")
        (problem,) = await rig.manager.metering.problem_index.problems("a")
        shown = await views.problem(rig.cluster, problem)
        assert (shown.nodes, shown.hostlist) == (sorted(f"a{i}" for i in range(300)), "a[0-299]")
        assert (grouped, named, claims.most_in_a_turn) == ([True], [True, True], 100)


@virtual
async def test_broken_nodes_that_take_work_are_known_without_a_look_at_each():
    async with VirtualCluster({"a": 3}, mode="observe") as rig:
        index = rig.manager.metering.problem_index
        for name in ("a0", "a1"):
            rig.agents[name].fail(fatal=True)
        await rig.wait(1.5)
        assert index.broken_schedulable == {"a0", "a1"}
        await rig.cordon("a0")
        await rig.wait(1.5)
        assert index.broken_schedulable == {"a1"}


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


async def test_commands_are_aimed_without_a_look_at_each_name_of_a_problem(monkeypatch):
    looks, names = Calls(monkeypatch, aiming, "_aimed"), [f"n{i}" for i in range(FLEET)]
    reply = {"nodes": [{"nodes": names, "next_step": "to see why: nodeward explain n0"}]}
    (problem,) = json.loads(aiming.aimed(json.dumps(reply).encode(), "prod"))["nodes"]
    assert (problem["nodes"], "prod" in problem["next_step"], looks.total) == (names, True, 5)


@virtual
async def test_the_hand_over_sums_up_a_storm_off_the_event_loop(monkeypatch):
    monkeypatch.setattr(bulk, "_FEW", 0)
    async with VirtualFleet(3, mode="cordon") as fleet:
        fleet.agents["n0"].break_down("gpu")
        await fleet.until(fleet.scheduler().closed)
        await fleet.wait(1)
        summed = [threads_of(monkeypatch, handover, each) for each in ("notable_events", "automation_actions")]
        caller = Caller("alice", Role.ADMIN)
        backend = SimpleNamespace(managers={NAME: fleet.manager}, store=fleet.store)
        shown = await get_handover(Call(backend, caller, {"cluster": NAME}, HandoverQuery(), "", {}))
        assert ([each.node for each in shown.holds], summed) == (["n0"], [[True], [True]])
        assert shown.automation_actions


def test_a_hold_within_the_budget_needs_no_pass_over_the_earlier_ones(monkeypatch):
    passes, intent = threads_of(monkeypatch, budgets, "recently_spent"), ClusterIntent()
    usage, rules = budgets.BudgetUsage(100, "a", 100, 0), Rules(max_new="100%")
    for second in range(50):
        intent, _ = budgets.spend(f"a{second}", usage, intent, rules, second, fatal=False)
    assert (len(intent.spent), len(passes)) == (50, 0)
    intent, _ = budgets.spend("late", usage, intent, rules, 48 + rules.window, fatal=False)
    assert list(intent.spent) == ["a49", "late"]


@virtual
async def test_a_test_of_many_nodes_is_judged_off_the_event_loop_and_begun_and_ended_in_turns(monkeypatch):
    monkeypatch.setattr(queues, "_TURN", 2)
    monkeypatch.setattr(bulk, "_FEW", 2)
    async with FleetWithTests(9, idle=True, mode="observe") as fleet:
        judged = threads_of(monkeypatch, judging, "next_step")
        steps = (judging, "_subject"), (rounds, "address"), (outcome, "LatestResult"), (outcome, "_act_on")
        looks = [Calls(monkeypatch, *each) for each in (*steps, (holds, "release"))]
        assert set((await fleet.results(await fleet.run("burn"))).values()) == {"ok"}
        assert (judged, [each.most_in_a_turn <= 3 < each.total for each in looks]) == ([True, True], [True] * 5)


async def test_a_providers_list_is_parsed_off_the_event_loop_which_runs_between_its_machines(monkeypatch):
    listed = [{"id": i, "node": f"n{i}", "pool": "a"} for i in range(3)]
    monkeypatch.setattr(programs, "run", AsyncMock(return_value=json.dumps({"machines": listed})))
    pauses = threads_of(monkeypatch, exec_provider, "_as_it_is")
    config = exec_provider.ExecConfig(kind="exec", command=["provider"])
    machines = await exec_provider.ExecProvider(config).machines("prod")
    assert ([each.node for each in machines], pauses) == (["n0", "n1", "n2"], [True] * 4)
