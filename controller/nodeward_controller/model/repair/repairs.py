"""How a node's record of repairs changes as one begins, goes on and ends."""

from dataclasses import replace

from nodeward_common.api.orders import Rung
from nodeward_controller.model.intent import AUTOMATIC_HOLD, REPAIR_HOLD, Attempt, Hold, NodeIntent, Repair
from nodeward_controller.model.reasons import Code, Reason
from nodeward_controller.model.repair.ladders import ASKED_FOR, RESTARTS, VALIDATION
from nodeward_controller.model.repair.phases import TRANSITIONS, RepairPhase, Trigger

_MOST_ATTEMPTS = 32


class RepairRecord(Code):
    NEEDS_PERSON = "needs a person: {why}; once it is mended, run `nodeward repair {node}`"
    REPAIR_STOPPED = "its repair was stopped; see `nodeward op show {operation}`"
    CUT_SHORT = "cut short"
    RUNG_ASKED_FOR = "{rung} was asked for"
    VALIDATION_FAILED = "validation failed: {why}"


def move(repair: Repair, trigger: Trigger) -> Repair:
    """The only way in which a phase changes. What the table lacks is a bug."""
    return replace(repair, phase=TRANSITIONS[repair.phase, trigger])


def remembered(repair: Repair | None, relapse_within: float, now: float) -> Repair | None:
    """What a new fault inherits: the rungs already tried, if the last repair is recent."""
    if repair is None or not repair.attempts:
        return None
    cut_short = RepairRecord.CUT_SHORT()
    attempts = tuple(
        each if each.ended_at is not None else each.ended(min(now, each.errand.deadline), cut_short)
        for each in repair.attempts
    )
    ended_at = max(repair.returned_at, attempts[-1].ended_at or 0.0)
    return Repair(attempts=attempts, returned_at=ended_at) if now - ended_at < relapse_within else None


def handed_on(repair: Repair | None, now: float) -> Repair | None:
    """What a replacement inherits. If it fails in the same way, the machine was not the cause."""
    if repair and repair.attempts and (last := repair.attempts[-1]).rung is Rung.REPLACE and last.ended_at is None:
        return Repair(attempts=(last.ended(now, None),), returned_at=now)
    return None


def begin(intent: NodeIntent, operation: str) -> NodeIntent:
    """It goes on from where the one before stopped, even in the middle of an attempt."""
    repair = move(intent.repair or Repair(), Trigger.BEGIN)
    drained = repair.drained or bool(intent.episode and (intent.episode.drain_started or intent.episode.fatal))
    repair = replace(repair, operation=operation, drained=drained, given_up=None)
    return replace(intent, repair=repair, holds=_holds(intent, needs_person=False))


def attempt(repair: Repair, new: Attempt) -> Repair:
    if ASKED_FOR in new.faults:  # unless it works, the node does not just go back
        repair = replace(repair, suspected=new.faults, suspicion=RepairRecord.RUNG_ASKED_FOR(rung=new.rung))
    attempts = (*repair.attempts, new)[-_MOST_ATTEMPTS:]
    repair = replace(move(repair, Trigger.ATTEMPT), drained=repair.drained or new.rung not in RESTARTS)
    return replace(repair, attempts=attempts, first_rung=None)


def conclude_attempt(repair: Repair, failure: Reason | None, now: float) -> Repair:
    attempts = (*repair.attempts[:-1], repair.attempts[-1].ended(now, failure))
    repair = replace(move(repair, Trigger.ATTEMPT_ENDED), attempts=attempts)
    return repair if failure else replace(repair, suspected=(), suspicion=None)


def withdraw_attempt(repair: Repair, asked_for: Rung | None) -> Repair:
    """One that never ran counts on no ladder, and the rung that a person asked for is still due."""
    repair = move(repair, Trigger.ATTEMPT_ENDED)
    return replace(repair, attempts=repair.attempts[:-1], first_rung=repair.first_rung or asked_for)


def without_attempts(repair: Repair) -> Repair:
    ended = move(repair, Trigger.ATTEMPT_ENDED) if repair.phase is RepairPhase.REMEDIATING else repair
    return replace(ended, attempts=())


def validated(repair: Repair, now: float) -> Repair:
    return replace(move(repair, Trigger.VALIDATED), validated_at=now)


def rejected(repair: Repair, why: Reason) -> Repair:
    """The last rung did not cure it after all, so the ladder goes on from there."""
    last = repair.attempts[-1].faults if repair.attempts else ()
    suspected = tuple(fault for fault in last if fault != ASKED_FOR) or (VALIDATION,)
    suspicion = RepairRecord.VALIDATION_FAILED(why=why)
    return replace(move(repair, Trigger.REJECTED), suspected=suspected, suspicion=suspicion)


def give_up(intent: NodeIntent, why: Reason, *, for_good: bool) -> NodeIntent:
    """The hold says so too, for those who look only at the scheduler."""
    repair = move(intent.repair or Repair(), Trigger.GIVE_UP if for_good else Trigger.STALL)
    return replace(intent, repair=replace(repair, given_up=why), holds=_holds(intent, needs_person=True))


def abandoned_by(intent: NodeIntent, operation: str) -> NodeIntent:
    """If a person's repair has ended with the node still held. Its phase stays, so the next goes on from there."""
    if not (intent.hold(REPAIR_HOLD) and intent.repair and intent.repair.operation == operation):
        return intent
    return replace(intent, holds=_holds(intent, needs_person=True))


def why_given_up(repair: Repair) -> Reason | None:
    """For one that needs a person. None if somebody stopped it, as it may still work."""
    return None if repair.given_up and repair.given_up.is_a(RepairRecord.REPAIR_STOPPED) else repair.given_up


def stand_down(repair: Repair) -> Repair:
    return replace(move(repair, Trigger.STAND_DOWN), operation=None)


def finish(repair: Repair, now: float) -> Repair:
    return Repair(phase=move(repair, Trigger.RETURN).phase, attempts=repair.attempts, returned_at=now)


def _holds(intent: NodeIntent, *, needs_person: bool) -> tuple[Hold, ...]:
    ours = (AUTOMATIC_HOLD, REPAIR_HOLD)
    return tuple(replace(hold, needs_person=needs_person) if hold.name in ours else hold for hold in intent.holds)
