"""What the routes share that take an order about one node or several."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from nodeward_common.api import orders, resources
from nodeward_common.api.resources import Preview
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.errors import Invalid
from nodeward_controller.model.operations import Operation
from nodeward_controller.operations import pool_limits
from nodeward_controller.web.idempotency import once
from nodeward_controller.web.routing import Call

AnyOrder = TypeVar("AnyOrder", bound=orders.NodeOrder)


def one_or_many(verb: str) -> tuple[str, str]:
    return f"/clusters/{{cluster}}/nodes/{{node}}/{verb}", f"/clusters/{{cluster}}/{verb}"


async def submit(
    call: Call[AnyOrder], command: Callable[[Draft, AnyOrder, str], Awaitable[Operation]]
) -> resources.Operation | Preview:
    order = await order_of(call)
    return await once(
        call,
        lambda key: call.manager.submit(call.confined(lambda draft: command(draft, order, call.actor)), order, key),
    )


async def order_of(call: Call[AnyOrder]) -> AnyOrder:
    """With the path's node, and within the caller's pool."""
    order = call.input
    if "node" in call.path:
        if {order.pool, order.rack, order.selector} != {None} or order.nodes is not None:
            raise Invalid("the path names the node, so the body cannot have nodes, pool, rack or selector")
        node = call.view.node(call.path["node"], retired_too=True)  # the command says if it takes those
        order = order.model_copy(update={"nodes": [node.name]})
    return await pool_limits.narrowed(call.view, order)
