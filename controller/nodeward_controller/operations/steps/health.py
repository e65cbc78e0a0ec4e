"""Having an agent act, and seeing whether its node is healthy afterwards."""

from collections.abc import Sequence

from nodeward_common.api.resources import AgentState
from nodeward_common.protocol.health import Status
from nodeward_common.protocol.messages import Action, Outcome
from nodeward_controller.model.gate import Request, Verb
from nodeward_controller.model.intent import ActionRequest
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.observations import Check, summary_of
from nodeward_controller.model.reasons import Code, Reason
from nodeward_controller.operations.context import Context
from nodeward_controller.operations.steps.agent_requests import Asking, address, ask_agent, is_late
from nodeward_controller.operations.steps.child_drain import ChildDrain

_LONGEST_MEASUREMENT = 600.0


class Health(Code):
    AWAITING_BOOT = "waiting for it to report under a new boot id"
    DID_NOT_REBOOT = "it did not reboot{said:after=; }"
    DID_NOT_COME_BACK = "it did not come back{said:after=; }"
    AWAITING_HEALTH = "waiting for its checks to pass: {why}"
    NOT_MEASURED = "its checks have not been measured"
    FAILING = "{fault}"


def failing(faults: Sequence[Check]) -> Reason:
    return Health.FAILING(checks=sorted(fault.name for fault in faults), fault=summary_of(faults))


async def act(ctx: Context, action: ActionRequest, request: Request, drain: ChildDrain) -> Reason | None:
    """Have the agent run an action, and return why it failed, if it did. Raises Withheld."""
    answer = await ask_agent(ctx, action, request, drain)
    # A reboot may well end its command or its agent before either can answer. Only a new boot id counts.
    if action.action == Action.REBOOT and answer.outcome is not Outcome.FAILED:
        return await wait_for_boot(ctx, action, answer.said)
    return None if answer.outcome is Outcome.SUCCEEDED else answer.said or Asking.ACTION_FAILED()


async def measure(ctx: Context) -> bool:
    """Whether every result that the node now shows was measured after this call."""
    if not (ctx.node.agent and ctx.node.last_report()):
        return False
    action = address(ctx.node, Action.MEASURE, ctx.clock.now() + _LONGEST_MEASUREMENT)
    return (await ask_agent(ctx, action, Request(Verb.MEASURE, ctx.actor))).outcome is Outcome.SUCCEEDED


async def wait_for_health(ctx: Context, deadline: float, settle: float) -> Reason | None:
    """Return None once checks measured from now on pass, or else what is wrong with the node."""
    measured_at = None
    while True:
        if measured_at is None and (ctx.node.verdict.agent is AgentState.NONE or await measure(ctx)):
            measured_at = ctx.clock.now()
        refusal = ctx.gate.refusal(ctx.node, Request(Verb.JUDGE, ctx.actor))
        trouble = refusal or _trouble(ctx.node) or (Health.NOT_MEASURED() if measured_at is None else None)
        if trouble is None or is_late(ctx, deadline):
            return trouble
        if measured_at is not None and not refusal and _is_failing(ctx.node, ctx.clock.now() - measured_at >= settle):
            return trouble
        ctx.report(Health.AWAITING_HEALTH(why=trouble))
        await ctx.pause()


async def wait_for_boot(ctx: Context, action: ActionRequest, said: Reason | None = None) -> Reason | None:
    """Return None once the node reports under a new boot id, or else why that has not happened."""
    while not (ctx.node.agent and (report := ctx.node.last_report()) and report.boot_id != action.boot_id):
        if is_late(ctx, action.deadline):
            return (Health.DID_NOT_REBOOT if ctx.node.agent else Health.DID_NOT_COME_BACK)(said=said)
        ctx.report(Health.AWAITING_BOOT())
        await ctx.pause()
    return None


def _is_failing(node: Node, settled: bool) -> bool:
    """By the word of its present agent alone. A scheduler may take longer to see that a node is back."""
    verdict = node.verdict
    unwell = settled and verdict.health in (Status.FAIL, Status.UNKNOWN)
    return node.agent is not None and (unwell or verdict.has_fatal_fault)


def _trouble(node: Node) -> Reason | None:
    verdict = node.verdict
    if verdict.agent is AgentState.NONE and not verdict.checks:  # it is judged by its schedulers alone
        return node.scheduler_problem
    return failing(verdict.faults) if verdict.faults else verdict.doubt
