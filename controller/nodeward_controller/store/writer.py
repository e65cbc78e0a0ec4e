"""Writing to the database. One task does it, so that many changes share one sync to disk."""

import asyncio
import contextlib
import copy
import logging
import math
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

from sqlalchemy import Executable, Insert, func, select
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from nodeward_common.text import one_line
from nodeward_controller.clock import Clock
from nodeward_controller.model.history.events import Event
from nodeward_controller.model.history.flaps import FlapFilter
from nodeward_controller.model.history.usage import Meter
from nodeward_controller.model.nodes.snapshots import NodeSnapshot
from nodeward_controller.queues import wait
from nodeward_controller.store import sqlite_rows
from nodeward_controller.store.changes import Changes, checkpoint_statement
from nodeward_controller.store.database import (
    Deposed,
    Preempted,
    StoreError,
    Unanswered,
    Unstorable,
    connected,
    translated,
)
from nodeward_controller.store.lease_store import LeaseStore
from nodeward_controller.turns import in_turns

log = logging.getLogger(__name__)

_NOTES_EVERY = 0.5
_CHECKPOINT_EVERY = 60.0
_MAX_UNSAVED_EVENTS = 100_000
_BEHIND_FROM = 2000
_WAIT_FOR_ROOM = 1.0
_LAST_WRITE_WITHIN = 10.0


class _Pending(NamedTuple):
    changes: Changes
    stored: asyncio.Future[None] | None = None
    """A commit has somebody waiting, and notes have not."""
    preemptible: bool = False


