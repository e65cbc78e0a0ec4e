"""A node as the controller knows it: what was decided, what is observed, and the verdict on both."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from operator import attrgetter

from nodeward_common.api.resources import AgentState, NodeStatus
from nodeward_common.protocol.health import Status
from nodeward_common.protocol.messages import Report
from nodeward_controller.model.intent import TEST_CHECK, NodeIntent, Stage
from nodeward_controller.model.nodes.faults import FaultWatch
from nodeward_controller.model.nodes.identity import UNIDENTIFIED, MachineIdentity
from nodeward_controller.model.nodes.mutes import Mute
from nodeward_controller.model.nodes.observations import Announcement, Check, Claim, FeedState, Listing
from nodeward_controller.model.nodes.presence import AgentRun, Presence, Summary, unpack
from nodeward_controller.model.reasons import Code, Reason
from nodeward_controller.model.tests.rules import Occasion

DEFAULT_POOL = "default"
CONFLICT = "two machines report under this name"
CONTESTED_LIFTS = 3
CONTESTED_WINDOW = 600.0


IN_TRANSIT: Mapping[Stage | None, NodeStatus] = {
    Stage.REQUESTED: NodeStatus.PROVISIONING,
    Stage.LEAVING: NodeStatus.DELETING,
    Stage.DESTROYING: NodeStatus.DELETING,
}


class Doubt(Code):
    """Why a node does not count as healthy."""

    NOTHING_KNOWN = "nothing is known of it"
    AGENT_NOT_REPORTING = "its agent is not reporting"
    HELD_AND_OFF = "its scheduler has powered it down, and no job wakes a node that is held"
    BROKER_UNREACHABLE = "the broker is unreachable"
    CHECK_FAILING = "the {check} check is failing"
    CHECK_UNKNOWN = "the {check} check is unknown"
    CHECK_STARTING = "the {check} check waits for the driver to come up"
    SCHEDULER_UNREADABLE = "cannot read {scheduler}: {error}"
    SCHEDULER_NOT_READY = "{problem}"


_NOTHING_KNOWN = Doubt.NOTHING_KNOWN()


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
    mutes: Sequence[Mute] = ()
    configured_pools: Mapping[str, str] = field(default_factory=dict)
    sources: Mapping[str, str | None] = field(default_factory=dict)
    """For each source that is polled for signals: why it cannot be read, or None."""


@dataclass(frozen=True, slots=True)
class Verdict:
    status: NodeStatus = NodeStatus.PROVISIONING
    cause: Reason = _NOTHING_KNOWN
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
    away: bool = False
    """Powered down, rebooted, maintained or removed on purpose, so that nothing about it is a fault or a problem."""
    faults: tuple[Check, ...] = ()
    """Failures seen just now, which automation may act on."""
    excused: tuple[Check, ...] = ()
    """What would be faults, if someone were not taking the machine down."""
    failures: tuple[Check, ...] = ()
    """Those that the feed has told of, and that have not passed since. While it is away, they stay as they were."""
    doubt: Reason | None = _NOTHING_KNOWN
    """Why it does not count as healthy for probation."""
    several_agents: bool = False
    """More than one run of the agent may be alive."""
    serials: str = ""
    next_expiry: float = math.inf
    """When the next of its stored checks will be past its ttl."""

    @property
    def has_fatal_fault(self) -> bool:
        return any(fault.fatal for fault in self.faults)

    @property
    def to_repair(self) -> tuple[Check, ...]:
        """The faults that a person's repair takes on, as it goes ahead under a claim."""
        return self.faults or self.excused

    @property
    def to_repair_by_hand(self) -> tuple[Check, ...]:
        """A person may have mended what a test found, so their repair first runs that again."""
        return tuple(each for each in self.to_repair if not each.name.startswith(TEST_CHECK))

    @property
    def is_leaving(self) -> bool:
        """Someone else is removing it, so its hold takes up no budget."""
        return self.away and self.status is NodeStatus.DELETING

    @property
    def failing(self) -> list[Check]:
        """As last heard, which for `faults` is not enough. Muted checks are left out."""
        return [check for check in self.checks if check.status is Status.FAIL and not check.muted]

    @property
    def lapsed(self) -> list[Check]:
        """Outside signals that were failing and are now unknown. They are no fault, and they keep a hold."""
        return [check for check in self.checks if check.was_failing and not check.muted]

    @property
    def hidden(self) -> list[Check]:
        """What would count, but for a mute."""
        return [check for check in self.checks if check.muted and check.status not in (Status.OK, Status.SKIPPED)]


