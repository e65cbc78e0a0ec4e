"""The controllers that share a PostgreSQL database, their leases, and the fence that keeps a deposed one out."""

import asyncio
import contextlib
import logging
import math
from collections.abc import AsyncIterator, Mapping
from dataclasses import replace
from typing import NoReturn

from sqlalchemy import delete, insert, select, text, update
from sqlalchemy.dialects import postgresql
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from nodeward_controller.clock import Clock
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.reasons import Code
from nodeward_controller.model.server.leases import BEAT_EVERY, TENURE, Lease, Member, Membership, PeerMonitor
from nodeward_controller.store.changes import checkpoint_statement, dump, load
from nodeward_controller.store.database import Deposed, StoreError, translated
from nodeward_controller.store.schema import controllers, leases

log = logging.getLogger(__name__)

_END_SESSIONS = text("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = :holder")


class Fence(Code):
    NOT_SURE_OF_LEAD = "this controller cannot be sure that it still leads: {error}"
    WRITE_CUT_SHORT = "this controller lost touch with the database in the middle of a write"


class LeaseStore:
    """Each statement commits by itself, so a controller that freezes holds no lock here."""

    def __init__(self, engine: AsyncEngine, clock: Clock, session: str, url: str) -> None:
        """`session` is the name of the engine's connections."""
        self.me = Member(session, url, frozenset())
        self.membership = Membership()
        self.peers = PeerMonitor()
        self.held: dict[str, int] = {}
        """The epoch of each of our leases."""
        self.problem = "this controller has not joined the others yet"
        """Why it was last not sure of its place."""
        self._engine = engine.execution_options(isolation_level="AUTOCOMMIT")
        self._clock = clock
        self._loop = asyncio.get_running_loop()
        self._sure_until = -math.inf
        self._writes: set[asyncio.Timeout] = set()

    @property
    def is_sure(self) -> bool:
        """Whether nobody can have taken our leases."""
        return self._loop.time() < self._sure_until

    @contextlib.asynccontextmanager
    async def as_member(self, charges: frozenset[str], adopted: Mapping[str, str | None]) -> AsyncIterator[None]:
        self.me = replace(self.me, charges=charges, adopted=adopted)
        async with self._connection("join the other controllers") as connection:
            await connection.execute(insert(controllers).values(id=self.me.id, beat=0, document=dump(self.me)))
            await self._beat(connection)
        try:
            yield
        finally:  # so that nobody has to wait before taking over
            self._sure_until = -math.inf
            with contextlib.suppress(StoreError, TimeoutError):
                async with asyncio.timeout(2), self._connection("leave") as connection:
                    await connection.execute(delete(controllers).filter_by(id=self.me.id))

    async def run(self) -> NoReturn:
        """Raises Deposed once the others have given us up."""
        while True:
            try:
                async with self._connection("reach the database") as connection:  # kept, so that no queue delays a beat
                    while True:
                        await asyncio.sleep(BEAT_EVERY)
                        async with asyncio.timeout(TENURE):  # a later answer would be of no use
                            await self._beat(connection)
                            await self._evict_overdue(connection)
            except Deposed:
                raise
            except StoreError as error:
                if str(error) != self.problem:
                    log.warning("%s", error)
                self.problem = str(error)
                await self._engine.dispose()  # what broke this connection has probably broken the idle ones
                await asyncio.sleep(BEAT_EVERY)

    async def take(self, charge: str) -> bool:
        """False if another member has it, or was quicker. Only one that has left or was evicted loses a lease."""
        if (leader := self.membership.leader(charge)) and leader.id != self.me.id:
            return False
        before = self.membership.leases.get(charge, Lease())
        after = {"holder": self.me.id, "epoch": before.epoch + 1}
        claim = postgresql.insert(leases).values(charge=charge, **after)
        claim = claim.on_conflict_do_update(index_elements=["charge"], set_=after, where=leases.c.epoch == before.epoch)
        async with self._connection(f"take over {charge}") as connection:
            if before.holder not in (None, self.me.id):  # it may have frozen in a transaction, with the lease locked
                await connection.execute(_END_SESSIONS, {"holder": before.holder})
            if taken := (await connection.execute(claim.returning(leases.c.epoch))).first():
                self.held[charge] = taken.epoch
        return bool(taken)

    async def release(self, charge: str) -> None:
        ours = update(leases).filter_by(charge=charge, epoch=self.held.pop(charge))
        async with self._connection(f"hand over {charge}") as connection:
            await connection.execute(ours.values(holder=None, epoch=leases.c.epoch + 1))

    async def fence(self, transaction: AsyncConnection) -> None:
        """Lock our leases until the transaction ends, so that it commits before anyone takes over, or not at all."""
        held = dict(self.held)
        rows = await transaction.execute(select(leases).filter_by(holder=self.me.id).with_for_update(read=True))
        epochs = {row.charge: row.epoch for row in rows}
        if lost := [charge for charge, epoch in held.items() if self.held.get(charge) == epoch != epochs.get(charge)]:
            raise Deposed(f"another controller has taken over {lost[0]}")

    @contextlib.asynccontextmanager
    async def while_sure(self) -> AsyncIterator[None]:
        """For a write outside the database. It is cut short, also on waking from a freeze, once our tenure ends."""
        if not self.is_sure:
            raise Refused(Fence.NOT_SURE_OF_LEAD(error=self.problem))
        try:
            async with asyncio.timeout_at(self._sure_until) as write:
                self._writes.add(write)
                try:
                    yield
                finally:
                    self._writes.remove(write)
        except TimeoutError:
            if not write.expired():
                raise
            raise Refused(Fence.WRITE_CUT_SHORT()) from None

    async def _beat(self, connection: AsyncConnection) -> None:
        sent_at = self._loop.time()
        self.me = me = replace(self.me, beat=self.me.beat + 1, clock=self._clock.now())
        beat = update(controllers).filter_by(id=me.id).values(beat=me.beat, document=dump(me))
        if not (await connection.execute(beat)).rowcount:
            raise Deposed("the other controllers have not heard from this one, and have taken over")
        self._sure_until, self.problem = sent_at + TENURE, "the database has not answered in time"
        for write in self._writes:
            if not write.expired():
                write.reschedule(self._sure_until)
        # Leases first: whoever holds one has joined before, and so cannot be missed.
        found = {row.charge: Lease(row.holder, row.epoch) for row in await connection.execute(select(leases))}
        members = {row.id: load(Member, row.document) for row in await connection.execute(select(controllers))}
        self.membership = Membership(members, found)
        self.peers.see(members, self._loop.time())
        self._clock.catch_up(max((member.clock for member in members.values()), default=0.0))
        await connection.execute(*checkpoint_statement(self._clock.checkpoint(), connection.dialect.name))

    async def _evict_overdue(self, connection: AsyncConnection) -> None:
        for member in (self.membership.members[name] for name in self.peers.overdue()):
            if (await connection.execute(delete(controllers).filter_by(id=member.id, beat=member.beat))).rowcount:
                log.warning("the controller at %s has gone quiet, and no longer leads anything", member.url)
                members = {name: other for name, other in self.membership.members.items() if other is not member}
                self.membership = replace(self.membership, members=members)

    @contextlib.asynccontextmanager
    async def _connection(self, doing: str) -> AsyncIterator[AsyncConnection]:
        with translated(doing):
            async with self._engine.connect() as connection:
                yield connection
