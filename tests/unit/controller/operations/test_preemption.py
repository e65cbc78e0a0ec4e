"""The hold for a fatal fault waits for no large order, at whatever stage that is. The order still comes out whole."""

import asyncio

import pytest

from nodeward_common.api import orders
from nodeward_controller import queues
from nodeward_controller.fleet import applier, editor
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.errors import Refused
from nodeward_controller.operations import automation, controls, node_orders
from nodeward_controller.operations.workflow import Workflow
from nodeward_controller.operations.workflows import cordon, planned_drain
from nodeward_controller.store import writer
from tests.rigs.virtual.cluster import VirtualCluster
from tests.rigs.virtual.fleet import VirtualFleet

pytestmark = pytest.mark.looptime

EVERYONE = orders.Cordon(nodes=["n[0-19]"])


def pausing(seconds, function):
    async def paused(*arguments, **options):
        await asyncio.sleep(seconds)
        return await function(*arguments, **options)

    return paused


def slow_to_draft(monkeypatch, _fleet):
    monkeypatch.setattr(node_orders, "require", pausing(6, node_orders.require))


def slow_to_store(monkeypatch, _fleet):
    async def slowly(connection, statement, rows):
        await asyncio.sleep(2 if len(rows) >= 20 else 0)
        await execute(connection, statement, rows)

    execute = writer._execute
    monkeypatch.setattr(editor, "_PREEMPT_FROM", 10)
    monkeypatch.setattr(writer, "_execute", slowly)


@pytest.mark.parametrize("faulty", ["n19", "n20"], ids=["in the order", "not in it"])
@pytest.mark.parametrize("slow_down", [slow_to_draft, slow_to_store])
async def test_a_fatal_fault_is_held_ahead_of_an_order_that_began_first(monkeypatch, slow_down, faulty):
    async with VirtualFleet(21, mode="cordon") as fleet:
        slow_down(monkeypatch, fleet)
        ordering = asyncio.create_task(fleet.command(cordon.submit, EVERYONE))
        await fleet.wait(0.01)
        fleet.agents[faulty].break_down("kernel", xid=79)
        await fleet.wait(3)
        assert (fleet.scheduler().closed(), ordering.done()) == ({faulty}, False)
        await fleet.wait(20)
        assert (await fleet.outcome(await ordering)).state == "succeeded"
        placed = [(each["node"], each["hold"]) for each in await fleet.events("hold.placed")]
        assert sorted(placed[1:]) == sorted((f"n{number}", "manual") for number in range(20))
        assert placed[0] == (faulty, "auto")
        fleet.crash()
        await fleet.wait(3)
        assert sorted(fleet.holds(faulty)) == (["auto", "manual"] if faulty == "n19" else ["auto"])


async def test_an_urgent_edit_is_stored_while_the_nodes_of_a_large_order_are_judged():
    async with VirtualCluster({"a": 600}) as rig:
        edits, urgent = rig.manager.editor, []

        def ask_once(_node):
            judged_by_then = edits.edit(lambda _: rig.cluster.pools["a"].counts["cordoned"], urgent=True)
            urgent.append(asyncio.create_task(judged_by_then))
            rig.cluster.listeners.remove(ask_once)

        rig.cluster.listeners.append(ask_once)
        await edits.edit(lambda draft: cordon.submit(draft, orders.Cordon(pool="a"), "alice"))
        assert (await urgent[0], rig.cluster.pools["a"].counts["cordoned"]) == (100, 600)


async def test_the_events_of_a_large_order_do_not_pile_up_ahead_of_an_urgent_hold(monkeypatch):
    async def slowly(changes, **options):
        if not changes.node_intents and not changes.operations:
            noted.append(len(changes.events))
        await asyncio.sleep(0.1)
        await transact(changes, **options)

    monkeypatch.setattr(queues, "_TURN", 5)
    async with VirtualFleet(120) as fleet:
        noted, transact = [], fleet.store._transact
        monkeypatch.setattr(writer, "_BEHIND_FROM", 20)
        monkeypatch.setattr(fleet.store, "_transact", slowly)
        order = await fleet.command(cordon.submit, orders.Cordon(nodes=["n[0-119]"]))
        await fleet.wait(20)
        assert (await fleet.outcome(order)).state == "succeeded"
        assert sum(noted) > 300
        assert max(noted) < 100


