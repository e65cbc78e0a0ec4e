"""Things to store together, and the statements that store them."""

import functools
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import asdict, dataclass, field, fields
from typing import Any, TypeVar

from pydantic import TypeAdapter
from sqlalchemy import Executable, Select, Table, bindparam, delete, insert, select, tuple_, update
from sqlalchemy.dialects import postgresql, sqlite

from nodeward_common.active_tests.results import Results
from nodeward_common.api.certificates import Certificate, Revocation
from nodeward_controller.clock import Checkpoint
from nodeward_controller.model.history.downtime import Downtime
from nodeward_controller.model.history.events import Event, EventKind
from nodeward_controller.model.history.usage import SAMPLE_SECONDS, Meter, Sample
from nodeward_controller.model.incidents.incident import Incident
from nodeward_controller.model.incidents.placements import Placement
from nodeward_controller.model.intent import ClusterIntent, NodeIntent
from nodeward_controller.model.nodes.snapshots import NodeSnapshot
from nodeward_controller.model.operations import KeyedRequest, Operation
from nodeward_controller.model.server.tokens import IssuedToken
from nodeward_controller.model.tests.state import LatestResult, TestRecord, TestState
from nodeward_controller.store import history_queries, incident_rows, schema

_EXPIRE_AT_ONCE = 2000
_ROWS_AT_ONCE = 500
_OF_NODES = (schema.node_intents, schema.sightings)
_LONG_FIELDS: dict[type, tuple[str, ...]] = {
    Operation: ("test", "still_held"),
    TestState: ("measurements", "runs", "left_out", "results"),
    TestRecord: ("results",),
    Results: ("nodes", "measurements"),
}
"""Where documents have an item for each node."""

Document = TypeVar("Document")
_adapter: Callable[[type], TypeAdapter[Any]] = functools.cache(TypeAdapter)


def dump(document: object) -> str:
    return _adapter(type(document)).dump_json(document).decode()


def load(kind: type[Document], text: str) -> Document:
    document: Document = _adapter(kind).validate_json(text)
    return document


