"""A cordon for a fatal fault waits behind nothing, and writes that a scheduler takes together go together."""

import asyncio
from dataclasses import replace

import pytest

from nodeward_common.api import orders
from nodeward_controller.fleet.write_queue import WriteQueue
from nodeward_controller.operations import automation, context
from nodeward_controller.operations.workflows import cordon
from nodeward_controller.queues import Priority
from tests.rigs.turns import Calls
from tests.rigs.virtual.fleet import VirtualFleet

pytestmark = pytest.mark.looptime


def slow_down(scheduler, seconds_for):
    plan = scheduler.plan

    def slowly(node, desired):
        async def perform():
            await asyncio.sleep(seconds_for(node))
            await planned.write.perform()

        planned = plan(node, desired)
        return replace(planned, write=planned.write and replace(planned.write, perform=perform))

    scheduler.plan = slowly


@pytest.mark.parametrize("faulty", ["n98", "n99"], ids=["queued with the rest", "not among them"])
async def test_a_fatal_fault_overtakes_a_large_cordon(faulty):
    async with VirtualFleet(100, mode="cordon") as fleet:
        slow_down(scheduler := fleet.scheduler(), lambda node: 0 if node == faulty else 30)
        everyone = await fleet.command(cordon.submit, orders.Cordon(nodes=["n[0-98]"]))
        await fleet.wait(1)
        fleet.agents[faulty].break_down("kernel", xid=79)
        await fleet.wait(2)
        assert scheduler.closed() == {faulty}
        assert (await fleet.outcome(everyone)).state == "succeeded"


async def test_a_large_cordon_waits_while_the_hold_of_a_fatal_fault_is_on_its_way_to_the_disk(monkeypatch):
    async with VirtualFleet(300, mode="cordon") as fleet:
        commit, closed_at_each_commit = fleet.store.commit, []

        async def slowly(changes, **options):
            await asyncio.sleep(0.5)
            if changes.node_intents:
                closed_at_each_commit.append(len(fleet.scheduler().closed()))
            await commit(changes, **options)

        monkeypatch.setattr(fleet.store, "commit", slowly)
        ordering = asyncio.create_task(fleet.command(cordon.submit, orders.Cordon(nodes=["n[0-298]"])))
        await fleet.wait(0.1)
        fleet.agents["n299"].break_down("kernel", xid=79)
        assert (await fleet.outcome(await ordering)).state == "succeeded"
        assert (closed_at_each_commit[:2], len(fleet.scheduler().closed())) == ([0, 0], 300)


async def test_bulk_work_gets_no_turn_between_the_hold_of_a_fatal_fault_and_its_cordon(monkeypatch):
    async with VirtualFleet(mode="cordon") as fleet:
        commit, scheduler, bulk_work = fleet.store.commit, fleet.scheduler(), []

        async def closed_when_it_goes_on():
            await fleet.manager.cluster.priority.give_way()
            return scheduler.closed()

        async def with_bulk_work_waiting(changes, **options):
            bulk_work.append(asyncio.create_task(closed_when_it_goes_on()))
            await asyncio.sleep(0.1)
            await commit(changes, **options)

        monkeypatch.setattr(fleet.store, "commit", with_bulk_work_waiting)
        slow_down(scheduler, lambda _: 1)
        fleet.agents["n0"].break_down("kernel", xid=79)
        await fleet.wait(5)
        assert await bulk_work[0] == {"n0"}


async def test_a_round_of_reviews_that_has_begun_pauses_for_urgent_work(monkeypatch):
    monkeypatch.setattr(automation, "_REVIEW_AT_ONCE", 2)
    async with VirtualFleet(10) as fleet:
        for agent in fleet.agents.values():
            agent.break_down("kubelet")
        await fleet.wait(60)
        review, reviewed, has_begun = automation.review, [], asyncio.Event()

        def noting(draft, node):
            reviewed.append(node.name)
            has_begun.set()
            review(draft, node)

        monkeypatch.setattr(automation, "review", noting)
        await has_begun.wait()
        with fleet.manager.cluster.priority.urgent():
            await fleet.wait(1)
            assert len(reviewed) == 2
        await fleet.wait(0.1)
        assert set(reviewed) == set(fleet.agents)


