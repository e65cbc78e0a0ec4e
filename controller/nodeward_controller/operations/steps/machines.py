"""What the steps share that make and destroy machines."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_chain, wait_fixed

from nodeward_controller.model.clusters.machines import Machine
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.intent import Stage
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.reasons import Code, Reason
from nodeward_controller.operations.context import Context, Failed
from nodeward_controller.providers.base import ProviderError
from nodeward_controller.queues import in_batches, in_turns
from nodeward_controller.store.database import StoreError

Result = TypeVar("Result")

TRIES = 3
BETWEEN_TRIES = wait_chain(wait_fixed(1.0), wait_fixed(4.0))
LOOK_EVERY = 0.25


class ProviderCall(Code):
    PROVIDER_FAILED = "could not {doing} in {tries} tries: {error}"


async def machines_of(ctx: Context, *stages: Stage) -> list[Node]:
    """Those that the operation has in hand, at one of these stages."""
    owned = ((node, node.intent.owned) async for node in ctx.cluster.each_node())
    return [node async for node, ours in owned if ours and ours.operation == ctx.id and ours.stage in stages]


async def nodes_among(machines: Sequence[Machine]) -> set[str]:
    return {each.node async for batch in in_batches(machines) for each in batch}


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
    try:
        return await _with_tries(call)
    except ProviderError as error:
        raise Failed(ProviderCall.PROVIDER_FAILED(doing=doing, tries=TRIES, error=str(error))) from None


@retry(retry=retry_if_exception_type(ProviderError), wait=BETWEEN_TRIES, stop=stop_after_attempt(TRIES), reraise=True)
@retry(retry=retry_if_exception_type((Refused, StoreError)), wait=wait_fixed(1.0))
async def _with_tries(call: Callable[[], Awaitable[Result]]) -> Result:
    return await call()
