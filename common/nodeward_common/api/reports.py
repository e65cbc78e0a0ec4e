"""What `GET /api/v1/clusters/{cluster}/report` returns. docs/repair.md says how each figure is worked out."""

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
    """From the confirmation of each fault until the node was running again."""
    checks: list[str]


class Reliability(Record):
    pool: str | None
    """Null for the whole cluster."""
    node_days: float
    availability: float | None
    """The share of `node_days` spent `running`, from 0 to 1."""
    faults: int
    faults_per_1000_node_days: float | None
    time_to_detect: Durations
    time_to_repair: Durations
    needed_person: int
    """Faults whose repair was given up."""
    worst_nodes: list[WorstNode]


class ReliabilityReport(Record):
    cluster: str
    since: datetime
    until: datetime
    total: Reliability
    pools: list[Reliability]
