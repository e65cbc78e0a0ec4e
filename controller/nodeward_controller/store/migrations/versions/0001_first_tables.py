"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")

    def key(name: str) -> sa.Column[str]:
        return sa.Column(name, sa.Text, primary_key=True)

    def required(name: str) -> sa.Column[str]:
        return sa.Column(name, sa.Text, nullable=False)

    op.create_table("clock", sa.Column("id", sa.Integer, primary_key=True), required("document"))
    op.create_table("cluster_intents", key("cluster"), required("document"))
    op.create_table("node_intents", key("cluster"), key("node"), required("document"))
    op.create_table(
        "sightings",
        key("cluster"),
        key("node"),
        required("document"),
        sa.Column("report", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "operations",
        sa.Column("number", serial, primary_key=True),
        required("id"),
        required("cluster"),
        sa.Column("parent", sa.Text),
        sa.Column("finished", sa.Boolean, nullable=False),
        required("document"),
    )
    op.create_index("operations_by_id", "operations", ["id"], unique=True)
    op.create_index("operations_by_parent", "operations", ["parent"])
    op.create_index("operations_by_finished", "operations", ["finished"])
    op.create_table(
        "events",
        sa.Column("number", serial, primary_key=True),
        required("cluster"),
        sa.Column("node", sa.Text),
        required("kind"),
        required("document"),
        sqlite_autoincrement=True,
    )
    op.create_index("events_by_cluster", "events", ["cluster", "number"])
    op.create_index("events_by_node", "events", ["cluster", "node", "number"])
