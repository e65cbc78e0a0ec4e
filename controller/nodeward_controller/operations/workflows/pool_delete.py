"""`pool delete`: drain and destroy all of a pool's machines."""

from nodeward_common.api import orders
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.operations import Lifecycle, Operation
from nodeward_controller.operations import pool_orders
from nodeward_controller.operations.steps.resize import resizing

POOL_DELETE = resizing(Lifecycle.POOL_DELETE)


async def submit(draft: Draft, order: orders.Removal, actor: str, *, pool: str, parent: str | None = None) -> Operation:
    emptied = pool_orders.our_pool(draft, pool, "deleted").model_copy(update={"count": 0})
    return await pool_orders.resize(draft, POOL_DELETE, emptied, order, actor, parent=parent)
