"""What the controller keeps: the queries on it, and its expiry. `Writer` stores it."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NoReturn, TypeVar

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.ext.asyncio import AsyncEngine

from nodeward_common.api.certificates import Certificate, Revocation
from nodeward_controller.clock import Clock
from nodeward_controller.model.history.events import Event
from nodeward_controller.model.history.usage import Meter, Sample
from nodeward_controller.model.incidents.incident import Incident
from nodeward_controller.model.intent import ClusterIntent, NodeIntent
from nodeward_controller.model.nodes.snapshots import NodeSnapshot
from nodeward_controller.model.operations import KeyedRequest, Operation
from nodeward_controller.model.server.tokens import IssuedToken
from nodeward_controller.store import history_queries, rows, schema
from nodeward_controller.store.changes import Changes, expired
from nodeward_controller.store.database import StoreError
from nodeward_controller.store.incident_store import IncidentStore
from nodeward_controller.store.lease_store import LeaseStore
from nodeward_controller.store.reader import Reader
from nodeward_controller.store.test_results import TestResults
from nodeward_controller.store.writer import Writer

EXPIRE_EVERY = 3600.0
_PAGE = 1000

Item = TypeVar("Item")


@dataclass(frozen=True, slots=True)
class SavedCluster:
    intent: ClusterIntent
    node_intents: dict[str, NodeIntent]
    sightings: dict[str, tuple[NodeSnapshot, bytes]]
    meter: Meter | None
    open_incidents: Sequence[Incident] = ()
    last_incident: int = 0


@dataclass(frozen=True, slots=True)
class StoredLedger:
    """A document that a provider or a webhook keeps for itself."""

    store: "Store"
    name: str

    async def load(self) -> str | None:
        return await self.store.ledger(self.name)

    async def save(self, document: str) -> None:
        await self.store.commit(Changes(ledgers={self.name: document}))


class Store(Writer):
    def __init__(self, engine: AsyncEngine, clock: Clock, lease_store: LeaseStore | None = None) -> None:
        super().__init__(engine, clock, lease_store)
        self._reader = Reader(engine)
        self.incidents = IncidentStore(self._reader)

    async def expire_history(self, keep: float) -> NoReturn:
        while True:
            with contextlib.suppress(StoreError):
                await self.expire(keep)
            await asyncio.sleep(EXPIRE_EVERY)

    async def expire(self, keep: float) -> None:
        """In small batches, so that no request waits long behind it."""
        before = self._clock.wall().timestamp() - keep
        for keys in expired(before).values():
            while await self._reader.search(keys.limit(1), tuple):
                await self.commit(Changes(expired_before=before))

    async def check(self) -> None:
        """Raises StoreError unless it takes a write, and gives the newest history and whatever it last failed to."""
        await self.commit(Changes())
        await self._reader.retry_failed()
        for table in (schema.events, schema.operations):
            await self._reader.look_up(history_queries.page(select(table), _PAGE, newest_first=True), tuple)

    async def resume_clock(self) -> None:
        if checkpoint := _only(await self._reader.look_up(select(schema.clock), rows.checkpoint)):
            self._clock.resume(checkpoint)

    async def cluster(self, name: str) -> SavedCluster:
        """Without the sightings of retired nodes about which nothing was ever decided."""
        look_up, seen, decided = self._reader.look_up, schema.sightings.c, schema.node_intents.c
        own = await look_up(select(schema.cluster_intents).filter_by(cluster=name), rows.cluster_intent)
        meters = await look_up(select(schema.meters).filter_by(cluster=name), rows.meter)
        needed = seen.retired_at.is_(None) | seen.node.in_(select(decided.node).where(decided.cluster == name))
        open_incidents, last_incident = await self.incidents.resume(name)
        return SavedCluster(
            intent=dict(own).get(name, ClusterIntent()),
            node_intents=dict(await look_up(select(schema.node_intents).filter_by(cluster=name), rows.node_intent)),
            sightings=await self._sightings(name, needed),
            meter=meters[0] if meters else None,
            open_incidents=open_incidents,
            last_incident=last_incident,
        )

    async def sightings(self, cluster: str, nodes: Collection[str]) -> dict[str, tuple[NodeSnapshot, bytes]]:
        return await self._sightings(cluster, schema.sightings.c.node.in_(nodes))

    async def _sightings(self, cluster: str, chosen: ColumnElement[bool]) -> dict[str, tuple[NodeSnapshot, bytes]]:
        query = select(schema.sightings).filter_by(cluster=cluster).where(chosen)
        return dict(filter(None, await self._reader.look_up(query, rows.sighting)))

    async def retired_nodes(self, cluster: str, before: float = math.inf) -> AsyncIterator[list[str]]:
        """The names of those that were retired before a time, a page at a time."""
        columns, after = schema.sightings.c, ""
        # `+ 0` keeps to the order of the primary key, so that no page sorts them all.
        query = select(columns.node).where(columns.cluster == cluster, columns.retired_at + 0 < before)
        query = query.order_by(columns.node).limit(_PAGE)
        while page := await self._reader.scan(query.where(columns.node > after), lambda row: row.node):
            yield page
            after = page[-1]

    async def cluster_intents(self) -> dict[str, ClusterIntent]:
        return dict(await self._reader.look_up(select(schema.cluster_intents), rows.cluster_intent))

    async def ledger(self, name: str) -> str | None:
        query = select(schema.ledgers).filter_by(provider=name)
        return _only(await self._reader.look_up(query, lambda row: row.document))

    async def operations_under_way(self, cluster: str) -> list[Operation]:
        """Unfinished operations, and all their children."""
        columns = schema.operations.c
        unfinished = select(columns.id).where(~columns.finished, columns.cluster == cluster)
        query = select(schema.operations).where(columns.id.in_(unfinished) | columns.parent.in_(unfinished))
        return await self._reader.look_up(query.order_by(columns.number), rows.operation)

    async def operation(self, operation_id: str) -> Operation | None:
        return _only(await self._reader.look_up(select(schema.operations).filter_by(id=operation_id), rows.operation))

    async def keyed_request(self, key: str) -> KeyedRequest | None:
        query = select(schema.keyed_requests).filter_by(id=key)
        return _only(await self._reader.look_up(query, lambda row: KeyedRequest(row.operation, row.fingerprint)))

    async def operations(self, *, before: int | None, limit: int, **equal: object) -> list[tuple[int, Operation]]:
        """Newest first, each with its number. A filter that is None matches an empty column."""
        query = history_queries.page(select(schema.operations).filter_by(**equal), limit, newest_first=True)
        query = query if before is None else query.where(schema.operations.c.number < before)
        return await self._reader.search(query, lambda row: (row.number, rows.operation(row)))

    async def events(
        self,
        *,
        before: int | None,
        limit: int,
        since: datetime | None = None,
        until: datetime | None = None,
        **equal: object,
    ) -> list[tuple[int, Event]]:
        """Newest first, each with its number. `since` is included and `until` is not, and both need a `cluster`."""
        await self._save_noted_events()
        query = history_queries.events(equal, None, limit, newest_first=True)
        numbers = range(history_queries.NEVER)
        if since or until:
            times = since.timestamp() if since else -math.inf, until.timestamp() if until else math.inf
            query = query.where(history_queries.during(*times))
            numbers = await self._numbers_during(str(equal["cluster"]), *times)
        stop = numbers.stop if before is None else min(numbers.stop, before)
        return await self._reader.search(
            query.where(schema.events.c.number.between(numbers.start, stop - 1)), rows.event
        )

    async def events_after(
        self, after: int, limit: int, kinds: Collection[str] | None = None, **equal: object
    ) -> list[tuple[int, Event]]:
        """Oldest first, each with its number. `events_stored` says when to ask again."""
        query = history_queries.events(equal, kinds, limit, newest_first=False)
        return await self._reader.search(query.where(schema.events.c.number > after), rows.event)

    async def nodes_with_events(self, cluster: str, nodes: Collection[str], pool: str | None) -> set[str]:
        query = history_queries.nodes_with_events(cluster, nodes, pool)
        return set(await self._reader.search(query, lambda row: row.node))

    async def _numbers_during(self, cluster: str, since: float, until: float) -> range:
        ((first, last),) = await self._reader.search(history_queries.numbers_during(cluster, since, until), tuple)
        return range(0) if first is None else range(first, last + 1)

    async def last_event_number(self, cluster: str) -> int:
        """Only within a cluster, which has one writer, do events arrive in the order of their numbers."""
        query = select(func.max(schema.events.c.number)).filter_by(cluster=cluster)
        return _only(await self._reader.look_up(query, lambda row: row[0])) or 0

    async def latest_event_times(
        self, cluster: str, nodes: Collection[str], kinds: Collection[str]
    ) -> dict[tuple[str, str], datetime]:
        """By node and kind."""
        columns, names, times = schema.events.c, list(nodes), {}
        query = select(columns.node, columns.kind, func.max(columns.time)).group_by(columns.node, columns.kind)
        query = query.where(columns.cluster == cluster, columns.kind.concat("").in_(kinds))  # by the index of nodes
        for start in range(0, len(names), _PAGE):
            page = query.where(columns.node.in_(names[start : start + _PAGE]))
            for node, kind, latest in await self._reader.search(page, tuple):
                times[node, kind] = datetime.fromtimestamp(latest, UTC)
        return times

    async def samples(
        self, cluster: str, since: float, until: float | None, step: int, pool: str | None = None
    ) -> list[Sample]:
        """Oldest first, summed over steps of so many seconds. With no `pool`, for each pool but not WHOLE_CLUSTER."""
        return await self._reader.search(history_queries.samples(cluster, since, until, step, pool), rows.sample)

    async def planned_downtime(self, cluster: str, since: float, until: float) -> dict[tuple[str, str], float]:
        """GPU-seconds by pool and cause."""
        query = history_queries.planned_downtime(cluster, since, until)
        return dict(await self._reader.search(query, lambda row: ((row.pool, row.cause), row.gpu_seconds)))

    def test_results(self, cluster: str) -> TestResults:
        return TestResults(self._reader, cluster)

    async def certificates(
        self, cluster: str, valid_at: datetime, *, before: int | None, limit: int
    ) -> list[tuple[int, Certificate]]:
        """Newest first, each with its number."""
        columns = schema.certificates.c
        query = select(schema.certificates).where(columns.cluster == cluster, columns.expires_at > valid_at.timestamp())
        query = query if before is None else query.where(columns.number < before)
        query = query.order_by(columns.number.desc()).limit(limit)
        return await self._reader.search(query, lambda row: (row.number, rows.certificate(row)))

    async def last_expiries(self, cluster: str, nodes: Collection[str]) -> dict[str, float]:
        """Of the certificates of those nodes that have enrolled."""
        columns = schema.certificates.c
        query = select(columns.node, func.max(columns.expires_at).label("last")).group_by(columns.node)
        query = query.where(columns.cluster == cluster, columns.node.in_(nodes))
        return dict(await self._reader.look_up(query, lambda row: (row.node, row.last)))

    async def revocations(self) -> list[tuple[tuple[str, str], Revocation]]:
        return await self._reader.look_up(select(schema.revocations), rows.revocation)

    async def tokens(self) -> list[IssuedToken]:
        return await self._reader.look_up(select(schema.tokens), rows.token)


def _only(found: Sequence[Item]) -> Item | None:
    return found[0] if found else None
