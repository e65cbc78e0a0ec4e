"""Sorting all of a cluster's nodes in turns, so that no request keeps heartbeats waiting."""

from collections.abc import AsyncIterator

from nodeward_controller.bulk import sorted_names
from nodeward_controller.fleet.view import ClusterView
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.turns import in_turns


async def nodes_by_name(view: ClusterView) -> AsyncIterator[Node]:
    """A node that leaves meanwhile is left out."""
    nodes = view.cluster.nodes
    async for name in in_turns(await sorted_names(nodes)):
        if (node := nodes.get(name)) and view.has_pool(node.verdict.pool):
            yield node
