"""An order for many nodes leaves the event loop to others."""

import asyncio
import contextlib
import functools
import json
from dataclasses import replace
from datetime import timedelta

import pytest
from pydantic import BaseModel

from nodeward_common import hostlist
from nodeward_common.api import orders
from nodeward_common.api.resources import NodePreview, OperationState, Preview
from nodeward_controller import bulk, turns
from nodeward_controller.fleet import node_directory, reconciler
from nodeward_controller.fleet.applier import Applier
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.fleet.plans import PlanIndex
from nodeward_controller.fleet.view import ClusterView
from nodeward_controller.fleet.write_queue import WriteQueue
from nodeward_controller.model import operations
from nodeward_controller.model.clusters import pool_size
from nodeward_controller.model.clusters.machines import Machine
from nodeward_controller.model.errors import Forbidden, NotFound, Refused
from nodeward_controller.model.reasons import Reason, quoted
from nodeward_controller.operations import controls, node_orders, pool_limits, previews, records, vanished
from nodeward_controller.operations.context import OperationContext
from nodeward_controller.operations.steps import destroy, scale_down
from nodeward_controller.operations.workflows import adopt, cordon, drain, planned_drain, uncordon
from nodeward_controller.operations.workflows.repair import workflow as repair
from nodeward_controller.operations.workflows.roll import rollout, survey
from nodeward_controller.operations.workflows.roll import workflow as roll
from nodeward_controller.web import plan_views
from nodeward_controller.web.replies import as_json
from tests.rigs.causes import has
from tests.rigs.turns import Calls, Freed, threads_of
from tests.rigs.virtual.cluster import VirtualCluster
from tests.rigs.virtual.controller import VirtualController, document
from tests.rigs.virtual.fleet import VirtualFleet

virtual = pytest.mark.looptime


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


@virtual
async def test_the_writes_of_a_large_order_are_all_queued_before_its_operations_start(monkeypatch):
    def start(ctx, *arguments):
        queued_at_start.append(queued.total)
        init(ctx, *arguments)

    queued_at_start, init = [], OperationContext.__init__
    async with VirtualCluster({"a": 600}) as rig:
        queued = Calls(monkeypatch, WriteQueue, "turn")
        monkeypatch.setattr(OperationContext, "__init__", start)
        await rig.command(cordon.submit, orders.Cordon(pool="a"))
        await rig.wait(1)
    assert len(queued_at_start) == 601
    assert min(queued_at_start) >= 600 - 50  # the last few are in the same turn


@virtual
@pytest.mark.parametrize("failing", ["a0", "a399"])
async def test_a_fatal_fault_in_a_large_order_waits_for_no_other_write_of_its_batch(monkeypatch, failing):
    """The first node's write is in the queue by then, and that of the other is far from it."""

    def batched(node, desired):
        planned = plan(node, desired)
        return replace(planned, write=replace(planned.write, batch="same")) if planned.write else planned

    def fail_midway(node):
        if node.name == "a450" and not started_at_fault:
            (agent := rig.agents[failing]).fail(fatal=True)
            agent.speak(presence := rig.cluster.node(failing).presence, rig.cluster.clock.now())
            rig.cluster.heard(failing, presence)
            started_at_fault.append(started.total)

    def note_started(node, _write, _request):
        started_at_write[node.name] = started.total

    started_at_fault, started_at_write = [], {}
    async with VirtualCluster({"a": 600}, mode="observe") as rig:
        plan, started = rig.scheduler.plan, Calls(monkeypatch, reconciler.Reconciler, "_converge")
        monkeypatch.setattr(rig.scheduler, "plan", batched)
        monkeypatch.setattr(rig.scheduler, "writes_blind", True)
        monkeypatch.setattr(reconciler, "_START_AT_ONCE", 10)
        rig.cluster.listeners.append(fail_midway)
        rig.manager.engine._services.gate.listeners.append(note_started)
        await rig.command(cordon.submit, orders.Cordon(nodes=["a[0-599]"]))
        await rig.wait(5)
    assert started_at_write.pop(failing) - started_at_fault[0] <= 100
    assert set(started_at_write.values()) == {600}


