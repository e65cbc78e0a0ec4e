"""The phases of a repair, and the one table of what leads from each to the next. docs/repair.md draws it."""

from collections.abc import Mapping
from enum import StrEnum, auto


class RepairPhase(StrEnum):
    """The values are stored."""

    IDLE = auto()
    DIAGNOSING = auto()  # neither a fault nor its health is established
    PREPARING = auto()  # the next rung waits for its drain, and for the gate
    REMEDIATING = auto()  # an attempt is stored, and has not ended
    VALIDATING = auto()
    PROBATION = auto()
    STALLED = auto()  # it needs a person, unless its checks pass again
    FAILED = auto()  # it needs a person, whatever its checks say

    @property
    def needs_person(self) -> bool:
        return self in (RepairPhase.STALLED, RepairPhase.FAILED)


class Trigger(StrEnum):
    BEGIN = auto()
    FAULT = auto()
    FAULT_GONE = auto()
    HEALTHY = auto()
    ATTEMPT = auto()
    ATTEMPT_ENDED = auto()
    VALIDATED = auto()
    REJECTED = auto()
    GPUS_CHANGED = auto()
    RETURN = auto()
    STALL = auto()
    GIVE_UP = auto()
    STAND_DOWN = auto()


_Phase = RepairPhase
_BETWEEN_ATTEMPTS = (_Phase.DIAGNOSING, _Phase.PREPARING, _Phase.VALIDATING, _Phase.PROBATION)

_TABLE = (
    (Trigger.BEGIN, (_Phase.IDLE, _Phase.STALLED, _Phase.FAILED, *_BETWEEN_ATTEMPTS), _Phase.DIAGNOSING),
    (Trigger.BEGIN, (_Phase.REMEDIATING,), _Phase.REMEDIATING),
    (Trigger.FAULT, (_Phase.DIAGNOSING, _Phase.VALIDATING, _Phase.PROBATION), _Phase.PREPARING),
    (Trigger.FAULT_GONE, (_Phase.PREPARING,), _Phase.DIAGNOSING),
    (Trigger.HEALTHY, (_Phase.DIAGNOSING,), _Phase.VALIDATING),
    (Trigger.ATTEMPT, (_Phase.PREPARING,), _Phase.REMEDIATING),
    (Trigger.ATTEMPT_ENDED, (_Phase.REMEDIATING,), _Phase.DIAGNOSING),
    (Trigger.VALIDATED, (_Phase.VALIDATING,), _Phase.PROBATION),
    (Trigger.REJECTED, (_Phase.VALIDATING,), _Phase.DIAGNOSING),
    (Trigger.GPUS_CHANGED, (_Phase.PROBATION,), _Phase.VALIDATING),
    (Trigger.RETURN, (_Phase.PROBATION,), _Phase.IDLE),
    (Trigger.STALL, _BETWEEN_ATTEMPTS, _Phase.STALLED),
    (Trigger.GIVE_UP, (*_BETWEEN_ATTEMPTS, _Phase.REMEDIATING), _Phase.FAILED),
    (Trigger.STAND_DOWN, _BETWEEN_ATTEMPTS, _Phase.IDLE),
)

TRANSITIONS: Mapping[tuple[RepairPhase, Trigger], RepairPhase] = {
    (before, trigger): after for trigger, befores, after in _TABLE for before in befores
}
