"""What the HTTP API returns. The OpenAPI document and the CLI's `--json` both come from these models."""

from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Generic, Literal, TypeVar

from pydantic import Field, JsonValue

from nodeward_common.protocol.health import Finding, Gpu, Record, Status


class NodeStatus(StrEnum):
    PROVISIONING = "provisioning"
    RUNNING = "running"
    NOT_READY = "not_ready"
    CORDONED = "cordoned"
    DELETING = "deleting"


class PoolStatus(StrEnum):
    PENDING = "pending"
    PROVISIONING = "provisioning"
    RUNNING = "running"
    SCALING = "scaling"
    DELETING = "deleting"


class ClusterStatus(StrEnum):
    PENDING = "pending"
    DEPLOYING = "deploying"
    RUNNING = "running"
    WARNING = "warning"
    FAILED = "failed"
    DELETING = "deleting"
    DELETE_FAILED = "delete_failed"


class AgentState(StrEnum):
    NONE = "none"
    REPORTING = "reporting"
    UNHEARD = "unheard"  # no recent word, but the controller's own feed may be to blame
    SILENT = "silent"


class ClaimKind(StrEnum):
    HOLD = "hold"  # a person's, which a node lists under `holds`
    CORDON = "cordon"
    RESERVATION = "reservation"
    REBOOT = "reboot"
    REMOVAL = "removal"
    MAINTENANCE = "maintenance"


class OperationState(StrEnum):
    RUNNING = "running"
    BLOCKED = "blocked"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def finished(self) -> bool:
        return self not in (OperationState.RUNNING, OperationState.BLOCKED)


class Mode(StrEnum):
    """How far automation may go, from least to most."""

    OBSERVE = "observe"
    CORDON = "cordon"
    DRAIN = "drain"
    REPAIR = "repair"

    @property
    def rank(self) -> int:
        return _MODES.index(self)

    def allows(self, needed: "Mode") -> bool:
        return self.rank >= needed.rank


_MODES = tuple(Mode)

Item = TypeVar("Item")


class Page(Record, Generic[Item]):
    items: list[Item]
    next: str | None = None


class Cause(Record):
    """A sentence as programs read it. A field may be a cause itself, or a list of them."""

    code: str
    fields: dict[str, JsonValue] = {}


class Problem(Record):
    """An error, in the form of RFC 9457."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    cause: Cause | None = None
    """Of a 409."""


class Source(Record):
    """What the controller's view of a cluster rests on: the broker, the database, a scheduler, and so on."""

    name: str
    problem: str | None
    unmatched: int = 0
    """How many of its signals are about no node that is known."""
    unmatched_hosts: list[str] = []
    """The first few of the names that those have."""


class Mute(Record):
    check: str
    reason: str
    actor: str
    expires_in_seconds: float
    nodes: str | None = None
    """A hostlist. Like `pool` and `code`, it narrows the mute if it is set."""
    pool: str | None = None
    code: int | None = None
    fatal: bool = False
    """It covers fatal findings too."""
    summary: str = ""
    """The check and all that narrows it, in words."""


class Cluster(Record):
    name: str
    status: ClusterStatus
    status_message: str
    ready: bool
    ready_blockers: list[str]
    counts: dict[NodeStatus, int]
    billable: int
    schedulers: list[str]
    automation_mode: Mode
    provider: str | None
    adopted: bool
    orphans: list[str]
    """Machines that the provider lists and nobody asked for. They bill."""
    sunk_mode: str | None
    sources: list[Source] = []
    warnings: dict[str, str] = {}
    """Each cause of a `warning`, under a key that outlasts its wording."""
    mutes: list[Mute] = []


class Pool(Record):
    name: str
    status: PoolStatus
    status_message: str
    node_count: int
    actual_node_count: int
    counts: dict[NodeStatus, int]
    managed_by: Literal["nodeward", "sunk", "helm"] | None
    """Who owns the count."""
    instance_type: str | None
    control_plane: bool
    min_count: int | None
    max_count: int | None


class Usage(Record):
    pool: str
    status: NodeStatus | Literal["orphan"]
    billable: int
    """Nodes now."""
    node_hours: float
    """Since the controller first knew the cluster."""


