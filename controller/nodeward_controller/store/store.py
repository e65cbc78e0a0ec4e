"""Reading and writing what the controller keeps. One task writes, so that many changes share one sync to disk."""

import asyncio
import contextlib
import logging
import math
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple, NoReturn

from sqlalchemy import Row, Select, func, select
from sqlalchemy.ext.asyncio import AsyncEngine

from nodeward_common.api.resources import NodeStatus
from nodeward_common.text import one_line
from nodeward_controller.clock import Checkpoint, Clock
from nodeward_controller.model.history.events import AUDIT_KINDS, Event
from nodeward_controller.model.history.flaps import FlapFilter
from nodeward_controller.model.history.usage import SAMPLE_SECONDS, WHOLE_CLUSTER, Meter, Sample
from nodeward_controller.model.intent import ClusterIntent, NodeIntent
from nodeward_controller.model.nodes.snapshots import NodeSnapshot
from nodeward_controller.model.operations import KeyedRequest, Operation
from nodeward_controller.model.server.tokens import IssuedToken
from nodeward_controller.queues import in_turns, wait
from nodeward_controller.store import schema
from nodeward_controller.store.changes import Changes, checkpoint_statement, expired, load
from nodeward_controller.store.database import Deposed, StoreError, Unanswered, Unstorable, translated
from nodeward_controller.store.lease_store import LeaseStore

log = logging.getLogger(__name__)

_NOTES_EVERY = 0.5
_CHECKPOINT_EVERY = 60.0
_MAX_UNSAVED_EVENTS = 100_000
_EXPIRE_EVERY = 3600.0
_LAST_WRITE_WITHIN = 10.0
_PAGE = 1000


class _Pending(NamedTuple):
    changes: Changes
    stored: asyncio.Future[None] | None = None
    """A commit has somebody waiting, and notes have not."""


@dataclass(frozen=True, slots=True)
class SavedCluster:
    intent: ClusterIntent
    node_intents: dict[str, NodeIntent]
    sightings: dict[str, tuple[NodeSnapshot, bytes]]
    meter: Meter | None


@dataclass(frozen=True, slots=True)
class StoredLedger:
    """A provider's own document."""

    store: "Store"
    provider: str

    async def load(self) -> str | None:
        return await self.store.ledger(self.provider)

    async def save(self, document: str) -> None:
        await self.store.commit(Changes(ledgers={self.provider: document}))


