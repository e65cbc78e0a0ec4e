"""An entry of the activity feed, before the store gives it a number."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, Self, get_args

from pydantic import JsonValue

from nodeward_common.text import did_you_mean, one_line
from nodeward_controller.model.reasons import Code, Reason


@dataclass(frozen=True, slots=True)
class Event:
    cluster: str
    time: datetime
    actor: str
    kind: str
    message: str
    node: str | None = None
    data: Mapping[str, JsonValue] = field(default_factory=dict)
    pool: str | None = None
    """The one that it was all about. A token that is confined to a pool sees no other event."""

    @classmethod
    def of(
        cls, what: Reason, cluster: str, time: datetime, actor: str, kind: str | None = None, pool: str | None = None
    ) -> Self:
        data = what.data
        node = data.pop("node", None)
        return cls(
            cluster, time, actor, kind or what.code, one_line(str(what), 4000), str(node) if node else None, data, pool
        )


class EventKind(Code):
    """What the feed can say, besides the writes that each scheduler describes. A field `node` is the event's node."""

    AGENT_CONFLICT = "{node}: two machines report under this name; give each its own `node` in the agent's config"
    AGENT_RETURNED = "the agent of {node} reports again"
    AGENT_SILENT = "the agent of {node} has gone silent"
    AUTOMATION_MODE = "set automation to {mode}{reason:after=: }"
    AUTOMATION_OBSERVED = "would cordon {node}, but only observes: {fault}"
    AUTOMATION_RESET = "reset automation's budget{reason:after=: }"
    AUTOMATION_TRIPPED = "automation has tripped, and places no holds until it is reset: {why}"
    AUTOMATION_WAITING = "{node} waits for its budget, as {why}: {fault}"
    CHECK_FAILED = "{node} fails {check}{detail:after=: }"
    CHECK_MUTED = "muted the check {scope} for {seconds:duration}{reason:after=: }"
    CHECK_RECOVERED = "{node} no longer fails {check}"
    CHECK_SET = "set the check {check} of {node} to {status}{detail:after=: }"
    CHECK_STILL_FAILING = "the check {check} of {node} is known again, and still fails{detail:after=: }"
    CHECK_UNKNOWN = "the check {check} of {node} is unknown, which releases nothing: {detail}"
    CHECK_UNMUTED = "unmuted the check {scope}{reason:after=: }"
    CHECK_UNSET = "removed the check {check} from {node}{reason:after=: }"
    CLUSTER_LEADER = "cluster {cluster}: the controller at {url} leads it now, in epoch {epoch}"
    CLUSTER_PROGRESS = "the control plane of {cluster} is up"
    CLUSTER_STATUS = "cluster {cluster} is {cluster_status}: {detail}"
    CONFIG_RELOADED = "reloaded the config, which changed {keys}"
    DATABASE_RESTORED = "restored from a backup, in observe mode; look, then run `nodeward automation set-mode config`"
    FAULT_CONFIRMED = "{node} has a confirmed fault: {fault}"
    GPU_MOVED = "{node} has a GPU with a history: {why}"
    GPU_REPLACED = "the GPU at {pci} of {node} has changed: its serial was {old_serial}, and is {serial}"
    HOLD_ADOPTED = "adopted the automatic hold on {node} as {hold}{reason:after=: }"
    HOLD_CONTESTED = (
        "{node} is contested: our hold was lifted {lifts} times in ten minutes; from now on it is put back more slowly"
    )
    HOLD_EXPIRED = "the hold {hold} on {node} has expired"
    HOLD_LIFTED = "someone lifted our hold on {node} in {scheduler}, and it is put back; to release it, run `{command}`"
    HOLD_OVERDUE = "the hold {hold} on {node} is past its expiry, and stays for as long as {why}"
    HOLD_PLACED = "placed the hold {hold} on {node}{reason:after=: }"
    HOLD_RECOVERED = "rebuilt the hold {hold} on {node} from its mark in {scheduler}"
    HOLD_RELEASED = "released the hold {hold} on {node}{reason:after=: }"
    INCIDENT_COLLECTED = "collected the evidence of incident {incident} on {node}{path:after=, in }"
    INCIDENT_UNCOLLECTED = "could not collect the evidence of incident {incident} on {node}: {why}"
    MACHINE_GONE = "{node} is gone: the provider no longer lists it"
    MACHINE_JOINED = "{node} has joined pool {pool}"
    MACHINE_LEFT_BEHIND = "{node} is destroyed, but could not be taken out of {scheduler}: {error}"
    MACHINE_ORPHAN = "{node} ({machine}) is an orphan: the provider lists it, nobody wants it, and it bills"
    MACHINE_VANISHED = (
        "the provider no longer lists {node}, and it is not replaced, as {why}; run `nodeward replace {node}`"
    )
    MAINTENANCE_ANNOUNCED = "{node}: {announcement}"
    NODE_APPEARED = "{node} has appeared, and is {status}"
    NODE_FLAPPING = "{node} is flapping: left {left_out:count=event} out of the feed"
    NODE_REINSTATED = "reinstated {node}, which may report and enrol again{reason:after=: }"
    NODE_RENAMED = "the agent that reports as {host} speaks for {node}, which is its scheduler's name for it"
    NODE_REPLACED = "{node} is replaced by {successors:list}"
    NODE_RETIRED = "{node} is retired: no scheduler lists it, and no agent reports"
    NODE_RETURNED = "{node} is back, and is {status}"
    NODE_REVOKED = "revoked {node}, whose messages are dropped from now on{reason:after=: }"
    NODE_STATUS = "{node} is {status}: {why}"
    NODE_SUCCEEDED = "another machine has taken the name {node}; {holds}"
    NOTE_ADDED = "left a note on {node}{incident:after=, for incident }: {text}"
    OPERATION_ACCEPTED = "{kind} {operation}: {what}{reason:after=: }"
    OPERATION_BLOCKED = "{kind} {operation} is blocked: {why}"
    OPERATION_CANCELLED = "{kind} {operation} cancelled: {why}"
    OPERATION_FAILED = "{kind} {operation} failed: {why}"
    OPERATION_SUCCEEDED = "{kind} {operation} succeeded: {why}"
    OPERATION_UNDOING = "{kind} {operation} is undoing its unfinished work: {why}"
    REPAIR_ATTEMPT = "trying {rung} on {node}: {why}"
    REPAIR_FAILED = "{rung} did not mend {node}: {why}"
    REPAIR_NEEDS_PERSON = "{node} {why}"
    REPAIR_REJECTED = "{node} has failed validation: {why}"
    REPAIR_VALIDATED = "{node} has passed validation{said:after=: }"
    REPAIR_WITHHELD = "{rung} was not done to {node}, and is no attempt: {why}"
    REPAIR_WORKED = "{node} passes its checks after {rung}"
    ROLL_SKIPPED = "roll {operation} skipped {node}: {why}"
    SUNK_MODE = "SUNK runs in {mode} mode ({how})"
    TEST_SKIPPED = "would hold {node} until it has passed the test {test}, but {why}"
    WRITE_FAILED = 'the write "{write}" failed: {error}'
    WRITE_STARTED = 'starting the write "{write}"'

    @functools.cached_property
    def code(self) -> str:
        return self.name.lower().replace("_", ".", 1)


WriteKind = Literal[
    "cordoned",
    "uncordoned",
    "marked",
    "evicted",
    "requeued",
    "removed",
    "created",
    "destroyed",
    "reserved",
    "unreserved",
    "published",
    "requested",
]
"""What a write to the outside did. Its event has the kind `write.` and this."""

KINDS = frozenset({*(each.code for each in EventKind), *(f"write.{each}" for each in get_args(WriteKind))})
AUDIT_KINDS = (EventKind.WRITE_STARTED.code, "write.published")
"""They would bury the rest, so the feed lists them only when it is asked for their kind."""


def known_kind(kind: str) -> str:
    """Raises ValueError, with the kinds that there are."""
    if kind in KINDS:
        return kind
    same_ending = sorted(each for each in KINDS if each.partition(".")[2] == kind)
    hint = f"; did you mean {' or '.join(same_ending)}?" if same_ending else did_you_mean(kind, KINDS)
    raise ValueError(
        f"there is no kind of event {one_line(kind, 100)!r}{hint or '.'} The kinds are {', '.join(sorted(KINDS))}"
    )
