"""Keeping the orders of a token that is confined to a pool within that pool."""

from collections.abc import Iterable
from typing import TypeVar, cast

from nodeward_common.api import orders
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.fleet.view import ClusterView
from nodeward_controller.model.errors import Forbidden
from nodeward_controller.model.operations import Operation
from nodeward_controller.queues import in_turns

Selecting = TypeVar("Selecting", bound=orders.NodeOrder | orders.UnmuteCheck)


async def narrowed(view: ClusterView, order: Selecting) -> Selecting:
    """The order for the pool's nodes alone. To name any other is to name a node that does not exist."""
    selector = order.selector if isinstance(order, orders.NodeOrder) else None
    chooses = order.nodes or {order.pool, order.rack, selector} != {None}
    if view.only_pool is None or (isinstance(order, orders.NodeOrder) and not chooses):  # which its command refuses
        return order
    await view.select(order.nodes, order.pool, selector, rack=order.rack)
    return cast(Selecting, order.model_copy(update={"pool": view.only_pool}))


async def require_within(draft: Draft, pool: str) -> None:
    """The last word on every such order, whatever its command does: it may join a roll of several pools, say."""
    cluster, changes = draft.cluster, draft.changes

    def any_elsewhere(names: Iterable[str]) -> bool:
        return any(name in cluster.nodes and cluster.nodes[name].verdict.pool != pool for name in names)

    def is_within(operation: Operation) -> bool:
        """Its nodes may have come from another pool since it began, or be gone."""
        return pool in (operation.in_pool, cluster.pool_of(operation.nodes)) and not any_elsewhere(operation.nodes)

    nodes = (name for _, name in (*changes.node_intents, *changes.dropped_nodes))
    operations = (*changes.operations.values(), *filter(None, map(draft.operation_before, changes.operations)))
    if any_elsewhere(nodes) or [each async for each in in_turns(operations) if not is_within(each)]:
        raise Forbidden(f"nothing was done, as it would change work that reaches beyond pool {pool}")
