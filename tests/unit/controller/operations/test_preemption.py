"""The hold for a fatal fault waits for no large order, at whatever stage that is. The order still comes out whole."""

import asyncio
import contextlib
import gc
import weakref

import pytest

from nodeward_common.api import orders
from nodeward_controller import turns
from nodeward_controller.fleet import editor
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.errors import NotFound, Refused
from nodeward_controller.operations import automation, controls, node_orders
from nodeward_controller.operations.workflow import Workflow
from nodeward_controller.operations.workflows import cordon, delete, uncordon
from nodeward_controller.store import writer
from nodeward_controller.store.database import StoreError
from tests.rigs.store import running
from tests.rigs.virtual.cluster import VirtualCluster
from tests.rigs.virtual.controller import VirtualController, document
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
    monkeypatch.setattr(editor, "_LARGE", 10)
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


@pytest.mark.parametrize("writes_wait", [False, True])
async def test_the_events_of_a_large_order_do_not_pile_up_ahead_of_an_urgent_hold(monkeypatch, writes_wait):
    async def slowly(changes, **options):
        noted.append(sum(not event.kind.startswith(("hold.", "operation.")) for event in changes.events))
        await asyncio.sleep(0.1)
        await transact(changes, **options)

    monkeypatch.setattr(turns, "_TURN", 5)
    async with VirtualFleet(120) as fleet:
        noted, transact = [], fleet.store._transact
        monkeypatch.setattr(writer, "_BEHIND_FROM", 20)
        monkeypatch.setattr(fleet.store, "_transact", slowly)
        with fleet.manager.cluster.priority.urgent() if writes_wait else contextlib.nullcontext():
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

    monkeypatch.setattr(turns, "_TURN", 10)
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


async def test_an_order_that_undoes_a_preempted_one_does_not_overtake_it(monkeypatch):
    async with VirtualFleet(21, mode="cordon") as fleet:
        monkeypatch.setattr(Workflow, "begin_on_each", pausing(3, Workflow.begin_on_each))
        ordering = asyncio.create_task(fleet.command(cordon.submit, EVERYONE))
        await fleet.wait(0.01)
        undoing = asyncio.create_task(fleet.command(uncordon.submit, orders.Uncordon(nodes=["n[0-19]"])))
        fleet.agents["n20"].break_down("kernel", xid=79)
        await asyncio.gather(ordering, undoing)
        await fleet.wait(5)
        assert (len(await fleet.events("hold.released")), fleet.scheduler().closed()) == (20, {"n20"})


async def test_a_fatal_fault_that_gets_no_hold_preempts_only_once(monkeypatch):
    async with VirtualFleet(21, mode="observe") as fleet:
        fleet.agents["n20"].break_down("kernel", xid=79)
        await fleet.wait(2)
        slow_to_draft(monkeypatch, fleet)
        ordering, cluster = asyncio.create_task(fleet.command(cordon.submit, EVERYONE)), fleet.manager.cluster
        await fleet.wait(3)
        cluster.refresh(cluster.nodes["n20"])
        await fleet.wait(3.5)
        assert ordering.done()


async def test_a_deletion_that_is_preempted_reads_the_nodes_again(monkeypatch):
    async def slowly(*arguments):
        if not drafted.is_set():
            drafted.set()
            await asyncio.sleep(60)
        return await commit(*arguments)

    commit, drafted = delete._commit, asyncio.Event()
    monkeypatch.setattr(delete, "_commit", slowly)
    async with VirtualController() as lab:
        await lab.succeeds(lab.apply(document(gpu=2)))
        for node in lab.nodes:
            lab.scheduler().empty(node)
        deletion = await lab.delete()
        await drafted.wait()
        await lab.wait(6)
        await lab.manager.editor.edit(lambda _: None, urgent=True)
        assert ((await lab.outcome(deletion, 30)).state, lab.nodes) == ("succeeded", [])


@pytest.mark.parametrize("ending", ["preempted", "refused", "not stored"])
async def test_a_draft_that_comes_to_nothing_is_freed_although_it_was_frozen(monkeypatch, ending):
    async def order(draft):
        await cordon.submit(draft, EVERYONE, "alice")
        draft.afterwards.append(part_of_it := lambda: None)
        drafts.append(weakref.ref(part_of_it))
        gc.freeze()
        if ending == "refused":
            raise NotFound("no such thing")

    async def executing(connection, statement, rows):
        if len(rows) >= 20 and len(drafts) == 1:
            gc.freeze()
            if ending == "not stored":
                raise OSError("the disk is gone")
            urgent.append(asyncio.create_task(fleet.manager.editor.edit(lambda _: None, urgent=True)))
            await asyncio.sleep(0.1)
        await execute(connection, statement, rows)

    drafts, urgent, execute = [], [], writer._execute
    async with VirtualFleet(21) as fleet:
        monkeypatch.setattr(editor, "_LARGE", 10)
        monkeypatch.setattr(writer, "_execute", executing)
        try:
            with contextlib.suppress(NotFound, StoreError):
                await fleet.manager.editor.edit(order)
            await fleet.wait(2)
            gc.collect()
            assert (len(drafts), drafts[0]()) == (1 + (ending == "preempted"), None)
        finally:
            gc.unfreeze()


async def storm(fleet):
    while True:
        await fleet.manager.editor.edit(pausing(0.1, lambda _: asyncio.sleep(0)), urgent=True)


@pytest.mark.parametrize("slow_down", [slow_to_draft, slow_to_store])
async def test_a_storm_of_urgent_edits_preempts_an_order_for_ten_seconds_and_no_longer(monkeypatch, slow_down):
    async with VirtualFleet(21) as fleet, running(storm(fleet)):
        slow_down(monkeypatch, fleet)
        began = fleet.clock.now()
        await asyncio.wait_for(fleet.command(cordon.submit, EVERYONE), 20)
        assert fleet.clock.now() - began > 10 + 6


async def test_automation_can_be_stopped_while_a_storm_keeps_an_order_from_being_drafted(monkeypatch):
    async with VirtualFleet(21) as fleet, running(storm(fleet)), running(fleet.command(cordon.submit, EVERYONE)):
        slow_to_draft(monkeypatch, fleet)
        await fleet.wait(1)
        await asyncio.wait_for(fleet.set_mode("observe"), 0.3)
        assert (fleet.manager.cluster.intent.mode, fleet.holds()) == ("observe", [])


async def test_a_timeout_within_an_edit_is_its_own_error():
    def timing_out(_draft):
        raise TimeoutError

    async with VirtualCluster({"a": 1}) as rig:
        with pytest.raises(TimeoutError):
            await rig.manager.editor.edit(timing_out)
