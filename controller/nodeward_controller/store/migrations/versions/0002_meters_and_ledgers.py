"""Node-hours, and what a provider keeps of its own."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for table, key in (("meters", "cluster"), ("ledgers", "provider")):
        op.create_table(
            table, sa.Column(key, sa.Text, primary_key=True), sa.Column("document", sa.Text, nullable=False)
        )
