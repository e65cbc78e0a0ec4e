"""Whose turn it is to write to a scheduler."""

import asyncio
import contextlib
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Hashable
from dataclasses import dataclass, field

from nodeward_controller.queues import Priority
from nodeward_controller.turns import wake_in_turns

_RESERVED_SHARE = 4


@dataclass(eq=False, slots=True)
class _Group:
    """The writers of one batch that wait together, and are admitted together."""

    batch: Hashable
    waits_in: "OrderedDict[Hashable, _Group] | None"
    writers: dict[Hashable, asyncio.Future[None]] = field(default_factory=dict)


class WriteQueue:
    """It admits `at_once` batches at a time, in order. Urgent writes go first, and have a few more places besides.

    All the writes of one batch take one place, since the scheduler takes them in one call.
    """

    def __init__(self, at_once: int, priority: Priority) -> None:
        self._at_once = at_once
        self._priority = priority
        self._paused = False
        self._running: Counter[Hashable] = Counter()
        self._urgent: OrderedDict[Hashable, _Group] = OrderedDict()
        self._ordinary: OrderedDict[Hashable, _Group] = OrderedDict()
        """Each is by batch."""
        self._group_of: dict[Hashable, _Group] = {}
        priority.listeners.append(self._admit)

    def __bool__(self) -> bool:
        return bool(self._running)

    @contextlib.asynccontextmanager
    async def turn(self, writer: Hashable, batch: Hashable, *, urgent: bool) -> AsyncIterator[None]:
        admitted = asyncio.get_running_loop().create_future()
        self._enqueue(writer, batch, admitted, self._urgent if urgent else self._ordinary)
        try:
            await admitted
            yield
        finally:
            if not self._dequeue(writer):  # so it was admitted
                self._running[batch] -= 1
                if not self._running[batch]:
                    del self._running[batch]
                    self._admit()
            del self._group_of[writer]

    def set_paused(self, paused: bool) -> None:
        """Meanwhile only urgent writes are admitted."""
        self._paused = paused
        self._admit()

    def hurry(self, writer: Hashable) -> None:
        """A write that waits has become urgent."""
        group = self._group_of.get(writer)
        if group and group.waits_in is self._ordinary and (admitted := self._dequeue(writer)):
            self._enqueue(writer, group.batch, admitted, self._urgent)

    def _enqueue(
        self, writer: Hashable, batch: Hashable, admitted: asyncio.Future[None], queue: OrderedDict[Hashable, _Group]
    ) -> None:
        group = self._group_of[writer] = queue.setdefault(batch, _Group(batch, queue))
        group.writers[writer] = admitted
        self._admit()

    def _dequeue(self, writer: Hashable) -> asyncio.Future[None] | None:
        """If it still waits."""
        if (group := self._group_of[writer]).waits_in is None:
            return None
        if len(group.writers) == 1:
            del group.waits_in[group.batch]
        return group.writers.pop(writer)

    def _admit(self) -> None:
        reserved = max(1, self._at_once // _RESERVED_SHARE)
        ordinary = OrderedDict() if self._paused or self._priority.is_taken else self._ordinary
        admitted: list[asyncio.Future[None]] = []
        for waiting, places in ((self._urgent, self._at_once + reserved), (ordinary, self._at_once)):
            while waiting and (len(self._running) < places or next(iter(waiting)) in self._running):
                batch, group = waiting.popitem(last=False)
                group.waits_in = None
                self._running[batch] += len(group.writers)
                admitted += group.writers.values()
        wake_in_turns(admitted)
