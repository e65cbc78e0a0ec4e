"""`pool scale`: bring a pool to another count."""

from collections.abc import Collection, Sequence

from nodeward_common.api import orders
from nodeward_common.text import some
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.intent import CONTROLLER, Stage
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.reasons import Code
from nodeward_controller.operations import pool_orders, records
from nodeward_controller.operations.pool_orders import PoolOrder
from nodeward_controller.operations.steps.resize import resizing
from nodeward_controller.operations.workflows import sunk_scale
from nodeward_controller.turns import in_turns

SCALE = resizing("scale")


class Scaling(Code):
    OUTSIDE_LIMITS = "{problem}"


async def submit(draft: Draft, order: orders.Scale, actor: str, *, pool: str, busy: Collection[str] = ()) -> Operation:
    if sunk_scale.has_group(draft.cluster, pool):
        return sunk_scale.submit(draft, order, actor, pool=pool)
    spec = pool_orders.our_pool(draft, pool, "scaled")
    if problem := spec.outside_limits(order.count):
        raise Refused(Scaling.OUTSIDE_LIMITS(pool=pool, count=order.count, problem=problem))
    wanted = spec.model_copy(update={"count": order.count})
    return await pool_orders.resize(draft, SCALE, wanted, order, actor, busy=busy)


async def make_good(draft: Draft, pool: str, vanished: Sequence[Node]) -> Operation:
    """Bring it back to its count, after machines have vanished."""
    pool_orders.require_idle(draft, pool)
    reason = f"the provider no longer lists {some(node.name for node in vanished)}"
    deadline = pool_orders.provider(draft, "replaced").create_deadline
    operation = SCALE.begin(draft, orders.EvictionFlags(), CONTROLLER, reason, pool=pool, deadline=deadline)
    async for node in in_turns(vanished):
        draft.set_intent(node, draft.intent(node).at(Stage.DESTROYING, operation=operation.id))
    return records.announce(draft, operation, PoolOrder.ON_POOL(pool=pool))
