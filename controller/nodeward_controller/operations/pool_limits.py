"""Keeping the orders of a token that is confined to a pool within that pool."""

from typing import TypeVar, cast

from nodeward_common.api import orders
from nodeward_controller.bulk import kept, mapped
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.fleet.view import ClusterView
from nodeward_controller.model.errors import Forbidden
from nodeward_controller.model.operations import Operation
from nodeward_controller.turns import in_turns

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

    def is_elsewhere(name: str) -> bool:
        return name in cluster.nodes and cluster.nodes[name].verdict.pool != pool

    async def is_within(operation: Operation) -> bool:
        """Its nodes may have come from another pool since it began, or be gone."""
        is_pools = pool == operation.in_pool or pool == await cluster.pool_of_many(operation.nodes)
        return is_pools and not await kept(operation.nodes, is_elsewhere)

    strays = await kept([*changes.node_intents, *changes.dropped_nodes], lambda key: is_elsewhere(key[1]))
    before = await mapped(changes.operations, draft.operation_before)
    operations = in_turns([*changes.operations.values(), *before])
    beyond = [each async for each in operations if each and not await is_within(each)]
    if strays or beyond:
        raise Forbidden(f"nothing was done, as it would change work that reaches beyond pool {pool}")
