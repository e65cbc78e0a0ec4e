"""Ending the holds and mutes whose time is up."""

from dataclasses import replace

from nodeward_common.api import orders
from nodeward_common.api.resources import AgentState
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.gate import Refusal, Request, Verb
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.intent import CONTROLLER, Hold
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import OperationCause
from nodeward_controller.operations import controls, records
from nodeward_controller.operations.workflows import uncordon


async def expire_mutes(draft: Draft) -> None:
    for mute in draft.cluster_intent.mutes:
        if mute.expires_at <= draft.now.clock:
            await controls.lift(draft, mute, "its mute has expired", CONTROLLER)


async def expire_holds(draft: Draft, node: Node) -> None:
    for hold in draft.intent(node).holds:
        if hold.has_expired(draft.now):
            await _expire(draft, node, hold)


async def _expire(draft: Draft, node: Node, hold: Hold) -> None:
    if why := draft.refusal(node, Request(Verb.EXPIRE, CONTROLLER)):
        if not hold.overdue and node.verdict.agent is not AgentState.UNHEARD:  # as every agent is just after a start
            draft.set_intent(node, draft.intent(node).amend(replace(hold, overdue=True)))
            draft.record(EventKind.HOLD_OVERDUE(node=node.name, hold=hold.name, why=why), CONTROLLER)
        return
    draft.record(EventKind.HOLD_EXPIRED(node=node.name, hold=hold.name), CONTROLLER)
    records.cancel_for_hold(draft, node.name, hold.name, OperationCause.ITS_HOLD_EXPIRED())
    if draft.refusal(node, Request(Verb.RELEASE, CONTROLLER)) == Refusal.GPUS_UNVALIDATED():
        draft.set_intent(node, draft.intent(node).amend(replace(hold, expires_at=None)))  # if it fails, the hold stays
        order = orders.Uncordon(nodes=[node.name], hold=hold.name, reason="it has expired")
        await uncordon.begin(draft, [node], order, CONTROLLER)
    else:
        draft.set_intent(node, draft.intent(node).release(hold.name, hold.actor))
