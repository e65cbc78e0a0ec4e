"""Taking clusters up and handing them over, where several controllers share them."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import Iterator
from typing import NoReturn

from nodeward_controller.manager.cluster_registry import ClusterRegistry
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.server import leases
from nodeward_controller.model.server.leases import Member
from nodeward_controller.store.database import StoreError
from nodeward_controller.store.lease_store import LeaseStore

log = logging.getLogger(__name__)

_LOOK_EVERY = 0.1


class Leadership:
    def __init__(self, lease_store: LeaseStore, registry: ClusterRegistry) -> None:
        self.lease_store = lease_store
        self._registry = registry
        self._requests: Counter[str] = Counter()

    def leader(self, charge: str) -> Member | None:
        """None between two leaders, and while we cannot tell."""
        lease_store = self.lease_store
        if not lease_store.is_sure:
            return None
        if charge in self._registry.led:
            return lease_store.me
        leader = lease_store.membership.leader(charge)
        return None if leader and leader.id == lease_store.me.id else leader

    @contextlib.contextmanager
    def answering(self, charge: str) -> Iterator[None]:
        """No hand-over meanwhile, which could refuse a change that is already on its way to the database."""
        self._requests[charge] += 1
        try:
            yield
        finally:
            self._requests[charge] -= 1

    async def run(self) -> NoReturn:
        seen = None
        while True:
            if self.lease_store.is_sure and self.lease_store.membership is not seen:
                seen = self.lease_store.membership
                with contextlib.suppress(StoreError):  # the next roll call tries again
                    await self._take_our_share()
            await asyncio.sleep(_LOOK_EVERY)

    async def _take_our_share(self) -> None:
        lease_store = self.lease_store
        for charge in leases.to_take(lease_store.me, lease_store.membership, lease_store.held):
            await lease_store.take(charge)
        for charge in sorted(lease_store.held.keys() - self._registry.led):
            epoch = lease_store.held[charge]
            for cluster in await self._registry.take_up(charge):
                cluster.record(EventKind.CLUSTER_LEADER(cluster=cluster.name, url=lease_store.me.url, epoch=epoch))
        if spare := leases.to_give_up(lease_store.held, lease_store.membership, lease_store.peers.settled()):
            await self._hand_over(spare)

    async def _hand_over(self, charge: str) -> None:
        if self._requests[charge] or self._registry.is_busy(charge):  # there is no hurry, so nothing is cut short
            return
        log.info("handing %s over to a controller that has less to do, or more of its clusters", charge)
        await self._registry.lay_down(charge)
        await self.lease_store.release(charge)
