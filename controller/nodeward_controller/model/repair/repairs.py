"""How a node's record of repairs changes as one begins, goes on and ends."""

from dataclasses import replace

from nodeward_common.api.orders import Rung
from nodeward_common.text import one_line
from nodeward_controller.model.intent import AUTOMATIC_HOLD, REPAIR_HOLD, Attempt, Hold, NodeIntent, Repair
from nodeward_controller.model.repair.ladders import ASKED_FOR

_MOST_ATTEMPTS = 32
_NEEDS_PERSON = "needs a person: "


def remembered(repair: Repair | None, relapse_within: float, now: float) -> Repair | None:
    """What a new fault inherits: the rungs already tried, if the last repair is recent."""
    if repair is None or not repair.attempts:
        return None
    attempts = tuple(each if each.ended_at is not None else each.ended(now, "cut short") for each in repair.attempts)
    ended_at = max(repair.returned_at, repair.attempts[-1].ended_at or repair.attempts[-1].errand.deadline)
    return Repair(attempts=attempts, returned_at=ended_at) if now - ended_at < relapse_within else None


def handed_on(repair: Repair | None, now: float) -> Repair | None:
    """What a replacement inherits. If it fails in the same way, the machine was not the cause."""
    if repair and repair.attempts and (last := repair.attempts[-1]).rung is Rung.REPLACE and last.ended_at is None:
        return Repair(attempts=(last.ended(now, None),), returned_at=now)
    return None


def begin(intent: NodeIntent, operation: str) -> NodeIntent:
    """It goes on from where the one before stopped, even in the middle of an attempt."""
    repair = intent.repair or Repair()
    drained = repair.drained or bool(intent.episode and intent.episode.drain_started)
    repair = replace(repair, operation=operation, drained=drained, given_up=None, for_good=False)
    repair = replace(repair, validation=None, validated_at=None)  # a person may have had their hands in it since
    return replace(intent, repair=repair, holds=_saying("", intent))


def attempt(repair: Repair, new: Attempt) -> Repair:
    if ASKED_FOR in new.faults:  # unless it works, the node does not just go back
        repair = replace(repair, suspected=new.faults, suspicion=f"{new.rung} was asked for")
    attempts = (*repair.attempts, new)[-_MOST_ATTEMPTS:]
    return replace(repair, attempts=attempts, first_rung=None, validation=None, validated_at=None)


def conclude_attempt(repair: Repair, failure: str | None, now: float) -> Repair:
    repair = replace(repair, attempts=(*repair.attempts[:-1], repair.attempts[-1].ended(now, failure)))
    return repair if failure else replace(repair, suspected=(), suspicion="")


def withdraw_attempt(repair: Repair, asked_for: Rung | None) -> Repair:
    """One that never ran counts on no ladder, and the rung that a person asked for is still due."""
    return replace(repair, attempts=repair.attempts[:-1], first_rung=repair.first_rung or asked_for)


def give_up(intent: NodeIntent, why: str, *, for_good: bool) -> NodeIntent:
    """The hold says so too, for those who look only at the scheduler."""
    repair = replace(intent.repair or Repair(), given_up=why, for_good=for_good)
    return replace(intent, repair=repair, holds=_saying(_NEEDS_PERSON, intent))


def finish(intent: NodeIntent, hold: str, actor: str, now: float) -> NodeIntent:
    repair = Repair(attempts=intent.repair.attempts if intent.repair else (), returned_at=now)
    return replace(intent.release(hold, actor), repair=repair, episode=None)


def what_was_tried(repair: Repair, evidence: str) -> str:
    def result(attempt: Attempt) -> str:
        return "no change" if attempt.failure == evidence else attempt.failure or "its checks passed for a time"

    return "tried " + ", ".join(f"{each.rung} ({result(each)})" for each in repair.attempts)


def how_to_return(node: str) -> str:
    return f"once it is mended, run `nodeward repair {node}`"


def _saying(prefix: str, intent: NodeIntent) -> tuple[Hold, ...]:
    return tuple(
        replace(hold, reason=one_line(prefix + hold.reason.removeprefix(_NEEDS_PERSON), 1000))
        if hold.name in (AUTOMATIC_HOLD, REPAIR_HOLD)
        else hold
        for hold in intent.holds
    )
