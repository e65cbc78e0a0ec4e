"""Going through all of a cluster's nodes without holding up the event loop."""

from collections.abc import AsyncIterator

from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.queues import in_turns


async def each_node(cluster: Cluster) -> AsyncIterator[Node]:
    """Those that it has now, unless they leave before their turn."""
    async for name in in_turns(list(cluster.nodes)):
        if node := cluster.nodes.get(name):
            yield node
