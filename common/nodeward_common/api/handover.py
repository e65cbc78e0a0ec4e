"""What one shift tells the next."""

from datetime import datetime

from pydantic import JsonValue

from nodeward_common.api.incidents import Outcome
from nodeward_common.api.notes import Note
from nodeward_common.api.resources import ClusterStatus, Hold, Mode, Mute, NodeStatus, Operation, Plan
from nodeward_common.protocol.health import Record


class Waiting(Record):
    """Something that will not end unless a person acts."""

    nodes: list[str]
    """Empty if it is about the cluster."""
    message: str
    next_step: str | None


class IncidentSummary(Record):
    id: int
    node: str
    cause: str
    began_at: datetime
    ended_at: datetime | None
    outcome: Outcome


class AutomationActions(Record):
    """All that automation did of one kind."""

    kind: str
    """Of their events, such as `write.evicted`."""
    what: str
    """Such as `evicted`, or `reboot`."""
    count: int
    nodes: list[str]


class EventSummary(Record):
    """An event, or all of the period's that say the same of different nodes."""

    time: datetime
    """Of the first."""
    actor: str
    kind: str
    message: str
    nodes: list[str]
    data: dict[str, JsonValue] = {}
    """Of the first."""


class Handover(Record):
    cluster: str
    since: datetime
    until: datetime
    status: ClusterStatus
    counts: dict[NodeStatus, int]
    automation_mode: Mode
    waiting: list[Waiting]
    incidents: list[IncidentSummary]
    """Those that were open at some time in the period, oldest first."""
    automation_actions: list[AutomationActions]
    events: list[EventSummary]
    """People's holds and orders, failed operations and changes to the cluster in the period, oldest first."""
    operations: list[Operation]
    """Those that have not finished."""
    holds: list[Hold]
    mutes: list[Mute]
    plans: list[Plan]
    notes: list[Note]
    """Those of the period, and earlier ones on nodes that are still held or in trouble, oldest first."""
    incomplete: list[str]
    """The fields that have only the newest part, as the period had too much."""
