"""Whose turn it is to write to a scheduler."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Hashable
from dataclasses import dataclass

from nodeward_controller.queues import Priority, wake_in_turns

_RESERVED_SHARE = 4


@dataclass(frozen=True, slots=True)
class _Waiter:
    batch: Hashable
    admitted: asyncio.Future[None]


class WriteQueue:
    """It admits `at_once` batches at a time, in order. Urgent writes go first, and have a few more places besides.

    All the writes of one batch take one place, since the scheduler takes them in one call.
    """

    def __init__(self, at_once: int, priority: Priority) -> None:
        self._at_once = at_once
        self._priority = priority
        self._running: Counter[Hashable] = Counter()
        self._urgent: dict[Hashable, dict[Hashable, None]] = {}
        self._ordinary: dict[Hashable, dict[Hashable, None]] = {}
        """Each has the writers that wait, by batch."""
        self._waiters: dict[Hashable, _Waiter] = {}
        priority.listeners.append(self._admit)

    def __bool__(self) -> bool:
        return bool(self._running)

    @contextlib.asynccontextmanager
    async def turn(self, writer: Hashable, batch: Hashable, *, urgent: bool) -> AsyncIterator[None]:
        waiter = self._waiters[writer] = _Waiter(batch, asyncio.get_running_loop().create_future())
        (self._urgent if urgent else self._ordinary).setdefault(batch, {})[writer] = None
        self._admit()
        try:
            await waiter.admitted
            yield
        finally:
            if not self._waiters.pop(writer, None):  # so it was admitted
                self._running[batch] -= 1
                if not self._running[batch]:
                    del self._running[batch]
                    self._admit()

    def hurry(self, writer: Hashable) -> None:
        """A write that waits has become urgent."""
        if waiter := self._waiters.get(writer):
            self._urgent.setdefault(waiter.batch, {})[writer] = None
            self._admit()

    def _admit(self) -> None:
        reserved = max(1, self._at_once // _RESERVED_SHARE)
        ordinary = {} if self._priority.is_taken else self._ordinary
        admitted = []
        for waiting, places in ((self._urgent, self._at_once + reserved), (ordinary, self._at_once)):
            while waiting and (len(self._running) < places or next(iter(waiting)) in self._running):
                for writer in waiting.pop(next(iter(waiting))):
                    if (waiter := self._waiters.get(writer)) and not waiter.admitted.done():
                        del self._waiters[writer]
                        self._running[waiter.batch] += 1
                        admitted.append(waiter.admitted)
        wake_in_turns(admitted)
