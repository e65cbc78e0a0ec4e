"""What the life-cycle steps have to work with."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.editor import Editor
from nodeward_controller.fleet.gate import Gate
from nodeward_controller.fleet.provider import PROVIDER_ERRORS, ProviderClient
from nodeward_controller.fleet.reconciler import Reconciler
from nodeward_controller.model.intent import Stage
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.operations.engine import Failed, Run
from nodeward_controller.providers.base import ProviderError

Result = TypeVar("Result")

RETRY_DELAYS = (1.0, 4.0)
TRIES = len(RETRY_DELAYS) + 1
LOOK_EVERY = 0.25


@dataclass(frozen=True, slots=True)
class Tools:
    cluster: Cluster
    editor: Editor
    gate: Gate
    reconciler: Reconciler
    supply: ProviderClient

    def machines_of(self, run: Run, *stages: Stage) -> list[Node]:
        """Those that the operation has in hand, at one of these stages."""
        claims = ((node, node.intent.owned) for node in self.cluster.nodes.values())
        return [node for node, ours in claims if ours and ours.operation == run.id and ours.stage in stages]

    async def settle(self, nodes: Sequence[Node], patience: float = 5.0) -> list[str]:
        """Wait a little for the schedulers to show the nodes' holds, and return what is then still in the way."""
        deadline = self.cluster.clock.now() + patience
        while True:
            obstacles = [why for node in nodes if node.listings for why in self.reconciler.obstacles(node)]
            if not obstacles or self.cluster.clock.now() >= deadline:
                return obstacles
            await asyncio.sleep(LOOK_EVERY)


async def thrice(doing: str, call: Callable[[], Awaitable[Result]]) -> Result:
    """Only the provider's own failures count. Trouble with our database is waited out."""
    delays = iter(RETRY_DELAYS)
    while True:
        try:
            return await call()
        except ProviderError as error:
            if (delay := next(delays, None)) is None:
                raise Failed(f"could not {doing} in {TRIES} tries: {error}") from None
        except PROVIDER_ERRORS:
            delay = RETRY_DELAYS[0]
        await asyncio.sleep(delay)
