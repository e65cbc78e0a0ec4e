"""Ways for tasks to wait for each other."""

import asyncio
import contextlib
import functools
import inspect
from collections import OrderedDict
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Coroutine,
    Hashable,
    Iterable,
    Iterator,
    Sequence,
)
from typing import Any, Generic, TypeVar

Item = TypeVar("Item", bound=Hashable)
Key = TypeVar("Key", bound=Hashable)
Result = TypeVar("Result")
Subject = TypeVar("Subject")
Pause = Callable[[], Awaitable[None]]

_TURN = 100
_WOKEN_AT_ONCE = 1000  # those that wake together share one call to Slurm
_LONGEST_PREEMPTION = 3.0
_SHORTEST = 0.001  # so that time moves on, even if only a rounding error was left to wait


async def wait(event: asyncio.Event, timeout: float | None) -> None:
    """Return when the event is set, or the time is up."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout and max(timeout, _SHORTEST)):
            await event.wait()


async def in_turns(
    items: Iterable[Result], turn: int | None = None, between: Pause | None = None
) -> AsyncIterator[Result]:
    """For work on a whole fleet, which must not keep heartbeats and requests waiting."""
    for number, item in enumerate(items, 1):
        yield item
        if number % (turn or _TURN) == 0:
            await asyncio.sleep(0)
            if between:
                await between()


async def in_batches(items: Sequence[Result], size: int = 1000) -> AsyncIterator[Sequence[Result]]:
    """As `in_turns`, for work that is so light that the turns would cost more."""
    for start in range(0, len(items), size):
        if start:
            await asyncio.sleep(0)
        yield items[start : start + size]


async def gather_in_turns(
    call: Callable[[Subject], Coroutine[Any, Any, Result]], items: Collection[Subject]
) -> list[Result]:
    """As `asyncio.gather`, but the calls begin a few at a time. An error or a cancellation ends the rest likewise."""
    if len(items) < 2:  # as for each of a fleet's operations, whose tasks would only lengthen garbage collections
        return [await call(item) for item in items]
    tasks: list[asyncio.Task[Result]] = []
    ended: asyncio.Queue[asyncio.Task[Result]] = asyncio.Queue()
    running = 0
    try:
        async for item in in_turns(items):
            tasks.append(asyncio.create_task(call(item)))
            tasks[-1].add_done_callback(ended.put_nowait)
            running += 1
            while not ended.empty():  # so that none begins after an error
                running -= 1
                ended.get_nowait().result()
        async for _ in in_turns(range(running)):
            (await ended.get()).result()
    except (Exception, asyncio.CancelledError):
        await _cancel_in_turns(tasks, uncancelled=iter(tasks))
        tasks.clear()  # or the one that has failed would form a cycle with its error's traceback
        raise
    return [task.result() async for batch in in_batches(tasks) for task in batch]


async def _cancel_in_turns(tasks: Sequence[asyncio.Task[Any]], uncancelled: Iterator[asyncio.Task[Any]]) -> None:
    """Each is cancelled once, and none outlives this call, even if it is cancelled itself."""
    try:
        async for task in in_turns(uncancelled):
            task.cancel()
        async for task in in_turns(tasks):
            if not task.done():
                await asyncio.wait([task])
            discard_outcome(task)
    except asyncio.CancelledError:
        await _cancel_in_turns(tasks, uncancelled)
        raise


def discard_outcome(ended: asyncio.Task[Any]) -> None:
    """Or an error would be logged as never retrieved, and a cancellation would keep the task's frames in a cycle."""
    with contextlib.suppress(asyncio.CancelledError):
        ended.exception()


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


def _resolve(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


def wake_in_turns(waiters: Sequence[Any], wake: Callable[[Any], None] = _resolve, start: int = 0) -> None:
    """Or the tasks of a whole fleet that wait for one thing would all run in the next turn."""
    for waiter in waiters[start : (end := start + _WOKEN_AT_ONCE)]:
        wake(waiter)
    if end < len(waiters):
        asyncio.get_running_loop().call_soon(wake_in_turns, waiters, wake, end)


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

    @property
    def is_taken(self) -> bool:
        return not self._clear.is_set()

    @contextlib.contextmanager
    def urgent(self) -> Iterator[None]:
        if not self._urgent:
            self._clear.clear()
            self._limit = asyncio.get_running_loop().call_later(_LONGEST_PREEMPTION, self._release)
        self._urgent += 1
        try:
            yield
        finally:
            self._urgent -= 1
            if self._limit and not self._urgent:
                self._limit.cancel()
                self._release()

    async def give_way(self) -> None:
        await self._clear.wait()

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
