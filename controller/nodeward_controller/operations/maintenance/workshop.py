"""What repairs and rolls have to work with, and the steps that they share."""

import asyncio
from dataclasses import dataclass

from nodeward_common.api.resources import AgentState
from nodeward_common.protocol.health import Status
from nodeward_common.protocol.messages import Action, Outcome, Receipt
from nodeward_common.text import one_line, some
from nodeward_controller.fleet.editor import Editor
from nodeward_controller.fleet.gate import Authority, Gate
from nodeward_controller.fleet.provider import ProviderSpec
from nodeward_controller.fleet.reconciler import Reconciler
from nodeward_controller.model.intent import ActionRequest
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.operations import asking
from nodeward_controller.operations.asking import Agents, Readiness
from nodeward_controller.operations.engine import Run
from nodeward_controller.operations.maintenance.delivering import Delivery

_LONGEST_MEASUREMENT = 600.0


@dataclass(frozen=True, slots=True)
class Workshop:
    editor: Editor
    gate: Gate
    reconciler: Reconciler
    agents: Agents
    supplier: ProviderSpec | None

    async def ask(self, run: Run, errand: ActionRequest, authority: Authority, ready: Readiness) -> Receipt:
        """Raises Withheld."""
        return await Delivery(run, errand, ready).ask(self.agents, self.gate, authority)

    async def act(self, run: Run, errand: ActionRequest, authority: Authority, ready: Readiness) -> str | None:
        """Have the agent run an action, and return why it failed, if it did. Raises Withheld."""
        receipt = await self.ask(run, errand, authority, ready)
        # A reboot may well end its command or its agent before either can answer. Only a new boot id counts.
        if errand.action == Action.REBOOT and receipt.outcome is not Outcome.FAILED:
            return await wait_for_boot(run, errand, receipt.message)
        return None if receipt.outcome is Outcome.SUCCEEDED else one_line(receipt.message, 500) or "it failed"

    async def measure(self, run: Run) -> bool:
        """Whether every result that the node now shows was measured after this call."""
        agent, report = asking.listening(run.node), asking.last_report(run.node)
        if not (agent and report):
            return False
        if Action.MEASURE not in report.actions:  # its checks come round by themselves
            await asyncio.sleep(agent.patience)
            return True
        errand = asking.address(run.node, Action.MEASURE, run.cluster.clock.now() + _LONGEST_MEASUREMENT)
        return (await self.agents.ask(run, errand, Authority(run.operation.actor))).outcome is Outcome.SUCCEEDED

    async def wait_for_health(self, run: Run, deadline: float, settle: float) -> str | None:
        """Return None once checks measured from now on pass, or else what is wrong with the node."""
        clock, measured_at = run.cluster.clock, None
        while True:
            if measured_at is None and (run.node.verdict.agent is AgentState.NONE or await self.measure(run)):
                measured_at = clock.now()
            trouble = _trouble(run.node) or (None if measured_at is not None else "its checks have not been measured")
            if trouble is None or asking.is_late(run, deadline):
                return trouble
            if measured_at is not None and _is_failing(run.node, settled=clock.now() - measured_at >= settle):
                return trouble
            run.report(f"waiting for its checks to pass: {trouble}")
            await run.pause()


async def wait_for_boot(run: Run, errand: ActionRequest, said: str = "") -> str | None:
    """Return None once the node reports under a new boot id, or else why that has not happened."""
    while not (asking.listening(run.node) and (now := asking.last_report(run.node)) and now.boot_id != errand.boot_id):
        if asking.is_late(run, errand.deadline):
            why = "it did not reboot" if asking.listening(run.node) else "it did not come back"
            return f"{why}; {one_line(said, 500)}" if said else why
        run.report("waiting for it to report under a new boot id")
        await run.pause()
    return None


def _is_failing(node: Node, *, settled: bool) -> bool:
    """By the word of its present agent alone. A scheduler may take longer to see that a node is back."""
    verdict = node.verdict
    if verdict.off_limits or not asking.listening(node):
        return False
    return any(fault.fatal for fault in verdict.faults) or (settled and verdict.health in (Status.FAIL, Status.UNKNOWN))


def _trouble(node: Node) -> str | None:
    verdict = node.verdict
    if verdict.off_limits:
        return verdict.off_limits
    if verdict.agent is AgentState.NONE and not verdict.checks:  # it is judged by its schedulers alone
        return next((each.problem for each in node.listings.values() if each.problem and not each.ours_to_resume), None)
    return one_line(some(map(str, verdict.faults), 3, "; "), 500) or verdict.doubt
