"""Times to filter and expire history by, availability samples, and tokens."""

import json
from collections.abc import Callable
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("events", sa.Column("time", sa.Double, nullable=False, server_default="0"))
    op.add_column("events", sa.Column("actor", sa.Text, nullable=False, server_default=""))
    op.add_column("operations", sa.Column("finished_at", sa.Double))
    _fill("events", "time", lambda event: _seconds(event["time"]))
    _fill("events", "actor", lambda event: event["actor"])
    _fill("operations", "finished_at", lambda it: it["finished"] and _seconds(it["finished"]["wall"]))
    op.create_index("events_by_time", "events", ["time"])
    op.create_index("operations_by_finished_at", "operations", ["finished_at"])
    amounts = ("seconds", "provisioning", "running", "not_ready", "cordoned", "deleting")
    op.create_table(
        "samples",
        sa.Column("cluster", sa.Text, primary_key=True),
        sa.Column("pool", sa.Text, primary_key=True),
        sa.Column("time", sa.BigInteger, primary_key=True),
        *(sa.Column(name, sa.Double, nullable=False) for name in amounts),
    )
    op.create_index("samples_by_time", "samples", ["time"])
    op.create_table(
        "tokens", sa.Column("digest", sa.Text, primary_key=True), sa.Column("document", sa.Text, nullable=False)
    )


def _fill(name: str, column: str, value: Callable[[Any], object]) -> None:
    table, connection = sa.table(name, *map(sa.column, ("number", "document", column))), op.get_bind()
    for number, document in connection.execute(sa.select(table.c.number, table.c.document)).all():
        connection.execute(table.update().where(table.c.number == number).values({column: value(json.loads(document))}))


def _seconds(time: str) -> float:
    return datetime.fromisoformat(time).timestamp()
