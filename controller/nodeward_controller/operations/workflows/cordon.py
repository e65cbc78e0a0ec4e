"""`cordon`: place a hold, and wait for the schedulers to show it."""

from nodeward_common.api import orders
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.operations import Operation
from nodeward_controller.operations import node_orders
from nodeward_controller.operations.steps.schedulers import HOLDING_DEADLINE, confirm_cordon
from nodeward_controller.operations.workflow import NoParams, Workflow


async def submit(draft: Draft, order: orders.Cordon, actor: str) -> Operation:
    nodes, holds = await node_orders.hold(draft, order, actor)
    return await CORDON.begin_on_each(
        draft, NoParams(), actor, order.reason, nodes, holds=holds, deadline=HOLDING_DEADLINE
    )


CORDON = Workflow("cordon", NoParams, {"confirm": confirm_cordon})
