"""An active test of many nodes leaves the event loop to others."""

import asyncio
import json
from dataclasses import replace

import pytest

from nodeward_controller import bulk, turns
from nodeward_controller.clock import Clock
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.reasons import about, quoted
from nodeward_controller.model.tests import required
from nodeward_controller.operations.context import NodeContext
from nodeward_controller.operations.workflows.test import holds, judging, outcome, participants, rounds, workflow
from nodeward_controller.store import changes, test_results
from tests.rigs.turns import Calls, threads_of
from tests.rigs.virtual.active_tests import CANNOT_RUN, FleetWithTests
from tests.rigs.virtual.fleet import NAME

virtual = pytest.mark.looptime


@virtual
async def test_a_test_of_many_nodes_is_judged_off_the_event_loop_and_begun_and_ended_in_turns(monkeypatch):
    monkeypatch.setattr(turns, "_TURN", 2)
    monkeypatch.setattr(bulk, "_FEW", 2)
    async with FleetWithTests(9, idle=True, mode="observe") as fleet:
        judged = threads_of(monkeypatch, judging, "next_step")
        steps = (judging, "_subject"), (rounds, "address"), (outcome, "LatestResult"), (outcome, "_act_on")
        looks = [Calls(monkeypatch, *each) for each in (*steps, (holds, "release"))]
        assert set((await fleet.results(await fleet.run("burn"))).values()) == {"ok"}
        assert (judged, [each.most_in_a_turn <= 3 < each.total for each in looks]) == ([True, True], [True] * 5)


@pytest.fixture
def short_turns(monkeypatch):
    monkeypatch.setattr(turns, "_TURN", 2)
    monkeypatch.setattr(turns.in_batches, "__defaults__", (2,))


@virtual
async def test_the_nodes_of_a_test_are_taken_up_watched_and_given_back_in_turns(monkeypatch, short_turns):
    async with FleetWithTests(12, idle=True, mode="observe") as fleet:
        made, waking = (
            Calls(monkeypatch, participants.Participant, "__init__"),
            Calls(monkeypatch, NodeContext, "woken_by"),
        )
        offers, waiters = Calls(monkeypatch, required, "offers"), fleet.manager.engine._services.waiters
        test = await fleet.run("burn")
        assert offers.most_in_a_turn < 12
        assert set((await fleet.results(test)).values()) == {"ok"}
        assert (made.most_in_a_turn, waking.most_in_a_turn, waiters) == (2, 2, {})


@virtual
async def test_a_test_words_only_the_nodes_that_its_messages_name(monkeypatch):
    async with FleetWithTests(6, idle=True, mode="observe") as fleet:
        fleet.speeds = dict.fromkeys(fleet.nodes, CANNOT_RUN)
        doing, closing = Calls(monkeypatch, participants, "about"), Calls(monkeypatch, workflow, "about")
        ended = await fleet.outcome(await fleet.run("burn"), 900)
        assert (doing.most_in_a_turn, closing.total, ended.message.endswith(" and 3 more")) == (3, 3, True)


@virtual
async def test_the_operations_at_work_are_found_in_turns(monkeypatch, short_turns):
    async with FleetWithTests(6, idle=True, mode="observe") as fleet:
        for name in fleet.nodes:
            await fleet.run("burn", name)
        looks = Calls(monkeypatch, draft := Draft(fleet.manager.cluster), "unfinished")
        assert (len(await participants.at_work(draft)), looks.most_in_a_turn) == (6, 2)


@virtual
async def test_a_large_test_is_stored_in_pieces_and_read_off_the_event_loop(monkeypatch):
    monkeypatch.setattr(changes, "_ROWS_AT_ONCE", 4)
    async with FleetWithTests(9, idle=True, mode="observe") as fleet:
        await fleet.outcome(test := await fleet.run("burn"), 900)
        stored, ended = fleet.store.test_results(NAME), await fleet.store.operation(test.id)
        record, dumped = await stored.run(test.id), Calls(monkeypatch, changes, "dump")
        latest = {(NAME, "burn", each.result.name): each for each in await stored.latest("burn", list(fleet.nodes))}
        whole = changes.Changes(operations={test.id: ended}, test_runs={test.id: record}, test_results=latest)
        texts = []
        for statement in whole.statements("sqlite"):
            texts += (row["document"] for row in (statement[1] if statement else ()))
            await asyncio.sleep(0)
        assert (dumped.total >= 4 * 9, dumped.most_in_a_turn) == (True, 4)
        for text, document in zip(texts, (ended, record, *latest.values()), strict=True):
            assert json.loads(text) == json.loads(changes.dump(document))
        monkeypatch.setattr(bulk, "_FEW", 0)
        parsed = threads_of(monkeypatch, test_results, "load")
        assert (await stored.run(test.id), parsed) == (changes.load(type(record), texts[1]), [True])


async def test_the_maps_of_a_large_operation_are_stored_in_pieces(monkeypatch):
    monkeypatch.setattr(changes, "_ROWS_AT_ONCE", 4)
    nodes = tuple(f'n"{number}' for number in range(9))
    whole = Operation("1", "test", "prod", nodes, "alice", {}, Clock().moment())
    left_out = dict.fromkeys(nodes, about("its agent", quoted("is silent")))
    whole = replace(whole, test=whole.test.without(left_out), still_held={name: ["rma"] for name in nodes})
    *pauses, (_, (row,)) = changes.Changes(operations={"1": whole}).statements("sqlite")
    assert (changes.load(Operation, row["document"]), len(pauses) >= 2 * 9 // 4) == (whole, True)
