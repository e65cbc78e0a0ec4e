"""A node floods the controller."""

import asyncio

import aiomqtt
import psutil

from nodeward_common.protocol import topics
from nodeward_common.protocol.messages import MAX_MESSAGE_BYTES, decode_request, encode
from nodeward_controller.model.history.flaps import BURST
from tests.rigs.controller import Controller
from tests.rigs.fleet import Fleet
from tests.rigs.virtual.cluster import VirtualAgent
from tests.rigs.waiting import eventually

OTHERS = ["n1", "n2", "n3"]
MIB = 1024 * 1024


async def flood(broker, controller, seconds, midway):
    """Each second: 1,000 reports that each flip a check, 1,000 malformed messages, and 25 MiB too large.

    It stays within 0.2 s of the controller, so that a loaded machine slows the flood and does not fail the test.
    """
    agent, now, topic = VirtualAgent(), asyncio.get_running_loop().time, topics.state("prod", "bad")
    garbage = [b"", b"\xff\xfe", b"[" * 5000, b'{"type": "report"}', b'{"type": "heartbeat", "uptime": NaN}']
    async with aiomqtt.Client("127.0.0.1", broker.port) as client:
        await client.subscribe(topics.requests("prod", "bad"))
        await client.publish(topic, encode(agent.heartbeat(now())))
        challenge = decode_request((await anext(client.messages)).payload)
        await client.publish(topic, encode(agent.report(now(), challenge.id)))
        await client.publish(topic, bytes(MAX_MESSAGE_BYTES + 1))  # while the node is still listened to
        for tenths in range(seconds * 10):
            if tenths == seconds * 5:
                midway()
            tenth = asyncio.create_task(asyncio.sleep(0.1))
            for number in range(100):
                agent.fail() if number % 2 else agent.heal()
                await client.publish(topic, encode(agent.report(now())))
                await client.publish(topic, garbage[number % len(garbage)])
            for _ in range(10):
                await client.publish(topic, bytes(MAX_MESSAGE_BYTES + 1))
            eventually(lambda due=(tenths - 1) * 210: controller.metrics()["messages_received_total",] >= due)
            assert controller.node("n2")["agent"]["state"] == "reporting"
            await tenth


async def test_a_flood_fills_neither_memory_nor_the_feed_and_the_others_stay_fresh(broker, tmp_path):
    with Controller(tmp_path, broker.url) as controller, Fleet(broker.url, OTHERS, heartbeat=2) as fleet:
        eventually(lambda: controller.cluster()["counts"]["running"] == len(OTHERS))
        memory = psutil.Process(controller.pid).memory_info
        before = memory().rss

        await flood(broker, controller, seconds=7, midway=lambda: fleet.fail("n1"))
        assert controller.node("n1")["status"] == "not_ready"
        assert memory().rss - before < 60 * MIB  # a third of what was sent
        eventually(lambda: controller.events("node.flapping"), interval=0.5)

        metrics, events = controller.metrics(), controller.events()
        assert metrics["messages_dropped_total", "oversized"] > 0
        assert metrics["messages_dropped_total", "malformed"] > 0
        assert metrics["messages_dropped_total", "too_fast"] > 0
        assert len(controller.output().splitlines()) < 3 * BURST
        assert len(events) < 2 * BURST
        told = "clusters/prod/events?node=bad&kind=node.status&limit=1"
        eventually(lambda: controller.get(told)["items"][0]["data"]["status"] == controller.node("bad")["status"])
        assert [each["kind"] for each in events if each["node"] == "n2"] == ["node.appeared"]
