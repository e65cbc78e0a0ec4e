"""A cluster's orphans by pool, so that a status or a bill needs no pass over them."""

from collections import defaultdict
from collections.abc import Mapping

from nodeward_controller.turns import in_turns


class Orphans:
    def __init__(self) -> None:
        self.by_pool: Mapping[str, set[str]] = {}
        self._indexed: Mapping[str, str] = {}

    async def follow(self, pool_of_each: Mapping[str, str]) -> None:
        """Call it with those of each intent that is stored."""
        if pool_of_each is not self._indexed:
            by_pool = defaultdict(set)
            async for name, pool in in_turns(pool_of_each.items()):
                by_pool[pool].add(name)
            self.by_pool, self._indexed = dict(by_pool), pool_of_each
