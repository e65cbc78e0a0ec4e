"""The pool that an event or an operation is all about. Earlier ones have none, so no pool's token sees them."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("operations", sa.Column("in_pool", sa.Text))
    op.add_column("events", sa.Column("pool", sa.Text))
    has_one = sa.text("pool IS NOT NULL")
    op.create_index(
        "events_by_pool", "events", ["cluster", "pool", "number"], sqlite_where=has_one, postgresql_where=has_one
    )
