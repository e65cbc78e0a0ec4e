"""The results of active tests."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    for table, key in (("test_runs", ["operation"]), ("test_results", ["cluster", "test", "node"])):
        op.create_table(
            table,
            *(sa.Column(name, sa.Text, primary_key=True) for name in key),
            sa.Column("time", sa.Double, nullable=False),
            sa.Column("document", sa.Text, nullable=False),
        )
        op.create_index(f"{table}_by_time", table, ["time"])
