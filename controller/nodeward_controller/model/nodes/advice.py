"""The next command for the person who is looking at a node, or at several with one problem."""

import shlex
from collections.abc import Sequence

from nodeward_common import hostlist
from nodeward_common.api.resources import AgentState, NodeStatus
from nodeward_common.protocol.health import Status
from nodeward_controller.model.intent import REPAIR_HOLD, TEST_CHECK, TEST_HOLD, TEST_SOURCE, UNTESTED_HOLD, Stage
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.observations import Check
from nodeward_controller.model.tests import required


def next_step(node: Node) -> str | None:
    return _step(node, node.name)


def next_step_together(nodes: Sequence[Node]) -> str | None:
    """That of the first node that work can still land on, or else of the first. It names all that it suits."""
    first = next((node for node in nodes if node.verdict.schedulable), nodes[0])
    step = _step(first, "")
    return _step(first, shlex.quote(hostlist.compress(node.name for node in nodes if _step(node, "") == step)))


def _step(node: Node, name: str) -> str | None:
    """`name` stands for the node in a command."""
    verdict = node.verdict
    if node.refused_by:
        return "find out why its scheduler refuses our writes: nodeward doctor"
    if in_hand := _who_else_has_it(node, name) or _what_has_it_in_hand(node, name):
        return in_hand
    if verdict.conflict:
        return "give each machine its own `node` in the agent's config"
    if verdict.status is NodeStatus.PROVISIONING:
        return "join it to its scheduler, or set `node` in the agent's config to the name that the scheduler uses"
    if verdict.status is NodeStatus.NOT_READY and verdict.schedulable and node.listings:
        return f"to keep work off it: nodeward drain {name} --reason TEXT"
    if step := _what_to_mend(node, name):
        return step
    if verdict.agent is AgentState.SILENT and not verdict.away:
        return "on the node: systemctl status nodeward-agent"
    if verdict.status is NodeStatus.NOT_READY and any(
        each.problem and not each.ours_to_resume for each in node.listings.values()
    ):
        return "find out why its scheduler has it not ready"
    return _how_to_open(node, name) or ("start nodeward-agent on it" if verdict.agent is AgentState.NONE else None)


def _what_to_mend(node: Node, name: str) -> str | None:
    failing = [check for check in node.verdict.checks if check.status is Status.FAIL]
    if any(check.fatal for check in failing):
        return f"reset the GPU or reboot; if it is a false alarm: nodeward check clear {name}"
    if failing:
        return f"mend what the {failing[0].name} check reports" + _how_to_pass(node, failing[0], name)
    if node.intent.holds and (lapsed := node.verdict.lapsed):
        command = f"nodeward check unset {name} {shlex.quote(lapsed[0].name)}"
        return f"the {lapsed[0].name} check failed, and is unknown now; if the node is mended: {command}"
    return None


def _how_to_pass(node: Node, check: Check, name: str) -> str:
    """Nothing measures a stored result again by itself, and a drain in Slurm stays until it is lifted."""
    if check.source == TEST_SOURCE:
        test = check.name.removeprefix(TEST_CHECK)  # for a test of a pair, a repair finds partners
        verb = "repair" if required.needs_partner(node, test) else f"test run {shlex.quote(test)}"
        return f", then: nodeward {verb} {name}"
    if _is_stored(node, check):
        return f", then: nodeward check unset {name} {shlex.quote(check.name)}"
    if check.is_outside and check.source == "slurm":
        return f"; unless its tool lifts the drain, then: nodeward uncordon {name} --external"
    return ""


def _is_stored(node: Node, check: Check) -> bool:
    return check.source != TEST_SOURCE and any(each.source == check.source for each in node.intent.checks)


def _who_else_has_it(node: Node, name: str) -> str | None:
    if node.is_stranded:
        return f"wake it, so that it can serve its probation: scontrol update nodename={name} state=power_up"
    if node.verdict.away and not (node.dormant or node.intent.owned):
        return "wait: its absence is planned, and no fault"
    if node.verdict.faults and node.claims and not node.intent.hold(REPAIR_HOLD):
        return f"someone has claimed it; ask them, or go ahead yourself: nodeward repair {name}"
    return None


def _what_has_it_in_hand(node: Node, name: str) -> str | None:
    owned, repair = node.intent.owned, node.intent.repair
    if owned and owned.stage is not Stage.JOINED:
        return f"follow it with: nodeward op wait {owned.operation}"
    if node.intent.held_automatically and (overdue := next((it for it in node.intent.holds if it.overdue), None)):
        return (
            f"automation waits for a hold that is past its expiry; to end that: {release_command(name, overdue.name)}"
        )
    if not (repair and repair.operation and (node.intent.held_automatically or node.intent.hold(REPAIR_HOLD))):
        return None
    if node.verdict.lapsed and not node.verdict.failing:  # which the repair waits for
        return None
    if repair.phase.needs_person:
        stored = any(_is_stored(node, check) for check in node.verdict.failing)  # which no new repair would pass
        return None if stored else f"mend it, then: nodeward repair {name}"
    return f"follow it with: nodeward op wait {repair.operation}"


def _how_to_open(node: Node, name: str) -> str | None:
    if any(hold.name.startswith(TEST_HOLD) for hold in node.intent.holds):
        return "wait for its test, or find that and cancel it: nodeward op list"
    if hold := next((hold for hold in node.intent.holds if hold.name.startswith(UNTESTED_HOLD)), None):
        return f"it is released once it passes; to let it in untested: {release_command(name, hold.name)}"
    if node.untested:
        return f"its taint goes once it has passed a test: nodeward test run TEST {name}"
    if hold := next((hold for hold in node.intent.holds if not hold.automatic), None):
        return f"to release it: {release_command(name, hold.name)}"
    if node.outside_cordons:
        return f"ask whoever cordoned it, or: nodeward uncordon {name} --external"
    return None


def release_command(node: str, hold: str) -> str:
    """It names even the default hold, so that it works for whoever reads it."""
    return f"nodeward uncordon {node} --hold {hold}"