class Hold(Record):
    node: str
    name: str
    reason: str
    actor: str
    automatic: bool
    since: datetime
    age_seconds: float
    expires_in_seconds: float | None
    idle_gpu_hours: float
    """The node's GPUs times the hold's age."""
    overdue: str | None = None
    """Why it still stands, if it is past its expiry."""


class CheckSummary(Record):
    name: str
    status: Status
    message: str
    fatal: bool
    muted: bool
    source: str = "agent"
    """Or else `kubernetes`, `slurm`, `alertmanager`, `api` or `test`."""
    was_failing: bool = False
    """It is an outside signal that is unknown now, and failed when it was last known. That keeps a hold."""


class Check(CheckSummary):
    findings: list[Finding]


class Agent(Record):
    state: AgentState
    version: str | None
    heard_seconds_ago: float | None
    conflict: bool
    """More than one machine reports under this name."""


class SchedulerView(Record):
    name: str
    reachable: bool
    problem: str | None
    schedulable: bool
    outside_cordon: str | None


class Claim(Record):
    """Someone else's stake in a node."""

    kind: ClaimKind
    by: str | None
    """Who made it, where the scheduler tells."""
    detail: str


class Maintenance(Record):
    """Work that is planned on a node: by a person, by automation, or by the platform under it."""

    kind: Literal["drain", "roll", "platform"]
    at: datetime | None
    """By when a drain has it empty, or when a roll or the platform begins. A platform may not say."""
    until: datetime | None = None
    by: str
    reason: str
    id: str | None = None
    """Of its operation. What a platform announces has none."""


class Plan(Maintenance):
    nodes: list[str]
    state: Literal["announced", "planned", "blocked", "begun"]
    message: str
    reservation: str | None = None
    """Its name in Slurm."""


class NodeSummary(Record):
    """A node without the fields that are large, for listing a whole fleet quickly."""

    name: str
    pool: str
    status: NodeStatus
    status_message: str
    health: Status
    schedulable: bool
    billable: bool
    holds: list[Hold]
    contested: bool
    """Something keeps lifting our hold."""
    agent: Agent
    schedulers: list[SchedulerView]
    automation: str | None
    """What automation is doing about this node, or why it does nothing."""
    recent_faults: int
    """Confirmed faults in the last seven days."""
    next_step: str | None
    checks: Sequence[CheckSummary]
    machine_id: str | None
    """The provider's, for a machine that we had it make."""
    gpu_count: int
    rack: str | None = None
    nvlink_domain: str | None = None
    status_cause: Cause | None = None
    automation_cause: Cause | None = None
    repair_phase: str | None = None
    """While a repair has it, or has left it to a person."""
    claims: list[Claim] = []
    """Those that its schedulers show."""
    maintenance: list[Maintenance] = []


class Node(NodeSummary):
    checks: list[Check]
    gpus: list[Gpu]
    labels: dict[str, str] = {}
    boot_id: str | None = None
    identity: dict[str, str] = {}
    """What tells the machine apart: whichever of `provider_id`, `system_uuid` and `machine_id` are known."""


class FleetMap(Record):
    nodes: list[tuple[str, str, NodeStatus, Status, bool, str | None, AgentState]]
    """In order of name, each as: name, pool, status, health, whether it is held, rack, its agent's state."""
    muted: list[str] = []
    """The nodes on which a mute hides a result that is not `ok`."""


class ProblemGroup(Record):
    """Nodes that went wrong in the same way at about the same time. A node is in one group at most."""

    cause: str
    """What differs between the nodes, such as a GPU's number, is written as `*`."""
    check: str
    """The failing check, or else `unreachable`, `scheduler` or `agent`."""
    fatal: bool
    rack: str | None
    """Set if all of the nodes are in it."""
    onset: datetime
    nodes: list[str]
    hostlist: str = ""
    pools: list[str]
    schedulable: int
    """How many of the nodes can still get work."""
    next_step: str | None
    """A command in it names those of the nodes that it suits."""
    claims: list[Claim] = []
    """The first few of those that keep automation from its nodes, people's holds included."""


