"""Rows that a database can never store, on SQLite and on PostgreSQL."""

import asyncio
import contextlib
import random
import sqlite3
from datetime import UTC, datetime

import pytest
import sqlalchemy

from nodeward_controller.clock import Clock
from nodeward_controller.model.history.events import Event
from nodeward_controller.model.intent import NodeIntent
from nodeward_controller.model.nodes.snapshots import NodeSnapshot
from nodeward_controller.store.changes import Changes
from nodeward_controller.store.database import Postgres, StoreError, open_database
from nodeward_controller.store.lease_store import LeaseStore
from nodeward_controller.store.store import Store
from tests.rigs.postgres import Postgres as PostgresServer
from tests.rigs.waiting import eventually_async

SNAPSHOT = NodeSnapshot("gpu", joined=True, retired=False, listings={}, summary=None, silent=False, conflict=False)
NAMES = {"a NUL": "n\0", "a lone surrogate": "n\udce9", "too long": random.Random(0).randbytes(20_000).hex()}
CASES = [(kind, flaw) for kind in ("sqlite", "postgresql") for flaw in NAMES if (kind, flaw) != ("sqlite", "a NUL")]


@pytest.fixture(scope="module")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def open_store(request, tmp_path):
    @contextlib.asynccontextmanager
    async def open_store(kind):
        url = request.getfixturevalue("postgres").new_database() if kind == "postgresql" else None
        async with open_database(Postgres(url) if url else tmp_path / "state.db") as engine:
            if not url:
                sqlalchemy.event.listen(engine.sync_engine, "checkout", lower_the_limit_from_a_gigabyte)
            store = Store(engine, Clock(), LeaseStore(engine, Clock(), "only", "http://only") if url else None)
            writing = asyncio.create_task(store.run())
            yield store, url
            assert writing.cancel(), writing.exception()
            await asyncio.wait([writing])

    return open_store


def lower_the_limit_from_a_gigabyte(connection, *_):
    connection.run_async(lambda driver: driver._execute(driver._conn.setlimit, sqlite3.SQLITE_LIMIT_LENGTH, 10_000))


def event(message, node=None):
    return Event("prod", datetime.now(UTC), "alice", "note", message, node)


def intent(node, *events):
    return Changes(node_intents={("prod", node): NodeIntent()}, events=list(events))


async def messages(store):
    return [each.message for _, each in await store.events_after(0, 1000)]


@pytest.mark.parametrize(("kind", "flaw"), CASES)
async def test_a_refused_note_is_dropped_with_a_word_and_all_else_is_stored_in_order(open_store, kind, flaw, caplog):
    async with open_store(kind) as (store, _):
        for number in range(40):
            store.note_event(event(str(number), NAMES[flaw] if number in (7, 30) else None))
        for node in ("n1", NAMES[flaw], "n2"):
            store.note_snapshot("prod", node, SNAPSHOT, b"")
        await store.commit(intent("n1", event("held")))

        assert store.problem is None
        assert await messages(store) == [*(str(number) for number in range(40) if number not in (7, 30)), "held"]
        saved = await store.cluster("prod")
        assert (set(saved.sightings), set(saved.node_intents)) == ({"n1", "n2"}, {"n1"})
        await store.commit(intent("n2"))
    assert len(caplog.messages) == 3, "each is tried once"
    assert all(line.isprintable() and len(line) < 1000 for line in caplog.messages)


@pytest.mark.parametrize(("kind", "flaw"), CASES)
async def test_a_refused_commit_fails_whole_and_alone(open_store, kind, flaw):
    async with open_store(kind) as (store, _):
        store.note_event(event("seen"))
        commits = (intent("n1", event("first")), intent(NAMES[flaw], event("second")), intent("n3", event("third")))
        first, second, third = await asyncio.gather(*map(store.commit, commits), return_exceptions=True)

        assert (first, third, store.problem) == (None, None, None)
        assert isinstance(second, StoreError)
        assert await messages(store) == ["seen", "first", "third"]
        assert set((await store.cluster("prod")).node_intents) == {"n1", "n3"}


async def test_sqlite_stores_a_nul(open_store):
    async with open_store("sqlite") as (store, _):
        await store.commit(intent("n\0"))
        assert set((await store.cluster("prod")).node_intents) == {"n\0"}


@pytest.mark.parametrize("state", ["disk_full", "unique_violation"])
async def test_a_failure_that_is_not_the_rows_fault_loses_no_note_even_while_one_is_being_singled_out(
    open_store, postgres, state
):
    async with open_store("postgresql") as (store, url):
        failing = f"BEGIN RAISE {state}; END"
        postgres.sql(f"CREATE FUNCTION fail() RETURNS trigger AS '{failing}' LANGUAGE plpgsql", url)
        trigger = "CREATE TRIGGER fail BEFORE INSERT ON events FOR EACH ROW WHEN (NEW.node = 'n3')"
        postgres.sql(f"{trigger} EXECUTE FUNCTION fail()", url)
        for node in ("n1", "n\0", "n2", "n3", "n4"):
            store.note_event(event(ascii(node), node))
        with pytest.raises(StoreError, match=state):
            await store.commit(intent("n1"))
        assert state in store.problem

        await asyncio.to_thread(postgres.sql, "DROP TRIGGER fail ON events", url)
        await eventually_async(lambda: not store.problem)
        assert await messages(store) == ["'n1'", "'n2'", "'n3'", "'n4'"]
        assert (await store.cluster("prod")).node_intents == {}


async def test_no_row_is_blamed_while_even_an_empty_write_is_refused(postgres):
    """PostgreSQL has one code for an over-long value and for a database that is out of transaction ids."""
    async with open_database(Postgres(url := postgres.new_database())) as engine:
        failing = "BEGIN RAISE program_limit_exceeded; END"
        postgres.sql(f"CREATE FUNCTION fail() RETURNS trigger AS '{failing}' LANGUAGE plpgsql", url)
        postgres.sql("CREATE TRIGGER fail BEFORE INSERT ON clock EXECUTE FUNCTION fail()", url)
        writing = asyncio.create_task((store := Store(engine, Clock())).run())
        store.note_event(event("kept"))
        await eventually_async(lambda: store.problem)
        await asyncio.to_thread(postgres.sql, "DROP TRIGGER fail ON clock", url)
        await eventually_async(lambda: not store.problem)
        assert await messages(store) == ["kept"]
        writing.cancel()
        await asyncio.wait([writing])
