"""`check clear`: have an agent lift its latched faults."""

import math

from nodeward_common.api import orders
from nodeward_common.protocol.health import Status
from nodeward_common.protocol.messages import Action, Outcome
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.gate import Request, Verb
from nodeward_controller.model.nodes.node import Doubt
from nodeward_controller.model.nodes.observations import summary_of
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.reasons import Code
from nodeward_controller.operations import node_orders
from nodeward_controller.operations.context import Context, Done, Failed
from nodeward_controller.operations.steps.agent_requests import CLEAR_DEADLINE, Asking, address, ask_agent
from nodeward_controller.operations.workflow import Forecast, NoParams, Workflow


class Clearing(Code):
    CLEARED = "the latched faults of {node} are cleared{fault:after=, but it still fails }"
    WOULD_CLEAR = "would ask its agent to clear its latched faults"


async def submit(draft: Draft, order: orders.NodeOrder, actor: str) -> Operation:
    nodes = await node_orders.chosen(draft.cluster, order)
    await node_orders.require_agents(nodes)
    await node_orders.require(draft, nodes, Request(Verb.MEASURE, actor))
    return await CLEAR.begin_on_each(draft, NoParams(), actor, order.reason, nodes, deadline=CLEAR_DEADLINE)


async def _clear(ctx: Context) -> Done:
    """Clearing twice does no harm, so a new run of the agent is asked again."""
    request = Request(Verb.MEASURE, ctx.actor)
    while True:
        if refusal := ctx.gate.refusal(ctx.node, request):
            raise Failed(refusal)
        if agent := ctx.node.agent:
            answer = await ask_agent(ctx, address(ctx.node, Action.CLEAR, math.inf), request)
            if answer.outcome is Outcome.SUCCEEDED:
                failing = [check for check in ctx.node.verdict.checks if check.status is Status.FAIL]
                return Done(Clearing.CLEARED(node=ctx.node.name, fault=summary_of(failing)))
            if ctx.node.agent is agent:
                raise Failed(answer.said or Asking.ACTION_FAILED())
        else:
            ctx.report(Doubt.AGENT_NOT_REPORTING(), blocked=True)
            await ctx.pause()


def _preview(_draft: Draft, operation: Operation, _params: NoParams) -> Forecast:
    return Forecast(dict.fromkeys(operation.nodes, (Clearing.WOULD_CLEAR(),)))


CLEAR = Workflow("clear", NoParams, {"clear": _clear}, _preview)
