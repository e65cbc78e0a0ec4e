"""The operations that a cluster keeps in memory, indexed so that finding a few costs nothing for the rest."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, ValuesView
from typing import Literal

from nodeward_common.api.resources import OperationState
from nodeward_controller.model.operations import Operation

Key = tuple[Literal["kind", "node", "parent", "reshaping"], str | None]

RESHAPING: Key = ("reshaping", None)


def keys_of(operation: Operation) -> tuple[Key, ...]:
    """One on several nodes is found through its children, or by its kind."""
    keys: tuple[Key, ...] = (("kind", operation.kind), ("parent", operation.parent))
    if len(operation.nodes) == 1:
        keys += (("node", operation.subject),)
    return (*keys, RESHAPING) if operation.reshapes else keys


class OperationIndex(dict[Key, dict[str, None]]):
    """The ids under each key, in the order in which they came."""

    def __init__(self) -> None:
        self.finished: set[str] = set()

    def add(self, operation: Operation) -> None:
        (self.finished.add if operation.state.finished else self.finished.discard)(operation.id)
        for key in keys_of(operation):
            self.setdefault(key, {})[operation.id] = None

    def remove(self, operation_id: str, keys: Iterable[Key]) -> None:
        for key in keys:
            del self[key][operation_id]
            if not self[key]:
                del self[key]

    def absorb(self, later: "OperationIndex") -> None:
        """It has a key for each node of an order, so only those that both have are looked at."""
        shared = {key: self[key] for key in self.keys() & later.keys()}
        for key, ids in shared.items():
            ids.update(later[key])
        self.update(later | shared)
        self.finished.difference_update(itertools.chain.from_iterable(later.values()))
        self.finished |= later.finished


class LiveOperations(Mapping[str, Operation]):
    """By id: those that are under way, and all their children."""

    def __init__(self) -> None:
        self.index = OperationIndex()
        self.top_level_states: Counter[OperationState] = Counter()
        self._by_id: dict[str, Operation] = {}

    def __getitem__(self, operation_id: str) -> Operation:
        return self._by_id[operation_id]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_id)

    def __len__(self) -> int:
        return len(self._by_id)

    def values(self) -> ValuesView[Operation]:
        return self._by_id.values()

    def put(self, operation: Operation) -> None:
        before, self._by_id[operation.id] = self._by_id.get(operation.id), operation
        if before and (before.parent, before.nodes) != (operation.parent, operation.nodes):
            self.index.remove(before.id, set(keys_of(before)).difference(keys_of(operation)))
        self.index.add(operation)
        self._count(before, -1)
        self._count(operation, 1)

    def drop(self, operation_id: str) -> None:
        if operation := self._by_id.pop(operation_id, None):
            self.index.remove(operation_id, keys_of(operation))
            self.index.finished.discard(operation_id)
            self._count(operation, -1)

    def _count(self, operation: Operation | None, step: int) -> None:
        if operation and not operation.parent:
            self.top_level_states[operation.state] += step

    def on_node(self, node: str) -> list[Operation]:
        """Those about this node alone."""
        return self._under(("node", node))

    def children(self, parent: str) -> list[Operation]:
        return self._under(("parent", parent))

    def reshaping(self) -> list[Operation]:
        return self._under(RESHAPING)

    def _under(self, key: Key) -> list[Operation]:
        return list(map(self._by_id.__getitem__, self.index.get(key, ())))
