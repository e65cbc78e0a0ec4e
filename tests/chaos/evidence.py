"""What the judge is given: what was done to the system, and what the servers recorded. Times are Unix times."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from tests.chaos.plan import Harm, Scheduler

OUTSIDER = "outsider"
OUTSIDER_LEAVES = "outsider leaves"
"""The reason that they set before they undrain, as slurmctld does not log who undrains."""

_UNREACHABLE = "node down:"
_RELEASED = "released by nodeward"
_SLURM_LINE = re.compile(r"\[(\S+)\] update_node: node (\S+) (reason set to:|state set to) (.*)")
# Slurm 22.05 undrains a node that it has not heard from since its restart, and then logs and answers that it failed.
_UNDRAINED_ANYWAY = re.compile(r"(\[\S+\]) Invalid node state specified 0\n.*_slurm_rpc_update_node for (\S+): .*")


@dataclass
class Span:
    began: float
    ended: float = math.inf

    def overlaps(self, began: float, ended: float) -> bool:
        return self.began <= ended and began <= self.ended


@dataclass
class Command:
    """One request, sent under one idempotency key until it was answered."""

    verb: str
    node: str
    hold: str
    sent: float
    operation: str | None = None
    refusal: str | None = None
    succeeded: float = math.inf
    """When its sender saw that."""
    pods_left: list[str] = field(default_factory=list)
    """As the API server listed them, just after a drain had succeeded."""
    outcome: str = "unanswered"
    """Its operation's state after the rest, or `lost`."""


@dataclass(frozen=True)
class Change:
    """A write that a scheduler took, as the state in which it left a node."""

    time: float
    scheduler: Scheduler
    node: str
    ours: bool
    closed: bool
    holds: frozenset[str] = frozenset()
    unreachable: bool = False
    """The automatic hold gives that as its cause."""


@dataclass(frozen=True)
class Request:
    """A controller's write to the API server, taken or not."""

    time: float
    controller: str
    verb: str
    resource: str
    name: str
    body: Any = None


@dataclass
class Evidence:
    max_held: int = 1
    harms: list[tuple[Harm, Span]] = field(default_factory=list)
    faults: list[tuple[str, Span]] = field(default_factory=list)
    removals: list[tuple[str, Span]] = field(default_factory=list)
    """When a node surely had the autoscaler's taint."""
    reboots: list[tuple[str, float]] = field(default_factory=list)
    """As each agent's own command noted them. Only automation asks for one."""
    idle_cuts: int = 0
    commands: list[Command] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    requests: list[Request] = field(default_factory=list)
    undecided: list[Change] = field(default_factory=list)
    """Patches that the API server answered with a timeout, as when their sender is killed. It may yet take them."""
    leaders: list[tuple[float, str]] = field(default_factory=list)
    """Who took the lease and when, as a trigger in PostgreSQL noted it."""
    at_rest: list[Change] = field(default_factory=list)
    """Each node as each scheduler showed it in the end."""
    unfinished: list[str] = field(default_factory=list)
    """Operations that never ended, automation's too."""
    tracebacks: list[str] = field(default_factory=list)


def kubernetes_state(time: float, node: str, ours: bool, manifest: dict) -> Change:
    """From a Node, or from a patch of one."""
    annotation = manifest.get("metadata", {}).get("annotations", {}).get("nodeward/holds")
    holds = json.loads(annotation)["holds"] if annotation else []
    closed, names = bool(manifest["spec"].get("unschedulable")), frozenset(hold["name"] for hold in holds)
    return Change(time, "kubernetes", node, ours, closed, names, _UNREACHABLE in (annotation or ""))


def slurm_state(time: float, node: str, closed: bool, reason: str) -> Change:
    names = re.fullmatch(r"nodeward: .* \[(.*)\]( : .*)?", reason) if closed else None
    holds, ours = frozenset(names[1].split(",") if names else ()), not reason.startswith(OUTSIDER)
    return Change(time, "slurm", node, ours, closed and reason != OUTSIDER_LEAVES, holds, _UNREACHABLE in reason)


def read_audit_log(
    lines: Iterable[str], controllers: dict[str, str]
) -> tuple[list[Request], list[Change], list[Change]]:
    """The requests, the changes, and those that are undecided. `controllers` names them by address."""
    requests, changes, undecided = [], [], {}
    for event in map(json.loads, lines):
        if event["verb"] in ("get", "list", "watch") or event["stage"] != "ResponseComplete":
            continue
        target, body = event.get("objectRef", {}), event.get("requestObject")
        resource = "/".join(target[key] for key in ("resource", "subresource") if key in target)
        time, ours = _unix(event["requestReceivedTimestamp"]), event["user"].get("username") == "nodeward"
        if ours:
            sender = controllers[event["sourceIPs"][0]]
            requests.append(Request(time, sender, event["verb"], resource, target.get("name", ""), body))
        if (
            (event["verb"], resource) == ("patch", "nodes")
            and body
            and (ours or "unschedulable" in body.get("spec", {}))
        ):
            premise = target["name"], body.get("metadata", {}).get("resourceVersion")
            if event["responseStatus"]["code"] == 200:
                changes.append(kubernetes_state(time, target["name"], ours, body))
                undecided.pop(premise, None)  # the node was still at that version
            elif event["responseStatus"]["code"] == 504:
                undecided[premise] = kubernetes_state(time, target["name"], ours, body)
    return requests, changes, list(undecided.values())


def read_slurm_log(text: str) -> Iterator[Change]:
    """A drain is logged as a reason and then a state. So is our release, and another's undrain as a state alone."""
    lines, reasons, closed = _UNDRAINED_ANYWAY.sub(_as_undrains, text).splitlines(), {}, {}
    for stamp, node, what, value in (found.groups() for found in map(_SLURM_LINE.match, lines) if found):
        if what.startswith("reason"):
            reasons[node] = value
            change = slurm_state(_unix(stamp), node, value != _RELEASED or closed.get(node, False), value)
        elif value.startswith("DRAIN") and reasons.get(node) == _RELEASED:
            change = slurm_state(_unix(stamp), node, True, _RELEASED)
        elif not value.startswith("DRAIN") and reasons.pop(node, None) != OUTSIDER_LEAVES:
            change = slurm_state(_unix(stamp), node, False, "")
        else:
            continue
        closed[node] = change.closed
        yield change


def _as_undrains(found: re.Match) -> str:
    return "\n".join(f"{found[1]} update_node: node {node} state set to UNKNOWN" for node in found[2].split(","))


def _unix(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()