@virtual
async def test_a_node_that_leaves_before_it_is_judged_keeps_no_operation_waiting():
    async with VirtualCluster({"a": 2}) as rig:
        rig.cluster.outdated.add(rig.cluster.node("a1"))
        rig.cluster.forget("a1")
        await rig.command(cordon.submit, orders.Cordon(nodes=["a0"]))
        await rig.wait(1)
        assert (rig.cluster.node("a0").listings[rig.scheduler.name].closed, rig.cluster.operations) == (True, {})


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
    monkeypatch.setattr(turns, "_TURN", 5)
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
async def test_a_pool_is_made_and_shrunk_a_few_machines_at_a_time(monkeypatch):
    monkeypatch.setattr(turns, "_TURN", 2)
    async with VirtualFleet(1, mode="observe") as fleet:
        admitted, looks = Calls(monkeypatch, Cluster, "_admit"), Calls(monkeypatch, Draft, "refusal")
        await fleet.succeeds(fleet.add_pool("made", 12))
        await fleet.scale("made", 11)
        assert (admitted.total, admitted.most_in_a_turn, looks.total, looks.most_in_a_turn) == (12, 2, 12, 2)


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
    monkeypatch.setattr(turns, "_TURN", 2)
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


@virtual
async def test_a_large_dry_run_has_few_reads_waiting_and_is_freed_in_batches(monkeypatch):
    def put(draft, operation):
        return real_put(draft, replace(operation, waiting_for=drafted.watch(Watched())))

    async def read(*arguments):
        tasks.append(len(asyncio.all_tasks()))
        return await real_read(*arguments)

    monkeypatch.setattr(turns.in_batches, "__defaults__", (20,))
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


class Watched(list):
    """A list that can have weak references."""


@virtual
@pytest.mark.parametrize("dry_run", [False, True])
async def test_what_a_refused_order_has_drafted_is_freed_in_batches(monkeypatch, dry_run):
    async def refused(draft):
        draft.changes.events += (freed.watch(Watched()) for _ in range(10))
        raise NotFound("no such thing")

    monkeypatch.setattr(turns.in_batches, "__defaults__", (2,))
    async with VirtualCluster({"a": 1}) as rig:
        freed = Freed(monkeypatch)
        with pytest.raises(NotFound):
            await rig.manager.submit(refused, orders.Cordon(pool="a", dry_run=dry_run))
        assert (freed.calls.total, freed.calls.most_in_a_turn) == (10, 2)


@virtual
async def test_both_previews_of_an_order_with_a_digest_are_freed_in_batches(monkeypatch):
    monkeypatch.setattr(turns.in_batches, "__defaults__", (2,))
    async with VirtualCluster({"a": 10}) as rig:
        order = orders.Cordon(pool="a", if_digest="0" * 32)
        freed = Freed(monkeypatch)
        monkeypatch.setattr(previews, "_claims_of_others", lambda *_: [freed.watch(Watched())])
        monkeypatch.setattr(previews, "_gist", str)
        with pytest.raises(Refused, match="something other than its dry run"):
            await rig.manager.submit(lambda draft: cordon.submit(draft, order, "alice"), order)
        assert (freed.calls.total, freed.calls.most_in_a_turn) == (20, 2)


async def test_a_long_map_in_a_reply_is_written_in_batches():
    class Reply(BaseModel):
        held: dict[str, list[str]]

    sizes, held = [], {f"n{i}": ["rma"] for i in range(1000)}
    text = await as_json(Reply(held=held), lambda piece: sizes.append(piece.count(b"rma")) or piece)
    assert (json.loads(text), max(sizes)) == ({"held": held}, 100)


@virtual
async def test_a_parent_words_only_the_children_that_it_names(monkeypatch):
    async with VirtualCluster({"a": 9}) as rig:
        whole = await rig.command(planned_drain.submit, orders.Drain(pool="a", at="24h"))
        failed = [replace(each, state=OperationState.FAILED) for each in rig.cluster.operations.children(whole.id)]
        worded = Calls(monkeypatch, operations, "about")
        (tally := operations.ChildTally()).add(failed)
        assert ("and 6 more" in tally.applied_to(whole).message, worded.total) == (True, 3)


