"""`holds adopt`: make the automatic hold a person's, with no moment open."""

from dataclasses import replace

from nodeward_common.api import orders
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.gate import Request, Verb
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.intent import AUTOMATIC_HOLD, AUTOMATION
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.reasons import Code
from nodeward_controller.operations import node_orders, records
from nodeward_controller.operations.steps.schedulers import HOLDING_DEADLINE, confirm_cordon
from nodeward_controller.operations.workflow import NoParams, Workflow
from nodeward_controller.operations.workflows.drain import DRAIN
from nodeward_controller.turns import in_turns


class Adoption(Code):
    NOTHING_TO_ADOPT = "there is no automatic hold to adopt on {nodes:list}"
    ITS_HOLD_ADOPTED = "{actor} adopted its hold"


async def submit(draft: Draft, order: orders.Adopt, actor: str) -> Operation:
    nodes = await node_orders.chosen(draft.cluster, order)
    node_orders.require_free_name(draft, order.hold)
    if lacking := [node.name async for node in in_turns(nodes) if not draft.intent(node).held_automatically]:
        raise Refused(Adoption.NOTHING_TO_ADOPT(nodes=lacking))
    async for node in in_turns(nodes):
        _adopt(draft, node, order, actor)
    return await ADOPT.begin_on_each(draft, NoParams(), actor, order.reason, nodes, deadline=HOLDING_DEADLINE)


def _adopt(draft: Draft, node: Node, order: orders.Adopt, actor: str) -> None:
    hold = node_orders.name_for(draft, node, order.hold, actor)
    # A drain goes on as theirs. One that the gate has stopped must not begin to evict because of that.
    for each in () if draft.refusal(node, Request(Verb.EVICT, AUTOMATION)) else draft.unfinished_on(node.name):
        if (each.kind, each.hold) == (DRAIN.kind, AUTOMATIC_HOLD):
            draft.put(replace(each, actor=actor, hold=hold, parent=None))
    draft.set_intent(node, draft.intent(node).adopt(hold, order.reason, actor))
    draft.record(EventKind.HOLD_ADOPTED(node=node.name, hold=hold, reason=order.reason), actor)
    records.cancel_for_hold(draft, node.name, AUTOMATIC_HOLD, Adoption.ITS_HOLD_ADOPTED(actor=actor))


ADOPT = Workflow("adopt", NoParams, {"confirm": confirm_cordon})
