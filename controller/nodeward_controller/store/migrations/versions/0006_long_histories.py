"""Indexes and summaries, so that a long history reads quickly, and a date for each retired node to expire by."""

import time

import sqlalchemy as sa
from alembic import op

from nodeward_controller.store.migrating import progress

revision = "0006"
down_revision = "0005"

_AMOUNTS = ("seconds", "provisioning", "running", "not_ready", "cordoned", "deleting")
_INDEXES = {
    "events_by_kind": ("kind", "cluster", "number", "actor"),
    "events_by_actor": ("actor", "cluster", "number"),
}

_events = sa.table("events", *map(sa.column, ("number", "cluster", "node", "kind", "time")))
_sightings = sa.table("sightings", *map(sa.column, ("cluster", "node", "document", "retired_at")))
_samples = sa.table("samples", *map(sa.column, ("cluster", "pool", "time", *_AMOUNTS)))


def upgrade() -> None:
    for name, columns in _INDEXES.items():
        progress(f"building the index {name}")
        op.create_index(name, "events", list(columns))
    _span_events()
    _sum_samples()
    _date_retired_nodes()


def _span_events() -> None:
    progress("noting the times of the events")
    spans = op.create_table(
        "event_spans",
        sa.Column("cluster", sa.Text, primary_key=True),
        sa.Column("last", sa.BigInteger, primary_key=True),
        sa.Column("first", sa.BigInteger, nullable=False),
        sa.Column("earliest", sa.Double, nullable=False),
        sa.Column("latest", sa.Double, nullable=False),
    )
    cluster, number, when = _events.c["cluster", "number", "time"]
    ends = sa.select(cluster, sa.func.max(number), sa.func.min(number), sa.func.min(when), sa.func.max(when))
    op.execute(sa.insert(spans).from_select(list(spans.c), ends.group_by(cluster, sa.text("number / 1000"))))


def _sum_samples() -> None:
    progress("summing the availability samples by the hour")
    hourly = op.create_table(
        "hourly_samples",
        sa.Column("cluster", sa.Text, primary_key=True),
        sa.Column("pool", sa.Text, primary_key=True),
        sa.Column("time", sa.BigInteger, primary_key=True),
        *(sa.Column(name, sa.Double, nullable=False) for name in _AMOUNTS),
    )
    samples = _samples.c
    key = samples.cluster, samples.pool, samples.time - samples.time % sa.literal_column("3600")
    sums = sa.select(*key, *(sa.func.sum(samples[name]) for name in _AMOUNTS)).group_by(*key)
    op.execute(sa.insert(hourly).from_select(list(hourly.c), sums))
    op.create_index("hourly_samples_by_time", "hourly_samples", ["time"])


def _date_retired_nodes() -> None:
    progress("dating the retired nodes")
    op.add_column("sightings", sa.Column("retired_at", sa.Double))
    events, sightings = _events.c, _sightings.c
    its_own = sa.select(events.time).where(events.cluster == sightings.cluster, events.node == sightings.node)
    last_heard_of = its_own.order_by(events.number.desc()).limit(1).scalar_subquery()
    retired = sa.update(_sightings).where(_has(sightings.document, '"retired":true'))
    op.execute(retired.values(retired_at=sa.func.coalesce(last_heard_of, time.time())))
    op.create_index("sightings_by_retired_at", "sightings", ["cluster", "retired_at"])


def _has(document: sa.ColumnElement[str], member: str) -> sa.ColumnElement[bool]:
    """As text, since PostgreSQL parses no JSON that has a NUL. Quotes within a string are escaped, so none matches."""
    return sa.func.replace(document, " ", "").like(f"%{member}%")
