"""What the routes for incidents and GPUs return. docs/incidents.md explains each field."""

from datetime import datetime
from enum import StrEnum

from nodeward_common.protocol.health import Finding, Record


class Outcome(StrEnum):
    OPEN = "open"
    RETURNED = "returned"
    REPLACED = "replaced"  # another machine has taken its place, or its name
    DESTROYED = "destroyed"
    REMOVED = "removed"  # no scheduler lists it any more
    SUPERSEDED = "superseded"  # by the node's next fault, in a history from before there were incidents


class JobState(StrEnum):
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    EVICTED = "evicted"
    REQUEUED = "requeued"
    GONE = "gone"  # it has left the node, and its scheduler did not say how

    @property
    def interrupted(self) -> bool:
        return self not in (JobState.RUNNING, JobState.COMPLETED)


class Notice(StrEnum):
    """How far we have got with telling a workload's owner."""

    SENDING = "sending"
    SENT = "sent"
    FAILED = "failed"


class IncidentFinding(Finding):
    check: str
    seen_at: datetime


class FaultyGpu(Record):
    serial: str | None = None
    uuid: str | None = None
    model: str | None = None
    pci: str | None = None
    index: int | None = None
    minor: int | None = None
    driver: str | None = None
    vbios: str | None = None


class IncidentWorkload(Record):
    """A Slurm job or a pod, as it ran at the fault."""

    scheduler: str
    id: str
    """What its owner would type: `4711_3`, or `namespace/pod`."""
    name: str
    user: str | None
    namespace: str | None
    nodes: list[str]
    owner: str | None
    """Of a pod, such as `Job/train`."""
    had_faulty_gpu: bool | None
    """Null if it is only known to have been on the node."""
    state: JobState
    """When it was last looked at."""
    notice: Notice | None
    notice_error: str | None


class Action(Record):
    """An event of the node's, kept for as long as its incident."""

    time: datetime
    actor: str
    kind: str
    message: str
    data: dict[str, str] = {}


class Collected(Record):
    """What came of the agent's `collect` action."""

    path: str | None = None
    """On the node."""
    error: str | None = None


class Incident(Record):
    id: int
    node: str
    pool: str
    machine: str | None
    """What tells this machine from others that have had the name."""
    check: str
    checks: list[str]
    cause: str
    category: str
    """What the report groups it under, such as `kernel: xid 79`."""
    fatal: bool
    began_at: datetime
    confirmed_at: datetime
    ended_at: datetime | None
    findings: list[IncidentFinding]
    gpus: list[FaultyGpu]
    workloads: list[IncidentWorkload]
    workloads_unknown: str | None
    """Why `workloads` may not be all."""
    actions: list[Action]
    collected: Collected | None
    outcome: Outcome
    needed_person: bool
    successors: list[str]
    gpu_hours_lost: float


class Placement(Record):
    node: str
    pci: str | None
    since: datetime
    until: datetime | None


class GpuIncident(Record):
    id: int
    node: str
    cause: str
    began_at: datetime
    outcome: Outcome


class GpuRecord(Record):
    serial: str
    uuid: str | None
    model: str | None
    node: str | None
    """Null once it has left the cluster."""
    placements: list[Placement]
    """Oldest first, like its incidents."""
    incidents: list[GpuIncident]
    warning: str | None
