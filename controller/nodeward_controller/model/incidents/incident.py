"""One confirmed fault of one node, from its first sign until the node's return or end.

These classes are also the stored format, so a new field needs a default.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Self

from nodeward_common.api.incidents import Action, Collected, FaultyGpu, IncidentFinding, JobState, Notice, Outcome
from nodeward_controller.model.intent import ActionRequest

NOT_READ_YET = "it has not been read yet"
ALL_GPUS = "all"
"""In place of the devices of a job that has the whole node's."""


@dataclass(frozen=True, slots=True)
class AffectedJob:
    """A Slurm job or a pod, on one node."""

    scheduler: str
    uid: str
    """Never reused, unlike its id."""
    id: str
    name: str
    nodes: str
    """A hostlist."""
    state: JobState = JobState.RUNNING
    user: str | None = None
    namespace: str | None = None
    owner: str | None = None
    aliases: tuple[str, ...] = ()
    """What else people know it by, such as its array or its Deployment."""
    devices: tuple[str, ...] | None = None
    """Its GPUs on the node, as its scheduler or the kubelet names them. None if that is not known."""
    started_at: datetime | None = None
    ended_at: datetime | None = None
    notice: Notice | None = None
    notice_error: str | None = None


@dataclass(frozen=True, slots=True)
class Incident:
    cluster: str
    id: int
    node: str
    pool: str
    checks: tuple[str, ...]
    """The first is the one that `cause` begins with."""
    cause: str
    category: str
    began_at: datetime
    confirmed_at: datetime
    public_cause: str = ""
    """What the cluster's users may read."""
    fatal: bool = False
    machine: str | None = None
    gpu_count: int = 0
    findings: tuple[IncidentFinding, ...] = ()
    gpus: tuple[FaultyGpu, ...] = ()
    jobs: tuple[AffectedJob, ...] = ()
    struck_at: datetime | None = None
    """When it last took on a fault: its first, another check's, or a relapse."""
    failing_since: datetime | None = None
    """The first sign of that fault. What ran between the two is among its jobs."""
    unread: Mapping[str, str] = field(default_factory=dict)
    """The schedulers that have not said what ran then, and why not."""
    actions: tuple[Action, ...] = ()
    collecting: ActionRequest | None = None
    collected: Collected | None = None
    needed_person: bool = False
    successors: tuple[str, ...] = ()
    """The machines that were made to take its place. That counts only once it is destroyed."""
    outcome: Outcome = Outcome.OPEN
    ended_at: datetime | None = None
    seconds_in_service: float = 0.0
    """Between a return and a relapse."""

    @property
    def is_open(self) -> bool:
        return self.ended_at is None

    def seconds_out(self, now: datetime) -> float:
        return max(0.0, ((self.ended_at or now) - self.began_at).total_seconds() - self.seconds_in_service)

    def ended(self, outcome: Outcome, now: datetime) -> Self:
        return replace(self, outcome=outcome, ended_at=max(now, self.confirmed_at)) if self.is_open else self

    def handed_to(self, successors: Iterable[str]) -> Self:
        return replace(self, successors=tuple(successors)) if self.is_open else self

    def destroyed(self, now: datetime) -> Self:
        return self.ended(Outcome.REPLACED if self.successors else Outcome.DESTROYED, now)

    def reopened(self, relapsed_at: datetime) -> Self:
        gap = max(0.0, (relapsed_at - (self.ended_at or relapsed_at)).total_seconds())
        return replace(self, outcome=Outcome.OPEN, ended_at=None, seconds_in_service=self.seconds_in_service + gap)