@virtual
async def test_a_long_hostlist_is_expanded_off_the_event_loop_and_looked_up_in_batches(monkeypatch):
    monkeypatch.setattr(node_directory, "_EXPANDED_AT_ONCE", 4)
    monkeypatch.setattr(turns.in_batches, "__defaults__", (2,))
    async with VirtualCluster({"a": 9}) as rig:
        spelt, looks = threads_of(monkeypatch, hostlist, "_names"), Calls(monkeypatch, rig.cluster, "_listed_name")
        nodes = await ClusterView(rig.cluster).select(["a[0-8]"])
        assert (len(nodes), spelt, looks.most_in_a_turn) == (9, [True], 2)


@virtual
async def test_a_refusal_compares_its_nodes_in_batches_and_names_them_off_the_event_loop(monkeypatch):
    monkeypatch.setattr(turns.in_batches, "__defaults__", (2,))
    monkeypatch.setattr(bulk, "_FEW", 2)
    async with VirtualCluster({"a": 9}) as rig:
        await rig.command(cordon.submit, orders.Cordon(pool="a"), actor="bob")
        named = threads_of(monkeypatch, hostlist, "compress")
        with pytest.raises(Refused, match=r"a\[0-8\]"):
            await rig.command(uncordon.submit, orders.Uncordon(pool="a"))
    compared = Calls(monkeypatch, Reason, "__eq__")
    with pytest.raises(Refused, match="and 4 more"):
        await node_orders.refuse_any({f"a{i}": quoted("no") for i in range(9)})
    assert (named, compared.most_in_a_turn) == ([True], 2)


@virtual
async def test_a_roll_names_the_nodes_that_it_skipped_once_and_off_the_event_loop(monkeypatch):
    monkeypatch.setattr(bulk, "_FEW", 2)
    async with VirtualFleet(5, mode="observe") as fleet:
        for name in ("n2", "n3", "n4"):
            fleet.agents[name].break_down("gpu")
        await fleet.wait(1)
        named = threads_of(monkeypatch, hostlist, "compress")
        ended = await fleet.outcome(await fleet.roll(max_unavailable=5))
        assert ("3 skipped (n[2-4]: " in ended.message, named) == (True, [True])


@virtual
async def test_the_nodes_of_a_plan_are_shown_in_turns(monkeypatch):
    monkeypatch.setattr(turns, "_TURN", 2)
    monkeypatch.setattr(turns.in_batches, "__defaults__", (2,))
    async with VirtualCluster({"a": 9}) as rig:
        await rig.command(planned_drain.submit, orders.Drain(pool="a", at="24h"))
        await rig.wait(1)
        looks = [Calls(monkeypatch, *each) for each in ((ClusterView, "has"), (rig.cluster, "record_of"))]
        (plan,) = [each async for each in plan_views.plans(rig.manager)]
        assert (plan.nodes, plan.state, [each.most_in_a_turn for each in looks]) == (
            sorted(rig.agents),
            "planned",
            [2, 2],
        )


@virtual
async def test_an_adoption_looks_for_its_holds_in_turns(monkeypatch):
    monkeypatch.setattr(turns, "_TURN", 2)
    async with VirtualCluster({"a": 9}) as rig:
        looks = Calls(monkeypatch, Draft, "intent")
        with pytest.raises(Refused, match="no automatic hold"):
            await rig.command(adopt.submit, orders.Adopt(pool="a"))
        assert (looks.total, looks.most_in_a_turn) == (9, 2)


@virtual
async def test_machines_that_vanish_together_are_judged_and_made_good_in_turns(monkeypatch):
    monkeypatch.setattr(turns, "_TURN", 2)
    async with VirtualController() as lab:
        await lab.succeeds(lab.apply(document(gpu=5)))
        await lab.set_mode("cordon")
        asked = Calls(monkeypatch, vanished, "ask")
        for name in lab.nodes:
            lab.lose(name)
        await lab.until(lambda: len(lab.create_calls) == 10, 300)
        assert (asked.total >= 5, asked.most_in_a_turn) == (True, 2)


@contextlib.asynccontextmanager
async def roll_at_work_on_eight(monkeypatch):
    monkeypatch.setattr(turns, "_TURN", 2)
    async with VirtualFleet(8, mode="observe") as fleet:
        whole = await fleet.roll(max_unavailable=8, canary=0)
        await fleet.until(lambda: len(fleet.scheduler().closed()) == 8)
        yield fleet, whole, fleet.manager.cluster.operations.children(whole.id)


