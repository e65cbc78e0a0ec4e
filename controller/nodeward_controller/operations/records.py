"""Ending operations, within the same draft as the holds that go with them."""

from collections.abc import Iterable
from dataclasses import replace

from nodeward_common.api.resources import OperationState
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.intent import REPAIR_HOLD
from nodeward_controller.model.operations import Ending, Operation, OperationCause, Stopping
from nodeward_controller.model.reasons import Reason, several
from nodeward_controller.model.repair import repairs
from nodeward_controller.turns import in_turns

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
    if not _has_to_undo(outcome):
        return finish(draft, outcome)
    undoing = EventKind.OPERATION_UNDOING(kind=outcome.kind, operation=outcome.id, why=outcome.cause)
    draft.record(undoing, outcome.actor, outcome.in_pool)
    return draft.put(replace(outcome, state=OperationState.RUNNING, ending=Ending(outcome.state, outcome.cause)))


async def end_in_turns(draft: Draft, outcome: Operation) -> Operation:
    """As `end`, for one that may have a child on each of many nodes."""
    return end(draft, outcome) if _has_to_undo(outcome) else await finish_in_turns(draft, outcome)


def _has_to_undo(outcome: Operation) -> bool:
    undoes = outcome.stopping is Stopping.AFTER_UNDOING and outcome.ending is None
    return undoes and outcome.state is not OperationState.SUCCEEDED


def finish(draft: Draft, operation: Operation) -> Operation:
    operation = _finish_alone(draft, operation)
    if _leads(operation):
        for child in draft.unfinished_children(operation.id):
            cancel(draft, child.id, OperationCause.PARENT_ENDED(kind=operation.kind))
    node = operation.nodes[0] if len(operation.nodes) == 1 else ""
    if operation.hold == REPAIR_HOLD and (held := draft.cluster.nodes.get(node)):
        draft.set_intent(held, repairs.abandoned_by(draft.intent(held), operation.id))
    return operation


async def finish_in_turns(draft: Draft, operation: Operation) -> Operation:
    """As `finish`, which cancels the children of one that leads all in one step."""
    if not _leads(operation) or len(operation.nodes) < 2:
        return finish(draft, operation)
    operation = _finish_alone(draft, operation)
    await cancel_all(draft, draft.unfinished_children(operation.id), OperationCause.PARENT_ENDED(kind=operation.kind))
    return operation


def _leads(operation: Operation) -> bool:
    return operation.leads and not operation.gathers


def _finish_alone(draft: Draft, operation: Operation) -> Operation:
    cause = several([operation.cause, *filter(None, [operation.remark])])
    operation = draft.put(replace(operation, finished=draft.now, cause=cause))
    node = operation.nodes[0] if len(operation.nodes) == 1 else None
    event = _ENDINGS[operation.state](kind=operation.kind, operation=operation.id, why=operation.cause, node=node)
    draft.record(event, operation.actor, operation.in_pool)
    return operation


def cancel(draft: Draft, operation_id: str, why: Reason) -> None:
    if cancelled := _cancelled(draft, operation_id, why):
        end(draft, cancelled)


async def cancel_all(draft: Draft, operations: Iterable[Operation], why: Reason) -> None:
    async for operation in in_turns(operations):
        if cancelled := _cancelled(draft, operation.id, why):
            await end_in_turns(draft, cancelled)


def _cancelled(draft: Draft, operation_id: str, why: Reason) -> Operation | None:
    """Unless it has ended, as it may have with its parent just now, or cannot be stopped."""
    current = draft.unfinished(operation_id)
    if not current or current.stopping is Stopping.NEVER or current.ending:
        return None
    return replace(current, state=OperationState.CANCELLED, cause=why, waiting_for=())


def cancel_on(draft: Draft, node: str, why: Reason) -> None:
    """All that is about this node alone."""
    for operation in draft.unfinished_on(node):
        cancel(draft, operation.id, why)


def cancel_for_hold(draft: Draft, node: str, hold: str, why: Reason, *, but: str | None = None) -> None:
    """What was being done under a hold ends with it."""
    for operation in draft.unfinished_on(node):
        if operation.hold == hold and operation.id != but:
            cancel(draft, operation.id, why)