@dataclass(slots=True)
class Changes:
    cluster_intents: dict[str, ClusterIntent] = field(default_factory=dict)
    node_intents: dict[tuple[str, str], NodeIntent] = field(default_factory=dict)
    sightings: dict[tuple[str, str], tuple[NodeSnapshot, bytes]] = field(default_factory=dict)
    operations: dict[str, Operation] = field(default_factory=dict)
    keyed_requests: dict[str, KeyedRequest] = field(default_factory=dict)
    meters: dict[str, Meter] = field(default_factory=dict)
    ledgers: dict[str, str] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    samples: list[tuple[str, Sample]] = field(default_factory=list)
    """Each with its cluster. They add to what is stored for the same minute."""
    downtime: dict[tuple[str, str, str, float], Downtime] = field(default_factory=dict)
    incidents: dict[tuple[str, int], Incident] = field(default_factory=dict)
    placements: dict[tuple[str, str, float], Placement] = field(default_factory=dict)
    tokens: dict[str, IssuedToken] = field(default_factory=dict)
    test_runs: dict[str, TestRecord] = field(default_factory=dict)
    test_results: dict[tuple[str, str, str], LatestResult] = field(default_factory=dict)
    certificates: list[tuple[str, Certificate]] = field(default_factory=list)
    revocations: dict[tuple[str, str], Revocation] = field(default_factory=dict)
    expired_before: float | None = None
    """A batch of the history from before this time goes."""
    expired_nodes: set[tuple[str, str]] = field(default_factory=set)
    """They go first, so that what is stored of one that has just returned stands."""
    renamed_nodes: dict[tuple[str, str], str] = field(default_factory=dict)
    """Their events are listed under the new name."""
    dropped_nodes: set[tuple[str, str]] = field(default_factory=set)
    dropped_clusters: set[str] = field(default_factory=set)
    """Their events, operations, samples and incidents remain."""

    def add(self, later: "Changes") -> None:
        """Where both change the same row, the later stands."""
        self.cluster_intents |= later.cluster_intents
        self.node_intents |= later.node_intents
        self.sightings |= later.sightings
        self.operations |= later.operations
        self.keyed_requests |= later.keyed_requests
        self.meters |= later.meters
        self.ledgers |= later.ledgers
        self.events += later.events
        self.samples += later.samples
        self.downtime |= later.downtime
        self.incidents |= later.incidents
        self.placements |= later.placements
        self.tokens |= later.tokens
        self.test_runs |= later.test_runs
        self.test_results |= later.test_results
        self.certificates += later.certificates
        self.revocations |= later.revocations
        self.expired_before = later.expired_before or self.expired_before
        self.expired_nodes |= later.expired_nodes
        self.renamed_nodes |= later.renamed_nodes
        self.dropped_nodes |= later.dropped_nodes
        self.dropped_clusters |= later.dropped_clusters

    @property
    def size(self) -> int:
        """In the most numerous kind of row that an order makes."""
        return max(len(self.node_intents), len(self.dropped_nodes), len(self.operations), len(self.events))

    def __bool__(self) -> bool:
        return any(getattr(self, each.name) for each in fields(self))

    def statements(self, dialect: str) -> Iterator[tuple[Executable, list[dict[str, Any]]] | None]:
        """Rows that come by the node are made as they are asked for, so that the event loop runs in between.

        None asks for such a pause within one long row.
        """
        for each in self._all_statements(functools.partial(_upsert, dialect)):
            if each is None:
                yield None
                continue
            statement, left = each[0], iter(each[1])
            while some := list(itertools.islice(left, _ROWS_AT_ONCE)):
                yield statement, some

    def _all_statements(
        self, upsert: Callable[[Table], Executable]
    ) -> Iterator[tuple[Executable, Iterable[dict[str, Any]]] | None]:
        yield from (_delete_nodes(table, self.expired_nodes) for table in _OF_NODES)
        yield (
            upsert(schema.cluster_intents),
            [{"cluster": cluster, "document": dump(intent)} for cluster, intent in self.cluster_intents.items()],
        )
        yield (
            upsert(schema.node_intents),
            (
                {"cluster": cluster, "node": node, "document": dump(intent)}
                for (cluster, node), intent in self.node_intents.items()
            ),
        )
        left = iter(self.sightings.items())
        while some := list(itertools.islice(left, _ROWS_AT_ONCE)):
            # The row of a retired node is far smaller, and SQLite frees the rest of its page only if it is deleted.
            yield _delete_nodes(schema.sightings, [key for key, (each, _) in some if each.retired])
            yield upsert(schema.sightings), (_sighting_row(*key, *each) for key, each in some)
        for are_long, operations in itertools.groupby(self.operations.values(), _is_long):
            if not are_long:
                yield upsert(schema.operations), (_operation_row(each, dump(each)) for each in operations)
            for operation in operations if are_long else ():
                text = yield from _dump_with_pauses(operation)
                yield upsert(schema.operations), [_operation_row(operation, text)]
        yield upsert(schema.keyed_requests), [{"id": key, **asdict(each)} for key, each in self.keyed_requests.items()]
        yield _INSERT_EVENT, map(_event_row, self.events)
        yield _RENAME, [{"within": c, "old": old, "new": new} for (c, old), new in self.renamed_nodes.items()]
        yield upsert(schema.samples), [_sample_row(*each, SAMPLE_SECONDS) for each in self.samples]
        yield upsert(schema.hourly_samples), [_sample_row(*each, schema.HOUR) for each in self.samples]
        # With the samples, which come each minute from whoever leads the cluster, and which no order waits for.
        yield history_queries.ADD_SPAN, [{"within": cluster} for cluster in {cluster for cluster, _ in self.samples}]
        yield upsert(schema.downtime), ({"cluster": key[0], **asdict(each)} for key, each in self.downtime.items())
        yield upsert(schema.incidents), (incident_rows.row(each, dump(each)) for each in self.incidents.values())
        yield upsert(schema.incident_keys), (row for it in self.incidents.values() for row in incident_rows.keys(it))
        yield upsert(schema.placements), map(incident_rows.placement, self.placements.values())
        yield (
            upsert(schema.tokens),
            [{"digest": digest, "document": dump(token)} for digest, token in self.tokens.items()],
        )
        yield _INSERT_CERTIFICATE, [_certificate_row(*each) for each in self.certificates]
        yield (
            upsert(schema.revocations),
            ({"cluster": key[0], "node": key[1], "document": dump(each)} for key, each in self.revocations.items()),
        )
        yield (
            upsert(schema.meters),
            [{"cluster": cluster, "document": dump(meter)} for cluster, meter in self.meters.items()],
        )
        yield (
            upsert(schema.ledgers),
            [{"provider": provider, "document": text} for provider, text in self.ledgers.items()],
        )
        for key, record in self.test_runs.items():
            text = yield from _dump_with_pauses(record)
            yield upsert(schema.test_runs), [_dated(record, text, operation=key)]
        yield (
            upsert(schema.test_results),
            (
                _dated(each, dump(each), cluster=c, test=test, node=node)
                for (c, test, node), each in self.test_results.items()
            ),
        )
        if self.expired_before:
            for table, keys in expired(self.expired_before).items():
                yield delete(table).where(tuple_(*table.primary_key).in_(keys)), [{}]
        yield from (_delete_nodes(table, self.dropped_nodes) for table in _OF_NODES)
        for table in (schema.cluster_intents, schema.node_intents, schema.sightings, schema.meters):
            yield _delete(table, "cluster"), [{"cluster": cluster} for cluster in self.dropped_clusters]


