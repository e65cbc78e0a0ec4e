"""One connection to the broker, and the nodes that speak over it."""

import asyncio
import contextlib
import json
import random
import secrets
import time
from collections.abc import Sequence
from typing import NoReturn

from nodeward.load.nodes import LoadNode
from nodeward_common.mqtt.link import BrokerConfig, Connection, Delivery, Link
from nodeward_common.protocol import topics
from nodeward_common.protocol.messages import Action, Unreadable, decode_request

_TICK = 0.1  # a wake and a system call for each message would cost more than making it


class Line:
    def __init__(self, broker: BrokerConfig, cluster: str, nodes: Sequence[LoadNode]) -> None:
        self._nodes = nodes
        self._by_topic = {topics.requests(cluster, node.name): node for node in nodes}
        self._connection: Connection | None = None
        self.link = Link(broker, client_id=f"nodeward-load-{secrets.token_hex(8)}", subscriptions=list(self._by_topic))

    async def run(self) -> NoReturn:
        await self.link.run(self._converse, self._receive)

    def report(self, node: LoadNode, answers: str | None = None) -> None:
        if self._connection and node.powered:
            self._connection.send(node.topic, node.report(time.monotonic(), json.dumps(answers)))

    async def say_goodbye(self) -> None:
        if connection := self._connection:
            for node in self._nodes[1:]:
                connection.send(node.topic, node.goodbye())
            await connection.publish(self._nodes[0].topic, self._nodes[0].goodbye())

    async def _converse(self, connection: Connection) -> NoReturn:
        """The nodes take turns, spread evenly over the interval. Each one's first message is its report."""
        nodes, self._connection = self._nodes, connection
        spacing, turn = nodes[0].interval / len(nodes), 0
        began = time.monotonic() + random.uniform(0, spacing)
        try:
            while True:
                while began + turn * spacing <= (now := time.monotonic()):
                    if (node := nodes[turn % len(nodes)]).powered:
                        connection.send(node.topic, node.report(now) if turn < len(nodes) else node.heartbeat(now))
                    turn += 1
                await asyncio.sleep(max(_TICK, began + turn * spacing - now))
        finally:
            self._connection = None

    def _receive(self, delivery: Delivery) -> None:
        with contextlib.suppress(Unreadable, KeyError):
            request, node = decode_request(delivery.payload), self._by_topic[delivery.topic]
            if request.action == Action.REPORT:
                self.report(node, request.id)
            elif request.action == Action.MEASURE and node.measure(request, time.monotonic()):
                self.report(node)
