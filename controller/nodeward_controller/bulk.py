"""Sorting, computing and freeing what can be as large as a fleet, while the event loop serves others."""

import asyncio
import heapq
import json
import operator
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, TypeVar

from nodeward_common import hostlist
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.turns import in_batches, in_turns

Item = TypeVar("Item")
Result = TypeVar("Result")

_FEW = 64


async def in_order(items: Iterable[Item], key: Callable[[Item], Any] | None = None) -> Iterator[Item]:
    """Sorted in batches, which are merged only as far as the result is read."""
    runs: list[list[Any]] = [sorted(batch, key=key) async for batch in in_batches(list[Any](items))]
    return heapq.merge(*runs, key=key)


async def sorted_names(names: Iterable[str], after: str | None = None) -> Iterator[str]:
    if after is not None:
        names = await kept(names, lambda name: name > after)
    return await in_order(names)


async def sorted_list(names: Iterable[str]) -> list[str]:
    return [name async for name in in_turns(await in_order(names))]


async def computed(work: Callable[[], Result], *, size: int) -> Result:
    """In a thread, unless it is about a few things. Nothing that it reads may change meanwhile."""
    return work() if size <= _FEW else await asyncio.to_thread(work)


async def compressed(names: Collection[str]) -> str:
    """As a hostlist."""
    return await computed(lambda: hostlist.compress(names), size=len(names))


async def kept(items: Iterable[Item], is_wanted: Callable[[Item], object]) -> list[Item]:
    """Filtered in batches, from a copy."""
    return [each async for batch in in_batches(list(items)) for each in batch if is_wanted(each)]


async def first(items: Iterable[Item], is_wanted: Callable[[Item], object]) -> Item | None:
    """Looked for in turns, so nothing else may change them."""
    async for item in in_turns(items):
        if is_wanted(item):
            return item
    return None


async def mapped(items: Iterable[Item], convert: Callable[[Item], Result]) -> list[Result]:
    """Converted in batches, from a copy."""
    return [convert(each) async for batch in in_batches(list(items)) for each in batch]


async def names_of(nodes: Iterable[Node]) -> list[str]:
    return await mapped(nodes, operator.attrgetter("name"))


def parse_json(text: str | bytes | bytearray) -> Any:
    """For a thread. The parser lets the event loop run only while it calls a hook."""
    return json.loads(text, object_hook=_as_it_is)


def _as_it_is(item: dict[str, Any]) -> dict[str, Any]:
    return item


async def free(*collections: Collection[object]) -> None:
    """Empty each list or dict in batches. Dropping one would free all that it holds in one step, even in a thread."""
    for each in (it for it in collections if isinstance(it, list | dict)):
        drop_one = each.pop if isinstance(each, list) else each.popitem
        async for batch in in_batches(range(len(each))):
            for _ in batch:
                drop_one()
