"""Taking clusters up and handing them over, where several controllers share them."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import Iterator
from typing import NoReturn

from nodeward_controller.model import sharing
from nodeward_controller.model.sharing import Member
from nodeward_controller.operations.estate import Estate
from nodeward_controller.store.database import StoreError
from nodeward_controller.store.roster import Roster

log = logging.getLogger(__name__)

_LOOK_EVERY = 0.1


class Leadership:
    def __init__(self, roster: Roster, estate: Estate) -> None:
        self.roster = roster
        self._estate = estate
        self._requests: Counter[str] = Counter()

    def leader(self, charge: str) -> Member | None:
        """None between two leaders, and while we cannot tell."""
        roster = self.roster
        if not roster.is_sure:
            return None
        if charge in self._estate.led:
            return roster.me
        leader = roster.roll.leader(charge)
        return None if leader and leader.id == roster.me.id else leader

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
            if self.roster.is_sure and self.roster.roll is not seen:
                seen = self.roster.roll
                with contextlib.suppress(StoreError):  # the next roll call tries again
                    await self._take_our_share()
            await asyncio.sleep(_LOOK_EVERY)

    async def _take_our_share(self) -> None:
        roster = self.roster
        for charge in sharing.to_take(roster.me, roster.roll, roster.held):
            await roster.take(charge)
        for charge in sorted(roster.held.keys() - self._estate.led):
            leading = f"the controller at {roster.me.url} leads it now, in epoch {roster.held[charge]}"
            for cluster in await self._estate.take_up(charge):
                cluster.record("cluster.leader", f"cluster {cluster.name}: {leading}")
        if spare := sharing.to_give_up(roster.held, roster.roll, roster.lookout.settled()):
            await self._hand_over(spare)

    async def _hand_over(self, charge: str) -> None:
        if self._requests[charge] or self._estate.is_busy(charge):  # there is no hurry, so nothing is cut short
            return
        log.info("handing %s over to a controller that has less to do, or more of its clusters", charge)
        await self._estate.lay_down(charge)
        await self.roster.release(charge)
