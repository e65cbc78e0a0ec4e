"""Asking a node's agent to do something, and waiting for what comes of it. docs/protocol.md has the rules."""

import functools
import math
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Protocol

from nodeward_common.api.resources import AgentState
from nodeward_common.protocol import messages
from nodeward_common.protocol.messages import Action, Outcome, Peer, Receipt
from nodeward_controller.model.errors import Explained, Refused
from nodeward_controller.model.gate import DrainState, Refusal, Request, Verb
from nodeward_controller.model.intent import ActionRequest
from nodeward_controller.model.nodes.node import Doubt, Node
from nodeward_controller.model.nodes.presence import AgentRun, unpack
from nodeward_controller.model.reasons import Code, Reason, quoted
from nodeward_controller.operations.context import Context
from nodeward_controller.schedulers.base import Write

CLEAR_DEADLINE = 120.0

_VALID_FOR = 30.0
_COPY_IS_VOID_AFTER = _VALID_FOR + 5.0
_REPEAT_EVERY = 5.0
_TIME_TO_ANSWER = 5.0
_BUILT_IN: Mapping[str, str] = {
    Action.CLEAR: "clear its latched faults",
    Action.MEASURE: "measure its checks again",
    Action.STOP: "stop its test",
}


class Asking(Code):
    AGENT_ASKED = "asked the agent of {node} to {task}"
    ASKING_AGENT = "asking its agent to {task}"
    ACTION_RUNNING = "{action} is running"
    ACTION_IS_NEXT = "{action} is next: {why}"
    NEVER_SENT = "it was never sent"
    AGENT_RESTARTED = "its agent restarted before it gave a result"
    NO_RESULT = "no result by its deadline: {why}"
    HELD_BACK = "its request was held back until it had expired"
    ACTION_FAILED = "it failed"


class Withheld(Explained):
    """The work was not done and no longer can be, as we held it back. That says nothing of the node."""


@dataclass(frozen=True, slots=True)
class Answer:
    outcome: Outcome
    said: Reason | None
    receipt: Receipt | None = None


class Drain(Protocol):
    """What shows the gate that a node is empty."""

    state: DrainState

    async def check(self, request: Request) -> Reason | None: ...


def address(node: Node, action: str, deadline: float) -> ActionRequest:
    """Store it before asking: however often it is then sent, only this run carries it out, and only once."""
    agent, report = node.presence.latest, node.last_report()
    boot_id, run_id = report.boot_id if report else "", agent.id if agent else ""
    return ActionRequest(secrets.token_hex(8), action, boot_id, run_id, deadline)


def is_late(ctx: Context, deadline: float) -> bool:
    """Not while we are the ones who cannot hear."""
    return ctx.clock.now() >= deadline and ctx.node.verdict.agent is not AgentState.UNHEARD


def receipt_for(node: Node, action: ActionRequest) -> Receipt | None:
    run = next((each for each in node.presence.runs if each.id == action.run_id), None)
    receipts = unpack(run.report).receipts if run and run.report else ()
    return next((each for each in receipts if each.id == action.id), None)


async def ask_agent(
    ctx: Context, action: ActionRequest, request: Request, drain: Drain | None = None, peer: Peer | None = None
) -> Answer:
    """Repeat the request until it is acknowledged, each time only if the gate allows it, and return how it ended.

    A harmful one has a `drain`, and raises Withheld if it provably never ran. A test's server answers once it is ready.
    """
    return await _Delivery(ctx, action, request, drain, peer).run()


async def stop_test(ctx: Context, action: ActionRequest) -> None:
    """Return once it is not running and never will be. An agent that cannot stop it ends it at its deadline."""
    await _Delivery(ctx, replace(action, action=Action.STOP), Request(Verb.STOP_TEST, ctx.actor), None, None).stop()


