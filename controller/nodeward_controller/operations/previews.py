"""Dry runs. They read, and change nothing here or in any scheduler."""

from collections import Counter
from collections.abc import Callable

from nodeward_common.api import orders
from nodeward_common.api.resources import NodePreview, Preview
from nodeward_controller.fleet.editor import Draft
from nodeward_controller.fleet.occupancy import workloads_on
from nodeward_controller.model.clusters import pool_size
from nodeward_controller.model.drain.drain_state import foresee
from nodeward_controller.model.drain.workloads import Fate
from nodeward_controller.model.intent import NodeIntent
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import Kind, Operation

_EFFECTS = {Kind.CLEAR: "would ask its agent to clear its latched faults", Kind.FORGET: "would be forgotten"}


async def preview(
    draft: Draft, operation: Operation, order: orders.Change, effect: Callable[[Node], str] | None = None
) -> Preview:
    """Describe a draft that will never be stored. `effect` says what its steps would do to a node."""
    cluster = draft.cluster
    if operation.reshapes:
        return _of_reshaping(draft, operation)
    nodes = [cluster.nodes[name] for name in operation.nodes]
    found = await workloads_on(cluster, nodes, order) if isinstance(order, orders.Drain) else [[] for _ in nodes]
    spent: Counter[str] = Counter()
    previews = []
    for node, workloads in zip(nodes, found, strict=True):
        parts = _changes(node.intent, draft.intent(node))
        if isinstance(order, orders.Uncordon):
            parts += _afterwards(node, draft.intent(node), external=order.external)
        if operation.kind in _EFFECTS:
            parts.append(_EFFECTS[operation.kind])
        if effect:
            parts.append(effect(node))
        if any(workload.fate is Fate.NEEDS_FLAG for workload in workloads):
            parts.append("would evict nothing, as a pod needs a flag")
        message = "; ".join(parts) or "its holds would not change"
        previews.append(NodePreview(node=node.name, message=message, workloads=foresee(node.name, workloads, spent)))
    return Preview(kind=operation.kind, nodes=previews)


def _of_reshaping(draft: Draft, operation: Operation) -> Preview:
    cluster = draft.cluster
    if operation.kind is Kind.DELETE:
        doomed = dict.fromkeys([*(node.name for node, _ in draft.members()), *cluster.intent.orphans])
        nodes = [NodePreview(node=name, message="would be destroyed") for name in doomed]
        changes = [f"delete cluster {cluster.name}"]
        return Preview(kind=operation.kind, nodes=nodes, changes=changes, deletes_pools=list(cluster.intent.pools))
    deleted = [each.pool or "" for each in draft.changes.operations.values() if each.kind is Kind.POOL_DELETE]
    changes = list(pool_size.difference(cluster.intent.pools, draft.cluster_intent.pools, deleted))
    if operation.kind is Kind.CREATE and draft.changes:
        changes.insert(0, f"create cluster {cluster.name}")
    if operation.kind is Kind.REPLACE:
        changes.append(f"replace {operation.subject} in pool {operation.pool}")
    if operation.kind is Kind.SUNK_SCALE:
        changes.append(f"set the count of {operation.pool} in the SunkCluster to {operation.order['count']}")
    leaving = (node for node, intent in draft.members() if intent.stage != node.intent.stage)
    nodes = [
        NodePreview(node=node.name, message=f"would be drained and destroyed ({node.verdict.status})")
        for node in leaving
    ]
    return Preview(kind=operation.kind, nodes=nodes, changes=changes, deletes_pools=deleted)


def _changes(before: NodeIntent, after: NodeIntent) -> list[str]:
    released = [f"would release the hold {hold.name}" for hold in before.holds if not after.hold(hold.name)]
    return released + [f"would place the hold {hold.name}" for hold in after.holds if not before.hold(hold.name)]


def _afterwards(node: Node, intent: NodeIntent, *, external: bool) -> list[str]:
    verb = "would be lifted" if external else "would stay"
    outside = [f"{cordon} {verb}" for cordon in node.outside_cordons.values()]
    return [f"the hold {hold.name} would stay" for hold in intent.holds] + outside