class AvailabilityPoint(Record):
    time: datetime
    """When its step begins."""
    seconds: float
    """How much of the step the controller saw."""
    counts: dict[NodeStatus, float]
    """The mean number of nodes in that time."""


class Availability(Record):
    step_seconds: int
    points: list[AvailabilityPoint]
    """Oldest first. A step in which no controller ran has none."""


class Workload(Record):
    """A pod or a Slurm job, and what a drain does about it."""

    node: str
    kind: Literal["pod", "job"]
    name: str
    action: Literal["evict", "wait", "blocked", "stay"]
    reason: str
    disruption_budgets: list[str] = []
    time_limit_seconds: float | None = None
    ends_at: datetime | None = None
    cause: Cause | None = None


class Progress(Record):
    done: int = 0
    total: int = 0


class PoolCounts(Record):
    """How many nodes a pool had when an order was given, and how many the order asks for."""

    old: int
    new: int


class Operation(Record):
    id: str
    kind: str
    state: OperationState
    message: str
    progress: Progress
    cluster: str
    pool: str | None
    nodes: list[str]
    parent: str | None
    actor: str
    reason: str
    created_at: datetime
    finished_at: datetime | None
    waiting_for: list[Workload]
    still_held: dict[str, list[str]]
    """After an uncordon: for each node that stays closed, what holds it."""
    cause: Cause | None = None
    """Its `message`, as a code."""
    counts: PoolCounts | None = None
    """If it changes the size of a pool."""


class NodePreview(Record):
    node: str
    message: str
    workloads: list[Workload] = []
    cause: Cause | None = None


class Preview(Record):
    """What a dry run returns in place of an operation."""

    kind: str
    nodes: list[NodePreview]
    changes: list[str] = []
    """To the cluster and its pools."""
    deletes_pools: list[str] = []
    counts: PoolCounts | None = None
    """If it would change the size of one pool. `nodes` does not name those that SUNK would choose to remove."""
    digest: str = ""
    """Send it as the order's `if_digest`, and the order does what is shown here or nothing."""


class Event(Record):
    id: int
    time: datetime
    actor: str
    kind: str
    message: str
    node: str | None
    data: dict[str, JsonValue]


class PoolBudget(Record):
    pool: str
    mode: Mode
    held: int
    limit: int
    fatal_limit: int = 0
    """Past `limit`, nodes with a fatal fault are still closed, up to this many in all."""


class Automation(Record):
    mode: Mode
    configured_mode: Mode
    tripped: bool
    message: str
    new_holds: int
    new_holds_limit: int
    window_seconds: float
    pools: list[PoolBudget]
    waiting: list[str]
    """Failing nodes that a budget holds back."""
    mutes: list[Mute]
    new_fatal_holds: int = 0
    """They are counted apart from `new_holds`, against a limit of the same size."""


RoleName = Literal["reporter", "viewer", "operator", "admin"]


_UNLESS_NONE = Field(exclude_if=lambda given: given is None)


class Identity(Record):
    name: str
    role: RoleName
    only_cluster: Annotated[str | None, _UNLESS_NONE] = None
    only_pool: Annotated[str | None, _UNLESS_NONE] = None
    clusters: Annotated[list[str] | None, _UNLESS_NONE] = None
    """`whoami` names them for a reporter, who cannot list them."""


class Token(Identity):
    source: Literal["config", "api"]
    created_by: str | None = None
    created_at: datetime | None = None
    expires_at: datetime | None = None
    revoked_by: str | None = None
    revoked_at: datetime | None = None


class NewToken(Token):
    secret: str
    """Shown this once."""


Area = Literal[
    "broker",
    "database",
    "controllers",
    "kubernetes",
    "slurm",
    "provider",
    "power",
    "signals",
    "agents",
    "api",
    "webhooks",
    "config",
    "certificates",
]


class Diagnosis(Record):
    area: Area
    cluster: str | None = None
    status: Literal["ok", "warn", "fail"]
    message: str
    nodes: list[str] = []
    """Those that it is about."""
