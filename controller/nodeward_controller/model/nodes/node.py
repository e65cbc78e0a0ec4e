"""A node as the controller knows it: what was decided, what is observed, and the verdict on both."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from nodeward_common.api.resources import AgentState, NodeStatus
from nodeward_common.protocol.health import Status
from nodeward_controller.model.intent import NodeIntent
from nodeward_controller.model.nodes.faults import FaultWatch
from nodeward_controller.model.nodes.observations import Check, FeedState, Listing
from nodeward_controller.model.nodes.presence import Presence

DEFAULT_POOL = "default"
UNREACHABLE = "unreachable"
CONFLICT = "two machines report under this name"
CONTESTED_LIFTS = 3
CONTESTED_WINDOW = 600.0


class Succession(StrEnum):
    """Who says that another machine has taken a node's name."""

    SCHEDULER = "scheduler"
    AGENT = "agent"


@dataclass(frozen=True, slots=True)
class ClusterFacts:
    """What is true of the whole cluster."""

    schedulers: Mapping[str, str | None]
    """For each scheduler, in order of precedence: why it cannot be read, or None."""
    feed: FeedState
    muted: Collection[str] = ()
    configured_pools: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Verdict:
    status: NodeStatus = NodeStatus.PROVISIONING
    message: str = ""
    pool: str = DEFAULT_POOL
    health: Status = Status.UNKNOWN
    schedulable: bool = False
    agent: AgentState = AgentState.NONE
    conflict: bool = False
    contested: bool = False
    checks: tuple[Check, ...] = ()
    listed: bool = False
    awaited: bool = False
    """Requested from a provider, and not there yet."""
    degrades_pool: bool = False
    """Out of order, and nobody has it in hand."""
    faults: tuple[Check, ...] = ()
    """Failures seen just now, which automation may act on."""
    doubt: str | None = "nothing is known of it"
    """Why it does not count as healthy for probation."""
    off_limits: str | None = None
    """Why automation must leave it alone."""
    serials: str = ""


@dataclass(slots=True, eq=False)
class Node:
    name: str
    intent: NodeIntent = field(default_factory=NodeIntent)
    presence: Presence = field(default_factory=Presence)
    listings: dict[str, Listing] = field(default_factory=dict)
    joined: bool = False
    """A scheduler has listed it at some time."""
    retired: bool = False
    identity: Mapping[str, str] = field(default_factory=dict)
    succession: Succession | None = None
    """Set until what belonged to the machine before has been put away. Nothing is written meanwhile."""
    missing_since: float | None = None
    lifts: tuple[float, ...] = ()
    """When someone lifted our hold behind our back."""
    watch: FaultWatch = field(default_factory=FaultWatch)
    verdict: Verdict = field(default_factory=Verdict)
    look_at: float = math.inf

    @property
    def ignored(self) -> bool:
        return any(listing.ignored for listing in self.listings.values())

    def recent_lifts(self, now: float) -> tuple[float, ...]:
        return tuple(time for time in self.lifts if now - time < CONTESTED_WINDOW)

    @property
    def gpus(self) -> int:
        """The most that anyone counts, since a lost GPU still bills."""
        run = self.presence.latest
        return max([run.summary.gpus if run else 0, *(listing.gpus for listing in self.listings.values())])

    @property
    def outside_cordons(self) -> dict[str, str]:
        return {name: each.outside_cordon for name, each in sorted(self.listings.items()) if each.outside_cordon}