@virtual
async def test_the_parts_of_a_cancelled_roll_end_in_turns(monkeypatch):
    async with roll_at_work_on_eight(monkeypatch) as (fleet, whole, parts):
        ended = Calls(monkeypatch, records, "end")
        await fleet.manager.editor.edit(lambda draft: controls.cancel(draft, whole.id, orders.Order(), "alice"))
        assert (ended.total >= 8, ended.most_in_a_turn <= 4) == (True, True)
        assert [has((await fleet.outcome(each)).cause, "parent_ended") for each in parts] == [True] * 8


@virtual
async def test_the_parts_of_a_roll_that_fails_end_in_turns(monkeypatch):
    async with roll_at_work_on_eight(monkeypatch) as (fleet, whole, parts):
        ended = Calls(monkeypatch, records, "_finish_alone")
        monkeypatch.setattr(rollout, "survey", None)
        assert has((await fleet.outcome(whole)).cause, "crashed")
        assert [has((await fleet.outcome(each)).cause, "parent_ended") for each in parts] == [True] * 8
        assert (ended.total >= 9, ended.most_in_a_turn) == (True, 1 + 2 * 2)  # itself, and two parts with their drains


@virtual
async def test_a_planned_roll_is_found_from_its_nodes_without_an_entry_for_each(monkeypatch):
    async with VirtualFleet(4, mode="observe") as fleet:
        entries, plans = Calls(monkeypatch, PlanIndex, "_count"), fleet.manager.plans
        whole = await fleet.roll(nodes=["n[0-2]"], at="24h")
        assert (plans.nodes_by_plan(), entries.total) == ({whole.plan: ["n0", "n1", "n2"]}, 0)
        assert (plans.of("n2"), plans.of("n3")) == ([whole.plan], [])
        await fleet.cancel(whole)
        assert (plans.nodes_by_plan(), plans.of("n2")) == ({}, [])


@virtual
async def test_a_parent_sums_up_its_children_in_batches(monkeypatch):
    monkeypatch.setattr(turns.in_batches, "__defaults__", (2,))
    async with VirtualCluster({"a": 9}) as rig:
        looks = Calls(monkeypatch, operations, "_due")
        whole = await rig.command(planned_drain.submit, orders.Drain(pool="a", at="24h"))
        await rig.wait(1)
        assert (rig.cluster.operations[whole.id].progress.total, looks.most_in_a_turn) == (9, 2 * 2)


@virtual
@pytest.mark.parametrize(("nodes", "pool"), [("a[0-8]", "a"), ("a[0-8],b0", None)])
async def test_the_pool_of_a_large_order_is_found_and_checked_in_batches(monkeypatch, nodes, pool):
    monkeypatch.setattr(turns.in_batches, "__defaults__", (2,))
    monkeypatch.setattr(turns, "_TURN", 1)
    async with VirtualCluster({"a": 9, "b": 1}) as rig:
        looks, draft = Calls(monkeypatch, rig.cluster, "pool_of_node"), Draft(rig.cluster)
        whole = await cordon.submit(draft, orders.Cordon(nodes=[nodes]), "alice")
        with contextlib.nullcontext() if pool else pytest.raises(Forbidden):
            await pool_limits.require_within(draft, "a")
        assert (whole.in_pool, looks.most_in_a_turn <= 3) == (pool, True)


@virtual
async def test_a_scale_down_words_only_the_machines_that_it_names(monkeypatch):
    async with VirtualFleet(1, mode="observe") as fleet:
        await fleet.succeeds(fleet.add_pool("made", 6))
        worded = Calls(monkeypatch, scale_down, "about")
        await fleet.succeeds(fleet.scale("made", 0))
        assert worded.most_in_a_turn == 3


@virtual
async def test_a_cancelled_scale_down_destroys_nothing_although_its_tasks_are_slow_to_hear(monkeypatch):
    async def slowly(tasks, uncancelled):
        await asyncio.sleep(120)
        await cancel_in_turns(tasks, uncancelled)

    cancel_in_turns = turns._cancel_in_turns
    monkeypatch.setattr(turns, "_cancel_in_turns", slowly)
    async with VirtualFleet(1, mode="observe") as fleet:
        await fleet.succeeds(fleet.add_pool("made", 2))
        monkeypatch.setattr(scale_down, "LOOK_EVERY", 4)
        shrinking = await fleet.scale("made", 0)
        parts = functools.partial(fleet.manager.cluster.operations.children, shrinking.id)
        await fleet.until(lambda: [each.state for each in parts()] == [OperationState.SUCCEEDED] * 2)
        await fleet.cancel(shrinking)
        assert (await fleet.outcome(shrinking)).state is OperationState.CANCELLED
        assert [node for verb, node in fleet.log if verb == "destroy"] == []


