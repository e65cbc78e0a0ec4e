"""Ways for tasks to wait for each other."""

import asyncio
import contextlib
import functools
import inspect
from collections import OrderedDict
from collections.abc import (
    Awaitable,
    Callable,
    Hashable,
    Iterable,
    Iterator,
)
from typing import Generic, TypeVar

from nodeward_controller.turns import discard_outcome, wake_in_turns

Item = TypeVar("Item", bound=Hashable)
Key = TypeVar("Key", bound=Hashable)
Result = TypeVar("Result")

_LONGEST_PREEMPTION = 3.0
_SHORTEST = 0.001  # so that time moves on, even if only a rounding error was left to wait


async def wait(event: asyncio.Event, timeout: float | None) -> None:
    """Return when the event is set, or the time is up."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout and max(timeout, _SHORTEST)):
            await event.wait()


async def result_of(outcome: Result | Awaitable[Result]) -> Result:
    """Of a function that is async only if it has many nodes to go through."""
    return await outcome if inspect.isawaitable(outcome) else outcome


async def retried(
    call: Callable[[], Awaitable[Result]], errors: tuple[type[Exception], ...], pauses: Iterable[float]
) -> Result:
    """With another try after each pause. Tenacity leaves a reference cycle for each call, which leaks if frozen."""
    for pause in pauses:
        with contextlib.suppress(*errors):
            return await call()
        await asyncio.sleep(pause)
    return await call()


class Ticker:
    """Its waiters wake together, at each multiple of an interval."""

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._waiters: list[asyncio.Future[None]] = []

    async def wait(self) -> None:
        loop = asyncio.get_running_loop()
        if not self._waiters:
            loop.call_later(self._interval - loop.time() % self._interval, self._tick)
        self._waiters.append(woken := loop.create_future())
        await woken

    def _tick(self) -> None:
        waiters, self._waiters = self._waiters, []
        wake_in_turns(waiters)


class Priority:
    """Bulk work waits for urgent work, which needs dozens of the event loop's turns and is slow if they are long.

    It waits only for the first seconds of a stretch, so that neither a storm nor a server that hangs can starve it.
    """

    def __init__(self) -> None:
        self.listeners: list[Callable[[], None]] = []
        """Told when bulk work may go on."""
        self._urgent = 0
        self._clear = asyncio.Event()
        self._clear.set()
        self._limit: asyncio.TimerHandle | None = None
        """Set for as long as a stretch lasts."""

    @property
    def is_taken(self) -> bool:
        return not self._clear.is_set()

    @contextlib.contextmanager
    def urgent(self) -> Iterator[None]:
        loop = asyncio.get_running_loop()
        if not self._limit:
            self._clear.clear()
            self._limit = loop.call_later(_LONGEST_PREEMPTION, self._release)
        self._urgent += 1
        try:
            yield
        finally:
            self._urgent -= 1
            if not self._urgent:  # the task that writes a fault's hold begins one turn after its review has ended
                loop.call_later(0, self._end_stretch)

    async def give_way(self) -> None:
        await self._clear.wait()

    def _end_stretch(self) -> None:
        if self._limit and not self._urgent:
            self._limit.cancel()
            self._limit = None
            self._release()

    def _release(self) -> None:
        self._clear.set()
        for listener in self.listeners:
            listener()


class WorkQueue(Generic[Item]):
    """Things that need a look, in order, each at most once however often it is added."""

    def __init__(self) -> None:
        self._items: OrderedDict[Item, None] = OrderedDict()
        self._filled = asyncio.Event()

    def __bool__(self) -> bool:
        return bool(self._items)

    def __contains__(self, item: Item) -> bool:
        return item in self._items

    def add(self, item: Item, *, first: bool = False) -> None:
        self._items[item] = None
        if first:
            self._items.move_to_end(item, last=False)
        self._filled.set()

    async def take_all(self, timeout: float | None = None) -> list[Item]:
        await wait(self._filled, timeout)
        items, self._items = list(self._items), OrderedDict()
        self._filled.clear()
        return items

    async def take(self, most: int) -> list[Item]:
        """The first few. It always lets others run, so that a long queue keeps nobody waiting."""
        await (asyncio.sleep(0) if self._items else self._filled.wait())
        items = [self._items.popitem(last=False)[0] for _ in range(min(most, len(self._items)))]
        if not self._items:
            self._items.clear()  # only this frees its table
            self._filled.clear()
        return items


class SharedRead(Generic[Result]):
    """One read at a time. Each caller gets a read that began after its call; those that wait together share it."""

    def __init__(self, read: Callable[[], Awaitable[Result]]) -> None:
        self._read = read
        self._turn = asyncio.Lock()
        self._next: asyncio.Task[Result] | None = None
        self._callers: dict[asyncio.Task[Result], dict[asyncio.Future[None], None]] = {}

    async def __call__(self) -> Result:
        if self._next is None:
            self._next = asyncio.create_task(self._take_turn())
            self._next.add_done_callback(self._wake_callers)
        read, woken = self._next, asyncio.get_running_loop().create_future()
        (callers := self._callers.setdefault(read, {}))[woken] = None
        try:
            await woken
            return read.result()
        finally:
            del callers[woken]
            if not callers:
                del self._callers[read]
                read.cancel()
                self._next = None if self._next is read else self._next

    def _wake_callers(self, read: asyncio.Task[Result]) -> None:
        discard_outcome(read)  # its callers may be gone
        wake_in_turns(list(self._callers.get(read, ())))

    async def wait_until_idle(self) -> None:
        """For the reads that have been asked for so far."""
        async with self._turn:
            return

    async def _take_turn(self) -> Result:
        async with self._turn:
            self._next = None
            return await self._read()


class Batcher(Generic[Key, Item]):
    """Calls with the same key that are made in the same moment become one call, whose outcome they share."""

    def __init__(self, call: Callable[[Key, list[Item]], Awaitable[None]]) -> None:
        self._call = call
        self._gathering: dict[Key, tuple[list[Item], SharedRead[None]]] = {}

    async def __call__(self, key: Key, item: Item) -> None:
        if key not in self._gathering:
            self._gathering[key] = [], SharedRead(functools.partial(self._send, key))
        items, send = self._gathering[key]
        items.append(item)
        try:
            await send()
        except asyncio.CancelledError:
            items.remove(item)
            raise

    async def _send(self, key: Key) -> None:
        items, _ = self._gathering.pop(key)
        await self._call(key, list(items))
