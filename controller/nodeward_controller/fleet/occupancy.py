"""What runs on nodes, read afresh from each scheduler that lists them."""

import asyncio

from nodeward_common.api import orders
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.model.drain.workloads import Workload
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.turns import gather_in_turns, in_batches

_READS_AT_ONCE = 16


async def workloads_on(cluster: Cluster, nodes: list[Node], order: orders.DrainOptions) -> list[list[Workload]]:
    slots = asyncio.Semaphore(_READS_AT_ONCE)

    async def on(node: Node) -> list[Workload]:
        async with slots:
            listing = cluster.schedulers_of(node)
            return [workload for scheduler in listing for workload in await scheduler.workloads(node.name, order)]

    return [found async for batch in in_batches(nodes) for found in await gather_in_turns(on, batch)]
