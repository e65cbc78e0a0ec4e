"""Two ways for tasks to wait for each other."""

import asyncio
import contextlib
from collections.abc import Hashable
from typing import Generic, TypeVar

Item = TypeVar("Item", bound=Hashable)


async def wait(event: asyncio.Event, timeout: float | None) -> None:
    """Return when the event is set, or the time is up."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await event.wait()


class Backlog(Generic[Item]):
    """Things that need a look, in order, each at most once however often it is added."""

    def __init__(self) -> None:
        self._items: dict[Item, None] = {}
        self._filled = asyncio.Event()

    def __bool__(self) -> bool:
        return bool(self._items)

    def add(self, item: Item) -> None:
        self._items[item] = None
        self._filled.set()

    async def take_all(self, timeout: float | None = None) -> list[Item]:
        await wait(self._filled, timeout)
        items, self._items = list(self._items), {}
        self._filled.clear()
        return items
