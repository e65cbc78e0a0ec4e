"""When each node is next looked at, as time alone may have changed its verdict by then."""

import heapq
import math
from collections.abc import Iterator, Mapping

from nodeward_common.api.resources import AgentState
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.observations import FeedState
from nodeward_controller.model.nodes.status import next_change


class Agenda:
    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self._nodes = nodes
        self._heap: list[tuple[float, str]] = []

    def schedule(self, node: Node, feed: FeedState, now: float) -> None:
        if (due := next_change(node, feed, now)) < node.look_at:
            node.look_at = due
            heapq.heappush(self._heap, (due, node.name))

    def due(self, now: float) -> Iterator[Node]:
        while self._heap and self._heap[0][0] < now:
            due, name = heapq.heappop(self._heap)
            if (node := self._nodes.get(name)) and node.look_at == due:
                node.look_at = math.inf
                yield node


def is_steady(node: Node, now: float) -> bool:
    """Its look was only for silence, and it has been heard since."""
    verdict, runs = node.verdict, node.presence.runs
    simple = verdict.agent is AgentState.REPORTING and not (verdict.conflict or node.lifts) and len(runs) == 1
    return simple and node.unlisted_since is None and runs[0].is_fresh(now) and now < verdict.next_expiry
