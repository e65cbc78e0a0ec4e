"""Turning a reply into JSON. A list or a map that can be as long as a fleet is done in turns."""

import asyncio
from collections.abc import Callable

from pydantic import BaseModel
from pydantic_core import to_json

from nodeward_controller.bulk import free
from nodeward_controller.turns import in_batches

_LONG = 1000
_AT_ONCE = 100


async def as_json(reply: BaseModel, rewrite: Callable[[bytes], bytes]) -> bytes:
    """`rewrite` gets each piece: the reply without its long lists and maps, and each batch of them.

    Those are used up.
    """
    long = {name: items for name, items in reply if isinstance(items, list | dict) and len(items) >= _LONG}
    rest = rewrite(reply.model_dump_json(exclude=set(long)).encode())
    if not long:
        return rest
    pieces = [rest[:-1]]
    for name, items in long.items():
        key, brackets = b"%s:" % to_json(name), b"[]" if isinstance(items, list) else b"{}"
        before = (b"" if pieces == [b"{"] else b",") + key + brackets[:1]
        async for batch in in_batches(items if isinstance(items, list) else list(items), _AT_ONCE):
            some = batch if isinstance(items, list) else {each: items[each] for each in batch}
            pieces += before, rewrite(to_json({name: some}))[len(key) + 2 : -2]
            before = b","
        pieces.append(brackets[1:])
    await free(*long.values())
    return await asyncio.to_thread(b"".join, [*pieces, b"}"])  # a long join lets other threads run
