"""What agents and the controller say to each other over MQTT. docs/protocol.md has the rules."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import AwareDatetime, Field, TypeAdapter, ValidationError

from nodeward_common.active_tests.results import Measurement
from nodeward_common.protocol.health import CheckResult, Gpu, Record

MAX_MESSAGE_BYTES = 256 * 1024
MAX_CHECKS = 128
MAX_ACTIONS = 64
MAX_RECEIPTS = 4
MAX_MEASUREMENTS = 128
MAX_PODS = 256
MISSED_HEARTBEATS = 3

Id = Annotated[str, Field(min_length=1, max_length=64)]


class Unreadable(Exception):
    """A message to count and drop."""

    def __init__(self, reason: Literal["oversized", "malformed"]) -> None:
        self.reason = reason


class Action(StrEnum):
    """What a request can name, besides a site's own actions and tests. The first four are built in."""

    REPORT = "report"
    CLEAR = "clear"
    MEASURE = "measure"
    STOP = "stop"
    RESTART_KUBELET = "restart-kubelet"
    RESTART_RUNTIME = "restart-runtime"
    RESTART_SLURMD = "restart-slurmd"
    RESET_GPU = "reset-gpu"
    REBOOT = "reboot"
    COLLECT = "collect"


class Outcome(StrEnum):
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    UNKNOWN = "unknown"  # it could not run to its end, which says nothing of the node


class Receipt(Record):
    """An agent's word that it has begun a request, and later how that ended."""

    id: Id
    outcome: Outcome
    message: str = ""
    server_port: int | None = None
    """Once a test's server is ready. It is 0 for one that was given no port."""
    measurements: Annotated[tuple[Measurement, ...], Field(max_length=MAX_MEASUREMENTS)] | None = None
    """What a test found."""


class _FromAgent(Record):
    v: Literal[1] = 1
    boot_id: Id
    run_id: Id
    """New at every start of the agent."""


class _Sequenced(_FromAgent):
    seq: int = Field(ge=0)
    """Rises with every heartbeat and report of a run."""
    uptime: float = Field(ge=0)
    """The node's monotonic clock, in seconds. It shows how late a message is."""
    interval: float = Field(gt=0, le=3600)
    """Seconds between heartbeats."""
    revision: int = Field(ge=0)
    """Of the latest report. It rises when the report's content changes."""


class Heartbeat(_Sequenced):
    type: Literal["heartbeat"] = "heartbeat"


class Report(_Sequenced):
    """A node's whole state: sent on connect, on every change and in answer to a `report` request."""

    type: Literal["report"] = "report"
    answers: Id | None = None
    """The id of the `report` request that this answers."""
    agent_version: Id
    machine_id: Id | None = None
    system_uuid: Id | None = None
    """From the firmware, in lower case. The machine's BMC shows the same."""
    checks: tuple[CheckResult, ...] = Field(max_length=MAX_CHECKS)
    gpus: tuple[Gpu, ...] = ()
    pod_gpus: dict[Id, tuple[Id, ...]] = Field(default_factory=dict, max_length=MAX_PODS)
    """By the pod's UID, as the kubelet had given them out when a GPU failed. Empty while none fails."""
    unlatched_at: float | None = None
    """The uptime at which a GPU reset or a `clear` last lifted latched faults in this boot."""
    actions: tuple[Id, ...] = Field(default=(), max_length=MAX_ACTIONS)
    """What may be asked of it, besides `report`, `clear` and `stop`."""
    test_digests: Annotated[dict[Id, Id], Field(max_length=MAX_ACTIONS)] | None = None
    """By test. It changes with the test's commands, after which the node's earlier results are no yardstick."""
    receipts: tuple[Receipt, ...] = Field(default=(), max_length=16 * MAX_RECEIPTS)
    inventory: dict[str, str] = Field(default_factory=dict, max_length=32)
    """What should be the same on its like nodes, besides what `gpus` has: `kernel`, say."""
    certificate_expires_at: AwareDatetime | None = None
    """Only once that is soon."""


class Goodbye(_FromAgent):
    """Sent by an agent that stops, or by the broker as its Last Will."""

    type: Literal["goodbye"] = "goodbye"
    reason: Literal["stopped", "lost"]


class Peer(Record):
    """The other node in a test of a pair. The agent trusts none of it."""

    node: str
    address: str
    port: int = 0


class Request(Record):
    """From the controller to one node. It names an action, and never holds a command."""

    v: Literal[1] = 1
    id: Id
    action: str
    """An agent ignores one that it does not offer."""
    node: str | None = None
    boot_id: Id | None = None
    """With `node`, required for every action but `report`."""
    run_id: Id | None = None
    """The only run that may carry it out. Required for every action but `report`."""
    not_after: float | None = None
    """The node's uptime past which it is void. Required for every action but `report`."""
    timeout: float = Field(default=600.0, gt=0)
    """Seconds that the action's command may take."""
    peer: Peer | None = None


AgentMessage = Heartbeat | Report | Goodbye

_agent_messages: TypeAdapter[AgentMessage] = TypeAdapter(
    Annotated[AgentMessage, Field(discriminator="type")], config={"defer_build": True, "cache_strings": "keys"}
)


def encode(message: Record) -> bytes:
    return message.model_dump_json(exclude_none=True).encode()


def decode_from_agent(payload: bytes) -> AgentMessage:
    try:
        return _agent_messages.validate_json(_bounded(payload))
    except ValidationError:
        raise Unreadable("malformed") from None


def decode_request(payload: bytes) -> Request:
    try:
        return Request.model_validate_json(_bounded(payload))
    except ValidationError:
        raise Unreadable("malformed") from None


def _bounded(payload: bytes) -> bytes:
    if len(payload) > MAX_MESSAGE_BYTES:
        raise Unreadable("oversized")
    return payload
