"""Messages that arrive together are read first and judged afterwards, which must hide nothing that a node said."""

from unittest.mock import AsyncMock

import pytest

from nodeward_common.mqtt.link import BrokerConfig, Delivery
from nodeward_common.protocol import topics
from nodeward_common.protocol.messages import AgentMessage, Goodbye, Report, encode
from nodeward_controller.ingest.feed import Feed
from tests.rigs.virtual.cluster import VirtualAgent, VirtualCluster

pytestmark = pytest.mark.looptime


def feed_of(rig: VirtualCluster) -> Feed:
    return Feed(BrokerConfig(url="mqtt://127.0.0.1:1"), {"prod": rig.cluster}, rig.clock, AsyncMock())


def deliver(feed: Feed, *batch: tuple[str, AgentMessage]) -> None:
    for node, message in batch:
        feed._receive(Delivery(topics.state("prod", node), encode(message), retained=False))
    feed._tell_news()


def first_answer(feed: Feed, node: str, agent: VirtualAgent, now: float) -> Report:
    deliver(feed, (node, agent.heartbeat(now)))
    return agent.report(now, feed._strangers["prod", node].challenge("id", now))


async def test_a_failure_that_ends_within_a_batch_is_still_told():
    async with VirtualCluster({"a": 2}, mode="observe") as rig:
        now, batch = rig.clock.now(), []
        for change in (VirtualAgent.fail, VirtualAgent.heal):
            for node, agent in rig.agents.items():
                change(agent)
                batch.append((node, agent.report(now)))
        deliver(feed_of(rig), *batch)
        for kind in ("check.failed", "check.recovered"):
            assert [event.node for event in rig.events(kind)] == ["a0", "a1"]


async def test_a_new_node_is_known_to_its_next_message_in_the_same_batch():
    async with VirtualCluster({"a": 1}) as rig:
        feed, agent = feed_of(rig), VirtualAgent()
        answer = first_answer(feed, "new", agent, rig.clock.now())
        goodbye = Goodbye(boot_id=agent.boot_id, run_id=agent.run_id, reason="stopped")
        deliver(feed, ("new", answer), ("new", goodbye))
        assert rig.cluster.nodes["new"].presence.latest.goodbye == "stopped"
        assert not feed._strangers
