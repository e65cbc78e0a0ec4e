"""Things to store together, and the statements that store them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from pydantic import TypeAdapter
from sqlalchemy import Executable, Select, Table, bindparam, delete, select, tuple_
from sqlalchemy.dialects.sqlite import insert

from nodeward_controller.clock import Checkpoint
from nodeward_controller.model.events import Event
from nodeward_controller.model.intent import ClusterIntent, NodeIntent
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.sightings import Sighting
from nodeward_controller.model.tokens import IssuedToken
from nodeward_controller.model.usage import Meter, Sample
from nodeward_controller.store import schema

_EXPIRE_AT_ONCE = 2000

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
    sightings: dict[tuple[str, str], tuple[Sighting, bytes]] = field(default_factory=dict)
    operations: dict[str, Operation] = field(default_factory=dict)
    meters: dict[str, Meter] = field(default_factory=dict)
    ledgers: dict[str, str] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    samples: list[tuple[str, Sample]] = field(default_factory=list)
    """Each with its cluster. They add to what is stored for the same minute."""
    tokens: dict[str, IssuedToken] = field(default_factory=dict)
    expired_before: float | None = None
    """A batch of the history from before this time goes."""
    dropped_nodes: set[tuple[str, str]] = field(default_factory=set)
    dropped_clusters: set[str] = field(default_factory=set)
    """Their events, operations and samples remain."""

    def add(self, later: "Changes") -> None:
        """Where both change the same row, the later stands."""
        self.cluster_intents |= later.cluster_intents
        self.node_intents |= later.node_intents
        self.sightings |= later.sightings
        self.operations |= later.operations
        self.meters |= later.meters
        self.ledgers |= later.ledgers
        self.events += later.events
        self.samples += later.samples
        self.tokens |= later.tokens
        self.expired_before = later.expired_before or self.expired_before
        self.dropped_nodes |= later.dropped_nodes
        self.dropped_clusters |= later.dropped_clusters

    def __bool__(self) -> bool:
        return any(getattr(self, each.name) for each in fields(self))

    def statements(self) -> Iterator[tuple[Executable, list[dict[str, Any]]]]:
        for statement, rows in self._all_statements():
            if rows:
                yield statement, rows

    def _all_statements(self) -> Iterator[tuple[Executable, list[dict[str, Any]]]]:
        yield (
            _UPSERT_CLUSTER_INTENT,
            [{"cluster": cluster, "document": dump(intent)} for cluster, intent in self.cluster_intents.items()],
        )
        yield (
            _UPSERT_NODE_INTENT,
            [
                {"cluster": cluster, "node": node, "document": dump(intent)}
                for (cluster, node), intent in self.node_intents.items()
            ],
        )
        yield (
            _UPSERT_SIGHTING,
            [
                {"cluster": cluster, "node": node, "document": dump(sighting), "report": report}
                for (cluster, node), (sighting, report) in self.sightings.items()
            ],
        )
        yield _UPSERT_OPERATION, [_operation_row(operation) for operation in self.operations.values()]
        yield _INSERT_EVENT, [_event_row(event) for event in self.events]
        yield _ADD_SAMPLE, [_sample_row(*each) for each in self.samples]
        yield _UPSERT_TOKEN, [{"digest": digest, "document": dump(token)} for digest, token in self.tokens.items()]
        yield _UPSERT_METER, [{"cluster": cluster, "document": dump(meter)} for cluster, meter in self.meters.items()]
        yield _UPSERT_LEDGER, [{"provider": provider, "document": text} for provider, text in self.ledgers.items()]
        if self.expired_before:
            for table, keys in expired(self.expired_before).items():
                yield delete(table).where(tuple_(*table.primary_key).in_(keys)), [{}]
        for table in (schema.node_intents, schema.sightings):
            yield _delete(table, "cluster", "node"), [{"cluster": c, "node": node} for c, node in self.dropped_nodes]
        for table in (schema.cluster_intents, schema.node_intents, schema.sightings, schema.meters):
            yield _delete(table, "cluster"), [{"cluster": cluster} for cluster in self.dropped_clusters]


def checkpoint_statement(checkpoint: Checkpoint) -> tuple[Executable, list[dict[str, Any]]]:
    return _UPSERT_CLOCK, [{"id": 1, "document": dump(checkpoint)}]


def expired(before: float) -> dict[Table, Select[Any]]:
    """The keys of a batch of each table's old rows. A child stays while its parent is under way."""
    operations, parents = schema.operations.c, schema.operations.alias().c
    needed = select(parents.id).where(parents.id == operations.parent, ~parents.finished).exists()
    conditions = {
        schema.events: schema.events.c.time < before,
        schema.samples: schema.samples.c.time < int(before),
        schema.operations: (operations.finished_at < before) & ~needed,
    }
    return {table: select(*table.primary_key).where(old).limit(_EXPIRE_AT_ONCE) for table, old in conditions.items()}


def _operation_row(operation: Operation) -> dict[str, Any]:
    return {
        "id": operation.id,
        "cluster": operation.cluster,
        "parent": operation.parent,
        "finished": operation.state.finished,
        "finished_at": operation.finished.wall.timestamp() if operation.finished else None,
        "document": dump(operation),
    }


def _event_row(event: Event) -> dict[str, Any]:
    return {
        "cluster": event.cluster,
        "node": event.node,
        "kind": event.kind,
        "time": event.time.timestamp(),
        "actor": event.actor,
        "document": dump(event),
    }


def _sample_row(cluster: str, sample: Sample) -> dict[str, Any]:
    row = {"cluster": cluster, "pool": sample.pool, "time": sample.time, "seconds": sample.seconds}
    return row | {status.value: seconds for status, seconds in sample.node_seconds.items()}


def _accumulate(table: Table) -> Executable:
    statement = insert(table)
    sums = {each.name: each + statement.excluded[each.name] for each in table.c if not each.primary_key}
    return statement.on_conflict_do_update(list(table.primary_key), set_=sums)


def _upsert(table: Table, key: Sequence[str], changing: Sequence[str] = ("document",)) -> Executable:
    statement = insert(table)
    return statement.on_conflict_do_update(key, set_={name: statement.excluded[name] for name in changing})


@functools.cache
def _delete(table: Table, *key: str) -> Executable:
    return delete(table).where(*(table.c[name] == bindparam(name) for name in key))


_UPSERT_CLOCK = _upsert(schema.clock, ["id"])
_UPSERT_CLUSTER_INTENT = _upsert(schema.cluster_intents, ["cluster"])
_UPSERT_NODE_INTENT = _upsert(schema.node_intents, ["cluster", "node"])
_UPSERT_SIGHTING = _upsert(schema.sightings, ["cluster", "node"], ["document", "report"])
_UPSERT_OPERATION = _upsert(schema.operations, ["id"], ["document", "finished", "finished_at"])
_UPSERT_METER = _upsert(schema.meters, ["cluster"])
_UPSERT_LEDGER = _upsert(schema.ledgers, ["provider"])
_UPSERT_TOKEN = _upsert(schema.tokens, ["digest"])
_ADD_SAMPLE = _accumulate(schema.samples)
_INSERT_EVENT = insert(schema.events)
