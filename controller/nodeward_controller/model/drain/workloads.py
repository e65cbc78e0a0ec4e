"""What runs on a node, in the terms of a drain."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal


class Fate(Enum):
    EVICT = auto()
    WAIT = auto()  # it will end by itself
    NEEDS_FLAG = auto()  # evicting it loses something, and nobody has agreed to that
    STUCK = auto()  # it will not go without a person
    STAY = auto()  # it belongs on a drained node


@dataclass(frozen=True, slots=True)
class Workload:
    id: str
    """Never reused, unlike its name."""
    kind: Literal["pod", "job"]
    name: str
    fate: Fate
    why: str
    budgets: tuple[str, ...] = ()
    """The PodDisruptionBudgets that cover it."""
    disruptions_allowed: int | None = None
    """What its budget allows now, if that is known and matters."""
    patience: float | None = None
    """How many seconds of waiting are normal."""
    time_limit: float | None = None
    ends_at: float | None = None
    incidental: bool = False
    """Finished, or part of the cluster's own machinery."""
    grace: float | None = None
    """Once it has been told to end, or has ended but not gone: the seconds that it may take."""

    @property
    def is_work(self) -> bool:
        return self.fate is not Fate.STAY and not self.incidental

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"
