"""Sorting very many things in a thread. No other thread runs during one sort, so it is done in parts."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

Item = TypeVar("Item")

_SORTED_AT_ONCE = 5000


def sorted_in_parts(items: Sequence[Item], key: Callable[[Item], Any]) -> Iterator[Item]:
    starts = range(0, len(items), _SORTED_AT_ONCE)
    return heapq.merge(*(sorted(items[start : start + _SORTED_AT_ONCE], key=key) for start in starts), key=key)
