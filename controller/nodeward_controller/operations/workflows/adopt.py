"""`holds adopt`: make the automatic hold a person's, with no moment open."""

from dataclasses import replace

from nodeward_common.api import orders
from nodeward_controller.fleet.editor import Draft
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.gate import Request, Verb
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.intent import AUTOMATIC_HOLD, AUTOMATION
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.reasons import Code
from nodeward_controller.operations import node_orders, records
from nodeward_controller.operations.steps.schedulers import HOLDING_DEADLINE, confirm_cordon
from nodeward_controller.operations.workflow import NoParams, Workflow
from nodeward_controller.operations.workflows.drain import DRAIN


class Adoption(Code):
    NOTHING_TO_ADOPT = "there is no automatic hold to adopt on {nodes:list}"
    ITS_HOLD_ADOPTED = "{actor} adopted its hold"


def submit(draft: Draft, order: orders.Adopt, actor: str) -> Operation:
    nodes = node_orders.chosen(draft.cluster, order)
    node_orders.require_free_name(draft, order.hold)
    if lacking := [node.name for node in nodes if not draft.intent(node).held_automatically]:
        raise Refused(Adoption.NOTHING_TO_ADOPT(nodes=lacking))
    holds = {node.name: node_orders.name_for(draft, node, order.hold, actor) for node in nodes}
    # A drain goes on as theirs. One that the gate has stopped must not begin to evict because of that.
    evicting = {node.name for node in nodes if not draft.refusal(node, Request(Verb.EVICT, AUTOMATION))}
    for each in DRAIN.under_way(draft):
        if each.hold == AUTOMATIC_HOLD and each.subject in evicting:
            draft.put(replace(each, actor=actor, hold=holds[each.subject], parent=None))
    for node in nodes:
        draft.set_intent(node, draft.intent(node).adopt(holds[node.name], order.reason, actor))
        draft.record(EventKind.HOLD_ADOPTED(node=node.name, hold=holds[node.name], reason=order.reason), actor)
    records.cancel_for_hold(
        draft, {node.name for node in nodes}, AUTOMATIC_HOLD, Adoption.ITS_HOLD_ADOPTED(actor=actor)
    )
    return ADOPT.begin_on_each(draft, NoParams(), actor, order.reason, nodes, deadline=HOLDING_DEADLINE)


ADOPT = Workflow("adopt", NoParams, {"confirm": confirm_cordon})
