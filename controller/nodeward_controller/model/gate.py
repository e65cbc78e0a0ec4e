"""May this actor do this to this node now? Policy, previews, `explain` and every outside write ask `ask`.

docs/architecture.md has the rules as a table.
"""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum, auto

from nodeward_common.api.resources import AgentState, ClaimKind, Mode
from nodeward_common.protocol.health import Status
from nodeward_controller.model.claims import claims_on
from nodeward_controller.model.intent import AUTOMATION, TEST_HOLD, ClusterIntent, Moment, NodeIntent, Phase, Stage
from nodeward_controller.model.nodes.node import CONFLICT, IN_TRANSIT, Doubt, Node
from nodeward_controller.model.nodes.observations import Claim
from nodeward_controller.model.policy import responses
from nodeward_controller.model.policy.rules import Rules
from nodeward_controller.model.policy.windows import next_opening
from nodeward_controller.model.reasons import Code, Reason
from nodeward_controller.model.tests import required
from nodeward_controller.model.tests.rules import TestRules

DRAIN_KEEPS_FOR = 5.0


class Verb(StrEnum):
    JUDGE = auto()  # take the checks under its name for this machine's own
    HOLD = auto()
    RELEASE = auto()
    EXPIRE = auto()  # release a hold whose time is up, with nobody looking
    CORDON = auto()  # make a scheduler show its holds, or their release
    RESERVE = auto()  # keep jobs that would outlast a planned drain's time from starting
    PUBLISH = auto()  # show our verdict in a scheduler
    NOTIFY = auto()  # tell a scheduler's users what we did
    MEASURE = auto()  # have its agent clear its latches, or measure again
    EVICT = auto()
    EVACUATE = auto()  # evict ahead of a platform's maintenance, for which there need be no fault
    REPAIR = auto()  # have a repair under way, whose steps then ask for themselves
    RESTART = auto()
    RESET_GPU = auto()
    REBOOT = auto()
    VALIDATE = auto()
    QUARANTINE = auto()  # hold a node that is new, or has a new GPU, until it has passed a test
    TEST = auto()  # outside a repair
    STOP_TEST = auto()  # end a run or a job of our own
    MAINTAIN = auto()  # a roll's work
    DECOMMISSION = auto()  # give up one machine, to replace it or to shrink its pool
    TEAR_DOWN = auto()  # give it up with its whole cluster
    RECREATE = auto()  # give up a machine that has vanished, for a new one
    CREATE = auto()
    DESTROY = auto()
    DEREGISTER = auto()  # take a destroyed machine out of a scheduler
    SCALE = auto()  # change a count that a platform owns


class Refusal(Code):
    NAME_REUSED = "another machine has just taken its name"
    IGNORED = "it has the annotation nodeward/ignore=true"
    TWINS = CONFLICT
    MAYBE_TWINS = "a new agent has appeared, and the one before may still be running"
    IN_TRANSIT = "it is {status}"
    UNLISTED = "no scheduler lists it"
    MODE = "automation is in {mode} mode, and this needs {needs}"
    TRIPPED = "automation has tripped, and waits for `nodeward automation reset`"
    AWAITS_SLOT = "it is only closed, until its pool has a slot for it"
    NO_CAUSE = "no fault that harms running work is seen now"
    NOT_KNOWN_TO_HARM = "{check} is not known to harm running work; to evict for it, set automation.checks.{check}.mode"
    TOO_SOON = "running work may outlive the {check} fault, which has not lasted {evict_after:duration} yet"
    GPUS_UNVALIDATED = "its GPUs have changed under the hold, and it has not been validated since"
    CLAIMED = "someone else has it in hand: {detail}"
    WINDOW_CLOSED = "waiting for the maintenance window at {opens}"
    NOT_REQUESTED = "it is not stored as requested"
    NOT_GIVEN_UP = "it is not stored as ours to destroy"
    NOT_HELD = "it has no hold"
    NOT_CLOSED = "its schedulers are not known to have it closed"
    NOT_DRAINED = "it is not known to be empty"


SPARES_WORK = (Refusal.NO_CAUSE, Refusal.NOT_KNOWN_TO_HARM, Refusal.TOO_SOON)
"""With these nothing is wrong, so they block no operation."""


