"""What `GET /api/v1/clusters/{cluster}/report` returns. docs/incidents.md says how each figure is worked out."""

from datetime import datetime

from nodeward_common.protocol.health import Record


class Durations(Record):
    """In seconds. With a count of zero, the rest is null."""

    count: int = 0
    mean: float | None = None
    median: float | None = None
    p95: float | None = None


class WorstNode(Record):
    node: str
    pool: str
    faults: int
    out_seconds: float
    """From the confirmation of each fault until the node was running again, within the period."""
    checks: list[str]
    gone: bool = False
    """The machine has left the cluster, and another may have its name."""


class WorstGpu(Record):
    serial: str
    faults: int
    nodes: list[str]
    """Where it was faulty, in order."""
    causes: list[str]


class Loss(Record):
    cause: str
    planned: bool
    faults: int
    gpu_hours: float


class Reliability(Record):
    pool: str | None
    """Null for the whole cluster."""
    node_days: float | None
    """Kept by pool only, and so null for a rack, like `planned_gpu_hours`."""
    availability: float | None
    """The share of `node_days` spent `running`, from 0 to 1."""
    faults: int
    faults_per_1000_node_days: float | None
    time_to_detect: Durations
    time_to_repair: Durations
    needed_person: int
    """Faults whose repair was given up."""
    worst_nodes: list[WorstNode]
    worst_gpus: list[WorstGpu] = []
    faults_from_before: int = 0
    """Those of `faults` that were still open when the period began."""
    unplanned_gpu_hours: float = 0.0
    planned_gpu_hours: float | None = 0.0
    losses: list[Loss] = []
    """The GPU-hours by cause, the most first."""
    jobs_hit: int = 0
    jobs_interrupted: int = 0


class ReliabilityReport(Record):
    cluster: str
    since: datetime
    until: datetime
    rack: str | None = None
    total: Reliability
    pools: list[Reliability]
    previous: Reliability | None = None
    """The total of the period of the same length before. Null if nothing is on record for it."""
