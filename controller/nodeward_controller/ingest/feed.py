"""The controller's end of the broker: it takes in the agents' messages, and proves that it hears."""

import asyncio
import logging
import math
import secrets
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import NoReturn, Protocol

from nodeward_common.mqtt.link import BrokerConfig, Connection, Delivery, Link, LinkDown
from nodeward_common.protocol import topics
from nodeward_common.protocol.messages import (
    MAX_MESSAGE_BYTES,
    AgentMessage,
    Request,
    Unreadable,
    decode_from_agent,
    encode,
)
from nodeward_controller.clock import Clock
from nodeward_controller.ingest.rate_limit import RateLimiter, Sender
from nodeward_controller.model.nodes.observations import FeedState
from nodeward_controller.model.nodes.presence import CHALLENGE_LIFETIME, Heard, Presence
from nodeward_controller.model.server.allowances import Allowances
from nodeward_controller.turns import in_turns

log = logging.getLogger(__name__)

_ECHO_EVERY = 1.0
_ECHO_TIMEOUT = 6.0
_NODE_BURST = 200
_NODE_MESSAGES_PER_SECOND = 20
_LARGER_THAN_A_HEARTBEAT = 1024
_MAX_STRANGERS = 200_000


class FeedListener(Protocol):
    """A cluster, as the feed sees it."""

    def presence(self, node: str) -> Presence | None: ...

    def unheard(self) -> AsyncIterator[str]:
        """The nodes that have an agent with no recent word."""

    def heard(self, node: str, presence: Presence) -> None:
        """A proven agent has news. The node may be new."""

    def feed_changed(self, state: FeedState, problem: str | None) -> None: ...


