"""Ending operations, within the same draft as the holds that go with them."""

from collections.abc import Callable, Collection
from dataclasses import replace

from nodeward_common.api.resources import OperationState
from nodeward_controller.fleet.editor import Draft
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.intent import REPAIR_HOLD
from nodeward_controller.model.operations import Ending, Operation, OperationCause, Stopping
from nodeward_controller.model.reasons import Reason, several
from nodeward_controller.model.repair import repairs

_ENDINGS = {
    OperationState.SUCCEEDED: EventKind.OPERATION_SUCCEEDED,
    OperationState.FAILED: EventKind.OPERATION_FAILED,
    OperationState.CANCELLED: EventKind.OPERATION_CANCELLED,
}


def announce(draft: Draft, operation: Operation, what: Reason) -> Operation:
    """For an operation that places no hold at once, and so would not show in the feed."""
    event = EventKind.OPERATION_ACCEPTED(
        kind=operation.kind, operation=operation.id, what=what, reason=operation.reason
    )
    draft.record(event, operation.actor, operation.in_pool)
    return operation


def end(draft: Draft, outcome: Operation) -> Operation:
    """Finish it as its state says; or, if it has work to undo first, keep that as how it will end."""
    undoes = outcome.stopping is Stopping.AFTER_UNDOING and outcome.ending is None
    if outcome.state is OperationState.SUCCEEDED or not undoes:
        return finish(draft, outcome)
    undoing = EventKind.OPERATION_UNDOING(kind=outcome.kind, operation=outcome.id, why=outcome.cause)
    draft.record(undoing, outcome.actor, outcome.in_pool)
    return draft.put(replace(outcome, state=OperationState.RUNNING, ending=Ending(outcome.state, outcome.cause)))


def finish(draft: Draft, operation: Operation) -> Operation:
    cause = several([operation.cause, *filter(None, [operation.remark])])
    operation = draft.put(replace(operation, finished=draft.now, cause=cause))
    node = operation.nodes[0] if len(operation.nodes) == 1 else None
    event = _ENDINGS[operation.state](kind=operation.kind, operation=operation.id, why=operation.cause, node=node)
    draft.record(event, operation.actor, operation.in_pool)
    if operation.leads and not operation.gathers:
        cancel(draft, OperationCause.PARENT_ENDED(kind=operation.kind), lambda each: each.parent == operation.id)
    if operation.hold == REPAIR_HOLD and (held := draft.cluster.nodes.get(node or "")):
        draft.set_intent(held, repairs.abandoned_by(draft.intent(held), operation.id))
    return operation


def cancel(draft: Draft, why: Reason, chosen: Callable[[Operation], bool]) -> None:
    _cancel_among(draft, list(draft.all_unfinished()), why, chosen)


def _cancel_among(draft: Draft, operations: list[Operation], why: Reason, chosen: Callable[[Operation], bool]) -> None:
    for operation in operations:
        current = chosen(operation) and draft.unfinished(operation.id)  # it may have ended with its parent just now
        if current and current.stopping is not Stopping.NEVER and current.ending is None:
            end(draft, replace(current, state=OperationState.CANCELLED, cause=why, waiting_for=()))


def cancel_for_hold(draft: Draft, nodes: Collection[str], hold: str, why: Reason, *, but: str | None = None) -> None:
    """What was being done under a hold ends with it."""
    theirs = [operation for node in sorted(nodes) for operation in draft.unfinished_on(node)]
    _cancel_among(draft, theirs, why, lambda it: it.hold == hold and it.id != but)
