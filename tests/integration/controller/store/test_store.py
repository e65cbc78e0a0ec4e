"""The store, on SQLite and on PostgreSQL."""

import asyncio
import contextlib
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import alembic.command
import alembic.config
import pytest
import sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from nodeward_common.active_tests.results import NodeResult
from nodeward_common.api.resources import NodeStatus, OperationState
from nodeward_controller.clock import Clock
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.history.events import Event
from nodeward_controller.model.history.usage import WHOLE_CLUSTER, samples
from nodeward_controller.model.intent import ClusterIntent, Hold, Moment, NodeIntent
from nodeward_controller.model.nodes.snapshots import NodeSnapshot
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.server.leases import TENURE
from nodeward_controller.model.tests.state import LatestResult
from nodeward_controller.store import schema, sqlite_rows, transfer, writer
from nodeward_controller.store.changes import Changes, dump
from nodeward_controller.store.database import Deposed, Postgres, Preempted, StoreError, open_database
from nodeward_controller.store.lease_store import LeaseStore
from nodeward_controller.store.store import Store
from tests.rigs.controller import Controller
from tests.rigs.history import query
from tests.rigs.postgres import Postgres as PostgresServer
from tests.rigs.store import opened, running
from tests.rigs.waiting import eventually, eventually_async

LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)


@pytest.fixture(scope="module")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    if request.param == "sqlite":
        return tmp_path / "a folder?" / "state.db"
    return Postgres(request.getfixturevalue("postgres").new_database())


@pytest.fixture
async def store(database):
    async with opened(database) as store:
        yield store


def ago(days):
    return datetime.now(UTC) - timedelta(days=days)


def sampled(time, seconds=60, **pools):
    counts = {pool: Counter({NodeStatus.RUNNING: nodes}) for pool, nodes in pools.items()}
    return [("prod", each) for each in samples(counts, time.timestamp(), seconds)]


def operation(name, finished_days_ago, parent=None):
    ended = None if finished_days_ago is None else Moment(0, ago(finished_days_ago))
    state = OperationState.SUCCEEDED if ended else OperationState.RUNNING
    return Operation(
        name, "drain", "prod", (), "alice", {}, Moment(0, LONG_AGO), parent=parent, state=state, finished=ended
    )


async def test_history_expires_but_not_what_is_recent_or_under_way(store):
    operations = [
        operation("old", 91),
        operation("recent", 89),
        operation("stuck", None),
        operation("child", 91, "stuck"),
    ]
    events = [Event("prod", ago(days), "alice", "note", str(days)) for days in [91] * 4500 + [89]]
    history = sampled(ago(91), a=1) + sampled(ago(89), a=2)
    await store.commit(Changes(operations={each.id: each for each in operations}, events=events, samples=history))
    assert len(await store.events_after(0, 9999, ["note"])) == 4501

    async def only_the_recent_event_is_left():
        return [each.message for _, each in await store.events(before=None, limit=9)] == ["89"]

    async with running(store.expire_history(90 * 86400)):
        await eventually_async(only_the_recent_event_is_left)
    assert {each.id for _, each in await store.operations(before=None, limit=9)} == {"recent", "stuck", "child"}
    assert [each.node_seconds["running"] for each in await store.samples("prod", LONG_AGO.timestamp(), None, 60)] == [
        120
    ]


async def test_a_controller_keeps_events_for_90_days(broker, tmp_path):
    controller = Controller(tmp_path, broker.url)
    async with opened(controller.database) as store:
        await store.commit(Changes(events=[Event("prod", ago(days), "alice", "note", str(days)) for days in (91, 89)]))
    with controller:
        eventually(lambda: [event["message"] for event in controller.events("note")] == ["89"])


async def test_samples_add_up_within_a_minute_and_over_a_step(store):
    await store.commit(Changes(samples=sampled(LONG_AGO, 20, a=1, b=2) + sampled(LONG_AGO, 10, a=4)))
    await store.commit(Changes(samples=sampled(LONG_AGO + timedelta(minutes=1), a=1)))

    async def read(step, pool=None):
        found = await store.samples("prod", LONG_AGO.timestamp(), None, step, pool)
        return [(each.pool, each.seconds, each.node_seconds["running"]) for each in found]

    assert await read(60) == [("a", 30, 60), ("b", 20, 40), ("a", 60, 60)]
    assert await read(300, WHOLE_CLUSTER) == [("", 90, 160)]


