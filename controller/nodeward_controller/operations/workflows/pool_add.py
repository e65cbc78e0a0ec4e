"""`pool add`: have the provider make a new pool's machines."""

from nodeward_common.api import orders
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.operations import Lifecycle, Operation
from nodeward_controller.model.reasons import Code
from nodeward_controller.operations import pool_orders
from nodeward_controller.operations.steps.resize import resizing

POOL_ADD = resizing(Lifecycle.POOL_ADD)


class PoolAddition(Code):
    POOL_EXISTS = "there is a pool {pool} already"


async def submit(draft: Draft, order: orders.AddPool, actor: str) -> Operation:
    pool_orders.require_no_sunk(draft, order.name)
    return await begin(draft, pool_orders.checked(draft, order.spec()), actor, order.reason)


async def begin(draft: Draft, spec: orders.PoolSpec, actor: str, reason: str, parent: str | None = None) -> Operation:
    pool_orders.provider(draft, "added")
    if spec.name in draft.cluster_intent.pools or spec.name in draft.cluster.pools:
        pool_orders.require_idle(draft, spec.name)
        raise Refused(PoolAddition.POOL_EXISTS(pool=spec.name))
    return await pool_orders.resize(draft, POOL_ADD, spec, orders.Change(reason=reason), actor, parent=parent)
