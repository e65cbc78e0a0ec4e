"""Choosing and sorting among all of a cluster's nodes in turns, so that no request keeps heartbeats waiting."""

import asyncio
import heapq
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import TypeVar

from nodeward_controller.fleet.view import ClusterView
from nodeward_controller.model.nodes import selection
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.racks import nvlink_domain
from nodeward_controller.queues import in_turns

Item = TypeVar("Item")

_BATCH = 1000


async def sorted_names(names: Iterable[str], after: str | None = None) -> Iterator[str]:
    """Sorted in batches, which are merged only as far as the result is read."""
    runs = [sorted(name for name in batch if after is None or name > after) async for batch in _batches(list(names))]
    return heapq.merge(*runs)


async def nodes_by_name(view: ClusterView) -> AsyncIterator[Node]:
    """A node that leaves meanwhile is left out."""
    nodes = view.cluster.nodes
    async for name in in_turns(await sorted_names(nodes)):
        if (node := nodes.get(name)) and view.has_pool(node.verdict.pool):
            yield node


async def select(
    view: ClusterView, pool: str | None = None, labels: str | None = None, rack: str | None = None
) -> list[Node]:
    """What `view.select` gives where no node is named."""
    cluster, sources, pool = view.cluster, view.cluster.label_sources(), view.pool(pool)
    nodes = list(cluster.nodes.values())
    if view.only_pool:
        nodes = [node async for node in in_turns(nodes) if view.has_pool(node.verdict.pool)]
    if rack is not None:
        found = [node async for node in in_turns(nodes) if rack in (node.rack, nvlink_domain(node))]
        nodes = selection.in_rack(found, rack, nodes, sources)
    pools = [view.only_pool] if view.only_pool else cluster.pools.keys() | view.verdict().pools.keys()
    chosen = selection.select((), pools, pool, labels, sources)  # a mistake is refused even if there is no node
    async for batch in _batches(nodes):
        chosen += selection.select(batch, pools, pool, labels, sources)
    return chosen


async def _batches(items: list[Item]) -> AsyncIterator[list[Item]]:
    for start in range(0, len(items), _BATCH):
        if start:
            await asyncio.sleep(0)
        yield items[start : start + _BATCH]
