"""Following the activity feed. Streams that keep up share each read and each frame, and the others read alone."""

import asyncio
import bisect
import functools
from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass
from weakref import WeakValueDictionary

from nodeward_controller.model.history.events import AUDIT_KINDS, Event
from nodeward_controller.queues import wait
from nodeward_controller.store.store import Store
from nodeward_controller.web import views

_KEEP_ALIVE = ": keep-alive\n\n"
_KEEP_ALIVE_EVERY = 5.0
_BATCH = 500
_MOST_FRAMES = 10 * _BATCH

Filters = Mapping[str, str | frozenset[str]]
"""What each field of an event must be, or be among."""


@dataclass(frozen=True)
class _Frame:
    number: int
    event: Event

    @functools.cached_property
    def text(self) -> str:
        return f"id: {self.number}\ndata: {views.event(self.number, self.event).model_dump_json()}\n\n"


async def _read(store: Store, after: int, filters: Filters) -> tuple[list[_Frame], int]:
    """The next frames, and how far the feed has been read: what the filters passed over is not read again."""
    last = await store.last_event_number(str(filters["cluster"]))
    rows = await store.events_after(after, _BATCH, kinds=None, **filters) if last > after else []
    reached = rows[-1][0] if rows else after
    return [_Frame(*row) for row in rows], reached if len(rows) == _BATCH else max(reached, last)


class _Tail:
    """The newest frames: all that come after the number `start`, up to `end`. The first stream to want more reads."""

    def __init__(self, store: Store, filters: Filters, start: int) -> None:
        self.start = self.end = start
        self.outdated = asyncio.Event()
        self.outdated.set()
        self._store = store
        self._filters = filters
        self._frames: list[_Frame] = []
        self._reading = asyncio.Lock()

    async def extend(self, beyond: int) -> None:
        async with self._reading:
            if self.end <= beyond and self.outdated.is_set():
                stored = self._store.events_stored
                frames, self.end = await _read(self._store, self.end, self._filters)
                if len(frames) < _BATCH:
                    self.outdated = stored
                self._frames += frames
                if len(self._frames) > _MOST_FRAMES:
                    self.start = self._frames[-_MOST_FRAMES - 1].number
                    del self._frames[:-_MOST_FRAMES]

    def after(self, number: int) -> tuple[list[_Frame], int]:
        first = bisect.bisect_right(self._frames, number, key=lambda frame: frame.number)
        frames = self._frames[first : first + _BATCH]
        return frames, frames[-1].number if len(frames) == _BATCH else max(number, self.end)


class EventStreams:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._tails: WeakValueDictionary[tuple[str, ...], _Tail] = WeakValueDictionary()

    async def follow(self, cluster: str, after: int, filters: Filters) -> AsyncGenerator[str, None]:
        """At the client's pace. One that falls behind the tail reads the database, so it misses nothing."""
        yield f"id: {after}\n\n"
        tail = await self._tail(cluster, filters.get("kind"))
        while True:
            if after >= tail.end:
                await tail.extend(after)
            if after < tail.start:
                frames, after = await _read(self._store, after, {**filters, "cluster": cluster})
            else:
                frames, after = tail.after(after)
                frames = _matching(frames, filters)
            yield "".join([frame.text for frame in frames]) or _KEEP_ALIVE
            if after >= tail.end:
                await wait(tail.outdated, _KEEP_ALIVE_EVERY)
            await asyncio.sleep(0)  # neither a write nor a wait has to let the others run

    async def _tail(self, cluster: str, kind: object) -> _Tail:
        """The feed leaves the audit kinds out, so each of those has a tail of its own."""
        shared = {"cluster": cluster} | ({"kind": str(kind)} if kind in AUDIT_KINDS else {})
        last = await self._store.last_event_number(cluster)
        return self._tails.setdefault(tuple(shared.values()), _Tail(self._store, shared, last))


def _matching(frames: list[_Frame], filters: Filters) -> list[_Frame]:
    for name, wanted in filters.items():
        among = {wanted} if isinstance(wanted, str) else wanted
        frames = [frame for frame in frames if getattr(frame.event, name) in among]
    return frames
