"""The next step for the person who is looking at a node, or at several with one problem.

A step is a sentence, and its command comes last, after a colon. A person's hold keeps automation from repairing, so
no step places one on a node that automation would repair.
"""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nodeward_common import hostlist
from nodeward_common.api.orders import Rung
from nodeward_common.api.resources import AgentState, NodeStatus, OperationState
from nodeward_common.protocol.health import Status
from nodeward_controller.model.gate import GateFacts, Refusal, Request, Verb, ask
from nodeward_controller.model.intent import (
    AUTOMATIC_HOLD,
    AUTOMATION,
    REPAIR_HOLD,
    ROLL_HOLD,
    TEST_CHECK,
    TEST_HOLD,
    TEST_SOURCE,
    UNTESTED_HOLD,
    Stage,
)
from nodeward_controller.model.nodes import problems
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.observations import Check, fatal_first
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.reasons import Reason
from nodeward_controller.model.repair import repairs
from nodeward_controller.model.repair.ladders import HARM_WORK
from nodeward_controller.model.tests import required
from nodeward_controller.model.tests.rules import Occasion

_RESET = "automation has tripped; once the common cause is mended or its check is muted: nodeward automation reset"
_DARK = "check its power, its network and its console"
_UNNAMED = "\0"


@dataclass(frozen=True, slots=True)
class Situation:
    """A node, and what bears on its next step from outside its own record."""

    node: Node
    facts: GateFacts
    repair: Operation | None = None
    """The one that is under way."""
    waits_for_budget: bool = False
    revoked: bool = False
    next_rung: Callable[[], Rung | None] = lambda: None
    """What a repair would try now. Finding out unpacks the node's report, so it is asked only when it matters."""


def next_step(situation: Situation) -> str | None:
    return _Adviser(situation, shlex.quote(situation.node.name)).step()


class StepTogether:
    """Gathers the steps of several nodes, one node at a time."""

    def __init__(self) -> None:
        self._nodes_by_step: dict[str | None, list[str]] = {}
        self._of_schedulable: dict[str | None, None] = {}

    def add(self, situation: Situation) -> None:
        step = _Adviser(situation, _UNNAMED).step()
        self._nodes_by_step.setdefault(step, []).append(situation.node.name)
        if situation.node.verdict.schedulable:
            self._of_schedulable[step] = None

    def next_step(self) -> str | None:
        """That of the first node that work can still land on, or else of the first. It names all that it suits."""
        first = next(iter(self._of_schedulable or self._nodes_by_step))
        return first and first.replace(_UNNAMED, shlex.quote(hostlist.compress(self._nodes_by_step[first])))


def release_command(node: str, hold: str) -> str:
    """It names even the default hold, so that it works for whoever reads it."""
    return f"nodeward uncordon {node} --hold {shlex.quote(hold)}"


