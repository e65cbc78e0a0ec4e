"""Turning a reply into JSON. A list that can be as long as a fleet is done in turns."""

import asyncio
from collections.abc import Callable

from pydantic import BaseModel
from pydantic_core import to_json

from nodeward_controller.bulk import free
from nodeward_controller.queues import in_batches

_LONG = 1000
_AT_ONCE = 100


async def as_json(reply: BaseModel, rewrite: Callable[[bytes], bytes]) -> bytes:
    """`rewrite` gets each piece: the reply without its long lists, and each batch of those. They are used up."""
    long = {name: items for name, items in reply if isinstance(items, list) and len(items) >= _LONG}
    rest = rewrite(reply.model_dump_json(exclude=set(long)).encode())
    if not long:
        return rest
    pieces = [rest[:-1]]
    for name, items in long.items():
        before = b"%s%s:[" % (b"" if pieces == [b"{"] else b",", to_json(name))
        async for batch in in_batches(items, _AT_ONCE):
            pieces += before, rewrite(to_json(batch))[1:-1]
            before = b","
        pieces.append(b"]")
    await free(*long.values())
    return await asyncio.to_thread(b"".join, [*pieces, b"}"])  # a long join lets other threads run
