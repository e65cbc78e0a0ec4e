"""The routes that make, scale and delete pools and clusters."""

from collections.abc import Callable, Collection

from nodeward_common.api import orders, resources
from nodeward_common.api.resources import Preview
from nodeward_controller.model.clusters import pool_size
from nodeward_controller.model.operations import Operation
from nodeward_controller.operations.lifecycle.commands import Reshaper
from nodeward_controller.web.auth import Role
from nodeward_controller.web.idempotency import AnyChange, once
from nodeward_controller.web.routing import Call, Routes

routes = Routes()


@routes.post("/apply", role=Role.ADMIN)
async def apply(call: Call[orders.Apply]) -> resources.Operation | Preview:
    """Create a cluster from a document, or bring one in line with it."""
    return await once(call, lambda ticket: call.backend.registry.apply(call.input, call.actor, ticket))


@routes.post("/clusters/{cluster}/delete", role=Role.ADMIN)
async def delete_cluster(call: Call[orders.DeleteCluster]) -> resources.Operation | Preview:
    """Destroy a cluster's machines, and drop its records."""
    return await _reshape(call, lambda it: it.delete_cluster(call.input))


@routes.post("/clusters/{cluster}/pools", role=Role.ADMIN)
async def add_pool(call: Call[orders.AddPool]) -> resources.Operation | Preview:
    """Add a pool."""
    return await _reshape(call, lambda it: it.add_pool(call.input))


@routes.post("/clusters/{cluster}/pools/{pool}/scale")
async def scale_pool(call: Call[orders.Scale]) -> resources.Operation | Preview:
    """Change a pool's count."""
    pool = call.path["pool"]
    shrinking = pool_size.shrinking(call.manager.cluster.intent.pools, {pool: call.input.count})
    return await _reshape(call, lambda it: it.scale(pool, call.input), shrinking)


@routes.post("/clusters/{cluster}/pools/{pool}/delete", role=Role.ADMIN)
async def delete_pool(call: Call[orders.Change]) -> resources.Operation | Preview:
    """Drain and destroy a pool's machines."""
    return await _reshape(call, lambda it: it.delete_pool(call.path["pool"], call.input))


@routes.post("/clusters/{cluster}/nodes/{node}/replace")
async def replace_node(call: Call[orders.Change]) -> resources.Operation | Preview:
    """Swap one machine for a new one."""
    return await _reshape(call, lambda it: it.replace_node(call.node, call.input))


async def _reshape(
    call: Call[AnyChange], command: Callable[[Reshaper], Operation], shrinking: Collection[str] = ()
) -> resources.Operation | Preview:
    return await once(
        call, lambda ticket: call.manager.reshape(command, call.input, call.actor, ticket, shrinking=shrinking)
    )