_NO_INTENT, _NO_VERDICT = NodeIntent(), Verdict()
# These are asked several times for each verdict, and a generator would cost more than the answer.
_IS_IGNORED, _IS_UNTESTED, _IS_DORMANT = attrgetter("ignored"), attrgetter("untested"), attrgetter("dormant")


@dataclass(slots=True, eq=False)
class Node:
    name: str
    intent: NodeIntent = _NO_INTENT
    presence: Presence = field(default_factory=Presence)
    listings: dict[str, Listing] = field(default_factory=dict)
    signals: tuple[Check, ...] = ()
    """What its schedulers and the polled sources said when each was last read."""
    joined: bool = False
    """A scheduler has listed it at some time."""
    retired: bool = False
    identity: MachineIdentity = UNIDENTIFIED
    succession: Succession | None = None
    """Set until what belonged to the machine before has been put away. Nothing is written meanwhile."""
    arrivals: tuple[Occasion, ...] = ()
    """It has joined or has a new GPU, and is yet to be held for the tests that are then due."""
    agent_name: str | None = None
    """What its agent calls it, if not as its scheduler does."""
    rack: str | None = None
    unlisted_since: float | None = None
    """Since when no scheduler has listed it, although one had."""
    missing_since: float | None = None
    lifts: tuple[float, ...] = ()
    """When someone lifted our hold behind our back."""
    refused_by: frozenset[str] = frozenset()
    """The schedulers that keep refusing our hold, and so still give it work."""
    watch: FaultWatch = field(default_factory=FaultWatch)
    verdict: Verdict = _NO_VERDICT
    judged_in: int | None = None
    """The generation of its cluster's facts that its verdict is from. None if its intent has changed since."""
    look_at: float = math.inf
    gpus_recorded: Summary | None = None
    """The report whose GPUs are on record, or about to be."""

    @property
    def ignored(self) -> bool:
        return any(map(_IS_IGNORED, self.listings.values()))

    @property
    def untested(self) -> bool:
        return any(map(_IS_UNTESTED, self.listings.values()))

    @property
    def address(self) -> str:
        """The name in its agent's topics."""
        return self.agent_name or self.name

    @property
    def dormant(self) -> bool:
        return any(map(_IS_DORMANT, self.listings.values()))

    @property
    def is_stranded(self) -> bool:
        """Powered down under an automatic hold, whose probation needs an agent."""
        return self.dormant and self.intent.held_automatically

    @property
    def agent(self) -> AgentRun | None:
        """The one agent that speaks for the node now."""
        return (
            self.presence.latest if self.verdict.agent is AgentState.REPORTING and not self.verdict.conflict else None
        )

    @property
    def latch_epoch(self) -> str | None:
        return run.summary.latch_epoch if (run := self.presence.latest) else None

    def last_report(self) -> Report | None:
        run = self.presence.latest
        return unpack(run.report) if run and run.report else None

    def recent_lifts(self, now: float) -> tuple[float, ...]:
        return tuple(time for time in self.lifts if now - time < CONTESTED_WINDOW)

    @property
    def gpus(self) -> int:
        """As its agent counts them, since a scheduler may count shares of a GPU."""
        counted = run.summary.gpus if (run := self.presence.latest) else 0
        return counted or max((listing.gpus for listing in self.listings.values()), default=0)

    @property
    def outside_cordons(self) -> dict[str, str]:
        return {name: each.outside_cordon for name, each in sorted(self.listings.items()) if each.outside_cordon}

    @property
    def claims(self) -> list[Claim]:
        """Those that its schedulers show."""
        return [claim for _, listing in sorted(self.listings.items()) for claim in listing.claims]

    @property
    def announcement(self) -> Announcement | None:
        for listing in self.listings.values():
            if listing.announcement:
                return listing.announcement
        return None

    @property
    def holders(self) -> list[str]:
        """All that keeps it closed."""
        taints = ["the taint nodeward/untested"] * self.untested
        return [*(f"hold {hold}" for hold in self.intent.holds), *self.outside_cordons.values(), *taints]

    @property
    def scheduler_problem(self) -> Reason | None:
        """Unless our release will end it."""
        for listing in self.listings.values():
            if listing.problem and not listing.ours_to_resume:
                return Doubt.SCHEDULER_NOT_READY(problem=listing.problem)
        return None


NO_NODE = Node("")
"""For a write that is about the whole cluster."""
