"""What people and automation have decided. All of it is stored before anything acts on it.

These classes are also the stored format, so a new field needs a default.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from typing import Literal, Self

from nodeward_common.api.orders import MANUAL_HOLD, PoolSpec, Rung
from nodeward_common.api.resources import Mode
from nodeward_common.protocol.health import Status
from nodeward_common.text import one_line
from nodeward_controller.model.nodes.mutes import Mute
from nodeward_controller.model.reasons import Reason
from nodeward_controller.model.repair.phases import RepairPhase

AUTOMATIC_HOLD = "auto"
REMOVAL_HOLD = "removal"
TEARDOWN_HOLD = "teardown"
REPAIR_HOLD = "repairing"
ROLL_HOLD = "rolling"
PLATFORM_HOLD = "maintenance@platform"
# Each is followed by a test's name. No name that people give has an @ or a colon.
TEST_HOLD = "test@"  # while the test runs
UNTESTED_HOLD = "untested@"  # until the node has passed it
TEST_CHECK = "test:"
TEST_SOURCE = "test"
AUTOMATION = "automation"
CONTROLLER = "nodeward"


def is_default_hold(name: str) -> bool:
    return name.partition("@")[0] == MANUAL_HOLD


@dataclass(frozen=True, slots=True)
class Moment:
    clock: float
    """The controller's monotonic clock, which times everything."""
    wall: datetime
    """For people to read, and for the times that they set: windows and plans."""


@dataclass(frozen=True, slots=True)
class MaintenancePlan:
    """Work at a set time, which follows the wall clock. It stands for as long as an operation or a hold has it."""

    id: str
    """Of the operation that was ordered."""
    kind: Literal["drain", "roll"]
    actor: str
    reason: str
    at: datetime
    until: datetime | None = None

    def is_over(self, now: datetime) -> bool:
        return self.until is not None and self.until <= now


@dataclass(frozen=True, slots=True)
class Hold:
    name: str
    reason: str
    actor: str
    placed: Moment
    automatic: bool = False
    adopted: bool = False
    """A person took over from automation, which leaves the node's fault to them."""
    expires_at: float | None = None
    blind: bool = False
    """Placed before any scheduler had listed the node, which may bear its mark from a database that was lost."""
    needs_person: bool = False
    """The repair under it has given up."""
    plan: MaintenancePlan | None = None
    """The planned drain that placed it."""
    awaits_slot: bool = False
    """It closes a node with a fatal fault past its pool's `max_held`. Nothing else is done under it."""
    overdue: bool = False
    """The feed says that its expiry waits."""
    open_in: str | None = None
    """The scheduler that is to run a test's job there, and so does not show it."""

    @property
    def text(self) -> str:
        """What people and schedulers are shown as its reason."""
        return one_line(f"needs a person: {self.reason}", 1000) if self.needs_person else self.reason

    def has_expired(self, now: Moment) -> bool:
        """A plan's end is by the wall clock, which also runs while the controller's machine is down."""
        if self.expires_at is None:
            return False
        return self.plan.is_over(now.wall) if self.plan and self.plan.until else self.expires_at <= now.clock

    def __str__(self) -> str:
        return f"{self.name} by {self.actor}" + (f" ({self.text})" if self.text else "")


@dataclass(frozen=True, slots=True)
class StoredCheck:
    """A result that is given once, so that no later read could bring it back."""

    name: str
    source: str
    status: Status
    message: str
    actor: str
    expires_at: float | None = None

    def has_expired(self, now: float) -> bool:
        return self.expires_at is not None and self.expires_at <= now


@dataclass(frozen=True, slots=True)
class Episode:
    """One fault, from its confirmation to the end of its probation. A relapse belongs to the same one."""

    checks: tuple[str, ...]
    earlier_faults: int
    latched_in: str | None = None
    """The agent's latch epoch when the fault was fatal. Only a later epoch shows that the hardware was seen to."""
    unlatched_at: float = 0.0
    """When a later epoch was first seen. Probation begins no sooner."""
    noted: bool = False
    """What automation would have done, or waits to do, is in the feed."""
    stranded: bool = False
    """The feed says that it was powered down under its hold."""
    drain_started: bool = False
    drained_for: tuple[str, ...] = ()
    """The checks that have failed for long enough to evict. They need not do so again, as after a restart."""

    @property
    def fatal(self) -> bool:
        return self.latched_in is not None or self.unlatched_at > 0

    def is_still_latched(self, epoch: str | None) -> bool:
        return self.latched_in is not None and self.latched_in == epoch