@pytest.mark.parametrize(("takes", "closed"), [(1, {"n0"}), (60, set())], ids=["a slow write", "one that hangs"])
async def test_a_fatal_faults_jobs_are_read_after_its_cordon_unless_that_takes_long(takes, closed):
    async with VirtualFleet(mode="cordon") as fleet:
        scheduler, closed_at_each_read = fleet.scheduler(), []
        affected_jobs = scheduler.affected_jobs

        async def noting(nodes):
            closed_at_each_read.append(scheduler.closed())
            return await affected_jobs(nodes)

        scheduler.affected_jobs = noting
        slow_down(scheduler, lambda _: takes)
        fleet.agents["n0"].break_down("kernel", xid=79)
        await fleet.wait(5)
        assert closed_at_each_read[:1] == [closed]


@pytest.mark.parametrize(("write_takes", "blocked"), [(2, 0), (8, 100)], ids=["a queue that moves", "one that stalls"])
async def test_the_nodes_of_a_large_cordon_are_blocked_only_if_no_write_gets_through(write_takes, blocked):
    async with VirtualFleet(100) as fleet:
        slow_down(fleet.scheduler(), lambda _: write_takes)
        everyone = await fleet.command(cordon.submit, orders.Cordon(nodes=["n[0-99]"]))
        assert (await fleet.outcome(everyone)).state == "succeeded"
        assert len(await fleet.events("operation.blocked")) == blocked


async def test_operations_that_wait_look_less_often_the_more_they_are(monkeypatch):
    monkeypatch.setattr(context, "_LOOKS_A_SECOND", 5)
    async with VirtualFleet(50) as fleet:
        slow_down(fleet.scheduler(), lambda _: 600)
        await fleet.command(cordon.submit, orders.Cordon(nodes=["n[0-49]"]))
        await fleet.wait(10)
        looks = Calls(monkeypatch, context.OperationContext, "report")
        await fleet.wait(20)
        assert looks.total == pytest.approx(5 * 20, rel=0.1)


async def test_a_batch_takes_one_place_and_a_cancelled_writer_none():
    queue, admitted, done = WriteQueue(2, Priority()), [], asyncio.Event()

    async def write(writer):
        async with queue.turn(writer, writer[0], urgent=False):
            admitted.append(writer)
            await done.wait()

    writers = {name: asyncio.create_task(write(name)) for name in ("a1", "b1", "a2", "c1", "d1", "e1", "d2")}
    await asyncio.sleep(1)
    assert admitted == ["a1", "b1", "a2"]
    for name in ("c1", "b1"):
        writers.pop(name).cancel()
    await asyncio.sleep(1)
    assert admitted[3:] == ["d1", "d2"]
    done.set()
    await asyncio.gather(*writers.values())
    assert (admitted[5:], bool(queue)) == (["e1"], False)


@pytest.mark.parametrize(("lasts", "waits"), [(0.5, 0.5), (60, 3)], ids=["a moment", "a database that hangs"])
async def test_ordinary_writes_give_way_to_urgent_work_but_not_for_long(lasts, waits):
    priority, now = Priority(), asyncio.get_running_loop().time
    queue, began = WriteQueue(2, priority), now()

    async def delay_of(writer):
        async with queue.turn(writer, writer, urgent=writer == "urgent"):
            return now() - began

    with priority.urgent():
        delays = asyncio.gather(delay_of("ordinary"), delay_of("urgent"), delay_of("hurried"))
        await asyncio.sleep(0.1)
        queue.hurry("hurried")
        await asyncio.sleep(lasts - 0.1)
    assert await delays == pytest.approx([waits, 0, 0.1])


async def test_urgent_work_that_follows_without_a_break_is_one_stretch():
    priority, now = Priority(), asyncio.get_running_loop().time
    began, released_after = now(), []
    priority.listeners.append(lambda: released_after.append(now() - began))
    for _ in range(10):
        with priority.urgent():
            await asyncio.sleep(0.5)
    await asyncio.sleep(1)
    with priority.urgent():
        assert (released_after[0], priority.is_taken) == (pytest.approx(3), True)
