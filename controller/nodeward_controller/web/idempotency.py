"""The `Idempotency-Key` header: a request that is sent again gets the operation that it got the first time."""

import hashlib
from collections.abc import Awaitable, Callable
from typing import TypeVar

from nodeward_common.api import resources
from nodeward_common.api.orders import Change
from nodeward_common.api.resources import Preview
from nodeward_controller.manager.cluster_manager import IdempotencyKey
from nodeward_controller.model.errors import Invalid, Refused
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.reasons import Code
from nodeward_controller.web import views
from nodeward_controller.web.routing import Call

AnyChange = TypeVar("AnyChange", bound=Change)


class Idempotency(Code):
    KEY_REUSED = "this idempotency key began operation {operation}, which was a different request"


async def once(
    call: Call[AnyChange], submit: Callable[[IdempotencyKey | None], Awaitable[Operation | Preview]]
) -> resources.Operation | Preview:
    if not call.idempotency_key:
        return _view(await submit(None))
    asked = call.input.model_dump_json(exclude={"dry_run", "if_digest", "allow_deletion"})
    key = IdempotencyKey(_digest(call.actor, call.idempotency_key)[:16], _digest(call.url, asked))
    async with call.backend.keyed_requests:
        known = await call.backend.store.keyed_request(key.id)
        if known is None or (earlier := await call.backend.operation(known.operation)) is None:
            return _view(await submit(key))
    if not call.sees(earlier):  # an earlier token of this name reached further
        raise Invalid("this idempotency key has been used; choose another")
    if known.fingerprint != key.fingerprint:
        raise Refused(Idempotency.KEY_REUSED(operation=earlier.id))
    return Preview(kind=earlier.kind, nodes=[]) if call.input.dry_run else _view(earlier)


def _view(outcome: Operation | Preview) -> resources.Operation | Preview:
    return outcome if isinstance(outcome, Preview) else views.operation(outcome)


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()
