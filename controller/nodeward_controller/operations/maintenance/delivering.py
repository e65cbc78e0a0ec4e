"""Asking an agent for an action, and telling a request that was held back from one that failed."""

import math

from nodeward_common.protocol.messages import Outcome, Receipt
from nodeward_controller.fleet.gate import Authority, Gate
from nodeward_controller.model.intent import ActionRequest
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.operations import asking
from nodeward_controller.operations.asking import Agents, Readiness
from nodeward_controller.operations.engine import Run
from nodeward_controller.schedulers.base import Write

_COPY_IS_VOID_AFTER = asking.REQUEST_VALID_FOR + 5.0
_TIME_TO_SHOW_A_RECEIPT = 5.0


class Withheld(Exception):
    """The work was not done and no longer can be, as we held it back. That says nothing of the node."""


class Delivery:
    def __init__(self, run: Run, errand: ActionRequest, ready: Readiness) -> None:
        self._run = run
        self._errand = errand
        self._ready = ready
        self._clock = run.cluster.clock
        self._began = self._clock.now()  # a controller before us may have sent a copy just now
        self._sent_at = -math.inf
        self._void_since = math.inf

    async def ask(self, agents: Agents, gate: Gate, authority: Authority) -> Receipt:
        """Raises Withheld."""
        gate.listeners.append(self._note_copy)
        try:
            while True:
                receipt = await agents.ask(self._run, self._errand, authority, self._may_send)
                asked_to_the_end = self._sent_at + _COPY_IS_VOID_AFTER >= self._errand.deadline
                if receipt.outcome is not Outcome.UNKNOWN or asked_to_the_end or not self._is_unanswered():
                    return receipt
                self._require_live()
                await self._run.pause()
        finally:
            gate.listeners.remove(self._note_copy)

    def _note_copy(self, node: Node, write: Write, _by: Authority) -> None:
        if write.kind == "requested" and node.name == self._run.operation.subject:
            self._sent_at = self._clock.now()

    async def _may_send(self) -> bool:
        """After a long gap it is not sent again, as too little of its deadline may be left."""
        self._require_live()
        return self._void_since == math.inf and await self._ready()

    def _is_unanswered(self) -> bool:
        agent, report = asking.listening(self._run.node), asking.last_report(self._run.node)
        if not (agent and report and agent.in_step and agent.id == self._errand.run_id):
            return False
        return all(each.id != self._errand.id for each in report.receipts)

    def _require_live(self) -> None:
        """Only a current report with no receipt, after every copy has expired, proves that none has run."""
        now, agent = self._clock.now(), asking.listening(self._run.node)
        if now > max(self._began, self._sent_at) + _COPY_IS_VOID_AFTER:
            self._void_since = min(self._void_since, now)
        if agent and agent.in_step and agent.heard_at > self._void_since + _TIME_TO_SHOW_A_RECEIPT:
            raise Withheld("its request was held back until it had expired")