class Store:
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
        self._writing_events = False
        self._commits: list[_Pending] = []
        self._urgent = asyncio.Event()
        self._stopped: StoreError | None = None

    async def commit(self, changes: Changes) -> None:
        """Return once all of it is on disk, or raise StoreError with none of it there."""
        if self._stopped:
            raise self._stopped
        stored = asyncio.get_running_loop().create_future()
        self._commits.append(_Pending(changes, stored))
        self._urgent.set()
        await stored

    @contextlib.asynccontextmanager
    async def alone(self, subject: str) -> AsyncIterator[None]:
        """Keep the other controllers from `subject`, between a read and the commit that rests on it."""
        if not self._lease_store:
            yield
            return
        with translated("reach the database"):
            connection = await self._engine.connect()
        try:
            with translated("reach the database"):
                await connection.execute(select(func.pg_advisory_xact_lock(func.hashtext(subject))))
            yield
        finally:
            with contextlib.suppress(StoreError), translated("unlock"):  # what was committed stands
                await connection.close()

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

    async def run(self) -> NoReturn:
        written_at = self._clock.now()
        writing: asyncio.Task[None] | None = None
        try:
            while True:
                await wait(self._urgent, _NOTES_EVERY)
                self._urgent.clear()
                self._notes.events += self._flaps.release(self._clock.now())
                if self._commits or self._notes or self.problem or self._clock.now() - written_at > _CHECKPOINT_EVERY:
                    writing = asyncio.create_task(self._write())
                    await asyncio.shield(writing)
                    written_at = self._clock.now()
        finally:
            await self._stop(writing)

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
                    self._notes.events += self._flaps.release(math.inf)
                    await self._write()
        finally:
            _settle(self._commits, self._stopped)

    async def expire_history(self, keep: float) -> NoReturn:
        """In small batches, so that no request waits long behind it."""
        while True:
            before = self._clock.wall().timestamp() - keep
            with contextlib.suppress(StoreError):
                for keys in expired(before).values():
                    while await self._rows(keys.limit(1)):
                        await self.commit(Changes(expired_before=before))
            await asyncio.sleep(_EXPIRE_EVERY)

    async def _write(self) -> None:
        notes, self._notes = self._notes, Changes()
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
        """In one transaction. What is stored is taken out of `left`."""
        await self._transact(changes := _merged(each.changes for each in left[:count]))
        if changes.events:
            self.look_for_events()
        _settle(left[:count], None)
        del left[:count]

    async def _write_around_the_unstorable(self, left: list[_Pending]) -> None:
        """In order, and in ever smaller parts until one stands alone. A note is then dropped, and a commit fails."""
        count = len(left)
        while left:
            try:
                await self._write_first(count, left)
                count = min(2 * count, len(left))
            except Unstorable as error:
                if count > 1:
                    count //= 2
                    continue
                refused = left.pop(0)
                log.error(
                    "%s: %s", "refused a change" if refused.stored else f"dropped {_name(refused.changes)}", error
                )
                _settle([refused], error)

    async def _transact(self, changes: Changes) -> None:
        dialect, committing = self._engine.dialect.name, False
        try:
            with translated("write to the database"):
                async with self._engine.begin() as connection:
                    if self._lease_store:  # whose beats keep the clock
                        await self._lease_store.fence(connection)
                    else:
                        await connection.execute(*checkpoint_statement(self._clock.checkpoint(), dialect))
                    for statement, rows in changes.statements(dialect):
                        await connection.execute(statement, rows)
                    committing = True
        except StoreError as error:
            if committing and self._lease_store:  # only its answer may have been lost
                raise Unanswered(f"{error}; it is not known whether the last change was stored") from None
            raise

    def look_for_events(self) -> None:
        """Wake whoever follows the feed."""
        self.events_stored.set()
        self.events_stored = asyncio.Event()

    async def resume_clock(self) -> None:
        for row in await self._rows(select(schema.clock)):
            self._clock.resume(load(Checkpoint, row.document))

    async def cluster(self, name: str) -> SavedCluster:
        own, intents, sightings, meters = [
            await self._rows(select(table).where(table.c.cluster == name))
            for table in (schema.cluster_intents, schema.node_intents, schema.sightings, schema.meters)
        ]
        return SavedCluster(
            intent=load(ClusterIntent, own[0].document) if own else ClusterIntent(),
            node_intents={row.node: load(NodeIntent, row.document) for row in intents},
            sightings={row.node: (load(NodeSnapshot, row.document), row.report) async for row in in_turns(sightings)},
            meter=load(Meter, meters[0].document) if meters else None,
        )

    async def cluster_intents(self) -> dict[str, ClusterIntent]:
        rows = await self._rows(select(schema.cluster_intents))
        return {row.cluster: load(ClusterIntent, row.document) for row in rows}

    async def ledger(self, provider: str) -> str | None:
        rows = await self._rows(select(schema.ledgers).filter_by(provider=provider))
        return rows[0].document if rows else None

    async def operations_under_way(self, cluster: str) -> list[Operation]:
        """Unfinished operations, and all their children."""
        columns = schema.operations.c
        unfinished = select(columns.id).where(~columns.finished, columns.cluster == cluster)
        query = select(columns.document).where(columns.id.in_(unfinished) | columns.parent.in_(unfinished))
        return [load(Operation, row.document) for row in await self._rows(query.order_by(columns.number))]

    async def operation(self, operation_id: str) -> Operation | None:
        rows = await self._rows(select(schema.operations).where(schema.operations.c.id == operation_id))
        return load(Operation, rows[0].document) if rows else None

    async def keyed_request(self, key: str) -> KeyedRequest | None:
        rows = await self._rows(select(schema.keyed_requests).filter_by(id=key))
        return KeyedRequest(rows[0].operation, rows[0].fingerprint) if rows else None

    async def operations(self, *, before: int | None, limit: int, **equal: object) -> list[tuple[int, Operation]]:
        """Newest first, each with its number. A filter that is None matches an empty column."""
        query = _newest(select(schema.operations).filter_by(**equal), before, limit)
        return [(row.number, load(Operation, row.document)) for row in await self._rows(query)]

    async def events(
        self,
        *,
        before: int | None,
        limit: int,
        since: datetime | None = None,
        until: datetime | None = None,
        **equal: object,
    ) -> list[tuple[int, Event]]:
        """Newest first, each with its number. `since` is included and `until` is not."""
        await self._save_noted_events()
        query = _between(_matching(None, equal), since, until)
        return await self._numbered_events(_newest(query, before, limit))

    async def events_after(
        self, after: int, limit: int, kinds: Collection[str] | None = None, **equal: object
    ) -> list[tuple[int, Event]]:
        """Oldest first, each with its number. `events_stored` says when to ask again."""
        return await self._numbered_events(_oldest(_matching(kinds, equal), after, limit))

    async def events_since(
        self, cluster: str, since: datetime, kinds: Collection[str] | None = None
    ) -> AsyncIterator[Event]:
        """Oldest first, read a page at a time."""
        await self._save_noted_events()
        query, after = _between(_matching(kinds, {"cluster": cluster}), since, None), 0
        while page := await self._numbered_events(_oldest(query, after, _PAGE)):
            for _, event in page:
                yield event
            after = page[-1][0]

    async def last_event_number(self, cluster: str) -> int:
        """Only within a cluster, which has one writer, do events arrive in the order of their numbers."""
        return (await self._rows(select(func.max(schema.events.c.number)).filter_by(cluster=cluster)))[0][0] or 0

    async def latest_event_times(
        self, cluster: str, nodes: Collection[str], kinds: Collection[str]
    ) -> dict[tuple[str, str], datetime]:
        """By node and kind."""
        columns, names, times = schema.events.c, list(nodes), {}
        query = select(columns.node, columns.kind, func.max(columns.time).label("latest")).group_by(
            columns.node, columns.kind
        )
        query = query.where(columns.cluster == cluster, columns.kind.in_(kinds))
        for start in range(0, len(names), _PAGE):
            for row in await self._rows(query.where(columns.node.in_(names[start : start + _PAGE]))):
                times[row.node, row.kind] = datetime.fromtimestamp(row.latest, UTC)
        return times

    async def samples(self, cluster: str, since: datetime, step: int, pool: str | None = None) -> list[Sample]:
        """Oldest first, summed over steps of so many seconds. With no `pool`, for each pool but not WHOLE_CLUSTER."""
        columns = schema.samples.c
        start = (columns.time - columns.time % step).label("start")
        sums = (func.sum(columns[name]).label(name) for name in ("seconds", *(status.value for status in NodeStatus)))
        query = select(columns.pool, start, *sums).where(
            columns.cluster == cluster,
            columns.pool != WHOLE_CLUSTER if pool is None else columns.pool == pool,
            columns.time > int(since.timestamp()) - SAMPLE_SECONDS,
        )
        return [
            Sample(row.pool, row.start, row.seconds, {status: getattr(row, status) for status in NodeStatus})
            for row in await self._rows(query.group_by(columns.pool, "start").order_by("start", columns.pool))
        ]

    async def tokens(self) -> list[IssuedToken]:
        return [load(IssuedToken, row.document) for row in await self._rows(select(schema.tokens))]

    async def _save_noted_events(self) -> None:
        if self._notes.events or self._writing_events:  # a commit ends after the write that is under way
            with contextlib.suppress(StoreError):  # what is on a full disk can still be read
                await self.commit(Changes())

    async def _numbered_events(self, query: Select[Any]) -> list[tuple[int, Event]]:
        return [(row.number, load(Event, row.document)) for row in await self._rows(query)]

    async def _rows(self, query: Select[Any]) -> Sequence[Row[Any]]:
        with translated("read the database"):
            async with self._engine.connect() as connection:
                return (await connection.execute(query)).all()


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


def _settle(pending: Sequence[_Pending], failure: StoreError | None) -> None:
    for _, stored in pending:
        if not stored or stored.cancelled():
            continue
        if failure:
            stored.set_exception(failure)
        else:
            stored.set_result(None)


def _newest(query: Select[Any], before: int | None, limit: int) -> Select[Any]:
    number = query.selected_columns.number
    return (query if before is None else query.where(number < before)).order_by(number.desc()).limit(limit)


def _oldest(query: Select[Any], after: int, limit: int) -> Select[Any]:
    number = query.selected_columns.number
    return query.where(number > after).order_by(number).limit(limit)


def _between(query: Select[Any], since: datetime | None, until: datetime | None) -> Select[Any]:
    time = query.selected_columns.time
    query = query.where(time >= since.timestamp()) if since else query
    return query.where(time < until.timestamp()) if until else query


def _matching(kinds: Collection[str] | None, equal: Mapping[str, object]) -> Select[Any]:
    query, kind = select(schema.events).filter_by(**equal), schema.events.c.kind
    if kinds is not None:
        return query.where(kind.in_(kinds))
    return query if "kind" in equal else query.where(kind.not_in(AUDIT_KINDS))
