"""Spreading work on a whole fleet over many turns of the event loop."""

import asyncio
import contextlib
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Coroutine,
    Iterable,
    Iterator,
    Sequence,
)
from typing import Any, TypeVar

Result = TypeVar("Result")
Subject = TypeVar("Subject")
Pause = Callable[[], Awaitable[None]]

_TURN = 100
_WOKEN_AT_ONCE = 1000  # those that wake together share one call to Slurm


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


def _resolve(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


def wake_in_turns(waiters: Sequence[Any], wake: Callable[[Any], None] = _resolve, start: int = 0) -> None:
    """Or the tasks of a whole fleet that wait for one thing would all run in the next turn."""
    for waiter in waiters[start : (end := start + _WOKEN_AT_ONCE)]:
        wake(waiter)
    if end < len(waiters):
        asyncio.get_running_loop().call_soon(wake_in_turns, waiters, wake, end)
