"""The tables as they are today. Any change here needs a migration; a test compares the two.

What queries filter on is a column. The rest is a JSON document, in the shape of a class from the model.
"""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, LargeBinary, MetaData, Table, Text

metadata = MetaData()
_Serial = BigInteger().with_variant(Integer, "sqlite")

clock = Table(
    "clock",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("document", Text, nullable=False),
)

cluster_intents = Table(
    "cluster_intents",
    metadata,
    Column("cluster", Text, primary_key=True),
    Column("document", Text, nullable=False),
)

node_intents = Table(
    "node_intents",
    metadata,
    Column("cluster", Text, primary_key=True),
    Column("node", Text, primary_key=True),
    Column("document", Text, nullable=False),
)

sightings = Table(
    "sightings",
    metadata,
    Column("cluster", Text, primary_key=True),
    Column("node", Text, primary_key=True),
    Column("document", Text, nullable=False),
    Column("report", LargeBinary, nullable=False),
)

meters = Table(
    "meters",
    metadata,
    Column("cluster", Text, primary_key=True),
    Column("document", Text, nullable=False),
)

ledgers = Table(
    "ledgers",
    metadata,
    Column("provider", Text, primary_key=True),
    Column("document", Text, nullable=False),
)

operations = Table(
    "operations",
    metadata,
    Column("number", _Serial, primary_key=True),
    Column("id", Text, nullable=False),
    Column("cluster", Text, nullable=False),
    Column("parent", Text),
    Column("finished", Boolean, nullable=False),
    Column("document", Text, nullable=False),
    Index("operations_by_id", "id", unique=True),
    Index("operations_by_parent", "parent"),
    Index("operations_by_finished", "finished"),
)

events = Table(
    "events",
    metadata,
    Column("number", _Serial, primary_key=True),
    Column("cluster", Text, nullable=False),
    Column("node", Text),
    Column("kind", Text, nullable=False),
    Column("document", Text, nullable=False),
    Index("events_by_cluster", "cluster", "number"),
    Index("events_by_node", "cluster", "node", "number"),
    sqlite_autoincrement=True,  # an id is never used twice, even after old events are deleted
)
