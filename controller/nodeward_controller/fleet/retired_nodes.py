"""A cluster's retired nodes. An autoscaler retires them without end, so most are kept only in the database."""

import bisect
from array import array
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from nodeward_common.protocol.health import Status
from nodeward_controller.model.intent import CONTROLLER, NodeIntent
from nodeward_controller.model.nodes.node import Node

_SETTLE_FOR = 30.0
_BUCKETS = 1024
_NO_INTENT = NodeIntent()


class _Names:
    """A set that takes eight bytes for a name, by keeping only its hash, in one of many sorted arrays."""

    def __init__(self) -> None:
        self._buckets: defaultdict[int, array[int]] = defaultdict(lambda: array("q"))

    def __contains__(self, name: str) -> bool:
        bucket, place = self._find(name)
        return hash(name) in bucket[place : place + 1]

    def add(self, name: str) -> None:
        if name not in self:
            bucket, place = self._find(name)
            bucket.insert(place, hash(name))

    def discard(self, name: str) -> None:
        if name in self:
            bucket, place = self._find(name)
            del bucket[place]

    def _find(self, name: str) -> tuple["array[int]", int]:
        bucket = self._buckets[hash(name) % _BUCKETS]
        return bucket, bisect.bisect_left(bucket, hash(name))


class RetiredNodes:
    def __init__(self) -> None:
        self.loaded: dict[str, Node] = {}
        self._unloaded = _Names()
        self._settling: OrderedDict[str, float] = OrderedDict()
        """Since when, oldest first."""

    def get(self, name: str) -> Node | None:
        """A blank record stands in for one that is only in the database."""
        return self.loaded.get(name) or (Node(name, joined=True, retired=True) if name in self._unloaded else None)

    def add(self, node: Node, now: float) -> None:
        self.loaded[node.name] = node
        self._settling.pop(node.name, None)
        self._settling[node.name] = now

    def add_unloaded(self, names: Iterable[str]) -> None:
        for name in names:
            self._unloaded.add(name)

    def remove(self, name: str) -> bool:
        """Returns whether the database knows more of it than memory does."""
        self.loaded.pop(name, None)
        self._settling.pop(name, None)
        was_unloaded = name in self._unloaded
        self._unloaded.discard(name)
        return was_unloaded

    def has_settled(self, now: float) -> bool:
        return now - next(iter(self._settling.values()), now) >= _SETTLE_FOR

    def settled(self, now: float) -> Iterator[Node]:
        """Each once, when its last snapshot has had time to be stored. Others may come and go between two."""
        while self.has_settled(now):
            yield self.loaded[self._settling.popitem(last=False)[0]]

    def unload(self, node: Node) -> bool:
        """Unless a decision about it would have to be there the moment it returned."""
        failing = tuple(each for each in node.intent.checks if each.status is Status.FAIL)
        if node.listings or replace(node.intent, changed_by=CONTROLLER, checks=failing) != _NO_INTENT:
            return False
        del self.loaded[node.name]
        self._unloaded.add(node.name)
        return True
