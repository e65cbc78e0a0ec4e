"""Sorting all of a cluster's nodes in turns, so that no request keeps heartbeats waiting."""

import heapq
from collections.abc import AsyncIterator, Iterable, Iterator

from nodeward_controller.fleet.view import ClusterView
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.queues import in_batches, in_turns


async def sorted_names(names: Iterable[str], after: str | None = None) -> Iterator[str]:
    """Sorted in batches, which are merged only as far as the result is read."""
    runs = [sorted(name for name in batch if after is None or name > after) async for batch in in_batches(list(names))]
    return heapq.merge(*runs)


async def nodes_by_name(view: ClusterView) -> AsyncIterator[Node]:
    """A node that leaves meanwhile is left out."""
    nodes = view.cluster.nodes
    async for name in in_turns(await sorted_names(nodes)):
        if (node := nodes.get(name)) and view.has_pool(node.verdict.pool):
            yield node