@dataclass(frozen=True, slots=True)
class ActionRequest:
    """Something to be done to a node once. It names the boot and the run of the agent that it was meant for."""

    id: str
    action: str
    boot_id: str
    run_id: str
    deadline: float


@dataclass(frozen=True, slots=True)
class Attempt:
    rung: Rung
    faults: tuple[str, ...]
    """The kinds of fault on whose ladders it counts."""
    errand: ActionRequest
    ended_at: float | None = None
    failure: Reason | None = None

    def ended(self, now: float, failure: Reason | None) -> Self:
        return replace(self, ended_at=now, failure=failure)


@dataclass(frozen=True, slots=True)
class Repair:
    """How far a node's repair has got. Its attempts outlast it, so that a relapse starts higher."""

    phase: RepairPhase = RepairPhase.IDLE
    operation: str | None = None
    attempts: tuple[Attempt, ...] = ()
    first_rung: Rung | None = None
    suspected: tuple[str, ...] = ()
    """Kinds of fault that only the validation shows."""
    suspicion: Reason | None = None
    drained: bool = False
    """Work was taken off it, or its fault was fatal, so it is validated before it returns."""
    validated_at: float = 0.0
    given_up: Reason | None = None
    """Why it needs a person."""
    returned_at: float = 0.0
    """When the last repair ended. The attempts until then are inherited."""
    overrides: tuple[str, ...] = ()
    """The claims that stood when a person ordered it. It waits under one that came later."""


@dataclass(frozen=True, slots=True)
class Rolled:
    """A roll has begun its work on the node. Kept until the whole roll has gone through, so that it can resume."""

    work: str
    at: float
    done: bool = False


class Stage(StrEnum):
    REQUESTED = "requested"
    JOINED = "joined"
    LEAVING = "leaving"  # being drained, which can still be undone
    DESTROYING = "destroying"  # a destroy may have been sent
    GONE = "gone"  # the provider no longer lists it


@dataclass(frozen=True, slots=True)
class Ownership:
    """Our claim to a machine that we had a provider make. Without one, a machine is never destroyed."""

    pool: str
    stage: Stage
    operation: str
    """The one that requested it, or that is removing it."""
    serial: int
    """Higher is newer."""
    control_plane: bool = False
    machine_id: str | None = None


