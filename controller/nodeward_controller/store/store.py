"""Reading and writing what the controller keeps. One task writes, so that many changes share one sync to disk."""

import asyncio
import contextlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from sqlalchemy import Row, Select, select
from sqlalchemy.ext.asyncio import AsyncEngine

from nodeward_controller.clock import Checkpoint, Clock
from nodeward_controller.model.events import Event
from nodeward_controller.model.intent import ClusterIntent, NodeIntent
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.sightings import Sighting
from nodeward_controller.model.usage import Meter
from nodeward_controller.store import schema
from nodeward_controller.store.changes import Changes, checkpoint_statement, load
from nodeward_controller.store.database import StoreError, translated
from nodeward_controller.waiting import wait

log = logging.getLogger(__name__)

_NOTES_EVERY = 0.5
_CHECKPOINT_EVERY = 60.0
_MAX_UNSAVED_EVENTS = 100_000


@dataclass(frozen=True, slots=True)
class SavedCluster:
    intent: ClusterIntent
    node_intents: dict[str, NodeIntent]
    sightings: dict[str, tuple[Sighting, bytes]]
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
    def __init__(self, engine: AsyncEngine, clock: Clock) -> None:
        self.problem: str | None = None
        """Why the last write failed, if it did."""
        self._engine = engine
        self._clock = clock
        self._notes = Changes()
        self._commits: list[tuple[Changes, asyncio.Future[None]]] = []
        self._urgent = asyncio.Event()

    async def commit(self, changes: Changes) -> None:
        """Return once all of it is on disk, or raise StoreError with none of it there."""
        stored = asyncio.get_running_loop().create_future()
        self._commits.append((changes, stored))
        self._urgent.set()
        await stored

    def note_event(self, event: Event) -> None:
        """Store it soon. Notes are for what was observed, which nothing has to wait for."""
        if len(self._notes.events) < _MAX_UNSAVED_EVENTS:
            self._notes.events.append(event)

    def note_sighting(self, cluster: str, node: str, sighting: Sighting, report: bytes) -> None:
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
                if self._commits or self._notes or self.problem or self._clock.now() - written_at > _CHECKPOINT_EVERY:
                    writing = asyncio.create_task(self._write())
                    await asyncio.shield(writing)
                    written_at = self._clock.now()
        finally:
            if writing:
                await writing
            await self._write()

    async def _write(self) -> None:
        notes, self._notes = self._notes, Changes()
        commits, self._commits = self._commits, []
        everything, failure = Changes(), None
        for changes in (notes, *(changes for changes, _ in commits)):
            everything.add(changes)
        try:
            with translated("write to the database"):
                async with self._engine.begin() as connection:
                    for statement, rows in everything.statements():
                        await connection.execute(statement, rows)
                    await connection.execute(*checkpoint_statement(self._clock.checkpoint()))
        except StoreError as error:
            failure = error
            notes.add(self._notes)
            self._notes = notes
            del self._notes.events[_MAX_UNSAVED_EVENTS:]
            if str(error) != self.problem:
                log.error("%s", error)
        self.problem = str(failure) if failure else None
        for _, stored in commits:
            if stored.cancelled():
                continue
            if failure:
                stored.set_exception(failure)
            else:
                stored.set_result(None)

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
            sightings={row.node: (load(Sighting, row.document), row.report) for row in sightings},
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

    async def operations(self, *, before: int | None, limit: int, **equal: object) -> list[tuple[int, Operation]]:
        """Newest first, each with its number. A filter that is None matches an empty column."""
        query = _newest(select(schema.operations).filter_by(**equal), before, limit)
        return [(row.number, load(Operation, row.document)) for row in await self._rows(query)]

    async def events(self, *, before: int | None, limit: int, **equal: object) -> list[tuple[int, Event]]:
        """Newest first, each with its number."""
        if self._notes.events:
            with contextlib.suppress(StoreError):  # what is on a full disk can still be read
                await self.commit(Changes())
        query = _newest(select(schema.events).filter_by(**equal), before, limit)
        return [(row.number, load(Event, row.document)) for row in await self._rows(query)]

    async def _rows(self, query: Select[Any]) -> Sequence[Row[Any]]:
        with translated("read the database"):
            async with self._engine.connect() as connection:
                return (await connection.execute(query)).all()


def _newest(query: Select[Any], before: int | None, limit: int) -> Select[Any]:
    number = query.selected_columns.number
    return (query if before is None else query.where(number < before)).order_by(number.desc()).limit(limit)
