"""An operation as it is stored, so a new field needs a default."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

from pydantic import JsonValue

from nodeward_common.api.resources import OperationState, PoolCounts, Progress, Workload
from nodeward_common.api.rolls import WorkDone
from nodeward_common.text import count
from nodeward_controller.model.intent import ActionRequest, MaintenancePlan, Moment
from nodeward_controller.model.reasons import Code, Reason, about, several_of
from nodeward_controller.model.tests.state import NOT_BEGUN, TestState

_MOST_WORKLOADS = 1000


class Lifecycle(StrEnum):
    """The kinds of operation that show in the status of a cluster or a pool."""

    CREATE = "create"
    DELETE = "delete"
    POOL_ADD = "pool-add"
    POOL_DELETE = "pool-delete"


class OperationCause(Code):
    ACCEPTED = "accepted"
    UNDOING = "{ending}; undoing it: {why}"
    TIMED_OUT = "not done within {allowed:duration}: {why}"
    CRASHED = "internal error: {error}"
    NODE_RENAMED = "{node} is now known as {name}, which has its holds"
    NODE_RETIRED = "{node} has been retired"
    CANCELLED_BY = "{actor} cancelled it{reason:after=: }{remark:after=; }"
    PARENT_ENDED = "its {kind} has ended"
    NODE_RECOVERED = "the node has recovered"
    ITS_HOLD_PLACED_AGAIN = "{actor} has placed its hold again"
    ITS_HOLD_EXPIRED = "its hold has expired"
    CHILD_RUNNING = "{kind} {operation}: {why}"
    CHILD_GONE = "see operation {operation}"
    RESTORED = "the database was restored from a backup, so it is not known how this ended"
    NOTHING_TO_DO = "nothing needs to change"
    GATHERED = "{kind} succeeded on {done} of {total}{troubles:after=; }"
    CHILDREN = "{number} {state} ({why})"


_ACCEPTED = OperationCause.ACCEPTED()


class Stopping(StrEnum):
    """What a failure or a cancellation does to an operation."""

    AT_ONCE = "at_once"
    AFTER_UNDOING = "after_undoing"
    NEVER = "never"


@dataclass(frozen=True, slots=True)
class Ending:
    state: OperationState
    cause: Reason


@dataclass(frozen=True, slots=True)
class Operation:
    id: str
    kind: str
    cluster: str
    nodes: tuple[str, ...]
    """An operation on several nodes has a child for each. One on a pool or a cluster has none here."""
    actor: str
    order: Mapping[str, JsonValue]
    """Its parameters as JSON. Only its workflow reads them, and gives them their type."""
    accepted: Moment
    reason: str = ""
    """The actor's."""
    hold: str | None = None
    """It works under this hold, and ends with it."""
    gathers: bool = False
    """It has no steps, and only sums up its children."""
    leads: bool = False
    """Its steps begin children, which have no purpose once it has ended."""
    pool: str | None = None
    in_pool: str | None = None
    """The one pool that it is about, by name or through all of its nodes. The draft sets it."""
    counts: PoolCounts | None = None
    parent: str | None = None
    plan: MaintenancePlan | None = None
    """What it waits for, or carries out. A roll drops it as it begins."""
    remark: Reason | None = None
    """What else its order did. It is added to the cause with which it ends."""
    stopping: Stopping = Stopping.AT_ONCE
    ending: Ending | None = None
    """How it will end, once it has undone its unfinished work."""
    deadline: float | None = None
    steps_done: tuple[str, ...] = ()
    state: OperationState = OperationState.RUNNING
    cause: Reason = _ACCEPTED
    progress: Progress = field(default_factory=Progress)
    waiting_for: tuple[Workload, ...] = ()
    still_held: Mapping[str, list[str]] = field(default_factory=dict)
    finished: Moment | None = None
    errand: ActionRequest | None = None
    """A roll's work on this node, once it may have begun."""
    work_done: WorkDone | None = None
    validations: Mapping[str, str] = field(default_factory=dict)
    """By test, the child that runs it before the node returns."""
    test: TestState = NOT_BEGUN
    releases: bool = False
    """It will release its hold later, unless someone places that again first."""

    @property
    def message(self) -> str:
        return str(self.cause)

    @property
    def reshapes(self) -> bool:
        """Whether it is about a pool or the cluster, and not only about nodes."""
        return self.pool is not None or not self.nodes

    @property
    def subject(self) -> str:
        return self.nodes[0] if len(self.nodes) == 1 else self.pool or self.cluster

    def as_reason(self) -> Reason:
        """For its parent to give."""
        return about(self.subject, self.cause)


@dataclass(frozen=True, slots=True)
class KeyedRequest:
    """What an idempotency key was used for."""

    operation: str
    fingerprint: str


class ChildTally:
    """What a parent's children come to. They are added a batch at a time, as there may be one for each node."""

    def __init__(self) -> None:
        self.last_unfinished: str | None = None
        self._by_state: defaultdict[OperationState, list[Operation]] = defaultdict(list)
        self._first_due: Operation | None = None
        self._waiting_for: list[Workload] = []
        self._still_held: dict[str, list[str]] = {}

    def add(self, children: Iterable[Operation]) -> None:
        for child in children:
            self._by_state[child.state].append(child)
            self._waiting_for += child.waiting_for
            self._still_held |= child.still_held
            if not child.state.finished:
                self.last_unfinished = child.id
            if child.plan and child.state is OperationState.RUNNING:
                self._first_due = min(self._first_due or child, child, key=_due)

    def applied_to(self, parent: Operation) -> Operation:
        """It is a success only if every child is."""
        by_state, total = self._by_state, sum(map(len, self._by_state.values()))
        # The first of these that any child is in.
        precedence = (OperationState.RUNNING, OperationState.BLOCKED, OperationState.FAILED, OperationState.CANCELLED)
        done = len(by_state[OperationState.SUCCEEDED])
        troubles = [
            OperationCause.CHILDREN(number=len(some), state=trouble, why=several_of(some, Operation.as_reason))
            for trouble in precedence[1:]
            if (some := by_state[trouble])
        ]
        counted = count(total, "node" if parent.nodes else "pool")
        cause = OperationCause.GATHERED(kind=parent.kind, done=done, total=counted, troubles=troubles)
        is_ahead = len(by_state[OperationState.RUNNING]) + len(by_state[OperationState.CANCELLED]) == total
        if parent.plan and self._first_due and is_ahead:
            cause = self._first_due.as_reason()
        return replace(
            parent,
            state=next((state for state in precedence if by_state[state]), OperationState.SUCCEEDED),
            cause=cause if total else OperationCause.NOTHING_TO_DO(),
            progress=Progress(done=done, total=total),
            waiting_for=tuple(self._waiting_for[:_MOST_WORKLOADS]),
            still_held=self._still_held,
        )


def _due(child: Operation) -> str:
    return str(child.cause.fields.get("due", ""))
