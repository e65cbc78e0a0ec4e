"""What the rest of the controller needs of a scheduler."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn, Protocol, runtime_checkable

from nodeward_common.api.orders import DrainOptions
from nodeward_controller.model.drain.desired_state import DesiredState
from nodeward_controller.model.drain.workloads import Workload
from nodeward_controller.model.history.events import WriteKind
from nodeward_controller.model.incidents.incident import AffectedJob
from nodeward_controller.model.nodes.observations import Check, Listing
from nodeward_controller.model.plans import Reservation
from nodeward_controller.model.reasons import Code, Reason


class SchedulerError(Exception):
    """A read or write did not go through, or it is not known whether it did."""

    def __init__(self, message: str, *, retry_after: float = 0.0, budgets: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.budgets = budgets
        """The PodDisruptionBudgets that refused an eviction."""


class Outdated(SchedulerError):
    """The write was planned on a state that has since changed, and did nothing."""


class Written(Code):
    """The writes that every scheduler has."""

    CORDONED = "cordoned {node} in {scheduler}"
    UNCORDONED = "uncordoned {node} in {scheduler}"
    MARKED = "updated the record of our holds on {node} in {scheduler}"
    EVICTED = "evicted {kind} {workload}"
    REQUEUED = "requeued {kind} {workload}"
    OWNER_TOLD = "told the owner of {workload} about incident {incident}"
    DEREGISTERED = "deleted the node {node} from {scheduler}"


@dataclass(frozen=True, slots=True)
class Write:
    """A change to the outside world that has not happened yet. Only the gate performs one."""

    kind: WriteKind
    summary: Reason
    """In the past tense, for the activity feed."""
    perform: Callable[[], Awaitable[None]]
    batch: Hashable = None
    """Writes that have the same one, and are performed together, go out in one call."""


@dataclass(frozen=True, slots=True)
class Plan:
    """The way from what a scheduler shows to what it should. With no write and no wait, it is there."""

    write: Write | None = None
    waiting: Reason | None = None
    remark: Reason | None = None


class Observer(Protocol):
    async def listed(self, scheduler: str, nodes: Collection[str], listing_of: Callable[[str], Listing | None]) -> None:
        """A complete read has found these nodes. Each listing is asked for in its turn, and is to be the latest."""

    def changed(self, scheduler: str, node: str, listing: Listing | None) -> None: ...

    def lost(self, scheduler: str, problem: str) -> None:
        """What was listed can no longer be trusted, until the next complete read."""


class Scheduler(Protocol):
    name: str
    writes_blind: bool
    """Its writes have no precondition, so each needs a fresh read before it."""
    writes_at_once: int
    saves_within: float
    """For so many seconds after it has shown a write, a crash may make it forget that write."""
    drains_first: bool
    """Nothing is evicted elsewhere until its work has ended."""
    has_labels: bool

    async def observe(self, observer: Observer) -> NoReturn:
        """Keep the observer up to date, also with what the calls below find."""

    async def reread(self, node: str, *, for_write: bool = False) -> None:
        """Make a read that begins after this call. One that is part of a write's turn waits behind no other read."""

    def plan(self, node: str, desired: DesiredState) -> Plan: ...

    async def workloads(self, node: str, options: DrainOptions) -> list[Workload]:
        """From a read that begins after this call."""

    def follow(self, node: str, options: DrainOptions) -> AsyncGenerator[list[Workload], None]:
        """The node's workloads, now and whenever they may have changed."""

    async def pending_work(self, nodes: Collection[str]) -> dict[str, str]:
        """For each of these nodes that some waiting job or pod could use, the name of one."""

    async def address(self, node: str) -> str | None:
        """Where other nodes reach it, if the scheduler knows."""

    def eviction(self, workload: Workload, options: DrainOptions) -> Write: ...

    async def affected_jobs(self, nodes: Collection[str]) -> Mapping[str, Sequence[AffectedJob]]:
        """By node: its users' work, also if it has ended. From a read that begins after this call."""

    def owner_notice(self, job: AffectedJob, incident: int, text: str) -> Write: ...

    def removal(self, node: str) -> Write | None:
        """For a node whose machine is gone. None if the scheduler keeps its nodes whatever happens."""


@runtime_checkable
class Reserver(Protocol):
    """A scheduler that knows how long work takes, and can keep a node free from some time on."""

    name: str
    saves_within: float
    own_reservations: Collection[str]
    """It is told their names, and takes none of them for a claim."""

    @property
    def can_reserve(self) -> bool: ...

    async def reserved(self) -> Mapping[str, frozenset[str]]:
        """The nodes of each of our reservations, from a read that begins after this call."""

    async def reservation(self, name: str, wanted: Reservation | None, *, exists: bool) -> Write: ...


@runtime_checkable
class EventRecorder(Protocol):
    """A scheduler that can show our verdicts and actions to its own users."""

    name: str

    def verdict_notice(self, node: str, failing: Sequence[Check], muted: Sequence[str], cluster: str) -> Write | None:
        """None if it is shown already."""

    def shows_failure(self, node: str) -> bool: ...

    def action_notice(self, node: str, kind: str, message: str) -> Write | None: ...