class Drained(IntEnum):
    OPEN = auto()
    CLOSED = auto()
    STUCK = auto()  # all that is left was told to end long ago, and only a reboot will end it
    EMPTY = auto()


@dataclass(frozen=True, slots=True)
class DrainState:
    level: Drained = Drained.OPEN
    as_of: float = -math.inf


@dataclass(frozen=True, slots=True)
class Request:
    verb: Verb
    actor: str
    checks: Collection[str | None] = ()
    """The faults that automation answers with it. By default those of the node's episode. None stands for no fault."""
    fatal: bool = False
    ignore_windows: bool = False
    overrides: Collection[str] = ()
    """The keys of the claims that stood when a person named the node in their order."""


@dataclass(frozen=True, slots=True)
class GateFacts:
    cluster: ClusterIntent
    rules: Rules
    has_scheduler: bool
    now: Moment
    tests: TestRules = field(default_factory=dict)

    @property
    def set_mode(self) -> Mode | None:
        """What caps the configured modes. With no scheduler there is nothing to cordon."""
        return self.cluster.mode if self.has_scheduler else Mode.OBSERVE


def ask(
    request: Request, node: Node, intent: NodeIntent, facts: GateFacts, drain: DrainState | None = None
) -> Reason | None:
    """None is yes. With no `drain` it answers ahead: whether it may be done once the node is held and drained."""
    rule, question = _RULES[request.verb], _Question(request, node, intent, facts)
    for guard in (_name_reused, _ignored, *(rule.automation if request.actor == AUTOMATION else ()), *rule.everyone):
        if refusal := guard(question):
            return refusal
    return _undrained(question, rule.drained, drain) if drain and rule.drained else None


def needs_drain(verb: Verb) -> bool:
    return (_RULES[verb].drained or Drained.OPEN) > Drained.CLOSED


@dataclass(frozen=True, slots=True)
class _Question:
    request: Request
    node: Node
    intent: NodeIntent
    facts: GateFacts


_Guard = Callable[[_Question], Reason | None]


def _name_reused(it: _Question) -> Reason | None:
    return Refusal.NAME_REUSED() if it.node.succession else None


def _ignored(it: _Question) -> Reason | None:
    return Refusal.IGNORED() if it.node.ignored else None


def _twins(it: _Question) -> Reason | None:
    return Refusal.TWINS() if it.node.verdict.conflict else None


def _maybe_twins(it: _Question) -> Reason | None:
    return _twins(it) or (Refusal.MAYBE_TWINS() if it.node.verdict.several_agents else None)


def _not_in_service(it: _Question) -> Reason | None:
    if status := IN_TRANSIT.get(it.intent.stage):
        return Refusal.IN_TRANSIT(status=status)
    return Refusal.UNLISTED() if it.facts.has_scheduler and not it.node.listings else None


def _mode(needs: Mode, *, without_scheduler: bool = False) -> _Guard:
    def guard(it: _Question) -> Reason | None:
        set_mode = it.facts.cluster.mode if without_scheduler else it.facts.set_mode
        checks: Collection[str | None] = it.request.checks or (it.intent.episode and it.intent.episode.checks) or [None]
        modes = (it.facts.rules.mode_for(it.node.verdict.pool, check, set_mode) for check in checks)
        mode = max(modes, key=lambda each: each.rank)
        return None if mode.allows(needs) else Refusal.MODE(mode=mode, needs=needs)

    return guard


def _tripped(it: _Question) -> Reason | None:
    episode, cluster = it.intent.episode if it.intent.held_automatically else None, it.facts.cluster
    fatal = it.request.fatal or (episode is not None and episode.fatal)
    return Refusal.TRIPPED() if (cluster.tripped_fatal if fatal else cluster.tripped) else None


def _awaits_slot(it: _Question) -> Reason | None:
    return Refusal.AWAITS_SLOT() if it.intent.awaits_slot else None