def checkpoint_statement(checkpoint: Checkpoint, dialect: str) -> tuple[Executable, list[dict[str, Any]]]:
    return _upsert(dialect, schema.clock), [{"id": 1, "document": dump(checkpoint)}]


def expired(before: float) -> dict[Table, Select[Any]]:
    """The keys of a batch of each table's old rows. A child stays while its parent is under way.

    Incidents stay for good, and so do the record of each GPU and the notes on each node that has had one.
    """
    operations, parents = schema.operations.c, schema.operations.alias().c
    needed = select(parents.id).where(parents.id == operations.parent, ~parents.finished).exists()
    gpus, keys = schema.placements.c, schema.incident_keys.c
    was_faulty = select(keys.name).where(keys.cluster == gpus.cluster, keys.kind == "serial", keys.name == gpus.serial)
    events, incidents = schema.events.c, schema.incidents.c
    had_incident = tuple_(events.cluster, events.node).in_(select(incidents.cluster, incidents.node))
    conditions = {
        schema.downtime: schema.downtime.c.ended_at < before,
        schema.placements: (gpus.until < before) & ~was_faulty.exists(),
        schema.certificates: schema.certificates.c.expires_at < before,
        schema.events: (events.time < before) & ((events.kind != EventKind.NOTE_ADDED.code) | ~had_incident),
        schema.event_spans: schema.event_spans.c.latest < before,
        schema.hourly_samples: schema.hourly_samples.c.time < int(before),
        schema.samples: schema.samples.c.time < int(before),
        schema.test_runs: schema.test_runs.c.time < before,
        schema.test_results: schema.test_results.c.time < before,
        schema.operations: (operations.finished_at < before) & ~needed,
        schema.keyed_requests: ~select(parents.id).where(parents.id == schema.keyed_requests.c.operation).exists(),
    }
    return {table: select(*table.primary_key).where(old).limit(_EXPIRE_AT_ONCE) for table, old in conditions.items()}


def _is_long(operation: Operation) -> bool:
    return len(operation.nodes) > _ROWS_AT_ONCE


