"""The routes that make, scale and delete pools and clusters."""

from collections.abc import Awaitable, Callable
from functools import partial

from nodeward_common.api import orders, resources
from nodeward_common.api.resources import Preview
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.errors import Forbidden
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.server.confinement import Scope
from nodeward_controller.operations import pool_orders
from nodeward_controller.operations.workflows import delete, pool_add, pool_delete, replace, scale
from nodeward_controller.web.auth import Role
from nodeward_controller.web.idempotency import AnyChange, once
from nodeward_controller.web.routing import Call, Routes

routes = Routes()


@routes.post("/apply", role=Role.ADMIN, scope=Scope.CLUSTER)
async def apply(call: Call[orders.Apply]) -> resources.Operation | Preview:
    """Create a cluster from a document, or bring one in line with it."""
    if call.confinement.cluster:
        manager = call.managers.get(call.input.document.name)
        if not (manager and manager.cluster.provider and manager.cluster.provider.name == call.input.document.provider):
            raise Forbidden(f"{call.actor} can only change {call.confinement}, with the provider that it has")
    return await once(call, lambda key: call.backend.registry.apply(call.input, call.actor, key))


@routes.post("/clusters/{cluster}/delete", role=Role.ADMIN, scope=Scope.CLUSTER)
async def delete_cluster(call: Call[orders.DeleteCluster]) -> resources.Operation | Preview:
    """Destroy a cluster's machines, and drop its records."""
    return await _submit(call, delete.submit)


@routes.post("/clusters/{cluster}/pools", role=Role.ADMIN, scope=Scope.CLUSTER)
async def add_pool(call: Call[orders.AddPool]) -> resources.Operation | Preview:
    """Add a pool."""
    return await _submit(call, pool_add.submit)


@routes.post("/clusters/{cluster}/pools/{pool}/scale", scope=Scope.POOL)
async def scale_pool(call: Call[orders.Scale]) -> resources.Operation | Preview:
    """Change a pool's count."""
    pool = call.path["pool"]
    busy = await pool_orders.busy_nodes(call.manager.cluster, {pool: call.input.count})
    return await _submit(call, partial(scale.submit, pool=pool, busy=busy))


@routes.post("/clusters/{cluster}/pools/{pool}/delete", role=Role.ADMIN, scope=Scope.POOL)
async def delete_pool(call: Call[orders.Removal]) -> resources.Operation | Preview:
    """Drain and destroy a pool's machines."""
    return await _submit(call, partial(pool_delete.submit, pool=call.path["pool"]))


@routes.post("/clusters/{cluster}/nodes/{node}/replace", scope=Scope.POOL)
async def replace_node(call: Call[orders.Removal]) -> resources.Operation | Preview:
    """Swap one machine for a new one."""
    return await _submit(call, partial(replace.submit, node=call.node))


async def _submit(
    call: Call[AnyChange], command: Callable[[Draft, AnyChange, str], Awaitable[Operation]]
) -> resources.Operation | Preview:
    order = call.input
    return await once(
        call,
        lambda key: call.manager.submit(call.confined(lambda draft: command(draft, order, call.actor)), order, key),
    )
