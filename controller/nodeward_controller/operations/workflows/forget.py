"""`forget`: drop the records of nodes that are gone. It is done in the edit that accepts it."""

from dataclasses import replace

from nodeward_common.api import orders
from nodeward_common.api.resources import AgentState, OperationState
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.reasons import Code
from nodeward_controller.operations import node_orders, records
from nodeward_controller.operations.workflow import Forecast, NoParams, Workflow
from nodeward_controller.turns import in_turns


class Forgetting(Code):
    MAY_STILL_BILL = "{node} was made by our provider, and may still bill; scale its pool down instead"
    STILL_LISTED = "{schedulers:join= and } lists {node}, so it would be back at once; remove it there"
    STILL_REPORTS = "the agent of {node} still reports; stop it, and wait until it counts as silent"
    ITS_NODE_FORGOTTEN = "{actor} had its node forgotten"
    FORGOT = "forgot {nodes:list}{reason:after=: }; no machine was touched"
    WOULD_BE_FORGOTTEN = "would be forgotten"


async def submit(draft: Draft, order: orders.NodeOrder, actor: str) -> Operation:
    nodes = await node_orders.chosen(draft.cluster, order, retired_too=True)
    async for node in in_turns(nodes):
        if draft.intent(node).owned:
            raise Refused(Forgetting.MAY_STILL_BILL(node=node.name))
        if node.listings:
            raise Refused(Forgetting.STILL_LISTED(node=node.name, schedulers=node.listings))
        if node.presence.state(draft.now.clock) is AgentState.REPORTING:
            raise Refused(Forgetting.STILL_REPORTS(node=node.name))
    async for node in in_turns(nodes):
        records.cancel_on(draft, node.name, Forgetting.ITS_NODE_FORGOTTEN(actor=actor))
        draft.changes.dropped_nodes.add((draft.cluster.name, node.name))
    operation = await draft.put_on(FORGET.begin(draft, NoParams(), actor, order.reason), nodes)
    cause = Forgetting.FORGOT(nodes=operation.nodes, reason=order.reason)
    return records.finish(draft, replace(operation, state=OperationState.SUCCEEDED, cause=cause))


def _preview(_draft: Draft, operation: Operation, _params: NoParams) -> Forecast:
    return Forecast(dict.fromkeys(operation.nodes, (Forgetting.WOULD_BE_FORGOTTEN(),)))


FORGET = Workflow("forget", NoParams, {}, _preview)