async def test_a_migration_dates_older_events(tmp_path):
    path, event = tmp_path / "state.db", Event("prod", ago(1), "alice", "note", "hello")
    old = sqlalchemy.create_engine(f"sqlite:///{path}")
    with old.begin() as connection:
        config = alembic.config.Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(Path(schema.__file__).with_name("migrations")))
        alembic.command.upgrade(config, "0002")
        connection.exec_driver_sql("INSERT INTO events VALUES (1, 'prod', NULL, 'note', ?)", (dump(event),))
    old.dispose()
    async with open_database(path) as engine:
        assert await Store(engine, Clock()).events(
            before=None, limit=9, since=ago(2), actor="alice", cluster="prod"
        ) == [(1, event)]


async def test_the_migrations_end_in_the_schema(database):
    async with open_database(database) as engine, engine.connect() as connection:
        context = await connection.run_sync(MigrationContext.configure)
        assert await connection.run_sync(lambda _: compare_metadata(context, schema.metadata)) == []


HOLD = Hold("rma", "it's \0 \N{FIRE}; DROP TABLE events", "alice", Moment(1, LONG_AGO), expires_at=99)
HELD = NodeIntent(holds=(HOLD,), releasing=frozenset({"old"}))
SEEN = (
    NodeSnapshot("gpu", joined=True, retired=False, listings={}, summary=None, silent=False, conflict=False),
    b"\0\xff",
)


def some_of_everything():
    return Changes(
        cluster_intents={"prod": ClusterIntent(tripped="too many")},
        node_intents={("prod", "n1"): HELD},
        sightings={("prod", "n1"): SEEN},
        operations={"drain": operation("drain", None)},
        ledgers={"racks": "{}"},
        events=[Event("prod", LONG_AGO, "alice", "note", "first")],
    )


async def test_what_is_stored_comes_back_whole_until_its_cluster_is_dropped(store):
    await store.commit(Changes(node_intents={("prod", "n1"): NodeIntent()}))
    await store.commit(some_of_everything())
    saved = await store.cluster("prod")
    assert (saved.intent.tripped, saved.node_intents, saved.sightings) == ("too many", {"n1": HELD}, {"n1": SEEN})
    assert [each.id for each in await store.operations_under_way("prod")] == ["drain"]

    await store.commit(Changes(operations={"drain": operation("drain", 0)}, dropped_clusters={"prod"}))
    assert ((await store.cluster("prod")).node_intents, await store.operations_under_way("prod")) == ({}, [])
    assert await store.latest_event_times("prod", ["n1"], ["note"]) == {}
    assert (await store.last_event_number("prod"), await store.last_event_number("other")) == (1, 0)


async def test_retired_nodes_give_the_room_of_their_reports_to_new_ones(tmp_path):
    file, sizes = tmp_path / "state.db", []
    async with opened(file) as store:
        for generation in range(2):
            keys = [("prod", f"n{generation}-{number}") for number in range(200)]
            for seen in ((SEEN[0], bytes(3000)), (replace(SEEN[0], retired=True, retired_at=1), b"")):
                await store.commit(Changes(sightings=dict.fromkeys(keys, seen)))
            sizes += query(file, "PRAGMA page_count")[0]
    assert sizes[1] < 1.1 * sizes[0]


async def test_a_backup_is_made_online_and_restored_with_nothing_left_to_release(store, database, postgres, tmp_path):
    await store.commit(some_of_everything())
    await transfer.back_up(database, backup := tmp_path / "backup.db")
    with pytest.raises(StoreError, match="exists already"):
        await transfer.back_up(database, backup)

    for target in (tmp_path / "new.db", Postgres(postgres.new_database())):
        await transfer.restore(backup, target, ["prod", "quiet"])
        with pytest.raises(StoreError, match="is not empty"):
            await transfer.restore(backup, target, [])
        async with opened(target) as restored:
            modes = {name: intent.mode for name, intent in (await restored.cluster_intents()).items()}
            intent = (await restored.cluster("prod")).node_intents["n1"]
            assert modes == {"prod": "observe", "quiet": "observe"}
            assert (intent.holds[0].reason, intent.holds[0].expires_at, intent.releasing) == (HOLD.reason, None, set())
            assert (await restored.operation("drain")).state == "cancelled"