async def test_a_fleet_is_judged_no_further_while_urgent_work_is_under_way():
    async with VirtualCluster({"a": 700}) as rig:
        with rig.cluster.priority.urgent():
            rig.cluster.lost("simulated", "no answer")
            await rig.wait(1)
            assert sum(bool(node.verdict.doubt) for node in rig.cluster.nodes.values()) == 100
        await rig.wait(0.1)
        assert all(node.verdict.doubt for node in rig.cluster.nodes.values())


async def test_an_urgent_edit_waits_for_other_verdicts_only_where_its_budget_rests_on_them(monkeypatch):
    def count(what):
        return rig.manager.editor.edit(lambda _: sum(map(what, rig.cluster.nodes.values())), urgent=True)

    monkeypatch.setattr(queues, "_TURN", 10)
    async with VirtualCluster({"a": 400}) as rig:
        await rig.command(cordon.submit, orders.Cordon(pool="a"))
        rig.cluster.lost("simulated", "no answer")
        assert await count(lambda node: bool(node.verdict.doubt)) < 300
        await rig.wait(1)
        rig.cluster.reconfigure(rig.rules, {}, dict.fromkeys(rig.agents, "b"), rig.cluster.racks)
        assert await count(lambda node: node.verdict.pool == "b") == 400


async def test_a_fatal_fault_that_has_just_been_muted_gets_no_hold_although_its_verdict_waits_for_its_turn():
    async with VirtualCluster({"a": 400}, mode="observe") as rig:
        await rig.command(cordon.submit, orders.Cordon(nodes=["a[0-398]"]))
        rig.agents["a399"].fail(fatal=True)
        await rig.wait(1.5)
        draft, node = Draft(rig.cluster), rig.cluster.nodes["a399"]
        await controls.mute(draft, "gpu", orders.MuteCheck(duration=60, fatal=True), "alice")
        controls.set_mode(draft, orders.SetMode(mode="cordon"), "alice")
        rig.cluster.set_intent(draft.cluster_intent)
        assert node.verdict.has_fatal_fault
        await automation._review_all([node], draft := Draft(rig.cluster))
        assert not draft.intent(node).holds


async def test_a_preempted_order_is_checked_again_against_what_was_stored_meanwhile(monkeypatch):
    async with VirtualFleet(21) as fleet:
        monkeypatch.setattr(Workflow, "begin_on_each", pausing(6, Workflow.begin_on_each))
        ordering = asyncio.create_task(fleet.command(cordon.submit, EVERYONE.model_copy(update={"hold": "rma"})))
        await fleet.wait(1)
        theirs = orders.Cordon(nodes=["n7"], hold="rma")
        await fleet.manager.editor.edit(lambda draft: node_orders.hold(draft, theirs, "carol"), urgent=True)
        with pytest.raises(Refused, match="n7 has the hold rma by carol"):
            await ordering
        assert (fleet.holds("n0"), fleet.holds("n7")) == ([], ["rma"])


async def test_a_storm_of_urgent_edits_delays_a_large_order_for_ten_seconds_and_a_small_one_hardly(monkeypatch):
    async def storm():
        while True:
            await fleet.manager.editor.edit(pausing(0.1, lambda _: asyncio.sleep(0)), urgent=True)

    async with VirtualFleet(21) as fleet:
        slow_to_draft(monkeypatch, fleet)
        storming, began = asyncio.create_task(storm()), fleet.clock.now()
        ordering = asyncio.create_task(fleet.command(cordon.submit, EVERYONE))
        await fleet.wait(1)
        await fleet.set_mode("observe")
        assert fleet.clock.now() - began < 1.3
        await ordering
        storming.cancel()
        assert fleet.clock.now() - began == pytest.approx(10 + 6, abs=0.4)


async def test_a_timeout_within_an_edit_is_its_own_error():
    def timing_out(_draft):
        raise TimeoutError

    async with VirtualCluster({"a": 1}) as rig:
        with pytest.raises(TimeoutError):
            await rig.manager.editor.edit(timing_out)


async def test_a_large_edit_counts_a_few_nodes_at_a_time_and_each_node_all_at_once(monkeypatch):
    async def watch():
        while not editing.done():
            held = {name for name, node in rig.cluster.nodes.items() if node.intent.holds}
            seen.add((len(held), held == {name for name in rig.agents if rig.cluster.operations.on_node(name)}))
            await asyncio.sleep(0)

    monkeypatch.setattr(applier, "_NODES_AT_ONCE", 10)
    monkeypatch.setattr(queues, "_TURN", 1000)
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
