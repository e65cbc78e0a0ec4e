"""The `Idempotency-Key` header: a request that is sent again gets the operation that it began the first time."""

import hashlib
from collections.abc import Awaitable, Callable
from typing import TypeVar

from nodeward_common.api import resources
from nodeward_common.api.orders import Change
from nodeward_common.api.resources import Preview
from nodeward_controller.fleet.editor import Ticket
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.operations import Operation
from nodeward_controller.web import views
from nodeward_controller.web.routing import Call

AnyChange = TypeVar("AnyChange", bound=Change)


async def once(
    call: Call[AnyChange], submit: Callable[[Ticket | None], Awaitable[Operation | Preview]]
) -> resources.Operation | Preview:
    if not call.idempotency_key:
        return _view(await submit(None))
    # The key decides the operation's id, so the operation itself is the record of the key.
    asked = call.input.model_dump_json(exclude={"dry_run", "allow_deletion"})
    ticket = Ticket(_digest(call.actor, call.idempotency_key)[:16], _digest(call.url, asked))
    async with call.backend.keyed_requests:
        if (earlier := await call.backend.operation(ticket.operation_id)) is None:
            return _view(await submit(ticket))
    if earlier.fingerprint != ticket.fingerprint:
        raise Refused(f"this idempotency key began operation {earlier.id}, which was a different request")
    return Preview(kind=earlier.kind, nodes=[]) if call.input.dry_run else _view(earlier)


def _view(outcome: Operation | Preview) -> resources.Operation | Preview:
    return outcome if isinstance(outcome, Preview) else views.operation(outcome)


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()
