"""Incidents, where GPUs have been, and planned downtime. Each fault in the feed becomes an incident."""

import functools
import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, TypeVar

import sqlalchemy as sa
from alembic import op
from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from nodeward_controller.store.migrating import progress

revision = "0008"
down_revision = "0007"

_ROWS_AT_ONCE = 50_000
_ENDINGS = {"machine.gone": "destroyed", "node.retired": "removed", "fault.confirmed": "superseded"}
_EVICTIONS = {"write.evicted": ("kubernetes", "evicted"), "write.requeued": ("slurm", "requeued")}
_ACTIONS = ("automation.", "hold.", "repair.", "machine.", "gpu.", "write.", "node.retired", "node.succeeded")
_MOST_ACTIONS = 200

_events = sa.table("events", *map(sa.column, ("number", "cluster", "node", "kind", "time", "document")))
_sightings = sa.table("sightings", *map(sa.column, ("cluster", "node", "document")))

Json = dict[str, Any]
Document = TypeVar("Document", bound=BaseModel)


class _Event(BaseModel):
    time: AwareDatetime
    actor: str
    kind: str
    message: str


class _Confirmation(BaseModel):
    pool: str
    checks: list[str] = Field(min_length=1)
    detected_in: float = Field(ge=0, le=1e9)


class _Confirmed(_Event):
    cluster: str
    node: str
    data: _Confirmation


class _Count(BaseModel):
    gpus: int = Field(default=0, ge=0, lt=2**31)


class _Sighting(BaseModel):
    summary: _Count | None = None
    listings: dict[str, _Count] = {}


def upgrade() -> None:
    incidents, keys = _create_tables()
    database, faults = op.get_bind(), _faults()
    while batch := list(itertools.islice(faults, 2000)):
        database.execute(sa.insert(incidents), [fault.row() for fault in batch])
        if names := [name for fault in batch for name in fault.key_rows()]:
            database.execute(sa.insert(keys), names)


def _create_tables() -> tuple[sa.Table, sa.Table]:
    def key(name: str, kind: type[sa.types.TypeEngine[Any]] = sa.Text) -> sa.Column[Any]:
        return sa.Column(name, kind, primary_key=True)

    def required(kind: type[sa.types.TypeEngine[Any]], *names: str) -> list[sa.Column[Any]]:
        return [sa.Column(name, kind, nullable=False) for name in names]

    op.create_table(
        "downtime",
        *(key("cluster"), key("pool"), key("cause"), key("began_at", sa.Double)),
        *(*required(sa.Double, "ended_at"), *required(sa.Integer, "gpus")),
        sa.Index("downtime_by_ended_at", "ended_at"),
    )
    op.create_table(
        "placements",
        *(key("cluster"), key("serial"), key("since", sa.Double), *required(sa.Text, "node")),
        *(*(sa.Column(name, sa.Text) for name in ("pci", "uuid", "model")), sa.Column("until", sa.Double)),
        sa.Index("placements_by_node", "cluster", "node"),
        sqlite_with_rowid=False,
    )
    ended = sa.column("until").is_not(None)
    op.create_index("placements_by_until", "placements", ["until"], sqlite_where=ended, postgresql_where=ended)
    incidents = op.create_table(
        "incidents",
        *(key("cluster"), key("id", sa.BigInteger), *required(sa.Text, "node"), sa.Column("machine", sa.Text)),
        *required(sa.Text, "pool", "checks", "category", "outcome"),
        *(*required(sa.Double, "began_at", "confirmed_at", "seconds_in_service"), sa.Column("ended_at", sa.Double)),
        *(*required(sa.Boolean, "needed_person"), *required(sa.Integer, "gpu_count")),
        *required(sa.Text, "serials", "jobs_hit", "jobs_interrupted", "document"),
        sa.Index("incidents_for_search", "cluster", "id", "began_at", "ended_at", "node"),
    )
    columns = key("cluster"), key("kind"), key("name"), key("incident", sa.BigInteger)
    return incidents, op.create_table("incident_keys", *columns, sqlite_with_rowid=False)