async def test_a_move_changes_nothing_and_needs_the_controller_stopped(postgres, tmp_path):
    source, target = tmp_path / "state.db", Postgres(postgres.new_database())
    async with opened(source) as store:
        await store.commit(some_of_everything())
        before = await store.cluster("prod")
        with pytest.raises(StoreError, match="another controller is using"):
            await transfer.move(source, target)
    await transfer.move(source, target)

    async with opened(target) as moved:
        assert await moved.cluster("prod") == before
        await moved.commit(Changes(events=some_of_everything().events, operations={"new": operation("new", None)}))
        assert [number for number, _ in await moved.events(before=None, limit=9)] == [2, 1]
        assert [each.id for each in await moved.operations_under_way("prod")] == ["drain", "new"]


@pytest.mark.parametrize(("content", "cause"), [(b"", "not a Nodeward database"), (b"text" * 99, "not a database")])
async def test_what_is_no_backup_is_refused_by_name(tmp_path, content, cause):
    (tmp_path / "notes").write_bytes(content)
    with pytest.raises(StoreError, match=f"notes.*{cause}"):
        await transfer.restore(tmp_path / "notes", tmp_path / "state.db", [])
    assert not (tmp_path / "state.db").exists()


async def test_a_wrong_password_is_explained_and_not_shown(postgres):
    with pytest.raises(StoreError, match="password authentication failed") as refusal:
        async with open_database(Postgres(postgres.new_database().replace("hunter2", "hunter3"))):
            pass
    assert "hunter3" not in str(refusal.value)


async def test_a_controller_that_lost_its_lease_can_store_nothing_even_from_an_open_transaction(postgres):
    database, clock = Postgres(postgres.new_database()), Clock()
    async with open_database(database, session="old") as first, open_database(database, session="new") as second:
        old, new = LeaseStore(first, clock, "old", "http://old"), LeaseStore(second, clock, "new", "http://new")
        async with old.as_member(frozenset({"prod"}), adopted={}):
            assert await old.take("prod")
            postgres.sql("DELETE FROM controllers", database.url)  # evicted
            async with new.as_member(frozenset({"prod"}), adopted={}):
                with pytest.raises(sqlalchemy.exc.DBAPIError):  # noqa: PT012
                    async with first.begin() as frozen:
                        await old.fence(frozen)
                        await frozen.execute(schema.ledgers.insert().values(provider="racks", document="old"))
                        assert await new.take("prod")
                assert (new.held, await old.take("prod")) == ({"prod": 2}, False)

                store = Store(first, clock, old)
                outcomes = await asyncio.gather(store.run(), store.commit(some_of_everything()), return_exceptions=True)
                assert [type(each) for each in outcomes] == [Deposed, Deposed]
                assert await store.ledger("racks") is None


async def test_an_outside_write_is_cut_short_and_then_refused_when_the_tenure_ends(postgres, monkeypatch):
    loop = asyncio.get_running_loop()
    async with open_database(Postgres(postgres.new_database())) as engine:
        lease_store, sent = LeaseStore(engine, Clock(), "old", "http://old"), []
        async with lease_store.as_member(frozenset(), adopted={}):
            real_time = loop.time
            with pytest.raises(Refused, match="middle of a write"):  # noqa: PT012
                async with lease_store.while_sure():
                    connected = loop.create_future()
                    loop.call_soon(connected.set_result, None)
                    monkeypatch.setattr(loop, "time", lambda: real_time() + TENURE)  # a freeze
                    await connected
                    sent.append("the request")
            with pytest.raises(Refused, match="cannot be sure"):
                async with lease_store.while_sure():
                    sent.append("another")
    assert sent == []


async def test_a_noted_event_is_read_even_while_it_is_being_written(store, monkeypatch):
    transact, began, may_end = store._transact, asyncio.Event(), asyncio.Event()

    async def slow(changes, **options):
        began.set()
        await may_end.wait()
        await transact(changes, **options)

    monkeypatch.setattr(store, "_transact", slow)
    store.note_event(Event("prod", LONG_AGO, "nodeward", "note", "seen"))
    await began.wait()
    reading = asyncio.create_task(store.events(before=None, limit=9))
    await eventually_async(lambda: reading.done() or store._commits)
    may_end.set()
    assert [event.message for _, event in await reading] == ["seen"]


