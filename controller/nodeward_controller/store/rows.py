"""From rows to the model. Damage to what was only observed is passed over, and damage to a decision is an error."""

import functools
import logging
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar

from pydantic import ValidationError
from sqlalchemy import Row

from nodeward_common.api.certificates import Certificate, Revocation
from nodeward_common.api.resources import NodeStatus
from nodeward_common.text import one_line
from nodeward_controller.clock import Checkpoint
from nodeward_controller.model.history.events import Event
from nodeward_controller.model.history.usage import Meter, Sample
from nodeward_controller.model.incidents.incident import Incident
from nodeward_controller.model.incidents.placements import Placement
from nodeward_controller.model.intent import ClusterIntent, NodeIntent
from nodeward_controller.model.nodes.snapshots import NodeSnapshot
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.server.tokens import IssuedToken
from nodeward_controller.store.changes import load
from nodeward_controller.store.database import StoreError

log = logging.getLogger(__name__)

Document = TypeVar("Document")


def checkpoint(row: Row[Any]) -> Checkpoint:
    return _whole(Checkpoint, row, "the clock")


def cluster_intent(row: Row[Any]) -> tuple[str, ClusterIntent]:
    return row.cluster, _whole(ClusterIntent, row, f"cluster {row.cluster}")


def node_intent(row: Row[Any]) -> tuple[str, NodeIntent]:
    return row.node, _whole(NodeIntent, row, f"the holds of {row.node} in {row.cluster}")


def meter(row: Row[Any]) -> Meter:
    return _whole(Meter, row, f"the node-hours of {row.cluster}")


def operation(row: Row[Any]) -> Operation:
    return _whole(Operation, row, f"operation {row.id}")


def certificate(row: Row[Any]) -> Certificate:
    return _whole(Certificate, row, "a certificate")


def revocation(row: Row[Any]) -> tuple[tuple[str, str], Revocation]:
    return (row.cluster, row.node), _whole(Revocation, row, "a revocation")


def token(row: Row[Any]) -> IssuedToken:
    return _whole(IssuedToken, row, "a token")


def sighting(row: Row[Any]) -> tuple[str, tuple[NodeSnapshot, bytes]] | None:
    try:
        return row.node, (load(NodeSnapshot, row.document), row.report)
    except ValidationError as error:
        log.warning("%s: skipped what was last seen of %s, as it is damaged (%s)", row.cluster, row.node, _cause(error))
        return None


def event(row: Row[Any]) -> tuple[int, Event]:
    """With its number. A damaged one keeps its place, so that pages and streams get past it."""
    try:
        return row.number, load(Event, row.document)
    except ValidationError:
        time = datetime.fromtimestamp(row.time, UTC)
        return row.number, Event(row.cluster, time, row.actor, row.kind, _damaged("event", row.number), row.node)


def incident(row: Row[Any]) -> Incident | None:
    try:
        return load(Incident, row.document)
    except ValidationError:
        _damaged("incident", row.id)
        return None


def placement(row: Sequence[Any]) -> Placement:
    return Placement(*row)


def sample(row: Row[Any]) -> Sample:
    return Sample(row.pool, row.start, row.seconds, {status: getattr(row, status) for status in NodeStatus})


@functools.lru_cache(1000)  # so that each is logged once
def _damaged(what: str, number: int) -> str:
    log.warning("%s", message := f"the database has a damaged record of {what} {number}")
    return message


def _whole(kind: type[Document], row: Row[Any], of: str) -> Document:
    try:
        return load(kind, row.document)
    except ValidationError as error:
        raise StoreError(f"the database has a damaged record of {of} ({_cause(error)}); restore a backup") from None


def _cause(error: ValidationError) -> str:
    first = error.errors()[0]
    return one_line(": ".join(map(str, (*first["loc"], first["msg"]))), 200)
