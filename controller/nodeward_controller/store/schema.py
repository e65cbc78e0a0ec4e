"""The tables as they are today. Any change here needs a migration; a test compares the two.

What queries filter on is a column. The rest is a JSON document, in the shape of a class from the model.
Times are seconds since 1970.
"""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

from nodeward_common.api.resources import NodeStatus

HOUR = 3600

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
    Column("retired_at", Double),
    Index("sightings_by_retired_at", "cluster", "retired_at"),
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
    Column("finished_at", Double),
    Column("in_pool", Text),
    Index("operations_by_finished_at", "finished_at"),
    Index("operations_by_id", "id", unique=True),
    Index("operations_by_parent", "parent"),
    Index("operations_by_finished", "finished"),
)

keyed_requests = Table(
    "keyed_requests",
    metadata,
    Column("id", Text, primary_key=True),
    Column("operation", Text, nullable=False),
    Column("fingerprint", Text, nullable=False),
)

events = Table(
    "events",
    metadata,
    Column("number", _Serial, primary_key=True),
    Column("cluster", Text, nullable=False),
    Column("node", Text),
    Column("kind", Text, nullable=False),
    Column("document", Text, nullable=False),
    Column("time", Double, nullable=False, server_default="0"),
    Column("actor", Text, nullable=False, server_default=""),
    Column("pool", Text),
    Index("events_by_time", "time"),
    Index("events_by_cluster", "cluster", "number"),
    Index("events_by_kind", "kind", "cluster", "number", "actor"),
    Index("events_by_actor", "actor", "cluster", "number"),
    Index("events_by_node", "cluster", "node", "number"),
    sqlite_autoincrement=True,  # an id is never used twice, even after old events are deleted
)
Index(
    "events_by_pool",
    *events.c["cluster", "pool", "number"],
    sqlite_where=events.c.pool.is_not(None),
    postgresql_where=events.c.pool.is_not(None),
)

# Pages of events are in order of number, and times are only roughly so. These say which numbers a time may have.
event_spans = Table(
    "event_spans",
    metadata,
    Column("cluster", Text, primary_key=True),
    Column("last", BigInteger, primary_key=True),
    Column("first", BigInteger, nullable=False),
    Column("earliest", Double, nullable=False),
    Column("latest", Double, nullable=False),
)

samples, hourly_samples = (
    Table(
        name,
        metadata,
        Column("cluster", Text, primary_key=True),
        Column("pool", Text, primary_key=True),
        Column("time", BigInteger, primary_key=True),
        Column("seconds", Double, nullable=False),
        *(Column(status.value, Double, nullable=False) for status in NodeStatus),
        Index(f"{name}_by_time", "time"),
    )
    for name in ("samples", "hourly_samples")
)

test_runs = Table(
    "test_runs",
    metadata,
    Column("operation", Text, primary_key=True),
    Column("time", Double, nullable=False),
    Column("document", Text, nullable=False),
    Index("test_runs_by_time", "time"),
)

# Each node's latest.
test_results = Table(
    "test_results",
    metadata,
    Column("cluster", Text, primary_key=True),
    Column("test", Text, primary_key=True),
    Column("node", Text, primary_key=True),
    Column("time", Double, nullable=False),
    Column("document", Text, nullable=False),
    Index("test_results_by_time", "time"),
)

downtime = Table(
    "downtime",
    metadata,
    Column("cluster", Text, primary_key=True),
    Column("pool", Text, primary_key=True),
    Column("cause", Text, primary_key=True),
    Column("began_at", Double, primary_key=True),
    Column("ended_at", Double, nullable=False),
    Column("gpus", Integer, nullable=False),
    Index("downtime_by_ended_at", "ended_at"),
)

# The report reads only columns, as parsing the documents of a long period would take seconds.
incidents = Table(
    "incidents",
    metadata,
    Column("cluster", Text, primary_key=True),
    Column("id", BigInteger, primary_key=True),
    Column("node", Text, nullable=False),
    Column("machine", Text),
    *(Column(name, Text, nullable=False) for name in ("pool", "checks", "category", "outcome")),
    *(Column(name, Double, nullable=False) for name in ("began_at", "confirmed_at", "seconds_in_service")),
    Column("ended_at", Double),
    Column("needed_person", Boolean, nullable=False),
    Column("gpu_count", Integer, nullable=False),
    *(Column(name, Text, nullable=False) for name in ("serials", "jobs_hit", "jobs_interrupted", "document")),
    Index("incidents_for_search", "cluster", "id", "began_at", "ended_at", "node"),
)

incident_keys = Table(
    "incident_keys",
    metadata,
    Column("cluster", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("incident", BigInteger, primary_key=True),
    sqlite_with_rowid=False,
)

placements = Table(
    "placements",
    metadata,
    Column("cluster", Text, primary_key=True),
    Column("serial", Text, primary_key=True),
    Column("since", Double, primary_key=True),
    Column("node", Text, nullable=False),
    *(Column(name, Text) for name in ("pci", "uuid", "model")),
    Column("until", Double),
    Index("placements_by_node", "cluster", "node"),
    sqlite_with_rowid=False,
)
Index(
    "placements_by_until",
    placements.c.until,
    sqlite_where=placements.c.until.is_not(None),
    postgresql_where=placements.c.until.is_not(None),
)

tokens = Table(
    "tokens",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("document", Text, nullable=False),
)

certificates = Table(
    "certificates",
    metadata,
    Column("number", _Serial, primary_key=True),
    Column("cluster", Text, nullable=False),
    Column("node", Text, nullable=False),
    Column("expires_at", Double, nullable=False),
    Column("document", Text, nullable=False),
    Index("certificates_by_node", "cluster", "node"),
    Index("certificates_by_expires_at", "expires_at"),
)

revocations = Table(
    "revocations",
    metadata,
    Column("cluster", Text, primary_key=True),
    Column("node", Text, primary_key=True),
    Column("document", Text, nullable=False),
)

controllers = Table(
    "controllers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("beat", BigInteger, nullable=False),
    Column("document", Text, nullable=False),
)

leases = Table(
    "leases",
    metadata,
    Column("charge", Text, primary_key=True),
    Column("holder", Text),
    Column("epoch", BigInteger, nullable=False),
)