async def test_a_preempted_commit_leaves_nothing_and_what_shared_its_transaction_is_stored(store, monkeypatch):
    def changing(*nodes):
        return Changes(node_intents={("prod", node): NodeIntent() for node in nodes})

    async def preempting_after_the_first_rows(*arguments):
        await execute(*arguments)
        urgent.enter_context(store.preempting())

    execute = writer._execute
    monkeypatch.setattr(writer, "_execute", preempting_after_the_first_rows)
    with contextlib.ExitStack() as urgent:
        store.note_event(Event("prod", LONG_AGO, "nodeward", "note", "seen"))
        large = store.commit(changing(*(f"n{number}" for number in range(1200))), preemptible=True)
        outcomes = await asyncio.gather(large, store.commit(changing("small")), return_exceptions=True)
    assert (type(outcomes[0]), outcomes[1], store.problem) == (Preempted, None, None)
    assert list((await store.cluster("prod")).node_intents) == ["small"]
    assert [event.message for _, event in await store.events(before=None, limit=9)] == ["seen"]


@pytest.mark.parametrize("rows", [1, 50, 51, 149, 500, 617])
async def test_any_number_of_rows_is_stored_whole_in_order_and_over_earlier_ones(store, rows):
    names = [f"n{number}" for number in range(rows)]
    for actor in ("alice", "bob"):
        intents = {("prod", name): NodeIntent(changed_by=f"{actor} {name}") for name in names}
        events = [Event("prod", LONG_AGO, actor, "note", "'?%s", name) for name in names]
        await store.commit(Changes(node_intents=intents, events=events))
    assert (await store.cluster("prod")).node_intents == {name: intents["prod", name] for name in names}
    assert [event for _, event in await store.events_after(0, 2000, actor="bob")] == events


def test_a_statement_of_many_rows_fits_an_old_sqlite():
    assert max(len(table.c) for table in schema.metadata.sorted_tables) * sqlite_rows._ROWS_TO_A_STATEMENT <= 999


async def test_whoever_causes_many_notes_waits_until_they_are_being_written(store, monkeypatch):
    transact, began, may_end = store._transact, asyncio.Event(), asyncio.Event()

    async def slow(changes, **options):
        began.set()
        await may_end.wait()
        await transact(changes, **options)

    def note(*names):
        for name in names:
            store.note_snapshot("prod", name, NodeSnapshot("gpu", True, False, {}, None, False, False), b"")

    monkeypatch.setattr(store, "_transact", slow)
    monkeypatch.setattr(writer, "_BEHIND_FROM", 2)
    monkeypatch.setattr(writer, "_WAIT_FOR_ROOM", 600)
    note("n1")
    await began.wait()
    note("n2")
    await store.wait_for_room()
    note("n3")
    waiting = asyncio.create_task(store.wait_for_room())
    await asyncio.sleep(0)
    assert not waiting.done()
    may_end.set()
    await eventually_async(waiting.done)


async def test_a_jobs_result_is_the_newest_but_no_yardstick_and_results_expire_with_the_history(store):
    def latest(node, operation, days):
        result = NodeResult(name=node, status="ok", code="passed")
        return LatestResult(operation, ago(days), result, (), False, None)

    rows = {("burn", "n1"): latest("n1", "a", 3), ("burn", "n2"): latest("n2", "b", 2)}
    rows |= {("burn@job", "n1"): latest("n1", "job", 1), ("old", "n1"): latest("n1", "c", 100)}
    await store.commit(Changes(test_results={("prod", *key): each for key, each in rows.items()}))
    await store.expire(keep=90 * 86400)

    results = store.test_results("prod")
    assert {name: nodes for name, (nodes, _) in (await results.tests()).items()} == {"burn": 2}
    assert sorted(each.operation for each in await results.newest("burn", ["n1", "n2"])) == ["b", "job"]
    assert await results.nodes_since("burn", ago(5).timestamp()) == ["n2", "n1"]
    assert await store.test_results("other").tests() == {}
