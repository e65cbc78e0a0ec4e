"""What is kept for each sender goes when the sender has."""

import asyncio
from unittest.mock import AsyncMock

import pytest

from nodeward_common.mqtt.link import BrokerConfig, Delivery
from nodeward_common.protocol import topics
from nodeward_common.protocol.messages import Goodbye, encode
from nodeward_controller.ingest.feed import Feed
from nodeward_controller.model.server.allowances import Allowances
from tests.rigs.virtual.cluster import VirtualAgent, VirtualCluster


def test_allowances_that_are_full_again_are_dropped_as_fast_as_new_names_come():
    allowances = Allowances(100, refill_in=3600)
    for second in range(3000):
        assert allowances.spend(f"n{second}", second)
    assert len(allowances._full_at) <= 2 * 37  # what one spends is back in 36 s


@pytest.mark.looptime
async def test_a_name_that_never_answers_is_forgotten():
    async with VirtualCluster({"a": 1}) as rig:
        feed = Feed(BrokerConfig(url="mqtt://127.0.0.1:1"), {"prod": rig.cluster}, rig.clock, AsyncMock())
        messages = dict.fromkeys(("asked", "waiting"), VirtualAgent().heartbeat(1))
        for node, message in (messages | {"gone": Goodbye(boot_id="b", run_id="r", reason="stopped")}).items():
            feed._receive(Delivery(topics.state("prod", node), encode(message), retained=False))
        feed._strangers["prod", "asked"].challenge("id", rig.clock.now())
        forgetting = asyncio.create_task(feed._forget_strangers())
        for seconds, left in ((29, ["asked", "waiting"]), (32, ["waiting"])):
            await rig.wait(seconds)
            assert [node for _, node in feed._strangers] == left
        forgetting.cancel()
