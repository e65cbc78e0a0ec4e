"""Beginning and ending operations, within the same draft as the holds that go with them."""

import secrets
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from pydantic import JsonValue

from nodeward_common.api.orders import Drain, DrainOptions, Order, Repair
from nodeward_common.api.resources import OperationState, Progress
from nodeward_controller.fleet.editor import Draft
from nodeward_controller.model.intent import Hold
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import Ending, Kind, Operation, Stopping

_NOT_STORED = {"nodes", "pool", "selector", "dry_run"}
_UNDER_A_HOLD = (Kind.CORDON, Kind.DRAIN, Kind.REPAIR, Kind.MAINTAIN)


def stored_form(order: Order) -> dict[str, JsonValue]:
    return order.model_dump(mode="json", exclude=_NOT_STORED)


def new(
    draft: Draft, kind: Kind, order: Order, actor: str, deadline: float | None, parent: str | None = None
) -> Operation:
    """Not yet part of the draft."""
    ticket = draft.ticket if parent is None else None
    return Operation(
        id=ticket.operation_id if ticket else _new_id(),
        kind=kind,
        cluster=draft.cluster.name,
        nodes=(),
        actor=actor,
        order=stored_form(order),
        accepted=draft.now,
        parent=parent,
        fingerprint=ticket.fingerprint if ticket else None,
        deadline=None if deadline is None else draft.now.clock + deadline,
    )


def begin(
    draft: Draft, kind: Kind, nodes: Sequence[Node], order: Order, actor: str, deadline: float | None, **more: JsonValue
) -> Operation:
    """`more` is stored with the order."""
    whole = new(draft, kind, order, actor, deadline)
    whole = replace(whole, nodes=tuple(node.name for node in nodes), order={**whole.order, **more})
    if len(nodes) > 1:
        for node in nodes:
            draft.put(replace(whole, id=_new_id(), nodes=(node.name,), parent=whole.id, fingerprint=None))
        whole = replace(whole, deadline=None, progress=Progress(total=len(nodes)))
    draft.put(whole)
    return whole


def begin_unattended_repair(draft: Draft, node: Node, hold: Hold) -> Operation:
    repair = new(draft, Kind.REPAIR, Repair(reason=hold.reason), hold.actor, None)
    order = {**repair.order, "hold": hold.name}
    draft.put(repair := replace(repair, id=_new_id(), fingerprint=None, nodes=(node.name,), order=order))
    return repair


def begin_unattended_drain(
    draft: Draft, node: Node, hold: Hold, parent: str | None = None, options: DrainOptions | None = None
) -> Operation:
    """With its pool's options. There is nobody to ask for a flag, so it evicts what it may and blocks on the rest."""
    options = options or draft.cluster.rules.drain_options(node.verdict.pool)
    order = Drain(**options.model_dump(), hold=hold.name, reason=hold.reason)
    drain = new(draft, Kind.DRAIN, order, hold.actor, order.deadline, parent)
    draft.put(drain := replace(drain, id=_new_id(), fingerprint=None, nodes=(node.name,), steps_done=("survey",)))
    return drain


def end(draft: Draft, outcome: Operation) -> Operation:
    """Finish it as its state says; or, if it has work to undo first, keep that as how it will end."""
    undoes = outcome.stopping is Stopping.AFTER_UNDOING and outcome.ending is None
    if outcome.state is OperationState.SUCCEEDED or not undoes:
        return finish(draft, outcome)
    turning_back = replace(outcome, state=OperationState.RUNNING, ending=Ending(outcome.state, outcome.message))
    draft.put(turning_back)
    message = f"{outcome.kind} {outcome.id} is undoing its unfinished work: {outcome.message}"
    draft.record("operation.undoing", message, None, outcome.actor)
    return turning_back


def finish(draft: Draft, operation: Operation) -> Operation:
    operation = replace(operation, finished=draft.now)
    draft.put(operation)
    message = f"{operation.kind} {operation.id} {operation.state}: {operation.message}"
    node = operation.nodes[0] if len(operation.nodes) == 1 else None
    draft.record(f"operation.{operation.state}", message, node, operation.actor)
    if operation.leads and not operation.only_gathers:
        cancel(draft, f"its {operation.kind} has ended", lambda each: each.parent == operation.id)
    return operation


def cancel(draft: Draft, why: str, chosen: Callable[[Operation], bool]) -> None:
    for operation in list(draft.all_unfinished()):
        current = chosen(operation) and draft.unfinished(operation.id)  # it may have ended with its parent just now
        if current and current.stopping is not Stopping.NEVER and current.ending is None:
            end(draft, replace(current, state=OperationState.CANCELLED, message=why, waiting_for=()))


def cancel_for_hold(draft: Draft, nodes: Collection[str], hold: str, why: str, *, but: str | None = None) -> None:
    """What was being done under a hold ends with it."""

    def rests_on_hold(operation: Operation) -> bool:
        on_node = len(operation.nodes) == 1 and operation.nodes[0] in nodes
        return on_node and operation.kind in _UNDER_A_HOLD and operation.order["hold"] == hold and operation.id != but

    cancel(draft, why, rests_on_hold)


def _new_id() -> str:
    return secrets.token_hex(6)
