"""Keeping a cluster's node-hours."""

import asyncio
from typing import NoReturn

from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.model.usage import ORPHAN, Meter
from nodeward_controller.store.store import Store

_READ_EVERY = 1.0
_SAVE_EVERY = 60


class Metering:
    def __init__(self, cluster: Cluster, store: Store, saved: Meter | None) -> None:
        self._cluster = cluster
        self._store = store
        self._meter = saved or Meter(cluster.clock.now())

    def billable(self) -> dict[str, dict[str, int]]:
        """How many machines may exist now, by pool and status."""
        cluster = self._cluster
        counts: dict[str, dict[str, int]] = {
            pool: {status.value: number for status, number in tally.counts.items() if number}
            for pool, tally in cluster.pools.items()
        }
        for name, pool in cluster.intent.orphans.items():
            if name not in cluster.nodes:  # one that has joined is counted already
                of_pool = counts.setdefault(pool, {})
                of_pool[ORPHAN] = of_pool.get(ORPHAN, 0) + 1
        return counts

    def read(self) -> Meter:
        self._meter.advance(self._cluster.clock.now(), self.billable())
        return self._meter

    async def run(self) -> NoReturn:
        while True:
            self._store.note_meter(self._cluster.name, self.read())
            for _ in range(_SAVE_EVERY):
                await asyncio.sleep(_READ_EVERY)
                self.read()