def _dump_with_pauses(document: object) -> Generator[None, None, str]:
    left, parts = _pieces(document), list[str]()
    while some := "".join(itertools.islice(left, _ROWS_AT_ONCE)):
        if parts:
            yield None
        parts.append(some)
    return "".join(parts)


def _pieces(document: object) -> Iterator[str]:
    """Together they are its JSON."""
    if isinstance(document, list | tuple):
        yield "["
        yield from ("," * bool(number) + dump(each) for number, each in enumerate(document))
        yield "]"
    elif isinstance(document, dict):
        yield "{"
        items = enumerate(document.items())
        yield from (f"{',' * bool(number)}{dump(key)}:{dump(each)}" for number, (key, each) in items)
        yield "}"
    elif long := _LONG_FIELDS.get(type(document)):
        yield _adapter(type(document)).dump_json(document, exclude=set(long)).decode().removesuffix("}")
        for name in long:
            yield f',"{name}":'
            yield from _pieces(getattr(document, name))
        yield "}"
    else:
        yield dump(document)


def _delete_nodes(table: Table, nodes: Iterable[tuple[str, str]]) -> tuple[Executable, Iterator[dict[str, Any]]]:
    return _delete(table, "cluster", "node"), ({"cluster": cluster, "node": node} for cluster, node in nodes)


def _certificate_row(cluster: str, certificate: Certificate) -> dict[str, Any]:
    row = {"cluster": cluster, "node": certificate.node, "document": dump(certificate)}
    return row | {"expires_at": certificate.expires_at.timestamp()}


def _sighting_row(cluster: str, node: str, sighting: NodeSnapshot, report: bytes) -> dict[str, Any]:
    row = {"cluster": cluster, "node": node, "document": dump(sighting), "report": report}
    return row | {"retired_at": sighting.retired_at}


def _operation_row(operation: Operation, text: str) -> dict[str, Any]:
    return {
        "id": operation.id,
        "cluster": operation.cluster,
        "in_pool": operation.in_pool,
        "parent": operation.parent,
        "finished": operation.state.finished,
        "finished_at": operation.finished.wall.timestamp() if operation.finished else None,
        "document": text,
    }


def _dated(document: TestRecord | LatestResult, text: str, **key: str) -> dict[str, Any]:
    return {**key, "time": document.time.timestamp(), "document": text}


def _event_row(event: Event) -> dict[str, Any]:
    return {
        "cluster": event.cluster,
        "node": event.node,
        "pool": event.pool,
        "kind": event.kind,
        "time": event.time.timestamp(),
        "actor": event.actor,
        "document": dump(event),
    }


def _sample_row(cluster: str, sample: Sample, step: int) -> dict[str, Any]:
    row = {"cluster": cluster, "pool": sample.pool, "time": sample.time - sample.time % step, "seconds": sample.seconds}
    return row | {status.value: seconds for status, seconds in sample.node_seconds.items()}


@functools.cache
def _upsert(dialect: str, table: Table) -> Executable:
    """A sample adds to the one that is there. Any other row replaces it."""
    statement = (postgresql if dialect == "postgresql" else sqlite).insert(table)
    key = [table.c.id] if table is schema.operations else list(table.primary_key)
    changing = [column for column in table.c if not column.primary_key and column.name != "id"]
    new = {each.name: statement.excluded[each.name] for each in changing}
    if table in (schema.samples, schema.hourly_samples):
        new = {each.name: each + new[each.name] for each in changing}
    upsert: Executable = (
        statement.on_conflict_do_update(index_elements=key, set_=new) if new else statement.on_conflict_do_nothing()
    )
    return upsert


@functools.cache
def _delete(table: Table, *key: str) -> Executable:
    return delete(table).where(*(table.c[name] == bindparam(name) for name in key))


_INSERT_CERTIFICATE = insert(schema.certificates)
_INSERT_EVENT = insert(schema.events)
_RENAME = (
    update(schema.events)
    .where(schema.events.c.cluster == bindparam("within"), schema.events.c.node == bindparam("old"))
    .values(node=bindparam("new"))
)