class _Adviser:
    def __init__(self, situation: Situation, name: str) -> None:
        """`name` stands for the node in a command."""
        self._it, self._name, self._node = situation, name, situation.node
        self._intent, self._verdict = situation.node.intent, situation.node.verdict

    def step(self) -> str | None:
        return (
            self._out_of_our_hands()
            or self._under_another()
            or self._in_repair()
            or self._how_to_close()
            or self._how_to_begin_a_repair()
            or self._how_to_reach()
            or self._what_to_mend()
            or self._how_to_open()
            or ("start nodeward-agent on it" if self._verdict.agent is AgentState.NONE else None)
        )

    def _refusal(self, verb: Verb) -> Reason | None:
        """Why automation may not do this for the node's faults."""
        faults = self._verdict.faults or self._verdict.failing
        request = Request(verb, AUTOMATION, [each.name for each in faults], any(each.fatal for each in faults))
        return ask(request, self._node, self._intent, self._it.facts)

    def _mode_allows(self, verb: Verb) -> bool:
        return not ((refusal := self._refusal(verb)) and refusal.is_a(Refusal.MODE))

    def _out_of_our_hands(self) -> str | None:
        node, owned = self._node, self._intent.owned
        if node.refused_by:
            return "find out why its scheduler refuses our writes: nodeward doctor"
        if node.ignored and self._verdict.status is not NodeStatus.RUNNING:
            return "Nodeward does nothing to it until its annotation nodeward/ignore is removed"
        if node.is_stranded:
            return f"wake it, so that it can serve its probation: scontrol update nodename={self._name} state=power_up"
        if self._verdict.away and not (node.dormant or owned or self._it.repair):
            return "wait: its absence is planned, and no fault"
        if owned and owned.stage is not Stage.JOINED:
            return f"follow it with: nodeward op wait {owned.operation}"
        if self._it.revoked:
            return "it is not heard, as it was revoked; to see by whom and why: nodeward certificate list --revoked"
        if self._verdict.conflict:
            return "give each machine its own `node` in the agent's config"
        if self._verdict.several_agents and self._verdict.status is not NodeStatus.RUNNING and not self._it.repair:
            return "wait: its agent has just started again, and the one before may still be running"
        if self._verdict.status is NodeStatus.PROVISIONING:
            return "join it to its scheduler, or set `node` in the agent's config to the name that the scheduler uses"
        return None

    def _under_another(self) -> str | None:
        """Automation waits under someone else's claim or hold."""
        intent, name = self._intent, self._name
        if intent.held_automatically and (overdue := next((each for each in intent.holds if each.overdue), None)):
            release = release_command(name, overdue.name)
            return f"automation waits for a hold that is past its expiry; to end that: {release}"
        if self._verdict.faults and self._node.claims and not intent.hold(REPAIR_HOLD) and self._can_be_repaired():
            return f"someone has claimed it; ask them, or go ahead yourself: nodeward repair {name}"
        return None

    def _in_repair(self) -> str | None:
        if self._verdict.lapsed and not self._verdict.failing:  # which any repair waits for
            return None
        if repair := self._it.repair:
            return self._how_to_unblock(repair) or f"follow it with: nodeward op wait {repair.id}"
        if not (record := self._intent.repair) or not any(hold.needs_person for hold in self._intent.holds):
            return None
        if any(self._is_stored(check) for check in self._verdict.failing):  # which no new repair would pass
            return None
        command = f"nodeward repair {self._name}"
        if not (self._verdict.doubt or record.suspected):
            return f"its checks pass; to validate it and return it to service: {command}"
        if not repairs.why_given_up(record):
            return f"its repair was stopped; to go on with it: {command}"
        return f"{_DARK if problems.is_dark(self._node) else 'mend it'}, then: {command}"

    def _how_to_unblock(self, repair: Operation) -> str | None:
        if repair.actor == AUTOMATION and (self._intent.personal_holds or self._node.claims):
            if self._verdict.faults:
                return self._how_to_begin_a_repair()
            return self._how_to_release()
        if repair.state is not OperationState.BLOCKED:
            return None
        if Refusal.TRIPPED in repair.cause:
            return _RESET
        if problems.is_still_latched(self._node):
            return self._how_to_open()
        return f"its repair is blocked; to see by what: nodeward op show {repair.id}"

    def _how_to_close(self) -> str | None:
        """For a node that fails a check, and has no hold. Its scheduler gives no work to one that it has not ready."""
        verdict = self._verdict
        if not (verdict.schedulable and self._node.listings and (failing := verdict.faults or verdict.failing)):
            return None
        refusal = self._refusal(Verb.HOLD)
        if not (refusal or self._it.waits_for_budget):
            return "wait: automation closes it if the fault lasts" if verdict.faults else None
        if self._mode_allows(Verb.REPAIR) and self._has_ladder():
            if refusal and refusal.is_a(Refusal.TRIPPED):
                return _RESET
            if self._it.waits_for_budget and self._it.next_rung():
                return f"it waits for its budget; to close and repair it now: nodeward repair {self._name}"
        return f"to keep work off it: {self._closing_command(failing)}"

    def _closing_command(self, failing: Sequence[Check]) -> str:
        """It evicts only for a fault that is known to harm running work."""
        verb = "drain" if any(map(_harms_work, failing)) else "cordon"
        return f"nodeward {verb} {self._name} --reason {shlex.quote(fatal_first(failing)[0].cause)}"

    def _has_ladder(self) -> bool:
        return any(self._it.facts.rules.repair.has_ladder(each.name, fatal=each.fatal) for each in self._verdict.faults)

    def _can_be_repaired(self) -> bool:
        return bool(self._has_ladder() and not self._intent.hold(ROLL_HOLD) and self._it.next_rung())

    def _how_to_begin_a_repair(self) -> str | None:
        """For a held node that automation will not repair as things stand."""
        intent, command = self._intent, f"nodeward repair {self._name}"
        if not intent.holds or any(hold.name.startswith(TEST_HOLD) for hold in intent.holds):
            return None
        if any(self._is_stored(check) for check in self._verdict.failing) or not self._can_be_repaired():
            return None
        if others := intent.personal_holds:
            return f"nothing repairs it under the hold {others[0].name}; if {others[0].actor} agrees: {command}"
        if not self._mode_allows(Verb.REPAIR):
            return f"automation's mode allows no repair; to begin one yourself: {command}"
        if intent.awaits_slot:
            return f"it waits for its budget; to repair it now: {command}"
        return "wait: its repair begins"

    def _how_to_reach(self) -> str | None:
        if self._verdict.away:
            return None
        if problems.is_dark(self._node):
            return f"nothing on it answers; {_DARK}"
        return "on the node: systemctl status nodeward-agent" if self._verdict.agent is AgentState.SILENT else None

    def _what_to_mend(self) -> str | None:
        verdict, name = self._verdict, self._name
        if failing := fatal_first(verdict.failing or (each for each in verdict.hidden if each.status is Status.FAIL)):
            only_closed = self._intent.held_automatically and not self._intent.personal_holds
            if only_closed and verdict.failing and _harms_work(failing[0]) and not self._mode_allows(Verb.EVICT):
                return f"work may still run on it; to empty it: {self._closing_command(failing)}"
            if failing[0].fatal:
                return f"reset the GPU or reboot; if it is a false alarm: nodeward check clear {name}"
            return f"mend what the {failing[0].name} check reports{self._how_to_pass(failing[0])}"
        if self._intent.holds and (lapsed := verdict.lapsed):
            command = f"nodeward check unset {name} {shlex.quote(lapsed[0].name)}"
            return f"the {lapsed[0].name} check failed, and is unknown now; if the node is mended: {command}"
        if verdict.status is NodeStatus.NOT_READY and self._node.scheduler_problem:
            return "find out why its scheduler has it not ready"
        return None

    def _how_to_pass(self, check: Check) -> str:
        """Nothing measures a stored result again by itself, and a drain in Slurm stays until it is lifted."""
        if check.source == TEST_SOURCE:
            return f", then: {self._test_command(check.name.removeprefix(TEST_CHECK))}"
        if self._is_stored(check):
            return f", then: nodeward check unset {self._name} {shlex.quote(check.name)}"
        if check.is_outside and check.source == "slurm":
            return f"; unless its tool lifts the drain, then: nodeward uncordon {self._name} --external"
        return ""

    def _test_command(self, test: str) -> str:
        """For a test of a pair, a repair finds partners."""
        verb = "repair" if required.needs_partner(self._node, test) else f"test run {shlex.quote(test)}"
        return f"nodeward {verb} {self._name}"

    def _is_stored(self, check: Check) -> bool:
        return check.source != TEST_SOURCE and any(each.source == check.source for each in self._intent.checks)

    def _how_to_open(self) -> str | None:
        node, name = self._node, self._name
        if problems.is_still_latched(node):
            return f"it has had no reboot or GPU reset since its fault; if it is mended: nodeward check clear {name}"
        if problems.why_not_released(node, self._it.facts):
            return f"automation may not release it; to do so yourself: {release_command(name, AUTOMATIC_HOLD)}"
        return self._how_to_release()

    def _how_to_release(self) -> str | None:
        node, name, holds = self._node, self._name, self._intent.holds
        if any(hold.name.startswith(TEST_HOLD) for hold in holds):
            return "wait for its test, or find that and cancel it: nodeward op list"
        if hold := next((hold for hold in holds if hold.name.startswith(UNTESTED_HOLD)), None):
            return f"it is released once it passes; to let it in untested: {release_command(name, hold.name)}"
        if node.untested:
            return self._how_to_lift_the_taint()
        if hold := next((hold for hold in holds if not hold.automatic), None):
            return f"to release it: {release_command(name, hold.name)}"
        if node.outside_cordons:
            return f"ask whoever cordoned it, or: nodeward uncordon {name} --external"
        return None

    def _how_to_lift_the_taint(self) -> str:
        offered = required.offered(self._node)
        tests = (*required.configured(self._node, self._it.facts.tests, Occasion.JOIN), *offered)
        if test := next((it for it in tests if it in offered and not required.needs_partner(self._node, it)), None):
            return f"its taint goes once it has passed a test: {self._test_command(test)}"
        return "its taint goes once it has passed a test, and its agent offers none for one node; configure one there"


def _harms_work(check: Check) -> bool:
    return check.fatal or check.name in HARM_WORK