class Writer:
    def __init__(self, engine: AsyncEngine, clock: Clock, lease_store: LeaseStore | None = None) -> None:
        """With a `lease_store`, other controllers write to the same database."""
        self.problem: str | None = None
        """Why the last write failed, if it did."""
        self.events_stored = asyncio.Event()
        """Set, and replaced by a new one, by the next write of events. Take it before reading, and wait on it after."""
        self._engine = engine
        self._clock = clock
        self._lease_store = lease_store
        self._flaps = FlapFilter()
        self._notes = Changes()
        self._notes_taken = asyncio.Event()
        self._writing_events = False
        self._commits: list[_Pending] = []
        self._due = asyncio.Event()
        self._preemptors = 0
        self._stopped: StoreError | None = None

    async def commit(self, changes: Changes, *, preemptible: bool = False) -> None:
        """Return once all of it is on disk, or raise StoreError or Preempted with none of it there."""
        if self._stopped:
            raise self._stopped
        stored = asyncio.get_running_loop().create_future()
        self._commits.append(_Pending(changes, stored, preemptible))
        self._due.set()
        try:
            await stored
        finally:
            del stored  # or it would form a cycle with its error's traceback, and keep the changes in memory

    @contextlib.contextmanager
    def preempting(self) -> Iterator[None]:
        """Meanwhile, preemptible commits are rolled back, whichever cluster they are for."""
        self._preemptors += 1
        try:
            yield
        finally:
            self._preemptors -= 1

    @contextlib.asynccontextmanager
    async def alone(self, subject: str) -> AsyncIterator[None]:
        """Keep the other controllers from `subject`, between a read and the commit that rests on it."""
        if not self._lease_store:
            yield
            return
        async with contextlib.AsyncExitStack() as stack:
            with translated("reach the database"):
                connection = await stack.enter_async_context(connected(self._engine))
                await connection.execute(select(func.pg_advisory_xact_lock(func.hashtext(subject))))
            yield

    def note_event(self, event: Event) -> bool:
        """Store it soon, and return True, unless its node is flapping. Nothing has to wait for what was observed."""
        admitted = self._flaps.admits(event, self._clock.now())
        if admitted and len(self._notes.events) < _MAX_UNSAVED_EVENTS:
            self._notes.events.append(event)
        return admitted

    def note_snapshot(self, cluster: str, node: str, sighting: NodeSnapshot, report: bytes) -> None:
        self._notes.sightings[cluster, node] = (sighting, report)

    def note_meter(self, cluster: str, meter: Meter) -> None:
        self._notes.meters[cluster] = meter

    async def wait_for_room(self) -> None:
        """For whoever causes many notes, as a commit waits for those before it. A hung database only slows them."""
        if len(self._notes.sightings) + len(self._notes.events) >= _BEHIND_FROM and not self.problem:
            self._notes_taken.clear()
            self._due.set()
            await wait(self._notes_taken, _WAIT_FOR_ROOM)

    async def run(self) -> NoReturn:
        written_at = self._clock.now()
        writing: asyncio.Task[None] | None = None
        try:
            while True:
                await wait(self._due, _NOTES_EVERY)
                self._due.clear()
                await self._note_flurries(self._clock.now())
                if self._commits or self._notes or self.problem or self._clock.now() - written_at > _CHECKPOINT_EVERY:
                    writing = asyncio.create_task(self._write())
                    await asyncio.shield(writing)
                    written_at = self._clock.now()
        finally:
            await self._stop(writing)

    async def _note_flurries(self, now: float) -> None:
        async for events in in_turns(self._flaps.release(now)):
            self._notes.events += events

    async def _stop(self, writing: asyncio.Task[None] | None) -> None:
        """Store what is left, unless that would mean waiting for a database that is gone."""
        self._stopped = StoreError("this controller is stopping")
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(
                    0 if self._lease_store and not self._lease_store.is_sure else _LAST_WRITE_WITHIN
                ):
                    if writing:
                        await writing
                    await self._note_flurries(math.inf)
                    await self._write()
        finally:
            _settle(self._commits, self._stopped)

    async def _write(self) -> None:
        notes, self._notes = self._notes, Changes()
        self._notes_taken.set()
        commits, self._commits = self._commits, []
        left, failure = [_Pending(notes), *commits], None
        self._writing_events = bool(notes.events)
        try:
            try:
                await self._write_first(len(left), left)
            except Unstorable:
                await self._transact(Changes())  # no row is to blame if this fails too
                left[:1] = map(_Pending, _one_by_one(notes))
                await self._write_around_the_unstorable(left)
        except asyncio.CancelledError:
            _settle(left, Unanswered("this controller is stopping; it is not known whether the change was stored"))
            raise
        except StoreError as error:
            failure = error
            self._notes = _merged([*(each.changes for each in left if not each.stored), self._notes])
            del self._notes.events[_MAX_UNSAVED_EVENTS:]
            if str(error) != self.problem:
                log.error("%s", error)
        finally:
            self._writing_events = False
        self.problem = str(failure) if failure else None
        _settle(left, failure)
        if isinstance(failure, Deposed):
            raise failure

    async def _write_first(self, count: int, left: list[_Pending]) -> None:
        """In one transaction. What is stored or preempted is taken out of `left`."""
        changes = _merged(each.changes for each in left[:count])
        large = [each for each in left[:count] if each.preemptible]
        try:
            await self._transact(changes, preemptible=bool(large))
        except Preempted as error:
            _settle(large, error)
            left[:count] = [each for each in left[:count] if not each.preemptible]
            return await self._write_first(count - len(large), left)
        if changes.events:
            self.look_for_events()
        _settle(left[:count], None)
        del left[:count]
        return None

    async def _write_around_the_unstorable(self, left: list[_Pending]) -> None:
        """In order, and in ever smaller parts until one stands alone. A note is then dropped, and a commit fails."""
        count = len(left)
        while left:
            try:
                await self._write_first(count, left)
                count = min(2 * count, len(left))
            except Unstorable as error:
                if (count := min(count, len(left))) > 1:
                    count //= 2
                    continue
                refused = left.pop(0)
                log.error(
                    "%s: %s", "refused a change" if refused.stored else f"dropped {_name(refused.changes)}", error
                )
                _settle([refused], error)

    async def _transact(self, changes: Changes, *, preemptible: bool = False) -> None:
        dialect, committing = self._engine.dialect.name, False
        try:
            with translated("write to the database"):
                async with connected(self._engine) as connection:
                    if self._lease_store:  # whose renewals keep the clock
                        await self._lease_store.fence(connection)
                    else:
                        await connection.execute(*checkpoint_statement(self._clock.checkpoint(), dialect))
                    for statement in changes.statements(dialect):
                        if preemptible and self._preemptors:
                            raise Preempted
                        await (_execute(connection, *statement) if statement else asyncio.sleep(0))
                    committing = True
                    await connection.commit()
        except StoreError as error:
            if committing and self._lease_store:  # only its answer may have been lost
                raise Unanswered(f"{error}; it is not known whether the last change was stored") from None
            raise

    def look_for_events(self) -> None:
        """Wake whoever follows the feed."""
        self.events_stored.set()
        self.events_stored = asyncio.Event()

    async def _save_noted_events(self) -> None:
        if self._notes.events or self._writing_events:  # a commit ends after the write that is under way
            with contextlib.suppress(StoreError):  # what is on a full disk can still be read
                await self.commit(Changes())


async def _execute(connection: AsyncConnection, statement: Executable, rows: list[dict[str, Any]]) -> None:
    if connection.dialect.name == "sqlite" and isinstance(statement, Insert) and statement.select is None:
        for sql, parameters in sqlite_rows.statements(statement, rows):
            await connection.exec_driver_sql(sql, parameters)
    else:
        await connection.execute(statement, rows)


def _merged(parts: Iterable[Changes]) -> Changes:
    whole = Changes()
    for part in parts:
        whole.add(part)
    return whole


def _one_by_one(notes: Changes) -> Iterator[Changes]:
    yield from (Changes(events=[event]) for event in notes.events)
    yield from (Changes(sightings={key: each}) for key, each in notes.sightings.items())
    yield from (Changes(meters={key: each}) for key, each in notes.meters.items())


def _name(note: Changes) -> str:
    names = (
        *(f'the event "{event.message}"' for event in note.events),
        *(f"the snapshot of {node} in {cluster}" for cluster, node in note.sightings),
        *(f"the meter of {cluster}" for cluster in note.meters),
    )
    return one_line(names[0], 500)


def _settle(pending: Sequence[_Pending], failure: Exception | None) -> None:
    for _, stored, _ in pending:
        if not stored or stored.cancelled():
            continue
        if failure:
            stored.set_exception(copy.copy(failure))  # without its traceback, whose frames hold this future
        else:
            stored.set_result(None)
