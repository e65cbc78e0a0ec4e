"""What the steps share that make and destroy machines."""

import asyncio
import functools
import itertools
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from nodeward_controller.model.errors import Refused
from nodeward_controller.model.intent import Stage
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.reasons import Code, Reason
from nodeward_controller.operations.context import Context, Failed
from nodeward_controller.providers.base import ProviderError
from nodeward_controller.queues import retried
from nodeward_controller.store.database import StoreError
from nodeward_controller.turns import in_turns

Result = TypeVar("Result")

BETWEEN_TRIES = (1.0, 4.0)
TRIES = len(BETWEEN_TRIES) + 1
LOOK_EVERY = 0.25


class ProviderCall(Code):
    PROVIDER_FAILED = "could not {doing} in {tries} tries: {error}"


async def machines_of(ctx: Context, *stages: Stage) -> list[Node]:
    """Those that the operation has in hand, at one of these stages."""
    owned = ((node, node.intent.owned) async for node in ctx.cluster.each_node())
    return [node async for node, ours in owned if ours and ours.operation == ctx.id and ours.stage in stages]


async def settle(ctx: Context, nodes: Sequence[Node], patience: float = 5.0) -> list[Reason]:
    """Wait a little for the schedulers to show the nodes' holds, and return what is then still in the way."""
    deadline = ctx.clock.now() + patience
    while True:
        obstacles = [why async for node in in_turns(nodes) if node.listings for why in ctx.reconciler.obstacles(node)]
        if not obstacles or ctx.clock.now() >= deadline:
            return obstacles
        await asyncio.sleep(LOOK_EVERY)


async def call_provider(doing: str, call: Callable[[], Awaitable[Result]]) -> Result:
    """Only the provider's own failures count as tries. Trouble with our database is waited out."""
    one_try = functools.partial(retried, call, (Refused, StoreError), itertools.repeat(1.0))
    try:
        return await retried(one_try, (ProviderError,), BETWEEN_TRIES)
    except ProviderError as error:
        raise Failed(ProviderCall.PROVIDER_FAILED(doing=doing, tries=TRIES, error=str(error))) from None
