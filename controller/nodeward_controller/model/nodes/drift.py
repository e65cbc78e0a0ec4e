"""Where a node differs from most of its like nodes. Nothing acts on it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from nodeward_controller.model.nodes.inventory import Inventory, values_of
from nodeward_controller.model.nodes.likeness import Likeness, inventory, likeness
from nodeward_controller.model.nodes.node import Node

_LEAST_TO_BE_USUAL = 2


class Difference(NamedTuple):
    key: str
    value: str
    usual: str
    value_nodes: int
    usual_nodes: int
    group: Likeness


class Census:
    """Count every node first, and then ask about any."""

    def __init__(self) -> None:
        self._counts: defaultdict[tuple[Likeness, str], Counter[str]] = defaultdict(Counter)
        self._by_key: dict[Inventory, dict[str, str]] = {}
        self._usual: dict[tuple[Likeness, str], tuple[str, int]] = {}

    def count(self, node: Node) -> None:
        group = _group(node)
        for key, value in self._values(node).items():
            self._counts[group, key][value] += 1

    def differences(self, node: Node) -> Iterator[Difference]:
        """What a node does not report is unknown, and no difference."""
        group = _group(node)
        for key, value in self._values(node).items():
            usual, nodes = self._most_common(group, key)
            if value != usual and nodes >= _LEAST_TO_BE_USUAL:
                yield Difference(key, value, usual, self._counts[group, key][value], nodes, group)

    def _most_common(self, group: Likeness, key: str) -> tuple[str, int]:
        """In a tie, as halfway through a roll, it is the value that was counted first."""
        if (group, key) not in self._usual:
            self._usual[group, key] = next(iter(self._counts[group, key].most_common(1)), ("", 0))
        return self._usual[group, key]

    def _values(self, node: Node) -> dict[str, str]:
        if (its := inventory(node)) not in self._by_key:
            self._by_key[its] = {key: ", ".join(values_of(its, key)) for key, _ in its}
        return self._by_key[its]


def _group(node: Node) -> Likeness:
    return likeness(node)._replace(gpus=0)  # or a node that lacks a GPU would be like no other
