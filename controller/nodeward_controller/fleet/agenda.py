"""When each node is next looked at, as time alone may have changed its verdict by then."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

from nodeward_common.api.resources import AgentState
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.observations import FeedState
from nodeward_controller.model.nodes.status import next_change

_SLOTS_PER_SECOND = 4


class Agenda:
    """Nodes are filed by the slot of time in which they are due. A heap of them all would cost more with each node."""

    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self._nodes = nodes
        self._names: defaultdict[int, list[str]] = defaultdict(list)
        self._slots: list[int] = []
        """A heap."""

    def schedule(self, node: Node, feed: FeedState, now: float) -> None:
        if (due := next_change(node, feed, now)) < node.look_at:
            node.look_at = due
            self._in_slot(_slot(due)).append(node.name)

    def due(self, now: float) -> Iterator[Node | None]:
        """With None for each name that it only passes over or files again, so that the caller can pause."""
        too_early = []
        while self._slots and self._slots[0] <= _slot(now):
            for name in self._names.pop(slot := heapq.heappop(self._slots)):
                if (node := self._nodes.get(name)) is None or node.look_at == math.inf or _slot(node.look_at) != slot:
                    yield None
                elif node.look_at < now:
                    node.look_at = math.inf
                    yield node
                else:
                    too_early.append(name)
                    yield None
        if too_early:
            self._in_slot(_slot(now)).extend(too_early)

    def _in_slot(self, slot: int) -> list[str]:
        if slot not in self._names:
            heapq.heappush(self._slots, slot)
        return self._names[slot]


def _slot(time: float) -> int:
    return int(time * _SLOTS_PER_SECOND)


def is_steady(node: Node, now: float) -> bool:
    """Its look was only for silence, and it has been heard since."""
    verdict, runs = node.verdict, node.presence.runs
    simple = verdict.agent is AgentState.REPORTING and not (verdict.conflict or node.lifts) and len(runs) == 1
    return simple and node.unlisted_since is None and runs[0].is_fresh(now) and now < verdict.next_expiry