def _no_cause_to_evict(it: _Question) -> Reason | None:
    if responses.stays_empty(it.intent):
        return None
    faults = responses.evicting_faults(it.node, it.intent, it.facts.rules, it.facts.set_mode, it.facts.now.clock)
    if (soonest := min(faults, key=lambda each: each.left, default=None)) is None:
        return Refusal.NO_CAUSE()
    if soonest.left == math.inf:
        return Refusal.NOT_KNOWN_TO_HARM(check=soonest.check)
    return Refusal.TOO_SOON(check=soonest.check, evict_after=soonest.evict_after) if soonest.left else None


def _too_soon(it: _Question) -> Reason | None:
    """A rung that needs an empty node waits as an eviction does, even if nothing runs there."""
    now, rules = it.facts.now.clock, it.facts.rules
    faults = (fault for fault in it.node.verdict.faults if fault.name in it.request.checks)
    delays = [responses.delay(fault, it.node, it.intent, rules, now) for fault in faults]
    if not delays or not all(0 < each.left < math.inf for each in delays) or responses.stays_empty(it.intent):
        return None
    return Refusal.TOO_SOON(check=delays[0].check, evict_after=delays[0].evict_after)


def _gpus_unvalidated(it: _Question) -> Reason | None:
    opens = len(it.intent.holds) == 1
    return Refusal.GPUS_UNVALIDATED() if opens and required.for_new_gpus(it.node, it.intent, it.facts.tests) else None


def _not_seen_healthy(it: _Question) -> Reason | None:
    """A node that has never had an agent is judged by its schedulers alone."""
    verdict, agent = it.node.verdict, it.node.presence.latest
    if agent and (agent.goodbye or verdict.agent is not AgentState.REPORTING):
        return Doubt.AGENT_NOT_REPORTING()
    if failing := verdict.failing:
        return Doubt.CHECK_FAILING(check=failing[0].name)
    if not agent and (problem := it.node.scheduler_problem):
        return problem
    unknown = (each.name for each in verdict.checks if (each.status is Status.UNKNOWN or each.starting) and each.counts)
    return next((Doubt.CHECK_UNKNOWN(check=name) for name in unknown), None)


def _claimed(it: _Question, counts: Callable[[Claim], bool] = lambda _claim: True) -> Reason | None:
    for claim in claims_on(it.node, it.intent):
        if counts(claim) and not claim.is_among(it.request.overrides):
            return Refusal.CLAIMED(kind=claim.kind, by=claim.by, detail=claim.detail)
    return None


def _claim_explains_fault(it: _Question) -> Reason | None:
    """Maintenance stops daemons and unloads drivers. That is no fault, and must not spend the budget."""

    def explains(claim: Claim) -> bool:
        is_test = claim.name.startswith(TEST_HOLD)  # which is there to bring faults out
        return claim.closes and not is_test and (claim.covers_faults or not it.request.fatal)

    return _claimed(it, explains)


def _claimed_in_a_scheduler(it: _Question) -> Reason | None:
    return _claimed(it, lambda claim: claim.kind is not ClaimKind.HOLD)


def _window_closed(it: _Question) -> Reason | None:
    opens = next_opening(it.facts.rules.windows(it.node.verdict.pool), it.facts.now.wall)
    if opens is None or it.request.ignore_windows:
        return None
    return Refusal.WINDOW_CLOSED(opens=f"{opens:%a %Y-%m-%d %H:%M} {opens.tzinfo}")


def _not_requested(it: _Question) -> Reason | None:
    return None if it.intent.stage is Stage.REQUESTED else Refusal.NOT_REQUESTED()


def _not_given_up(it: _Question) -> Reason | None:
    given_up = it.intent.stage in (Stage.DESTROYING, Stage.GONE) or it.facts.cluster.phase is Phase.TEARING_DOWN
    return None if given_up else Refusal.NOT_GIVEN_UP()


def _for_a_new_hold(guard: _Guard) -> _Guard:
    return lambda it: None if it.intent.held_automatically else guard(it)


def _for_automations_hold_alone(guard: _Guard) -> _Guard:
    return lambda it: guard(it) if it.intent.holds and all(hold.automatic for hold in it.intent.holds) else None