class Feed:
    def __init__(
        self,
        broker: BrokerConfig,
        clusters: Mapping[str, FeedListener],
        clock: Clock,
        wait_for_room: Callable[[], Awaitable[None]],
    ) -> None:
        """`wait_for_room` returns when the database can keep up with more reports."""
        self.received = 0
        self.dropped: Counter[str] = Counter()
        self.state = FeedState()
        self.is_led_elsewhere: Callable[[str], bool] = lambda _cluster: False
        self.is_revoked: Callable[[Sender], bool] = lambda _sender: False
        self._clusters = clusters
        self._clock = clock
        run_id = secrets.token_hex(8)
        self._echo_topic = topics.echo(run_id)
        self._link = Link(
            broker,
            client_id=f"nodeward-controller-{run_id}",
            subscriptions=[topics.ALL_STATES, self._echo_topic],
            longest_delay=3.0,
        )
        self._connection: Connection | None = None
        self._allowances = Allowances(_NODE_BURST, refill_in=_NODE_BURST / _NODE_MESSAGES_PER_SECOND)
        self._echoes: dict[bytes, float] = {}
        self._limiter = RateLimiter(self._presence_of, clock, wait_for_room)
        # Names that have spoken but not yet answered a challenge. A replay must not create a node.
        self._strangers: OrderedDict[Sender, Presence] = OrderedDict()
        self._news: dict[Presence, Sender] = {}
        """Of the present batch of messages, what the clusters are yet to be told."""

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._link.run(self._converse, self._receive, self._tell_news))
            tasks.create_task(self._forget_strangers())
            while True:
                if not self.state.alive:
                    self._announce(self.state)  # the reason changes as the link retries
                await asyncio.sleep(_ECHO_EVERY)

    async def send(self, cluster: str, node: str, request: Request) -> None:
        """Best effort: the caller repeats it until the agent answers. It is async as every write at the gate is."""
        if self._connection and not self.is_revoked((cluster, node)):
            self._connection.send(topics.requests(cluster, node), encode(request))

    async def _converse(self, connection: Connection) -> None:
        self._connection = connection
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._limiter.run(connection))
                tasks.create_task(self._greet_new_clusters())
                await self._prove(connection)
        finally:
            self._connection = None
            self._echoes.clear()
            self._announce(FeedState(None, self.state.as_of))

    async def _prove(self, connection: Connection) -> NoReturn:
        while True:
            # Counted in echoes, not seconds, so that a stall of our own is not blamed on the broker.
            if len(self._echoes) * _ECHO_EVERY >= _ECHO_TIMEOUT:
                raise LinkDown(f"it has not passed our own messages back for {_ECHO_TIMEOUT:g}s")
            token = secrets.token_hex(8).encode()
            self._echoes[token] = self._clock.now()
            await connection.publish(self._echo_topic, token)
            await asyncio.sleep(_ECHO_EVERY)

    async def _greet_new_clusters(self) -> NoReturn:
        greeted: Mapping[str, FeedListener] = {}
        while True:
            before, greeted = greeted, dict(self._clusters)
            for name, cluster in greeted.items():
                if before.get(name) is not cluster:
                    async for node in cluster.unheard():
                        self._limiter.to_ask.add((name, node))
            await asyncio.sleep(_ECHO_EVERY)

    async def _forget_strangers(self) -> NoReturn:
        """Those whose answer would no longer count. One that has not been asked yet stays."""
        while True:
            await asyncio.sleep(CHALLENGE_LIFETIME)
            too_long_ago = self._clock.now() - CHALLENGE_LIFETIME
            async for address in in_turns(list(self._strangers)):
                if (each := self._strangers.get(address)) and -math.inf < each.asked_at < too_long_ago:
                    del self._strangers[address]
            if not self._strangers:
                self._strangers.clear()  # only this frees its table

    def _hear_echo(self, token: bytes) -> None:
        if (sent_at := self._echoes.get(token)) is None:
            return
        self._echoes = {other: time for other, time in self._echoes.items() if time > sent_at}
        unbroken = self.state.alive and sent_at - self.state.as_of < _ECHO_TIMEOUT
        self._announce(FeedState(self.state.proven_since if unbroken else sent_at, sent_at))

    def _announce(self, state: FeedState) -> None:
        self.state = state
        cause = self._link.problem or "the connection is not proven"
        problem = None if state.alive else f"the broker at {self._link.url} is unreachable: {cause}"
        for cluster in self._clusters.values():
            cluster.feed_changed(state, problem)

    def _receive(self, delivery: Delivery) -> None:
        if delivery.topic == self._echo_topic:
            return self._hear_echo(delivery.payload)
        self.received += 1
        if delivery.retained:
            return self._drop("retained", delivery)
        if not (address := topics.parse_state(delivery.topic)):
            return self._drop("malformed", delivery)
        if not (cluster := self._clusters.get(address[0])):
            return None if self.is_led_elsewhere(address[0]) else self._drop("unknown_cluster", delivery)
        if self.is_revoked(address):
            return self._drop("revoked", delivery)
        # Before it is parsed. If a report that matters is lost so, a later heartbeat shows it.
        if not self._allowances.spend(delivery.topic, self._clock.now()):
            return self._drop("too_fast", delivery)
        if self._news and self._presence_of(address) in self._news:
            self._tell_news()  # or this message could hide what the node said before
        if _LARGER_THAN_A_HEARTBEAT < len(delivery.payload) <= MAX_MESSAGE_BYTES and not self._presence_of(address):
            self._stranger(address)  # only its answer to our question counts, so this report is not worth parsing
            return self._limiter.to_ask.add(address)
        try:
            message = decode_from_agent(delivery.payload)
        except Unreadable as error:
            return self._drop(error.reason, delivery)
        return self._hear(cluster, address, message, delivery.payload)

    def _hear(self, cluster: FeedListener, address: Sender, message: AgentMessage, payload: bytes) -> None:
        if message.type == "report" and message.answers:
            self._limiter.note_answer()
        presence = cluster.presence(address[1])
        if presence is None and message.type == "goodbye":
            return
        if presence is None or address in self._strangers:
            presence = self._stranger(address)
        if (heard := presence.hear(message, self._clock.now(), payload)) is Heard.NOTHING:
            return
        if Heard.NEWS in heard:
            self._news[presence] = address
        if Heard.NEEDS_REPORT in heard:
            self._limiter.to_ask.add(address)

    def _tell_news(self) -> None:
        """Reading all of a batch's reports before judging any node keeps each job's code in the CPU's caches."""
        news, self._news = self._news, {}
        for presence, (cluster, node) in news.items():
            self._strangers.pop((cluster, node), None)
            self._clusters[cluster].heard(node, presence)

    def _presence_of(self, address: Sender) -> Presence | None:
        cluster = self._clusters.get(address[0])  # it may have been deleted since
        return (self._strangers.get(address) or cluster.presence(address[1])) if cluster else None

    def _stranger(self, address: Sender) -> Presence:
        if address not in self._strangers:
            if len(self._strangers) >= _MAX_STRANGERS:
                self._strangers.popitem(last=False)
            self._strangers[address] = Presence()
        return self._strangers[address]

    def _drop(self, reason: str, delivery: Delivery) -> None:
        self.dropped[reason] += 1
        if (dropped := self.dropped[reason]).bit_count() == 1:  # the 1st, 2nd, 4th...: a flood cannot fill the log
            log.warning("dropped a message on %.300s: %s (%d so far)", delivery.topic, reason, dropped)
