"""Beginning and ending operations, within the same draft as the holds that go with them."""

import secrets
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from pydantic import JsonValue

from nodeward_common.orders import Order
from nodeward_common.resources import OperationState, Progress
from nodeward_controller.fleet.editing import Draft
from nodeward_controller.model.nodes import Node
from nodeward_controller.model.operations import Operation

_NOT_STORED = {"nodes", "pool", "selector", "dry_run"}


def stored_form(order: Order) -> dict[str, JsonValue]:
    return order.model_dump(mode="json", exclude=_NOT_STORED)


def begin(
    draft: Draft, kind: str, nodes: Sequence[Node], order: Order, actor: str, deadline: float | None
) -> Operation:
    whole = Operation(
        id=_new_id(),
        kind=kind,
        cluster=draft.cluster.name,
        nodes=tuple(node.name for node in nodes),
        actor=actor,
        order=stored_form(order),
        accepted=draft.now,
        deadline=None if deadline is None else draft.now.clock + deadline,
    )
    if len(nodes) > 1:
        for node in nodes:
            draft.put(replace(whole, id=_new_id(), nodes=(node.name,), parent=whole.id))
        whole = replace(whole, deadline=None, progress=Progress(total=len(nodes)))
    draft.put(whole)
    return whole


def finish(draft: Draft, operation: Operation) -> Operation:
    operation = replace(operation, finished_at=draft.now.wall)
    draft.put(operation)
    message = f"{operation.kind} {operation.id} {operation.state}: {operation.message}"
    node = operation.nodes[0] if len(operation.nodes) == 1 else None
    draft.record(f"operation.{operation.state}", message, node, operation.actor)
    return operation


def cancel(draft: Draft, why: str, chosen: Callable[[Operation], bool]) -> None:
    for operation in list(draft.all_unfinished()):
        if chosen(operation):
            finish(draft, replace(operation, state=OperationState.CANCELLED, message=why, waiting_for=()))


def cancel_for_hold(draft: Draft, nodes: Collection[str], hold: str, why: str) -> None:
    """A hold's cordons and drains end with it."""

    def rests_on_hold(operation: Operation) -> bool:
        on_node = len(operation.nodes) == 1 and operation.nodes[0] in nodes
        return on_node and operation.kind in ("cordon", "drain") and operation.order["hold"] == hold

    cancel(draft, why, rests_on_hold)


def _new_id() -> str:
    return secrets.token_hex(6)