def _undrained(it: _Question, needed: Drained, drain: DrainState) -> Reason | None:
    if not it.intent.holds:  # budgets are spent when a hold is stored, so needing one keeps all harm within them
        return Refusal.NOT_HELD()
    if drain.level >= needed and it.facts.now.clock - drain.as_of < DRAIN_KEEPS_FOR:
        return None
    return Refusal.NOT_CLOSED() if needed is Drained.CLOSED else Refusal.NOT_DRAINED()


@dataclass(frozen=True, slots=True)
class _Rule:
    automation: tuple[_Guard, ...] = ()
    everyone: tuple[_Guard, ...] = ()
    drained: Drained | None = None


_ONE_MACHINE_IN_SERVICE = (_maybe_twins, _not_in_service)
_AS_ORDERED = (*_ONE_MACHINE_IN_SERVICE, _claimed_in_a_scheduler)
_A_RUNG = (_mode(Mode.REPAIR), _claimed, _tripped, _awaits_slot)

_RULES: Mapping[Verb, _Rule] = {
    Verb.JUDGE: _Rule(everyone=_ONE_MACHINE_IN_SERVICE),
    Verb.HOLD: _Rule(
        (
            *_ONE_MACHINE_IN_SERVICE,
            _for_a_new_hold(_claim_explains_fault),
            _mode(Mode.CORDON),
            _for_a_new_hold(_tripped),
        )
    ),
    Verb.RELEASE: _Rule((*_ONE_MACHINE_IN_SERVICE, _mode(Mode.CORDON)), (_gpus_unvalidated,)),
    Verb.EXPIRE: _Rule(everyone=(_not_seen_healthy,)),
    Verb.CORDON: _Rule((_for_automations_hold_alone(_mode(Mode.CORDON)),)),
    Verb.RESERVE: _Rule((_mode(Mode.CORDON),)),
    Verb.PUBLISH: _Rule((_mode(Mode.CORDON),), _ONE_MACHINE_IN_SERVICE),
    Verb.NOTIFY: _Rule(),
    Verb.MEASURE: _Rule(everyone=(_twins,)),
    Verb.EVICT: _Rule(
        (_mode(Mode.DRAIN), _claimed, _tripped, _awaits_slot, _maybe_twins, _no_cause_to_evict), drained=Drained.CLOSED
    ),
    Verb.EVACUATE: _Rule((_mode(Mode.DRAIN), _claimed, _tripped, _maybe_twins), drained=Drained.CLOSED),
    Verb.REPAIR: _Rule((_mode(Mode.REPAIR), _awaits_slot), _ONE_MACHINE_IN_SERVICE),
    Verb.RESTART: _Rule(_A_RUNG, _AS_ORDERED, Drained.CLOSED),
    Verb.RESET_GPU: _Rule((*_A_RUNG, _too_soon), _AS_ORDERED, Drained.EMPTY),
    Verb.REBOOT: _Rule((*_A_RUNG, _too_soon, _window_closed), _AS_ORDERED, Drained.STUCK),
    # A trip stops new rungs, and lets the nodes that are mended return.
    Verb.VALIDATE: _Rule((_mode(Mode.REPAIR), _claimed), _ONE_MACHINE_IN_SERVICE, Drained.EMPTY),
    Verb.QUARANTINE: _Rule((_mode(Mode.CORDON),)),
    Verb.TEST: _Rule((_mode(Mode.CORDON), _claimed), _AS_ORDERED, Drained.EMPTY),
    Verb.STOP_TEST: _Rule(),
    Verb.MAINTAIN: _Rule(everyone=(*_AS_ORDERED, _window_closed), drained=Drained.EMPTY),
    Verb.DECOMMISSION: _Rule((_mode(Mode.REPAIR), _tripped, _twins, _too_soon), (_claimed,), Drained.EMPTY),
    Verb.TEAR_DOWN: _Rule(drained=Drained.EMPTY),
    Verb.RECREATE: _Rule((_mode(Mode.CORDON, without_scheduler=True), _claimed)),
    Verb.CREATE: _Rule(everyone=(_not_requested,)),
    Verb.DESTROY: _Rule(everyone=(_not_given_up,)),
    Verb.DEREGISTER: _Rule(),
    Verb.SCALE: _Rule(),
}
