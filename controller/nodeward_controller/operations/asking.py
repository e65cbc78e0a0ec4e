"""Asking a node's agent to do something, and waiting for what comes of it. docs/protocol.md has the rules."""

import functools
import math
import secrets
from collections.abc import Awaitable, Callable

from nodeward_common.api.resources import AgentState
from nodeward_common.protocol.health import Status
from nodeward_common.protocol.messages import Action, Outcome, Receipt, Report, Request
from nodeward_common.text import some
from nodeward_controller.fleet.gate import Authority, Gate
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.intent import ActionRequest
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.presence import AgentRun, unpack
from nodeward_controller.operations.engine import Done, Failed, Run
from nodeward_controller.schedulers.base import Write

Send = Callable[[str, str, Request], Awaitable[None]]
Readiness = Callable[[], Awaitable[bool]]

CLEAR_DEADLINE = 120.0
REQUEST_VALID_FOR = 30.0
_REPEAT_EVERY = 5.0
_TIME_TO_ANSWER = 5.0


def last_report(node: Node) -> Report | None:
    agent = node.presence.latest
    return unpack(agent.report) if agent and agent.report else None


def listening(node: Node) -> AgentRun | None:
    """The one agent that speaks for the node now."""
    return node.presence.latest if node.verdict.agent is AgentState.REPORTING and not node.verdict.conflict else None


def address(node: Node, action: str, deadline: float) -> ActionRequest:
    """Store it before asking: however often it is then sent, only this run carries it out, and only once."""
    agent, report = node.presence.latest, last_report(node)
    return ActionRequest(
        secrets.token_hex(8), action, report.boot_id if report else "", agent.id if agent else "", deadline
    )


def is_late(run: Run, deadline: float) -> bool:
    """Not while we are the ones who cannot hear."""
    return run.cluster.clock.now() >= deadline and run.node.verdict.agent is not AgentState.UNHEARD


class Agents:
    def __init__(self, gate: Gate, send: Send) -> None:
        self._gate = gate
        self._send = send

    async def ask(
        self, run: Run, errand: ActionRequest, authority: Authority, ready: Readiness | None = None
    ) -> Receipt:
        """Repeat the request until it is acknowledged, each time only if `ready`, and return how it ended."""
        clock, sent_at, progress = run.cluster.clock, -math.inf, "it was never sent"
        while True:
            agent, receipt = listening(run.node), _receipt(run.node, errand)
            if receipt and receipt.outcome is not Outcome.RUNNING:
                return receipt
            if agent and agent.id != errand.run_id:
                return _unknown(errand, "its agent restarted before it gave a result")
            if is_late(run, errand.deadline + _TIME_TO_ANSWER):
                return _unknown(errand, f"no result by its deadline: {progress}")
            if receipt:
                run.report(progress := f"{errand.action} is running")
            elif not agent:
                run.report(progress := "its agent is not reporting", blocked=True)
            elif (
                clock.now() - sent_at >= _REPEAT_EVERY
                and clock.now() < errand.deadline
                and (not ready or await ready())
            ):
                try:
                    await self._gate.perform(run.node, self._request(run, agent, errand), authority)
                except Refused as error:
                    run.report(progress := str(error), blocked=True)
                else:
                    sent_at = clock.now()
                    run.report(progress := f"asking its agent to {_in_words(errand)}")
            await run.pause()

    async def clear(self, run: Run) -> Done:
        """The one step of `check clear`. Clearing twice does no harm, so a new run of the agent is asked again."""
        authority, receipt = Authority(run.operation.actor), None
        while not receipt or receipt.outcome is not Outcome.SUCCEEDED:
            if run.node.verdict.conflict:
                raise Failed(f"two machines report as {run.node.name}, so it is not known which one is meant")
            if objection := self._gate.objection(run.node, authority):
                raise Failed(objection)
            if agent := listening(run.node):
                receipt = await self.ask(run, address(run.node, Action.CLEAR, math.inf), authority)
                if receipt.outcome is not Outcome.SUCCEEDED and listening(run.node) is agent:
                    raise Failed(receipt.message)
            else:
                run.report("its agent is not reporting", blocked=True)
                await run.pause()
        failing = [str(check) for check in run.node.verdict.checks if check.status is Status.FAIL]
        still = f", but it still fails {some(failing, 3, '; ')}" if failing else ""
        return Done(f"the latched faults of {run.node.name} are cleared{still}")

    def _request(self, run: Run, agent: AgentRun, errand: ActionRequest) -> Write:
        name, now = run.node.name, run.cluster.clock.now()
        request = Request(
            id=errand.id,
            action=errand.action,
            node=name,
            boot_id=errand.boot_id,
            run_id=errand.run_id,
            not_after=now - agent.offset + REQUEST_VALID_FOR,  # by the node's own monotonic clock
            timeout=max(1.0, errand.deadline - now) if errand.deadline < math.inf else CLEAR_DEADLINE,
        )
        perform = functools.partial(self._send, run.cluster.name, name, request)
        return Write("requested", f"asked the agent of {name} to {_in_words(errand)}", perform)


_BUILT_IN: dict[str, str] = {Action.CLEAR: "clear its latched faults", Action.MEASURE: "measure its checks again"}


def _in_words(errand: ActionRequest) -> str:
    return _BUILT_IN.get(errand.action, f"run {errand.action}")


def _receipt(node: Node, errand: ActionRequest) -> Receipt | None:
    agent = next((each for each in node.presence.runs if each.id == errand.run_id), None)
    if agent is None or not agent.report:
        return None
    # Receipts are optional in the protocol. A request that has succeeded is also named in `answers`.
    answered = Receipt(id=errand.id, outcome=Outcome.SUCCEEDED) if agent.answered == errand.id else None
    return next((each for each in unpack(agent.report).receipts if each.id == errand.id), answered)


def _unknown(errand: ActionRequest, why: str) -> Receipt:
    return Receipt(id=errand.id, outcome=Outcome.UNKNOWN, message=why)
