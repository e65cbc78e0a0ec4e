"""What automation does about one node, and why. The controller and `policy replay` both run this."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from nodeward_common.api.resources import Mode
from nodeward_common.durations import format_duration
from nodeward_common.text import one_line, some
from nodeward_controller.model.intent import (
    AUTOMATIC_HOLD,
    AUTOMATION,
    ClusterIntent,
    Episode,
    Hold,
    Moment,
    NodeIntent,
)
from nodeward_controller.model.nodes.advice import release_command
from nodeward_controller.model.nodes.faults import FaultWatch
from nodeward_controller.model.nodes.node import Verdict
from nodeward_controller.model.nodes.observations import Check
from nodeward_controller.model.policy import budgets
from nodeward_controller.model.policy.rules import Rule, Rules
from nodeward_controller.model.repair import repairs

FAULT_CONFIRMED = "fault.confirmed"
NEEDS_PERSON = "repair.needs_person"
FAULT_MEMORY = 7 * 86400.0
_LEMON_FAULTS = 2
_PROBATION_GROWTH = 4
_LONGEST_PROBATION = 86400.0


@dataclass(frozen=True, slots=True)
class PolicyInput:
    name: str
    intent: NodeIntent
    verdict: Verdict
    watch: FaultWatch
    latch_epoch: str | None
    census: budgets.BudgetUsage
    repairing: bool | None = None
    """Whether an operation is repairing it. None where none can, as in a replay, which then stops at the drain."""


@dataclass(slots=True)
class Decision:
    intent: NodeIntent
    cluster: ClusterIntent
    standing: str | None = None
    """Where the node stands with automation, in a sentence."""
    notes: list[tuple[str, str]] = field(default_factory=list)
    """For the activity feed: kind and message."""
    waiting: bool = False
    """A budget holds it back."""
    start_drain: bool = False
    start_repair: bool = False
    confirmed: Sequence[Check] = ()
    """The faults with which a new episode begins."""
    due: float = math.inf
    """When time alone will change the answer."""


def review(case: PolicyInput, cluster: ClusterIntent, rules: Rules, set_mode: Mode | None, now: Moment) -> Decision:
    return _Review(case, Decision(case.intent, cluster), rules, set_mode, now).run()


def recent_faults(intent: NodeIntent, now: float) -> tuple[float, ...]:
    return tuple(time for time in intent.faults if now - time < FAULT_MEMORY)


def is_lemon(intent: NodeIntent, now: float) -> bool:
    return len(recent_faults(intent, now)) >= _LEMON_FAULTS


def mode_for(intent: NodeIntent, pool: str, rules: Rules, set_mode: Mode | None) -> Mode:
    """How far automation may go with a node, given the checks of its present fault."""
    checks: Sequence[str | None] = intent.episode.checks if intent.episode else [None]
    return max((rules.rule(pool, check, set_mode).mode for check in checks), key=lambda mode: mode.rank)


def probation(episode: Episode | None, pool: str, rules: Rules) -> float:
    checks: Sequence[str | None] = episode.checks if episode else [None]
    base = max(rules.rule(pool, check, None).probation for check in checks)
    grown: float = base * _PROBATION_GROWTH ** min(episode.earlier_faults if episode else 0, 32)
    return min(grown, max(base, _LONGEST_PROBATION))


def on_probation(left: float, whole: float) -> str:
    return f"on probation for another {format_duration(left)} of {format_duration(whole)}"


def still_latched(node: str, episode: Episode | None, epoch: str | None) -> str | None:
    if episode is None or episode.latched_in is None or episode.latched_in != epoch:
        return None
    return (
        "it looks healthy, but its fault was fatal and there has been no reboot or GPU reset since; "
        f"if it is mended, run `nodeward check clear {node}`"
    )


@dataclass(slots=True)
class _Review:
    case: PolicyInput
    decision: Decision
    rules: Rules
    set_mode: Mode | None
    now: Moment

    def run(self) -> Decision:
        case, decision = self.case, self.decision
        if not case.verdict.faults and not case.intent.episode:
            return decision
        if case.repairing:  # the operation decides; what it does to the node is no new fault
            self._note_latch()
        elif case.verdict.off_limits:
            decision.standing = f"left alone, because {case.verdict.off_limits}"
        elif with_person := self._with_person():
            decision.standing = with_person
        elif confirmed := self._confirmed():
            decision.standing = self._respond(confirmed)
        elif case.intent.episode and (case.intent.held_automatically or not case.verdict.faults):
            decision.standing = self._recover(case.intent.episode)
        else:
            lasting = format_duration(decision.due - self.now.clock)
            decision.standing = f"the failure is confirmed if it lasts another {lasting}"
        return decision

    def _note_latch(self) -> None:
        episode, verdict = self.case.intent.episode, self.case.verdict
        if episode and not verdict.off_limits and any(fault.fatal for fault in verdict.faults):
            self._update_episode(replace(episode, latched_in=self.case.latch_epoch))

    def _with_person(self) -> str | None:
        case, decision, repair = self.case, self.decision, self.case.intent.repair
        if not (case.intent.held_automatically and repair and repair.operation):
            return None
        why = repair.given_up or f"its repair was stopped; see `nodeward op show {repair.operation}`"
        sentence = f"needs a person: {why}; {repairs.how_to_return(case.name)}"
        if not repair.given_up:
            decision.intent = repairs.give_up(case.intent, why, for_good=True)
            decision.notes.append((NEEDS_PERSON, f"{case.name} {sentence}"))
        elif not repair.for_good and case.watch.healthy_since is not None:
            return None  # no rung has failed on it, and the trouble has passed
        return sentence

    def _repairs(self, mode: Mode) -> bool:
        self.decision.start_repair = mode.allows(Mode.REPAIR) and self.case.repairing is not None
        return self.decision.start_repair

    def _rule(self, check: str) -> Rule:
        return self.rules.rule(self.case.census.pool, check, self.set_mode)

    def _confirmed(self) -> list[Check]:
        confirmed, since = [], max(self.case.intent.overruled_at, self.decision.cluster.reset_at)
        for fault in self.case.verdict.faults:
            left = self.case.watch.confirmed_in(fault.name, self._rule(fault.name).confirm_after, since, self.now.clock)
            if fault.fatal or not left:
                confirmed.append(fault)
            else:
                self.decision.due = min(self.decision.due, self.now.clock + left)
        return confirmed

    def _respond(self, faults: list[Check]) -> str:
        intent = self.case.intent
        if owner := self._person_in_charge(faults):
            return f"left to {owner.actor}, who holds it; if it still fails when they release it, automation steps in"
        episode = self._open_episode(faults)
        cause = one_line(some(map(str, faults), 3, "; "), 1000)
        mode = max((self._rule(fault.name).mode for fault in faults), key=lambda mode: mode.rank)
        if not mode.allows(Mode.CORDON):
            self._note_once("automation.observed", f"would cordon {self.case.name}, but only observes: {cause}")
            return "the fault is confirmed, and automation only observes"
        newly_held = not intent.held_automatically
        if newly_held and (refusal := self._hold(cause)):
            self.decision.waiting = True
            self._note_once("automation.waiting", f"{self.case.name} waits for its budget, as {refusal}: {cause}")
            return f"waits for its budget, as {refusal}"
        if self._repairs(mode):
            return "its repair begins"
        if mode.allows(Mode.DRAIN) and (newly_held or not episode.drain_started):
            self._update_episode(replace(episode, drain_started=True))
            self.decision.start_drain = True
        return "held until the fault clears and probation has passed"

    def _person_in_charge(self, faults: list[Check]) -> Hold | None:
        # Maintenance stops daemons and unloads drivers. That is no fault, and must not spend the budget.
        intent = self.case.intent
        if intent.held_automatically:
            return None
        fatal = any(fault.fatal for fault in faults)
        return next((hold for hold in intent.holds if hold.adopted or not fatal), None)

    def _open_episode(self, faults: list[Check]) -> Episode:
        episode = self.decision.intent.episode
        if episode is None:
            earlier = recent_faults(self.decision.intent, self.now.clock)
            episode = Episode(checks=(), earlier_faults=len(earlier))
            self.decision.intent = replace(self.decision.intent, faults=(*earlier, self.now.clock))
            self.decision.confirmed = faults
        checks = tuple(sorted({*episode.checks, *(fault.name for fault in faults)}))
        latched_in = self.case.latch_epoch if any(fault.fatal for fault in faults) else episode.latched_in
        if (checks, latched_in) != (episode.checks, episode.latched_in):
            episode = replace(episode, checks=checks, latched_in=latched_in)
            self._update_episode(episode)
        return episode

    def _hold(self, cause: str) -> str | None:
        case, decision = self.case, self.decision
        before = decision.cluster
        decision.cluster, refusal = budgets.spend(case.name, case.census, before, self.rules, self.now.clock)
        if decision.cluster.tripped and not before.tripped:
            message = f"automation has tripped, and places no holds until it is reset: {decision.cluster.tripped}"
            decision.notes.append(("automation.tripped", message))
        if not refusal:
            tried = repairs.remembered(decision.intent.repair, self.rules.repair.relapse_within, self.now.clock)
            intent = replace(decision.intent, repair=tried)
            decision.intent = intent.place(Hold(AUTOMATIC_HOLD, cause, AUTOMATION, self.now, automatic=True))
            decision.notes.append(("hold.placed", f"placed the hold {AUTOMATIC_HOLD} on {case.name}: {cause}"))
        return refusal

    def _recover(self, episode: Episode) -> str | None:
        case = self.case
        held = case.intent.held_automatically
        if held and self._repairs(mode_for(case.intent, case.census.pool, self.rules, self.set_mode)):
            return "its repair begins"
        if case.watch.healthy_since is None:
            return f"probation has not begun, because {case.verdict.doubt}"
        if episode.latched_in is not None:
            if held and (latched := still_latched(case.name, episode, case.latch_epoch)):
                return latched
            episode = replace(episode, latched_in=None, unlatched_at=self.now.clock)
            self._update_episode(episode)
        length = probation(episode, case.census.pool, self.rules)
        ends = max(case.watch.healthy_since, episode.unlatched_at) + length
        if self.now.clock < ends:
            self.decision.due = ends
            return on_probation(ends - self.now.clock, length)
        return self._close_episode(f"healthy for {format_duration(length)}")

    def _close_episode(self, why: str) -> str | None:
        case, decision = self.case, self.decision
        if case.intent.held_automatically:
            if not mode_for(case.intent, case.census.pool, self.rules, self.set_mode).allows(Mode.CORDON):
                command = release_command(case.name, AUTOMATIC_HOLD)
                return f"has passed probation, but automation only observes; run `{command}`"
            decision.intent = decision.intent.release(AUTOMATIC_HOLD, AUTOMATION)
            decision.notes.append(("hold.released", f"released the hold {AUTOMATIC_HOLD} on {case.name}: {why}"))
        self._update_episode(None)
        return None

    def _note_once(self, kind: str, message: str) -> None:
        episode = self.decision.intent.episode
        if episode and not episode.noted:
            self._update_episode(replace(episode, noted=True))
            self.decision.notes.append((kind, message))

    def _update_episode(self, episode: Episode | None) -> None:
        self.decision.intent = replace(self.decision.intent, episode=episode)