class _Delivery:
    def __init__(
        self, ctx: Context, action: ActionRequest, request: Request, drain: Drain | None, peer: Peer | None
    ) -> None:
        self._ctx = ctx
        self._action = action
        self._request = request
        self._drain = drain
        self._peer = peer
        self._task = _BUILT_IN.get(action.action, f"run {action.action}")
        self._progress = Asking.NEVER_SENT()
        self._began = ctx.clock.now()  # a controller before us may have sent a copy just now
        self._sent_at = -math.inf
        self._void_since = math.inf

    async def run(self) -> Answer:
        ctx, action = self._ctx, self._action
        while True:
            agent, receipt, now = ctx.node.agent, receipt_for(ctx.node, action), ctx.clock.now()
            if receipt and (receipt.outcome is not Outcome.RUNNING or receipt.server_port is not None):
                return Answer(receipt.outcome, quoted(receipt.message, 500) if receipt.message else None, receipt)
            if agent and agent.id != action.run_id:
                return Answer(Outcome.UNKNOWN, Asking.AGENT_RESTARTED())
            if is_late(ctx, action.deadline + _TIME_TO_ANSWER):
                asked_to_the_end = self._sent_at + _COPY_IS_VOID_AFTER >= action.deadline
                if not self._drain or asked_to_the_end or receipt or not (agent and agent.in_step):
                    return Answer(Outcome.UNKNOWN, Asking.NO_RESULT(why=self._progress))
                self._has_lapsed(agent)
            elif receipt:
                self._report(Asking.ACTION_RUNNING(action=action.action))
            elif not agent:
                self._report(Doubt.AGENT_NOT_REPORTING(), blocked=True)
            elif now - self._sent_at >= _REPEAT_EVERY and now < action.deadline and not self._has_lapsed(agent):
                await self._send(agent)
            await ctx.pause()

    async def stop(self) -> None:
        ctx, action = self._ctx, self._action
        while (now := ctx.clock.now()) < action.deadline + _TIME_TO_ANSWER:
            agent, receipt = ctx.node.agent, receipt_for(ctx.node, action)
            never_ran = agent and agent.in_step and not receipt and agent.heard_at > self._began + _COPY_IS_VOID_AFTER
            if never_ran or (receipt and receipt.outcome is not Outcome.RUNNING) or _has_ended(ctx.node, action):
                return
            if agent and now - self._sent_at >= _REPEAT_EVERY:
                await self._send(agent)
            await ctx.pause()

    def _has_lapsed(self, agent: AgentRun) -> bool:
        """After a long gap it is not sent again, as too little of its deadline may be left.

        Only a current report with no receipt, after every copy has expired, proves that none has run.
        """
        now = self._ctx.clock.now()
        if self._drain and now > max(self._began, self._sent_at) + _COPY_IS_VOID_AFTER:
            self._void_since = min(self._void_since, now)
        if agent.in_step and agent.heard_at > self._void_since + _TIME_TO_ANSWER:
            raise Withheld(Asking.HELD_BACK())
        return self._void_since < math.inf

    async def _send(self, agent: AgentRun) -> None:
        ctx, drain = self._ctx, self._drain
        refusal = await drain.check(self._request) if drain else None
        try:
            if refusal is None:
                write = Write("requested", self._summary(), functools.partial(self._publish, agent))
                await ctx.gate.perform(ctx.node, write, self._request, drain.state if drain else DrainState())
                self._sent_at = ctx.clock.now()
                self._report(Asking.ASKING_AGENT(task=self._task))
        except Refused as error:
            refusal = error.reason
        if refusal and not refusal.is_a(Refusal.NOT_DRAINED):
            self._report(Asking.ACTION_IS_NEXT(action=self._action.action, why=refusal), blocked=True)

    def _summary(self) -> Reason:
        return Asking.AGENT_ASKED(node=self._ctx.node.name, action=self._action.action, task=self._task)

    async def _publish(self, agent: AgentRun) -> None:
        ctx, action, now = self._ctx, self._action, self._ctx.clock.now()
        message = messages.Request(
            id=action.id,
            action=action.action,
            node=ctx.node.address,
            boot_id=action.boot_id,
            run_id=action.run_id,
            not_after=now - agent.offset + _VALID_FOR,  # by the node's own monotonic clock
            timeout=max(1.0, action.deadline - now) if action.deadline < math.inf else CLEAR_DEADLINE,
            peer=self._peer,
        )
        await ctx.services.send(ctx.cluster.name, ctx.node.address, message)

    def _report(self, progress: Reason, *, blocked: bool = False) -> None:
        self._progress = progress
        self._ctx.report(progress, blocked=blocked)


def _has_ended(node: Node, action: ActionRequest) -> bool:
    """The run of the agent that it was meant for. A test dies with that, or else at its deadline."""
    return node.agent.id != action.run_id if node.agent else node.retired or node.verdict.agent is AgentState.SILENT
