"""What to try for each kind of fault, as data, and which rung comes next. docs/repair.md has the tables."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator, Field

from nodeward_common.api.orders import Rung
from nodeward_common.config import Duration, Section, check_name
from nodeward_common.protocol.health import Finding, Status
from nodeward_controller.model.intent import TEST_CHECK, Attempt
from nodeward_controller.model.nodes.observations import UNREACHABLE

HARM_WORK = ("gpu", "kernel", "infiniband")
OUTLIVED = ("kubelet", "runtime", "slurmd", UNREACHABLE)
"""Running work may outlive these faults. Of any check in neither list, only the site knows what it does to work."""

GPU_LOST = "gpu-lost"
VALIDATION = "validate"
ASKED_FOR = "asked-for"
_OTHERS = "default"

_LADDERS: Mapping[str, tuple[Rung, ...]] = {
    "kubelet": (Rung.RESTART_KUBELET, Rung.REBOOT, Rung.REPLACE),
    "runtime": (Rung.RESTART_RUNTIME, Rung.REBOOT, Rung.REPLACE),
    "slurmd": (Rung.RESTART_SLURMD, Rung.REBOOT, Rung.REPLACE),
    "gpu": (Rung.RESET_GPU, Rung.REBOOT, Rung.REPLACE),
    GPU_LOST: (Rung.REBOOT, Rung.REPLACE),
    "kernel": (Rung.REBOOT, Rung.REPLACE),
    UNREACHABLE: (Rung.POWER_CYCLE, Rung.REPLACE),
    VALIDATION: (Rung.RESET_GPU, Rung.REBOOT, Rung.REPLACE),
    ASKED_FOR: (),  # the one rung that a person named, with no fault in sight
    _OTHERS: (Rung.REBOOT,),  # a switch may be to blame, which no new machine mends
}

RESTARTS = (Rung.RESTART_SLURMD, Rung.RESTART_KUBELET, Rung.RESTART_RUNTIME)
"""They kill no work, so they need no drain."""
REBOOTS = (Rung.REBOOT, Rung.POWER_CYCLE)
_MILDEST_FIRST = (*RESTARTS, Rung.RESET_GPU, *REBOOTS, Rung.REPLACE)

# Findings by kind, or by kind and code. No reset reaches a GPU that is off the bus.
_BEYOND_RESET = {
    "lost",
    "missing",
    "count",
    "fallen_off_bus",
    ("xid", 79),
    ("recovery_action", 2),
    ("recovery_action", 7),
}
_FROM_THE_GPU_DRIVER = {"xid", "init_failed", "reset_required", "amdgpu_uncorrectable", "amdgpu_unusable"}


@dataclass(frozen=True, slots=True)
class Limits:
    deadline: float
    """From the request until the node is healthy."""
    attempts: int
    settle: float
    """How long a check may go on failing once the action is done."""


_LIMITS: Mapping[Rung, Limits] = {
    **dict.fromkeys(RESTARTS, Limits(deadline=180.0, attempts=2, settle=20.0)),
    Rung.RESET_GPU: Limits(deadline=600.0, attempts=1, settle=60.0),
    Rung.REBOOT: Limits(deadline=1800.0, attempts=1, settle=300.0),
    Rung.POWER_CYCLE: Limits(deadline=1800.0, attempts=2, settle=300.0),
    Rung.REPLACE: Limits(deadline=7200.0, attempts=1, settle=0.0),
}

_Period = Annotated[Duration, Field(gt=0)]


class RungOverride(Section):
    deadline: _Period | None = None
    """An attempt has failed if the node is not healthy this long after it was requested."""
    attempts: Annotated[int, Field(strict=True, ge=0, le=5)] | None = None
    """How often the rung is tried before the next one. With 0 it is never used."""
    settle: Duration | None = None
    """How long a check may go on failing once the rung's action is done."""


def _has_each_once(ladder: tuple[Rung, ...]) -> tuple[Rung, ...]:
    if len(set(ladder)) < len(ladder):
        raise ValueError("names a rung twice; to repeat one, set its `attempts`")
    return ladder


def _names_a_fault(name: str) -> str:
    check_name(name.removeprefix(TEST_CHECK))
    return name


_Fault = Annotated[str, AfterValidator(_names_a_fault)]


