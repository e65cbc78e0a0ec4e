"""What agents, schedulers and other sources have told us, cut down to what decisions need."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

from nodeward_common.api.resources import ClaimKind
from nodeward_common.protocol.health import BUILT_IN_CHECKS, Status
from nodeward_common.text import one_line, some
from nodeward_common.times import format_time
from nodeward_controller.model.nodes.headlines import NODE_DOWN
from nodeward_controller.model.nodes.identity import UNIDENTIFIED, MachineIdentity

AGENT = "agent"
UNREACHABLE = "unreachable"
BUILT_IN = (*BUILT_IN_CHECKS, UNREACHABLE)


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    status: Status
    message: str = ""
    fatal: bool = False
    pending: bool = False
    """Not measured in the agent's present run."""
    code: str | None = None
    """Why it fails, if it says so in more than words."""
    findings: tuple[tuple[int | None, bool], ...] = ()
    """Of those that give it its status: the code, and whether it is fatal."""
    muted: bool = False
    starting: bool = False
    """It only warns so far, and will fail unless the GPU driver comes up."""
    source: str = AGENT
    was_failing: bool = False
    """It is an outside signal that has become unknown, and failed when it was last known."""
    headline: str | None = None
    """Why it fails, in a word or two."""

    @property
    def cause(self) -> str:
        """The shortest that says what is wrong. Anyone may read it."""
        return self.headline or (NODE_DOWN if self.name == UNREACHABLE else self.name)

    @property
    def is_outside(self) -> bool:
        return self.source != AGENT and self.name not in BUILT_IN

    @property
    def is_unresolved(self) -> bool:
        """It has failed, and has not been seen to pass since."""
        return self.status is Status.FAIL or self.was_failing

    @property
    def counts(self) -> bool:
        """Whether it bears on the node's health. An unknown outside signal does only if it was failing."""
        return not self.muted and (self.status is not Status.UNKNOWN or self.was_failing or not self.is_outside)

    def __str__(self) -> str:
        return f"{self.name}: {self.message}" if self.message else self.name


@dataclass(frozen=True, slots=True)
class Mark:
    """One of our holds, as a scheduler has it."""

    name: str
    reason: str
    actor: str | None = None


@dataclass(frozen=True, slots=True)
class Claim:
    """Someone else's stake in a node."""

    kind: ClaimKind
    name: str
    """Of the hold, or of the scheduler that shows the claim."""
    by: str | None
    detail: str
    away: bool = False
    """The machine is meant to go down, so nothing that it does or fails to do is a fault."""
    covers_faults: bool = False
    """Whoever made it has taken even the node's fatal faults in hand."""

    @property
    def key(self) -> str:
        """Another person's drain, or another reservation, has another."""
        return f"{self.kind}/{self.name}" + ("" if self.kind is ClaimKind.HOLD else f"/{self.detail}")

    def is_among(self, keys: Collection[str]) -> bool:
        """A key with no detail stands for any claim of its kind in that scheduler."""
        return self.key in keys or f"{self.kind}/{self.name}" in keys

    @property
    def closes(self) -> bool:
        """Whether it keeps ordinary work off the node. A reboot that waits for the node to be idle does not."""
        return self.away or self.kind is not ClaimKind.REBOOT


@dataclass(frozen=True, slots=True)
class Announcement:
    """Maintenance that the platform under a node has planned. It is no claim until it has begun."""

    by: str
    what: str
    at: datetime | None = None
    stops_work: bool = True

    def __str__(self) -> str:
        when = f"for {format_time(self.at)}" if self.at else "and gives no time"
        return f"{self.by} has planned {self.what} {when}"


@dataclass(frozen=True, slots=True)
class Listing:
    """One scheduler's word on one node."""

    problem: str | None = None
    """Why the scheduler has it not ready."""
    down: bool = False
    """NotReady or DOWN, which with a silent agent makes the node unreachable."""
    ours_to_resume: bool = False
    """It went down under our hold, and only our release will bring it back."""
    closed: bool = False
    """Cordoned or drained, by anyone."""
    marks: tuple[Mark, ...] = ()
    outside_cordon: str | None = None
    """What closes it that is not ours. A claim goes with it, unless it is the scheduler's own doing."""
    claims: tuple[Claim, ...] = ()
    dormant: bool = False
    """Powered down, or not there yet, on purpose."""
    ignored: bool = False
    untested: bool = False
    """It has registered with the taint that keeps work off it until it has passed its tests."""
    pool: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    gpus: int = 0
    checks: tuple[Check, ...] = ()
    """They replace the agent's of the same name, where the scheduler sees better."""
    signals: tuple[Check, ...] = ()
    """Other tools' verdicts, which stand beside the agent's checks."""
    identity: MachineIdentity = UNIDENTIFIED
    leaf: str | None = None
    """Its block or its nearest switch, in the scheduler's topology."""
    nvlink_domain: str | None = None
    announcement: Announcement | None = None

    def after(self, before: "Listing | None") -> "Listing":
        """A broken node may lose the label of its NVLink domain, just when that matters."""
        if before and before.nvlink_domain and not self.nvlink_domain and before.identity == self.identity:
            return replace(self, nvlink_domain=before.nvlink_domain)
        return self


@dataclass(frozen=True, slots=True)
class FeedState:
    """How far the controller can trust that it would have heard an agent that spoke."""

    proven_since: float | None = None
    """Since when it has heard itself without a break, or None if it does not now."""
    as_of: float = 0.0
    """When it sent the last echo that came back. Whatever the broker had before then has arrived."""

    @property
    def alive(self) -> bool:
        return self.proven_since is not None


def summary_of(checks: Iterable[Check]) -> str:
    """Short enough for a hold's reason."""
    return one_line(some(map(str, checks), 3, "; "), 1000)


def public_summary_of(checks: Iterable[Check]) -> str:
    """For what every user of the cluster can read."""
    return summary_of(map(_public, checks))


def hold_reason_for(checks: Iterable[Check]) -> str:
    """It is public too, and begins with the cause, as `sinfo -R` shows only its start."""
    return summary_of(replace(_public(each), name=each.cause) for each in fatal_first(checks))


def _public(check: Check) -> Check:
    """What a site's check prints may be private."""
    return check if check.name in BUILT_IN else replace(check, message="the check fails")


def fatal_first(checks: Iterable[Check]) -> list[Check]:
    return sorted(checks, key=lambda check: (not check.fatal, not check.headline))
