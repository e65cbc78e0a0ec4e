"""Keeping the orders of a token that is confined to a pool within that pool."""

from collections.abc import Iterable
from typing import TypeVar

from nodeward_common.api import orders
from nodeward_controller.fleet.editor import Draft
from nodeward_controller.fleet.view import ClusterView
from nodeward_controller.model.errors import Forbidden

Selecting = TypeVar("Selecting", bound=orders.NodeOrder | orders.UnmuteCheck)


def narrowed(view: ClusterView, order: Selecting) -> Selecting:
    """The order for the pool's nodes alone. To name any other is to name a node that does not exist."""
    selector = order.selector if isinstance(order, orders.NodeOrder) else None
    chooses = order.nodes or {order.pool, order.rack, selector} != {None}
    if view.only_pool is None or (isinstance(order, orders.NodeOrder) and not chooses):  # which its command refuses
        return order
    view.select(order.nodes, order.pool, selector, rack=order.rack)
    narrow: Selecting = order.model_copy(update={"pool": view.only_pool})  # type: ignore[assignment]
    return narrow


def require_within(draft: Draft, pool: str) -> None:
    """The last word on every such order, whatever its command does: it may join a roll of several pools, say."""
    cluster, changes = draft.cluster, draft.changes

    def any_elsewhere(names: Iterable[str]) -> bool:
        return any(name in cluster.nodes and cluster.nodes[name].verdict.pool != pool for name in names)

    earlier = filter(None, map(draft.operation_before, changes.operations))
    if any_elsewhere(name for _, name in (*changes.node_intents, *changes.dropped_nodes)) or any(
        each.in_pool != pool or any_elsewhere(each.nodes) for each in (*changes.operations.values(), *earlier)
    ):
        raise Forbidden(f"nothing was done, as it would change work that reaches beyond pool {pool}")
