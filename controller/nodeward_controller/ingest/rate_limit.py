"""Asking for reports only as fast as we take the answers in: a broker drops what a subscriber is too slow for."""

import asyncio
import functools
import secrets
from collections.abc import Awaitable, Callable
from typing import NoReturn

from nodeward_common.mqtt.link import Connection
from nodeward_common.protocol import topics
from nodeward_common.protocol.messages import Request, encode
from nodeward_controller.clock import Clock
from nodeward_controller.model.nodes.presence import Presence
from nodeward_controller.queues import WorkQueue, wait

Sender = tuple[str, str]
"""A cluster's name and a node's."""

_MOST_UNANSWERED = 400
_GIVE_UP_ON_ANSWERS_AFTER = 0.5
_ASK_EVERY = 0.04
_ASK_SAME_NODE_EVERY = 0.5


class RateLimiter:
    def __init__(
        self,
        presence_of: Callable[[Sender], Presence | None],
        clock: Clock,
        wait_for_room: Callable[[], Awaitable[None]],
    ) -> None:
        self.to_ask: WorkQueue[Sender] = WorkQueue()
        self._presence_of = presence_of
        self._clock = clock
        self._wait_for_room = wait_for_room
        self._unanswered = 0
        self._half_answered = asyncio.Event()

    def note_answer(self) -> None:
        if self._unanswered:
            self._unanswered -= 1
        if self._unanswered <= _MOST_UNANSWERED // 2:
            self._half_answered.set()

    async def run(self, connection: Connection) -> NoReturn:
        while True:
            await self._wait_for_room()
            # A few at a time. While it waits in the queue, a node's further heartbeats do not get it asked twice.
            senders, too_soon = await self.to_ask.take(_MOST_UNANSWERED), 0
            fresh_id = secrets.token_hex(8)  # it only has to be new to each node, and each keeps it in memory
            for sender in senders:
                presence, now = self._presence_of(sender), self._clock.now()
                if presence and now - presence.asked_at < _ASK_SAME_NODE_EVERY:
                    self.to_ask.add(sender)
                    too_soon += 1
                elif presence:
                    self._unanswered += 1
                    challenge = presence.challenge(fresh_id, now)
                    connection.send(topics.requests(*sender), _request_for_report(challenge))
                if self._unanswered >= _MOST_UNANSWERED:
                    await self._wait_for_answers()
            if len(senders) < _MOST_UNANSWERED or too_soon == len(senders):
                await asyncio.sleep(_ASK_EVERY)

    async def _wait_for_answers(self) -> None:
        self._half_answered.clear()
        await wait(self._half_answered, _GIVE_UP_ON_ANSWERS_AFTER)
        if not self._half_answered.is_set():  # those nodes are down
            self._unanswered = 0


@functools.lru_cache(16)
def _request_for_report(challenge: str) -> bytes:
    """Those who are asked together get the same."""
    return encode(Request(id=challenge, action="report"))
