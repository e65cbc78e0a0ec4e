"""Keeping Python's garbage collections short, however large the fleet is.

A collection stops the event loop while it walks every object that is not frozen, so objects that last are frozen.
They are still freed once nothing refers to them. Only a cycle among them stays, until a full collection.
"""

import asyncio
import gc
import logging
import sys
import time
from collections.abc import Callable
from typing import NoReturn

log = logging.getLogger(__name__)

_COLLECT_EVERY = 0.1  # Python goes by growth, and so would let a whole fleet's new verdicts pile up
_LONG = 0.02
_CHECK_MEMORY_EVERY = 600.0
_CHECKS_IN_A_ROW = 3  # a storm of faults takes memory too, and must not be held up
_LEAK_FROM = 1.5
_PROGRAM_AS_NODES = 12_000
"""How many nodes take as much memory as the program itself."""


def freeze_program() -> None:
    gc.freeze()
    gc.set_threshold(100_000, 10, 10)  # so that Python seldom collects ahead of `keep_collections_short`


def collect_all() -> int:
    """It takes as long as the fleet is large. Returns how many objects were garbage."""
    gc.unfreeze()
    found = gc.collect()
    gc.freeze()
    return found


async def keep_collections_short() -> NoReturn:
    spent = 0.0
    while True:
        await asyncio.sleep(_COLLECT_EVERY)
        spent += _seconds_to_collect(generation=1)
        if spent > _LONG:  # which is about what their survivors will take
            spent = 0.0
            await asyncio.sleep(0)  # so that the two collections are not one pause
            if _seconds_to_collect(generation=2) > _LONG / 2:
                gc.freeze()


async def collect_leaks(count_nodes: Callable[[], int]) -> NoReturn:
    """Do a full collection only if memory has outgrown the fleet."""

    async def next_memory_per_node() -> float:
        await asyncio.sleep(_CHECK_MEMORY_EVERY)
        return sys.getallocatedblocks() / (count_nodes() + _PROGRAM_AS_NODES)

    while True:
        limit, times_over = _LEAK_FROM * await next_memory_per_node(), 0
        while times_over < _CHECKS_IN_A_ROW:
            times_over = times_over + 1 if await next_memory_per_node() > limit else 0
        log.info("memory has outgrown the fleet; a full garbage collection has freed %d objects", collect_all())


def _seconds_to_collect(generation: int) -> float:
    began = time.thread_time()
    gc.collect(generation)
    return time.thread_time() - began
