"""How fast the controller asks for reports, on a virtual clock."""

import asyncio
import contextlib
import json
from collections import defaultdict
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from nodeward_common.protocol import topics
from nodeward_controller.clock import Clock
from nodeward_controller.ingest.rate_limit import RateLimiter
from nodeward_controller.model.nodes.presence import Presence

pytestmark = pytest.mark.looptime


@contextlib.asynccontextmanager
async def pacing(wait_for_room=None, noting=lambda topic, _payload: topic):
    """Gives the pacer, and the topics of its requests. Only the cluster `prod` exists."""
    presences, sent = defaultdict(Presence), []
    pacer = RateLimiter(
        lambda sender: presences[sender] if sender[0] == "prod" else None, Clock(), wait_for_room or AsyncMock()
    )
    running = asyncio.create_task(pacer.run(SimpleNamespace(send=lambda *request: sent.append(noting(*request)))))
    yield pacer, sent
    running.cancel()
    await asyncio.wait([running])


async def test_requests_go_on_once_half_are_answered_or_those_nodes_seem_down():
    async with pacing() as (pacer, sent):
        for number in range(2000):
            pacer.to_ask.add(("prod", f"n{number}"))
        counts = []
        for answers, seconds in ((0, 0.1), (199, 0.1), (1, 0.1), (0, 0.5)):
            for _ in range(answers):
                pacer.note_answer()
            await asyncio.sleep(seconds)
            counts.append(len(sent))
        assert counts == [400, 400, 600, 1000]


async def test_a_node_that_was_just_asked_waits_its_turn_and_one_of_a_deleted_cluster_is_not_asked():
    async with pacing() as (pacer, sent):
        for _ in range(3):
            pacer.to_ask.add(("prod", "n1"))
            pacer.to_ask.add(("deleted", "n1"))
            await asyncio.sleep(0.1)
        assert sent == [topics.requests("prod", "n1")]
        await asyncio.sleep(5)
        assert sent == [topics.requests("prod", "n1")] * 2


async def test_a_node_that_speaks_again_while_it_waits_to_be_asked_is_asked_once():
    async with pacing() as (pacer, sent):
        for number in range(2000):
            pacer.to_ask.add(("prod", f"n{number}"))
        await asyncio.sleep(0.1)
        pacer.to_ask.add(("prod", "n1999"))
        await asyncio.sleep(10)
        assert len(sent) == len(set(sent)) == 2000


async def test_nobody_is_asked_while_the_database_is_behind():
    has_room = asyncio.Event()
    async with pacing(has_room.wait) as (pacer, sent):
        pacer.to_ask.add(("prod", "n1"))
        await asyncio.sleep(5)
        assert sent == []
        has_room.set()
        await asyncio.sleep(0.1)
        assert sent == ["nodeward/prod/nodes/n1/requests"]


async def test_a_node_is_asked_with_the_same_id_while_an_answer_may_be_slow_and_later_with_a_new_one():
    async with pacing(noting=lambda _topic, payload: json.loads(payload)["id"]) as (pacer, ids):
        for pause in (1, 20, 1):
            pacer.to_ask.add(("prod", "n1"))
            await asyncio.sleep(pause)
        assert ids[0] == ids[1] != ids[2]
