"""A large edit takes effect in parts, and nothing sees half of what it does to one node."""

import asyncio
from collections import Counter
from dataclasses import replace

import pytest

from nodeward_common.api import orders
from nodeward_controller import turns
from nodeward_controller.fleet import applier
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.operations import controls
from nodeward_controller.operations.workflows import cordon, planned_drain, scale
from nodeward_controller.store.changes import Changes
from tests.rigs.virtual.cluster import VirtualCluster
from tests.rigs.virtual.controller import VirtualController, document

pytestmark = pytest.mark.looptime


async def test_a_large_edit_counts_a_few_nodes_at_a_time_and_each_node_all_at_once(monkeypatch):
    async def watch():
        while not editing.done():
            held = {name for name, node in rig.cluster.nodes.items() if node.intent.holds}
            seen.add((len(held), held == {name for name in rig.agents if rig.cluster.operations.on_node(name)}))
            await asyncio.sleep(0)

    monkeypatch.setattr(applier, "_NODES_AT_ONCE", 10)
    monkeypatch.setattr(turns, "_TURN", 1000)
    async with VirtualCluster({"a": 35}) as rig:
        seen, order = set(), orders.Cordon(pool="a")
        editing = asyncio.create_task(rig.manager.editor.edit(lambda draft: cordon.submit(draft, order, "alice")))
        await watch()
        assert seen == {(held, True) for held in (0, 10, 20, 30, 35)}
        await rig.wait(1)
        assert (len(rig.scheduler.closed()), rig.store.saved.operations[(await editing).id].state) == (35, "succeeded")


async def test_a_large_order_that_is_cancelled_ends_only_after_all_its_parts(monkeypatch):
    monkeypatch.setattr(applier, "_NODES_AT_ONCE", 10)
    async with VirtualCluster({"a": 35}) as rig:
        plan = await rig.command(planned_drain.submit, orders.Drain(pool="a", at="24h"))
        live, put, ended = rig.cluster.operations, rig.cluster.operations.put, []
        live.put = lambda operation: (put(operation), operation.finished and ended.append(operation.id))
        await rig.command(controls.cancel, plan.id, orders.Order())
        assert (len(ended), ended[-1], live) == (36, plan.id, {})


async def test_the_parts_of_a_large_edit_add_up_to_it_and_a_pools_operation_comes_with_its_count(monkeypatch):
    monkeypatch.setattr(applier, "_NODES_AT_ONCE", 2)
    async with VirtualController() as lab:
        await lab.succeeds(lab.apply(document(gpu=5)))
        lab.agents[lab.nodes[0]].fail(fatal=True)
        await lab.wait(2)
        draft = Draft(cluster := lab.manager.cluster)
        await cordon.submit(draft, orders.Cordon(pool="gpu"), "alice")
        scaling = await scale.submit(draft, orders.Scale(count=7), "alice", pool="gpu", busy=set())
        whole = draft.changes
        whole.dropped_nodes.add((cluster.name, "gone"))
        whole.incidents = {(each.cluster, each.id): each for each in cluster.incidents.values()}
        together, parts = Changes(), await applier._in_parts(whole)
        for part in parts:
            together.add(part)
        assert (Counter(map(id, together.events)), len(whole.incidents)) == (Counter(map(id, whole.events)), 1)
        assert replace(together, events=[]) == replace(whole, events=[])
        assert (len(parts) > 3, bool(parts[0].cluster_intents), scaling.id in parts[0].operations) == (True,) * 3