@dataclass
class _Fault:
    number: int
    event: _Confirmed
    began: float
    confirmed: float
    gpus: int
    ended: float | None = None
    outcome: str = "open"
    needed_person: bool = False
    actions: list[Json] = field(default_factory=list)
    jobs: dict[str, Json] = field(default_factory=dict)

    def note(self, event: _Event) -> None:
        kind, words = event.kind, event.message.split()
        self.needed_person |= kind == "repair.needs_person"
        if len(self.actions) < _MOST_ACTIONS and not event.message.endswith("measure its checks again"):
            self.actions.append(event.model_dump(mode="json"))
            match kind, words:
                case "repair.attempt", [_, rung, *_]:
                    self.actions[-1]["data"] = {"rung": rung}
                case "write.requested", [*_, "run", action]:
                    self.actions[-1]["data"] = {"action": action}
        if kind in _EVICTIONS and len(words) > 2:
            job = words[2] if kind == "write.evicted" else words[-1]
            (scheduler, state), (namespace, _, name) = _EVICTIONS[kind], job.rpartition("/")
            ids = {"scheduler": scheduler, "uid": f"{job}@{self.number}", "id": job, "name": name, "aliases": [name]}
            self.jobs[job] = ids | {"namespace": namespace or None, "nodes": self.event.node, "state": state}

    def row(self) -> Json:
        event, checks = self.event, self.event.data.checks
        cause = event.message.partition(" has a confirmed fault: ")[2]
        xid = re.search(r"\bXid (\d+)", cause) if checks[0] == "kernel" else None
        both = {
            "cluster": event.cluster,
            "id": self.number,
            "node": event.node,
            "pool": event.data.pool,
            "category": f"kernel: xid {xid[1]}" if xid else checks[0],
            "outcome": self.outcome,
            "needed_person": self.needed_person,
            "gpu_count": self.gpus,
            "seconds_in_service": 0.0,
        }
        times = {"began_at": self.began, "confirmed_at": self.confirmed, "ended_at": self.ended}
        document = both | {name: time and datetime.fromtimestamp(time, UTC).isoformat() for name, time in times.items()}
        document |= {"checks": checks, "cause": cause, "fatal": "; latched until" in cause}
        document |= {"actions": self.actions, "jobs": list(self.jobs.values())}
        jobs = " ".join(job["uid"] for job in self.jobs.values())
        columns = {"checks": " ".join(checks), "serials": "", "jobs_hit": jobs, "jobs_interrupted": jobs}
        return both | times | columns | {"document": json.dumps(document, separators=(",", ":"))}

    def key_rows(self) -> list[Json]:
        names = {("job", name.lower()) for job in self.jobs.values() for name in (job["id"], job["name"])}
        names |= {("user", job["namespace"]) for job in self.jobs.values() if job["namespace"]}
        return [{"cluster": self.event.cluster, "kind": k, "name": n, "incident": self.number} for k, n in names]


def _faults() -> Iterator[_Fault]:
    """Each as it ends, and then those that have not."""
    numbers: defaultdict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))
    gpus_of, unended = functools.cache(_gpus_of), dict[tuple[str, str], _Fault]()
    returned_at: dict[tuple[str, str], float] = {}
    failed_again_at: dict[tuple[str, str], float] = {}
    for cluster, name, kind, time, document in _each_event():
        node = cluster, name
        if kind == "check.failed" and node in returned_at:
            failed_again_at.setdefault(node, time)
        if fault := unended.get(node):
            if kind.startswith(_ACTIONS) and (event := _parsed(_Event, document)):
                fault.note(event)
            is_back = kind == "node.status" and '"status":"running"' in document.replace(" ", "")
            if outcome := "returned" if is_back else _ENDINGS.get(kind):
                fault.outcome, fault.ended = outcome, max(time, fault.confirmed)
                returned_at[node] = time
                failed_again_at.pop(node, None)
                yield unended.pop(node)
        if kind == "fault.confirmed" and (confirmed := _parsed(_Confirmed, document)):
            # The time to detect of a repeat fault was counted from the one before.
            if (began := time - confirmed.data.detected_in) < returned_at.get(node, 0.0):
                began = min(failed_again_at.get(node, time), time)
            unended[node] = _Fault(next(numbers[cluster]), confirmed, began, time, gpus_of(*node))
    yield from unended.values()


def _each_event() -> Iterator[Sequence[Any]]:
    database, events = op.get_bind(), _events.c
    first, last = (database.scalar(sa.select(end(events.number))) or 0 for end in (sa.func.min, sa.func.max))
    query = sa.select(*events["cluster", "node", "kind", "time", "document"]).where(events.node.is_not(None))
    for start in range(first, last + 1, _ROWS_AT_ONCE):
        progress(f"making incidents of the faults: {(start - first) / (last + 1 - first):.0%}")
        page = query.where(events.number.between(start, start + _ROWS_AT_ONCE - 1))
        yield from database.execute(page.order_by(events.number)).all()


def _gpus_of(cluster: str, node: str) -> int:
    """As many as the node has now."""
    seen = _parsed(_Sighting, op.get_bind().scalar(_SEEN, {"cluster": cluster, "node": node}) or "") or _Sighting()
    return next((each.gpus for each in (seen.summary, *seen.listings.values()) if each and each.gpus), 0)


_SEEN = sa.select(_sightings.c.document).filter_by(cluster=sa.bindparam("cluster"), node=sa.bindparam("node"))


def _parsed(kind: type[Document], document: str) -> Document | None:
    """A damaged row must not stop the upgrade."""
    try:
        return kind.model_validate_json(document)
    except ValidationError:
        return None
