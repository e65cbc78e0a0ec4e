"""Dry runs. They read, and change nothing here or in any scheduler."""

import asyncio
from collections import Counter

from nodeward_common import orders
from nodeward_common.resources import NodePreview, Preview
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.editing import Draft
from nodeward_controller.model.draining import foresee
from nodeward_controller.model.intent import NodeIntent
from nodeward_controller.model.nodes import Node
from nodeward_controller.model.workloads import Fate, Workload

_READS_AT_ONCE = 16


async def preview(cluster: Cluster, kind: str, draft: Draft, nodes: list[Node], order: orders.NodeOrder) -> Preview:
    """Describe a draft that will never be stored."""
    found = await _workloads(cluster, nodes, order) if isinstance(order, orders.Drain) else [[] for _ in nodes]
    spent: Counter[str] = Counter()
    previews = []
    for node, workloads in zip(nodes, found, strict=True):
        parts = _changes(node.intent, draft.intent(node))
        if isinstance(order, orders.Uncordon):
            parts += _afterwards(node, draft.intent(node), external=order.external)
        if kind == "clear":
            parts.append("would ask its agent to clear its latched faults")
        if any(workload.fate is Fate.NEEDS_FLAG for workload in workloads):
            parts.append("would evict nothing, as a pod needs a flag")
        message = "; ".join(parts) or "its holds would not change"
        previews.append(NodePreview(node=node.name, message=message, workloads=foresee(node.name, workloads, spent)))
    return Preview(kind=kind, nodes=previews)


def _changes(before: NodeIntent, after: NodeIntent) -> list[str]:
    released = [f"would release the hold {hold.name}" for hold in before.holds if not after.hold(hold.name)]
    return released + [f"would place the hold {hold.name}" for hold in after.holds if not before.hold(hold.name)]


def _afterwards(node: Node, intent: NodeIntent, *, external: bool) -> list[str]:
    verb = "would be lifted" if external else "would stay"
    outside = [f"{cordon} {verb}" for cordon in node.outside_cordons.values()]
    return [f"the hold {hold.name} would stay" for hold in intent.holds] + outside


async def _workloads(cluster: Cluster, nodes: list[Node], order: orders.Drain) -> list[list[Workload]]:
    slots = asyncio.Semaphore(_READS_AT_ONCE)

    async def on(node: Node) -> list[Workload]:
        async with slots:
            listing = [scheduler for scheduler in cluster.schedulers if scheduler.name in node.listings]
            return [workload for scheduler in listing for workload in await scheduler.workloads(node.name, order)]

    return await asyncio.gather(*map(on, nodes))