async def test_a_machine_that_is_destroyed_is_looked_up_in_the_providers_list():
    class NeverWalked(dict):
        __iter__ = None

    ours, namesake = Machine("m-1", "n1", "a"), Machine("m-2", "n1", "a")
    assert await destroy._left_in(NeverWalked(n1=[namesake, ours]), {"n1": "m-1", "n2": None}, None) == [ours]


@virtual
async def test_the_machines_of_a_pool_that_shrinks_are_ranked_in_batches(monkeypatch):
    monkeypatch.setattr(turns.in_batches, "__defaults__", (3,))
    async with VirtualFleet(1, mode="observe") as fleet:
        await fleet.succeeds(fleet.add_pool("made", 12))
        ranked = Calls(monkeypatch, pool_size, "leaving_order")
        await fleet.succeeds(fleet.scale("made", 11))
        assert (ranked.most_in_a_turn <= 2 * 4, "train-made-12" in fleet.made, len(fleet.made)) == (True, False, 12)


@virtual
async def test_an_eviction_does_not_wait_for_the_removals_of_a_pool(monkeypatch):
    async def hang():
        hanging.append(None)
        await asyncio.Event().wait()

    async with VirtualFleet(1, mode="observe") as fleet:
        await fleet.succeeds(fleet.add_pool("made", 40))
        hanging, scheduler = [], fleet.scheduler()
        removal = scheduler.removal
        monkeypatch.setattr(scheduler, "removal", lambda node: replace(removal(node), perform=hang))
        await fleet.delete_pool("made")
        await fleet.until(lambda: len(hanging) == 32)
        await fleet.succeeds(fleet.command(drain.submit, orders.Drain(nodes=["n0"])))


@virtual
async def test_the_finished_parts_of_an_order_are_passed_over_with_no_look_at_each(monkeypatch):
    async with VirtualCluster({"a": 50}) as rig:
        earlier = Draft(rig.cluster)
        whole = await cordon.submit(earlier, orders.Cordon(pool="a"), "alice")
        *parts, last = earlier.parts_of(whole)
        for part in parts[:25]:
            records.cancel(earlier, part.id, quoted("enough"))
        draft = Draft(rig.cluster, earlier)
        for part in parts[25:]:
            records.cancel(draft, part.id, quoted("enough"))
        looks = Calls(monkeypatch, Draft, "unfinished")
        assert (list(draft.parts_of(whole)), looks.total) == ([last], 1)


@virtual
async def test_a_teardown_counts_the_machines_that_are_gone():
    async with VirtualController() as lab:
        await lab.succeeds(lab.apply(document(gpu=3)))
        lab.fail("destroy", node="train-gpu-2")
        deletion = await lab.delete(destroy_workloads=True)
        await lab.wait(60)
        assert (lab.live(deletion).progress.done, lab.live(deletion).progress.total) == (2, 3)


@virtual
async def test_orphans_are_known_by_pool_with_no_pass_over_them_even_after_a_restart():
    class NeverWalked(dict):
        items = None

    async with VirtualController() as lab:
        await lab.succeeds(lab.apply(document(gpu=0)))
        for name, pool in (("b", "gpu"), ("a", "gpu"), ("c", "old")):
            lab.made[name] = Machine(name, name, pool)
        await lab.until(lambda: lab.cluster.orphans == ["a", "b", "c"])
        lab.fail("list")
        lab.crash()
        await lab.wait(5)
        cluster = lab.manager.cluster
        cluster.intent = replace(cluster.intent, orphans=NeverWalked(cluster.intent.orphans))
        view, billable = ClusterView(cluster, "gpu"), lab.manager.metering.billable()
        assert (billable["gpu"], billable["old"], await view.orphans()) == ({"orphan": 2}, {"orphan": 1}, ["a", "b"])
        assert "2 orphans (a, b)" in view.verdict().warnings["orphans"]
