"""An operation as it is stored, so a new field needs a default."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from pydantic import JsonValue

from nodeward_common.api.resources import OperationState, Progress, Workload
from nodeward_common.api.rolls import WorkDone
from nodeward_common.text import count, some
from nodeward_controller.model.intent import ActionRequest, Moment

ACCEPTED = "accepted"
_MOST_WORKLOADS = 1000


class Kind(StrEnum):
    CORDON = "cordon"
    UNCORDON = "uncordon"
    DRAIN = "drain"
    ADOPT = "adopt"
    CLEAR = "clear"
    FORGET = "forget"
    CREATE = "create"
    APPLY = "apply"
    DELETE = "delete"
    POOL_ADD = "pool-add"
    SCALE = "scale"
    POOL_DELETE = "pool-delete"
    REPLACE = "replace"
    SUNK_SCALE = "sunk-scale"
    REPAIR = "repair"
    ROLL = "roll"
    MAINTAIN = "maintain"  # one node's part in a roll


class Stopping(StrEnum):
    """What a failure or a cancellation does to an operation."""

    AT_ONCE = "at_once"
    AFTER_UNDOING = "after_undoing"
    NEVER = "never"


@dataclass(frozen=True, slots=True)
class Ending:
    state: OperationState
    message: str


@dataclass(frozen=True, slots=True)
class Operation:
    id: str
    kind: Kind
    cluster: str
    nodes: tuple[str, ...]
    """An operation on several nodes has a child for each. One on a pool or a cluster has none here."""
    actor: str
    order: Mapping[str, JsonValue]
    """The request, as the API took it."""
    accepted: Moment
    pool: str | None = None
    parent: str | None = None
    fingerprint: str | None = None
    """Of a request that came with an idempotency key."""
    stopping: Stopping = Stopping.AT_ONCE
    ending: Ending | None = None
    """How it will end, once it has undone its unfinished work."""
    deadline: float | None = None
    steps_done: tuple[str, ...] = ()
    state: OperationState = OperationState.RUNNING
    message: str = ACCEPTED
    progress: Progress = field(default_factory=Progress)
    waiting_for: tuple[Workload, ...] = ()
    still_held: Mapping[str, list[str]] = field(default_factory=dict)
    finished: Moment | None = None
    errand: ActionRequest | None = None
    """A roll's work on this node, once it may have begun."""
    work_done: WorkDone | None = None

    @property
    def only_gathers(self) -> bool:
        return (len(self.nodes) > 1 and self.kind is not Kind.ROLL) or self.kind is Kind.APPLY

    @property
    def leads(self) -> bool:
        """Whether its steps begin children, which have no purpose once it has ended."""
        return self.kind in (Kind.REPAIR, Kind.ROLL, Kind.MAINTAIN)

    @property
    def reshapes(self) -> bool:
        """Whether it is about a pool or the cluster, and not only about nodes."""
        return self.pool is not None or not self.nodes

    @property
    def subject(self) -> str:
        return self.nodes[0] if len(self.nodes) == 1 else self.pool or self.cluster


def summarise(parent: Operation, children: Sequence[Operation]) -> Operation:
    """The parent as its children make it: a success only if every one of them is."""
    by_state: defaultdict[OperationState, list[Operation]] = defaultdict(list)
    for child in children:
        by_state[child.state].append(child)
    # The first of these that any child is in.
    precedence = (OperationState.RUNNING, OperationState.BLOCKED, OperationState.FAILED, OperationState.CANCELLED)
    state = next((state for state in precedence if by_state[state]), OperationState.SUCCEEDED)
    done = len(by_state[OperationState.SUCCEEDED])
    message = f"{parent.kind} succeeded on {done} of {count(len(children), 'node' if parent.nodes else 'pool')}"
    if not children:
        message = "nothing needs to change"
    for trouble in precedence[1:]:
        if by_state[trouble]:
            causes = some((f"{child.subject}: {child.message}" for child in by_state[trouble]), 3, "; ")
            message += f"; {len(by_state[trouble])} {trouble} ({causes})"
    return replace(
        parent,
        state=state,
        message=message,
        progress=Progress(done=done, total=len(children)),
        waiting_for=tuple(workload for child in children for workload in child.waiting_for)[:_MOST_WORKLOADS],
        still_held={node: holds for child in children for node, holds in child.still_held.items()},
    )