class RepairRules(Section):
    ladders: dict[_Fault, Annotated[tuple[Rung, ...], AfterValidator(_has_each_once)]] = {}
    """The rungs for a kind of fault or for a check, in place of the shipped ladder, as in `gpu = ["reset-gpu",
    "reboot"]`. An empty list goes straight to a person: see docs/repair.md#ladders."""
    rungs: dict[Rung, RungOverride] = {}
    """The limits of one rung, such as `reboot`. Each rung has its own defaults: see docs/repair.md#ladders."""
    relapse_within: Duration = 86400.0
    """If the same kind of fault comes back within this time of the node's return, the repair starts one rung higher."""
    collect_deadline: _Period = 600.0
    """How long the agent's `collect` action may take. After that, the repair goes on without it."""
    validate_deadline: _Period = 3600.0
    """How long a node's validation may take. After that, it counts as not having run."""
    blocked_drain_deadline: _Period = 3600.0
    """How long a repair's drain may stay blocked before the repair is left to a person."""
    stuck_after: _Period = 600.0
    """If only pods past their grace period or COMPLETING jobs have remained for this long, the node may be rebooted or
    power-cycled with them on it."""

    def has_ladder(self, check: str, *, fatal: bool) -> bool:
        """No reboot mends a file server, so any other check needs one from the config."""
        return fatal or check in (*HARM_WORK, *OUTLIVED, *self.ladders) or _OTHERS in self.ladders

    def ladder(self, fault: str) -> tuple[Rung, ...]:
        ladders = {**_LADDERS, **self.ladders}
        return ladders.get(fault, ladders[_OTHERS])

    def limits(self, rung: Rung) -> Limits:
        usual, given = _LIMITS[rung], self.rungs.get(rung, RungOverride())
        return Limits(
            deadline=given.deadline or usual.deadline,
            attempts=usual.attempts if given.attempts is None else given.attempts,
            settle=usual.settle if given.settle is None else given.settle,
        )

    def next_rung(self, faults: Collection[str], attempts: Sequence[Attempt], offered: Collection[Rung]) -> Rung | None:
        """Of several faults' rungs the most drastic, as it may cure the rest. None means a person."""
        if UNREACHABLE in faults:  # no agent offers the others' milder rungs, so they would skip to `replace`
            faults = [UNREACHABLE]
        rungs = (self._next_for(fault, attempts, offered) for fault in faults)
        return max(filter(None, rungs), key=_MILDEST_FIRST.index, default=None)

    def rungs_after(
        self, first: Rung, faults: Collection[str], attempts: Sequence[Attempt], offered: Collection[Rung]
    ) -> list[Rung]:
        """Those that follow if it, and then each of them, fails."""
        later = {
            rung
            for fault in ([UNREACHABLE] if UNREACHABLE in faults else faults)
            if (start := self._next_for(fault, attempts, offered))
            for ladder in [self.ladder(fault)]
            for rung in ladder[ladder.index(first if first in ladder else start) :]
        }
        return [
            rung
            for rung in _MILDEST_FIRST
            if rung in later - {first} and rung in offered and self.limits(rung).attempts
        ]

    def _next_for(self, fault: str, attempts: Sequence[Attempt], offered: Collection[Rung]) -> Rung | None:
        ladder = self.ladder(fault)
        tried = [attempt for attempt in attempts if fault in attempt.faults and attempt.rung in ladder]
        for rung in ladder[max((ladder.index(attempt.rung) for attempt in tried), default=0) :]:
            here = [attempt for attempt in tried if attempt.rung is rung]
            # One that seemed to work is not repeated: the fault is back, so this is a relapse.
            if rung in offered and len(here) < self.limits(rung).attempts and all(each.failure for each in here):
                return rung
        return None


def kind_of_fault(check: str, findings: Sequence[Finding]) -> str:
    """A check's name, except that the two checks that see GPUs are sorted by what may cure them."""
    failing = [finding for finding in findings if finding.status is Status.FAIL]
    if check in ("gpu", "kernel") and any({each.kind, (each.kind, each.code)} & _BEYOND_RESET for each in failing):
        return GPU_LOST
    if check == "kernel" and failing and all(each.kind in _FROM_THE_GPU_DRIVER for each in failing):
        return "gpu"
    return check