@dataclass(frozen=True, slots=True)
class NodeIntent:
    holds: tuple[Hold, ...] = ()
    releasing: frozenset[str] = frozenset()
    """Released holds whose marks may still be in a scheduler. A mark that is in neither list is never removed."""
    lifting: Mapping[str, str] = field(default_factory=dict)
    """By scheduler, the outside cordon that a person asked us to lift."""
    changed_by: str = CONTROLLER
    episode: Episode | None = None
    faults: tuple[float, ...] = ()
    """When recent episodes began."""
    overruled_at: float = 0.0
    """When a person last released the automatic hold. Failures before then confirm nothing."""
    ownership: Ownership | None = None
    repair: Repair | None = None
    rolled: Rolled | None = None
    announced_for: datetime | None = None
    """The platform's maintenance that automation has answered. It does so once, so that a person can overrule it."""
    serials: str = ""
    """Of its GPUs when it was closed, or last validated since. Empty while it has no hold."""
    checks: tuple[StoredCheck, ...] = ()
    """The one that was set longest ago is first."""

    @property
    def stage(self) -> Stage | None:
        return self.ownership.stage if self.ownership else None

    @property
    def owned(self) -> Ownership | None:
        """Our claim, while the machine may exist."""
        return None if self.stage is Stage.GONE else self.ownership

    @property
    def personal_holds(self) -> list[Hold]:
        others = (hold for hold in self.holds if not (hold.automatic or hold.name.startswith(UNTESTED_HOLD)))
        return [hold for hold in others if hold.name not in (REMOVAL_HOLD, TEARDOWN_HOLD)]

    @property
    def is_newly_tested(self) -> bool:
        released = any(name.startswith(UNTESTED_HOLD) for name in self.releasing)
        return released and not any(hold.name.startswith(UNTESTED_HOLD) for hold in self.holds)

    @property
    def overridden_claims(self) -> tuple[str, ...]:
        return self.repair.overrides if self.repair and self.hold(REPAIR_HOLD) else ()

    def at(self, stage: Stage, *, operation: str | None = None, machine_id: str | None = None) -> Self:
        old = self.ownership
        assert old
        new = replace(old, stage=stage, operation=operation or old.operation, machine_id=machine_id or old.machine_id)
        return replace(self, ownership=new)

    def hold(self, name: str) -> Hold | None:
        return next((hold for hold in self.holds if hold.name == name), None)

    def default_hold(self, actor: str) -> str:
        """The name of an actor's own hold. Beside another's `manual` it has an @, as no name that people give can."""
        beside, first = f"{MANUAL_HOLD}@{actor}", self.hold(MANUAL_HOLD)
        return beside if self.hold(beside) or (first and first.actor != actor) else MANUAL_HOLD

    @property
    def held_automatically(self) -> bool:
        return any(hold.automatic for hold in self.holds)

    @property
    def awaits_slot(self) -> bool:
        return any(hold.awaits_slot for hold in self.holds)

    def amend(self, hold: Hold) -> Self:
        """Change what we keep about a hold, which is nobody's order."""
        return replace(self, holds=tuple(hold if other.name == hold.name else other for other in self.holds))

    def place(self, hold: Hold) -> Self:
        """Add a hold. Placing a name again restates it, and keeps its age and, if none is given, its reason."""
        if old := self.hold(hold.name):
            hold = replace(
                hold, placed=old.placed, reason=hold.reason or old.reason, adopted=hold.adopted or old.adopted
            )
            holds = tuple(hold if other is old else other for other in self.holds)
        else:
            holds = (*self.holds, hold)
        return replace(self, holds=holds, releasing=self.releasing - {hold.name}, changed_by=hold.actor)

    def release(self, name: str, actor: str) -> Self:
        if not self.hold(name):
            return self
        holds = tuple(hold for hold in self.holds if hold.name != name)
        return replace(self, holds=holds, releasing=self.releasing | {name}, changed_by=actor)

    def adopt(self, name: str, reason: str, actor: str) -> Self:
        """Make the automatic hold a person's, in one step, so that the node is never open."""
        automatic = self.hold(AUTOMATIC_HOLD)
        assert automatic
        adopted = Hold(name, reason or automatic.reason, actor, automatic.placed, adopted=True)
        return self.release(AUTOMATIC_HOLD, actor).place(adopted)


class Phase(StrEnum):
    ADOPTED = "adopted"
    UNBUILT = "unbuilt"  # its creation is under way, or was given up
    BUILT = "built"
    TEARING_DOWN = "tearing_down"  # a destroy may have been sent
    DELETED = "deleted"


@dataclass(frozen=True, slots=True)
class ClusterIntent:
    mode: Mode | None = None
    """Set by `automation set-mode`. It replaces the configured mode, and caps every override."""
    tripped: str | None = None
    spent: Mapping[str, float] = field(default_factory=dict)
    """When each node that was recently held automatically spent its share of the budget."""
    tripped_fatal: str | None = None
    spent_fatal: Mapping[str, float] = field(default_factory=dict)
    """Fatal faults have a budget of their own, so that a noisy check cannot keep a lost GPU open."""
    reset_at: float = 0.0
    """Failures before then confirm nothing, so that a reset replays no backlog."""
    mutes: tuple[Mute, ...] = ()
    phase: Phase = Phase.ADOPTED
    provider: str | None = None
    pools: Mapping[str, PoolSpec] = field(default_factory=dict)
    """The pools whose counts are ours to keep."""
    pool_messages: Mapping[str, str] = field(default_factory=dict)
    """How each pool's last operation ended."""
    reservations: frozenset[str] = frozenset()
    """Those that we may have made in Slurm. Any other is someone else's, whatever its name."""
    last_serial: int = 0
    create_failure: str | None = None
    delete_failure: str | None = None
    orphans: Mapping[str, str] = field(default_factory=dict)
    """The pool of each machine that the provider lists and nobody asked for, by the machine's name."""
    sunk_mode: str | None = None
    """Once known it never changes, as a cluster cannot move between modes."""
    watched_for_joins: tuple[str, ...] = ()
    """The schedulers whose nodes were all known when a test began to guard the way in. Any other node is new."""
