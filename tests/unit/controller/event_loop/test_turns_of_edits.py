"""Queuing, judging and storing many edits leaves the event loop to others."""

import asyncio
from unittest.mock import AsyncMock

import pytest

from nodeward_common.api import orders
from nodeward_controller import queues, turns
from nodeward_controller.clock import Clock
from nodeward_controller.fleet import agenda
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.fleet.gate import Gate
from nodeward_controller.fleet.write_queue import WriteQueue
from nodeward_controller.model.errors import NotFound
from nodeward_controller.model.gate import Request, Verb
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.history.flaps import BURST, FlapFilter
from nodeward_controller.model.policy.rules import Rules
from nodeward_controller.model.reasons import quoted
from nodeward_controller.model.server.allowances import Allowances
from nodeward_controller.operations.workflows import cordon
from nodeward_controller.schedulers.base import Write
from nodeward_controller.store import changes
from tests.rigs.causes import has
from tests.rigs.turns import Calls
from tests.rigs.virtual.cluster import VirtualCluster, _Store

virtual = pytest.mark.looptime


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
async def test_calls_for_many_nodes_begin_in_turns_and_an_error_ends_the_rest(monkeypatch):
    class Node:
        async def read(self):
            await asyncio.sleep(nodes.index(self))
            read.append(nodes.index(self))
            return 1 / (limit - len(read))

    nodes, read, limit = [Node() for _ in range(250)], [], 251
    calls = Calls(monkeypatch, Node, "read")
    assert await turns.gather_in_turns(Node.read, nodes) == [1 / (250 - number) for number in range(250)]
    assert calls.most_in_a_turn == 100
    read, limit = [], 3
    with pytest.raises(ZeroDivisionError):
        await turns.gather_in_turns(Node.read, nodes)
    await asyncio.sleep(300)
    assert read == [0, 1, 2]


@virtual
@pytest.mark.parametrize("cancellations", [1, 3])
async def test_cancelled_calls_for_many_nodes_end_in_turns_and_before_their_caller(monkeypatch, cancellations):
    class Node:
        async def wait(self):
            try:
                await asyncio.sleep(100)
            finally:
                await asyncio.sleep(0)
                await asyncio.sleep(0)
                self.clean_up()

        def clean_up(self):
            pass

    ended = Calls(monkeypatch, Node, "clean_up")
    async with asyncio.TaskGroup() as tasks:
        whole = tasks.create_task(turns.gather_in_turns(Node.wait, [Node() for _ in range(450)]))
        await asyncio.sleep(1)
        for _ in range(cancellations):
            whole.cancel()
            await asyncio.sleep(0)
    assert (whole.cancelled(), ended.total, ended.most_in_a_turn) == (True, 450, 100)


@virtual
@pytest.mark.parametrize("waiting_for", ["a shared read", "a batch of writes"])
async def test_tasks_that_wait_for_the_same_thing_are_woken_in_turns(monkeypatch, waiting_for):
    class Node:
        async def wait(self):
            if waiting_for == "a shared read":
                self.go_on(await read())
            else:
                async with queue.turn(self, "batch", urgent=False):
                    self.go_on("read")

        def go_on(self, result):
            assert result == "read"

    monkeypatch.setattr(turns, "_WOKEN_AT_ONCE", 10)
    read, queue = queues.SharedRead(lambda: asyncio.sleep(1, "read")), WriteQueue(1, queues.Priority())
    woken = Calls(monkeypatch, Node, "go_on")
    async with asyncio.TaskGroup() as tasks, queue.turn("another", "another", urgent=False):
        for _ in range(45):
            tasks.create_task(Node().wait())
        await asyncio.sleep(0.5)
    assert (woken.total, woken.most_in_a_turn) == (45, 10)


async def test_no_further_call_begins_after_an_early_error(monkeypatch):
    class Node:
        async def read(self):
            raise OSError

    calls = Calls(monkeypatch, Node, "read")
    with pytest.raises(OSError, match=r"^$"):
        await turns.gather_in_turns(Node.read, [Node() for _ in range(1000)])
    assert calls.total <= 300


async def test_the_rows_of_a_large_commit_are_made_a_statement_at_a_time(monkeypatch):
    dumped, cluster = Calls(monkeypatch, changes, "dump"), Cluster("prod", [], Rules(), {}, _Store(), Clock())
    events = [cluster.event(EventKind.NODE_RETIRED(node=f"n{i}"), "alice") for i in range(1200)]
    written = []
    for _, rows in changes.Changes(events=events).statements("sqlite"):
        written += (row["node"] for row in rows)
        await asyncio.sleep(0)
    assert (written, dumped.most_in_a_turn) == ([event.node for event in events], 500)


@virtual
async def test_writers_that_are_cancelled_as_they_wait_leave_nothing_to_pass_over():
    async def write(writer):
        async with queue.turn(writer, writer // 2, urgent=False):
            pass

    queue = WriteQueue(1, queues.Priority())
    async with queue.turn("another", "another", urgent=False):
        writers = [asyncio.create_task(write(number)) for number in range(10)]
        await asyncio.sleep(1)
        for each in writers[1:]:
            each.cancel()
        await asyncio.sleep(1)
        assert {batch: list(group.writers) for batch, group in queue._ordinary.items()} == {0: [0]}
    await writers[0]
    assert (bool(queue), queue._group_of) == (False, {})


@virtual
async def test_looks_that_are_no_longer_due_are_passed_over_in_turns(monkeypatch):
    async with VirtualCluster({"a": 500}) as rig:
        slots = Calls(monkeypatch, agenda, "_slot")
        rig.cluster._agenda._in_slot(0).extend(rig.cluster.nodes)
        await rig.wait(0.5)
    assert (slots.total >= 500, slots.most_in_a_turn <= 110) == (True, True)


def test_allowances_that_are_full_again_are_dropped_a_few_at_a_time():
    allowances = Allowances(1, refill_in=10)
    for sender in range(100):
        allowances.spend(sender, 0)
    sizes = [allowances.spend("late", 20) or len(allowances._full_at) for _ in range(60)]
    assert (sizes[1], sizes[-1]) == (97, 1)


async def test_a_flurry_that_is_over_is_released_although_an_earlier_one_goes_on():
    def flap(node, now):
        event = cluster.event(EventKind.NODE_RETIRED(node=node), "nodeward", kind="check.failed")
        for _ in range(BURST + 1):
            flaps.admits(event, now)

    flaps, cluster = FlapFilter(), Cluster("prod", [], Rules(), {}, _Store(), Clock())
    for node, now in (("goes-on", 0), ("over", 1), ("goes-on", 4)):
        flap(node, now)
    assert [[events[-1].node for events in flaps.release(now)] for now in (5, 6, 9)] == [[], ["over"], ["goes-on"]]
