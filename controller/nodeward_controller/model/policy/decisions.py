"""What automation does about one node, and why. The controller and `policy replay` both run this."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from nodeward_controller.model import gate
from nodeward_controller.model.gate import GateFacts, Refusal, Request, Verb
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.intent import AUTOMATIC_HOLD, AUTOMATION, ClusterIntent, Episode, Hold, NodeIntent
from nodeward_controller.model.nodes.advice import release_command
from nodeward_controller.model.nodes.node import Doubt, Node
from nodeward_controller.model.nodes.observations import Check, hold_reason_for, summary_of
from nodeward_controller.model.policy import budgets, responses
from nodeward_controller.model.policy.rules import Rules
from nodeward_controller.model.reasons import Code, Reason
from nodeward_controller.model.repair import repairs
from nodeward_controller.model.repair.phases import RepairPhase
from nodeward_controller.model.repair.repairs import RepairRecord
from nodeward_controller.model.tests import required
from nodeward_controller.model.tests.rules import Occasion

FAULT_MEMORY = 7 * 86400.0
_LEMON_FAULTS = 2
_PROBATION_GROWTH = 4
_LONGEST_PROBATION = 86400.0


class Standing(Code):
    """Where a node stands with automation."""

    LEFT_ALONE = "left alone, because {why}"
    CONFIRMING = "the failure is confirmed if it lasts another {left:duration}"
    LEFT_TO_OTHERS = "left alone, because {why}; if it still fails when that ends, automation steps in"
    OBSERVED = "the fault is confirmed, and automation only observes"
    WAITING_FOR_BUDGET = "waits for its budget, as {why}"
    WAITING_FOR_SLOT = "closed, and waits for a slot before anything else is done, as {why}"
    HELD = "held until the fault clears and probation has passed"
    HELD_UNDRAINED = "held, but nothing is evicted, because {why}"
    REPAIR_BEGINS = "its repair begins"
    BEING_REPAIRED = "being repaired by operation {operation}: {why}"
    STILL_LATCHED = (
        "it looks healthy, but its fault was fatal and there has been no reboot or GPU reset since; "
        "if it is mended, run `nodeward check clear {node}`"
    )
    BEFORE_PROBATION = "probation has not begun, because {why}"
    STRANDED = "needs a person, as {why}; see `nodeward explain {node}`"
    ON_PROBATION = "on probation for another {left:duration} of {whole:duration}"
    PASSED_PROBATION = "healthy for {whole:duration}"
    NOT_RELEASED = "has passed probation, but {why}; run `{command}`"


@dataclass(frozen=True, slots=True)
class PolicyInput:
    node: Node
    intent: NodeIntent
    latch_epoch: str | None
    usage: budgets.BudgetUsage
    repairing: bool | None = None
    """Whether an operation is repairing it. None where none can, as in a replay, which then stops at the drain."""


@dataclass(slots=True)
class Decision:
    intent: NodeIntent
    cluster: ClusterIntent
    standing: Reason | None = None
    events: list[Reason] = field(default_factory=list)
    start_drain: bool = False
    start_repair: bool = False
    confirmed: Sequence[Check] = ()
    """The faults that its episode has now."""
    is_new: bool = False
    """The episode begins with them."""
    due: float = math.inf
    """When time alone will change the answer."""

    @property
    def waiting(self) -> bool:
        return self.standing is not None and self.standing.is_a(Standing.WAITING_FOR_BUDGET, Standing.WAITING_FOR_SLOT)


def review(given: PolicyInput, facts: GateFacts) -> Decision:
    return _Review(given, facts).run()


def time_to_confirm(node: Node, rules: Rules, since: float, now: float) -> dict[Check, float]:
    """How much longer each fault must last. What came before `since` counts for nothing."""
    return {
        fault: 0.0 if fault.fatal else node.watch.confirmed_in(fault.name, rule.confirm_after, since, now)
        for fault in node.verdict.faults
        for rule in [rules.rule(node.verdict.pool, fault.name, None)]
    }


def recent_faults(intent: NodeIntent, now: float) -> tuple[float, ...]:
    return tuple(time for time in intent.faults if now - time < FAULT_MEMORY)


def is_lemon(intent: NodeIntent, now: float) -> bool:
    return len(recent_faults(intent, now)) >= _LEMON_FAULTS


def probation(episode: Episode | None, pool: str, rules: Rules) -> float:
    checks: Sequence[str | None] = episode.checks if episode else [None]
    base = max(rules.rule(pool, check, None).probation for check in checks)
    grown: float = base * _PROBATION_GROWTH ** min(episode.earlier_faults if episode else 0, 32)
    return min(grown, max(base, _LONGEST_PROBATION))


def urgency(node: Node) -> tuple[bool, bool, bool, float, str]:
    """Held nodes first, as they may free a slot. It goes to a fatal fault, then to the one that has waited longest."""
    waiting_since = node.intent.faults[-1] if node.intent.episode and node.intent.faults else math.inf
    fatal = node.verdict.has_fatal_fault
    return not node.intent.held_automatically, node.intent.awaits_slot, not fatal, waiting_since, node.name


class _Review:
    def __init__(self, given: PolicyInput, facts: GateFacts) -> None:
        self._given = given
        self._node = given.node
        self._facts = facts
        self._now = facts.now.clock
        self._decision = Decision(given.intent, facts.cluster)

    def run(self) -> Decision:
        if self._node.verdict.faults or self._given.intent.episode:
            self._decision.standing = self._decide()
        return self._decision

    def _decide(self) -> Reason | None:
        intent, refusal = self._given.intent, self._ask(Verb.JUDGE)
        if self._given.repairing:  # the operation decides; what it does to the node is no new fault
            if intent.episode and not refusal and self._node.verdict.has_fatal_fault:
                self._update_episode(replace(intent.episode, latched_in=self._given.latch_epoch))
            return None
        if refusal:
            return Standing.LEFT_ALONE(why=refusal)
        if needs_person := self._needs_person():
            if self._decision.intent.episode and (confirmed := self._confirmed()):
                self._open_episode(confirmed)
                self._drain(confirmed)
            return needs_person
        if confirmed := self._confirmed():
            return self._respond(confirmed)
        if intent.episode and (intent.held_automatically or not self._node.verdict.faults):
            return self._recover(intent.episode)
        return Standing.CONFIRMING(left=self._decision.due - self._now)

    def _ask(self, verb: Verb, faults: Sequence[Check] = ()) -> Reason | None:
        request = Request(verb, AUTOMATION, [fault.name for fault in faults], any(fault.fatal for fault in faults))
        return gate.ask(request, self._node, self._decision.intent, self._facts)

    def _needs_person(self) -> Reason | None:
        intent, name = self._given.intent, self._node.name
        if not (intent.held_automatically and (repair := intent.repair)) or repair.phase is RepairPhase.IDLE:
            return None
        if repair.phase is RepairPhase.STALLED and self._node.watch.healthy_since is not None:
            return None  # no rung has failed on it, and the trouble has passed
        why = repair.given_up or RepairRecord.REPAIR_STOPPED(operation=repair.operation)
        standing = RepairRecord.NEEDS_PERSON(node=name, why=why)
        if not repair.phase.needs_person:  # someone has cancelled it, so no drain follows either
            self._decision.intent = responses.with_drain_started(
                repairs.give_up(intent, why, for_good=True), started=True
            )
            self._decision.events.append(EventKind.REPAIR_NEEDS_PERSON(node=name, why=standing))
        return standing

    def _confirmed(self) -> list[Check]:
        since = max(self._given.intent.overruled_at, self._facts.cluster.reset_at)
        times = time_to_confirm(self._node, self._facts.rules, since, self._now)
        self._decision.due = self._now + min(filter(None, times.values()), default=math.inf)
        return [fault for fault, left in times.items() if not left]

    def _respond(self, faults: list[Check]) -> Reason:
        name, fault, refusal = self._node.name, summary_of(faults), self._ask(Verb.HOLD, faults)
        if refusal and refusal.is_a(Refusal.CLAIMED):
            return Standing.LEFT_TO_OTHERS(why=refusal)
        self._open_episode(faults)
        if refusal and refusal.is_a(Refusal.MODE):
            self._note_once(EventKind.AUTOMATION_OBSERVED(node=name, fault=fault))
            return Standing.OBSERVED()
        if not self._given.intent.held_automatically and (refusal := refusal or self._hold(faults)):
            self._note_once(EventKind.AUTOMATION_WAITING(node=name, why=refusal, fault=fault))
            return Standing.WAITING_FOR_BUDGET(why=refusal)
        if self._decision.intent.awaits_slot and (refusal := self._take_slot()):
            return Standing.WAITING_FOR_SLOT(why=refusal)
        return self._begin_repair(faults) or self._drain(faults)

    def _open_episode(self, faults: list[Check]) -> None:
        decision = self._decision
        decision.confirmed = faults
        if (episode := decision.intent.episode) is None:
            earlier = recent_faults(decision.intent, self._now)
            episode = Episode(checks=(), earlier_faults=len(earlier))
            decision.intent, decision.is_new = replace(decision.intent, faults=(*earlier, self._now)), True
        checks = tuple(sorted({*episode.checks, *(fault.name for fault in faults)}))
        latched_in = self._given.latch_epoch if any(fault.fatal for fault in faults) else episode.latched_in
        if (checks, latched_in) != (episode.checks, episode.latched_in):
            self._update_episode(replace(episode, checks=checks, latched_in=latched_in))

    def _hold(self, faults: Sequence[Check]) -> Reason | None:
        decision, name, rules, usage = self._decision, self._node.name, self._facts.rules, self._given.usage
        fatal = any(fault.fatal for fault in faults)
        decision.cluster, refusal = budgets.spend(name, usage, decision.cluster, rules, self._now, fatal=fatal)
        if why := decision.cluster.tripped_fatal if fatal else decision.cluster.tripped:
            decision.events.append(EventKind.AUTOMATION_TRIPPED(node=name, why=why, fatal=fatal))
        if not refusal:
            tried = repairs.remembered(decision.intent.repair, rules.repair.relapse_within, self._now)
            hold = Hold(AUTOMATIC_HOLD, hold_reason_for(faults), AUTOMATION, self._facts.now, automatic=True)
            hold = replace(hold, awaits_slot=budgets.no_slot(usage, rules) is not None)
            episode = decision.intent.episode and replace(decision.intent.episode, drain_started=False, drained_for=())
            decision.intent = replace(decision.intent, repair=tried, episode=episode).place(hold)
            decision.events.append(EventKind.HOLD_PLACED(node=name, hold=hold.name, reason=hold.reason))
        return refusal

    def _take_slot(self) -> Reason | None:
        decision, hold = self._decision, self._decision.intent.hold(AUTOMATIC_HOLD)
        assert hold
        if not (refusal := budgets.no_slot(self._given.usage, self._facts.rules)):
            decision.intent = decision.intent.amend(replace(hold, awaits_slot=False))
        return refusal

    def _begin_repair(self, faults: Sequence[Check] = ()) -> Reason | None:
        if self._given.repairing is None or not self._has_work_for_a_repair(faults) or self._ask(Verb.REPAIR, faults):
            return None
        self._decision.start_repair = True
        return Standing.REPAIR_BEGINS()

    def _has_work_for_a_repair(self, faults: Sequence[Check]) -> bool:
        """A rung to try, or once the faults have passed, the way back from one or from a drain."""
        intent, rules = self._decision.intent, self._facts.rules.repair
        if faults:
            return any(rules.has_ladder(fault.name, fatal=fault.fatal) for fault in faults)
        assert intent.episode
        laddered = any(rules.has_ladder(check, fatal=intent.episode.fatal) for check in intent.episode.checks)
        may_validate = intent.episode.drain_started or bool(
            required.for_new_gpus(self._node, intent, self._facts.tests)
        )
        return laddered or (may_validate and not self._node.verdict.faults)

    def _drain(self, faults: list[Check]) -> Reason:
        decision, refusal, episode = self._decision, self._ask(Verb.EVICT, faults), self._decision.intent.episode
        assert episode
        if not (episode.drain_started or refusal):
            decision.start_drain, facts = True, self._facts
            decision.intent = responses.begin_drain(self._node, decision.intent, facts.rules, facts.set_mode, self._now)
        if refusal and refusal.is_a(Refusal.TOO_SOON):
            delays = (
                responses.delay(each, self._node, decision.intent, self._facts.rules, self._now) for each in faults
            )
            decision.due = min([decision.due, *(self._now + each.left for each in delays if each.left)])
        return Standing.HELD_UNDRAINED(why=refusal) if refusal and not refusal.is_a(Refusal.MODE) else Standing.HELD()

    def _recover(self, episode: Episode) -> Reason | None:
        node, held = self._node, self._given.intent.held_automatically
        has_tests = self._given.intent.awaits_slot and required.after(node, self._facts.tests, Occasion.REPAIR)
        to_validate = has_tests and not self._ask(Verb.VALIDATE)
        if to_validate and (refusal := self._take_slot()):
            return Standing.WAITING_FOR_SLOT(why=refusal)
        if held and (repair := self._begin_repair()):
            return repair
        return self._serve_probation(episode)

    def _serve_probation(self, episode: Episode) -> Reason | None:
        node, held = self._node, self._given.intent.held_automatically
        if held and node.dormant != episode.stranded:
            self._update_episode(episode := replace(episode, stranded=node.dormant))
            if node.dormant:
                why = Standing.STRANDED(why=Doubt.HELD_AND_OFF(), node=node.name)
                self._decision.events.append(EventKind.REPAIR_NEEDS_PERSON(node=node.name, why=why))
        if node.watch.healthy_since is None:
            return Standing.BEFORE_PROBATION(why=node.verdict.doubt)
        if episode.latched_in is not None:
            if held and episode.is_still_latched(self._given.latch_epoch):
                return Standing.STILL_LATCHED(node=node.name)
            self._update_episode(episode := replace(episode, latched_in=None, unlatched_at=self._now))
        whole = probation(episode, node.verdict.pool, self._facts.rules)
        ends = max(node.watch.healthy_since, episode.unlatched_at) + whole
        if self._now < ends:
            self._decision.due = ends
            return Standing.ON_PROBATION(left=ends - self._now, whole=whole)
        return self._close_episode(Standing.PASSED_PROBATION(whole=whole))

    def _close_episode(self, why: Reason) -> Reason | None:
        decision, name = self._decision, self._node.name
        if decision.intent.held_automatically:
            if refusal := self._ask(Verb.RELEASE):
                return Standing.NOT_RELEASED(why=refusal, command=release_command(name, AUTOMATIC_HOLD))
            decision.intent = decision.intent.release(AUTOMATIC_HOLD, AUTOMATION)
            decision.events.append(EventKind.HOLD_RELEASED(node=name, hold=AUTOMATIC_HOLD, reason=why))
        self._update_episode(None)
        return None

    def _note_once(self, event: Reason) -> None:
        episode = self._decision.intent.episode
        if episode and not episode.noted:
            self._update_episode(replace(episode, noted=True))
            self._decision.events.append(event)

    def _update_episode(self, episode: Episode | None) -> None:
        self._decision.intent = replace(self._decision.intent, episode=episode)
