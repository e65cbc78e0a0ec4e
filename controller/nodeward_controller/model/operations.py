"""An operation as it is stored, so a new field needs a default."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from pydantic import JsonValue

from nodeward_common.resources import OperationState, Progress, Workload
from nodeward_common.text import count, some
from nodeward_controller.model.intent import Moment

_MOST_WORKLOADS = 1000


@dataclass(frozen=True, slots=True)
class Operation:
    id: str
    kind: str
    cluster: str
    nodes: tuple[str, ...]
    """An operation on several nodes has a child for each, and only waits for them."""
    actor: str
    order: Mapping[str, JsonValue]
    """The request, as the API took it."""
    accepted: Moment
    parent: str | None = None
    deadline: float | None = None
    steps_done: tuple[str, ...] = ()
    state: OperationState = OperationState.RUNNING
    message: str = "accepted"
    progress: Progress = field(default_factory=Progress)
    waiting_for: tuple[Workload, ...] = ()
    still_held: Mapping[str, list[str]] = field(default_factory=dict)
    finished_at: datetime | None = None


def summarise(parent: Operation, children: Sequence[Operation]) -> Operation:
    """The parent as its children make it: a success only if every one of them is."""
    by_state: defaultdict[OperationState, list[Operation]] = defaultdict(list)
    for child in children:
        by_state[child.state].append(child)
    # The first of these that any child is in.
    precedence = (OperationState.RUNNING, OperationState.BLOCKED, OperationState.FAILED, OperationState.CANCELLED)
    state = next((state for state in precedence if by_state[state]), OperationState.SUCCEEDED)
    done = len(by_state[OperationState.SUCCEEDED])
    message = f"{parent.kind} succeeded on {done} of {count(len(children), 'node')}"
    for trouble in precedence[1:]:
        if by_state[trouble]:
            causes = some((f"{child.nodes[0]}: {child.message}" for child in by_state[trouble]), 3, "; ")
            message += f"; {len(by_state[trouble])} {trouble} ({causes})"
    return replace(
        parent,
        state=state,
        message=message,
        progress=Progress(done=done, total=len(children)),
        waiting_for=tuple(workload for child in children for workload in child.waiting_for)[:_MOST_WORKLOADS],
        still_held={node: holds for child in children for node, holds in child.still_held.items()},
    )
