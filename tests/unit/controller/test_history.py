"""The events, operations and samples in a real database."""

import asyncio
import contextlib
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import alembic.command
import alembic.config
import pytest
import sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from nodeward_common.resources import NodeStatus, OperationState
from nodeward_controller.clock import Clock
from nodeward_controller.model.events import Event
from nodeward_controller.model.intent import Moment
from nodeward_controller.model.operations import Kind, Operation
from nodeward_controller.model.usage import WHOLE_CLUSTER, samples
from nodeward_controller.store import schema
from nodeward_controller.store.changes import Changes, dump
from nodeward_controller.store.database import open_database
from nodeward_controller.store.store import Store
from tests.rigs.waiting import eventually_async

LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)


@contextlib.asynccontextmanager
async def running(work):
    task = asyncio.create_task(work)
    yield
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task


@pytest.fixture
async def store(tmp_path):
    async with open_database(tmp_path / "state.db") as engine, running((store := Store(engine, Clock())).run()):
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
        name, Kind.DRAIN, "prod", (), "alice", {}, Moment(0, LONG_AGO), parent=parent, state=state, finished=ended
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
    assert len([each async for each in store.events_since("prod", LONG_AGO, ["note"])]) == 4501

    async def only_the_recent_event_is_left():
        return [each.message for _, each in await store.events(before=None, limit=9)] == ["89"]

    async with running(store.expire_history(90 * 86400)):
        await eventually_async(only_the_recent_event_is_left)
    assert {each.id for _, each in await store.operations(before=None, limit=9)} == {"recent", "stuck", "child"}
    assert [each.node_seconds["running"] for each in await store.samples("prod", LONG_AGO, 60)] == [120]


async def test_samples_add_up_within_a_minute_and_over_a_step(store):
    await store.commit(Changes(samples=sampled(LONG_AGO, 20, a=1, b=2) + sampled(LONG_AGO, 10, a=4)))
    await store.commit(Changes(samples=sampled(LONG_AGO + timedelta(minutes=1), a=1)))

    async def read(step, pool=None):
        found = await store.samples("prod", LONG_AGO, step, pool)
        return [(each.pool, each.seconds, each.node_seconds["running"]) for each in found]

    assert await read(60) == [("a", 30, 60), ("b", 20, 40), ("a", 60, 60)]
    assert await read(300, WHOLE_CLUSTER) == [("", 90, 160)]


async def test_the_migrations_end_in_the_schema_and_date_older_events(tmp_path):
    path, event = tmp_path / "state.db", Event("prod", ago(1), "alice", "note", "hello")
    old = sqlalchemy.create_engine(f"sqlite:///{path}")
    with old.begin() as connection:
        config = alembic.config.Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(Path(schema.__file__).with_name("migrations")))
        alembic.command.upgrade(config, "0002")
        connection.exec_driver_sql("INSERT INTO events VALUES (1, 'prod', NULL, 'note', ?)", (dump(event),))
    old.dispose()
    async with open_database(path) as engine, engine.connect() as connection:
        assert (
            await connection.run_sync(lambda it: compare_metadata(MigrationContext.configure(it), schema.metadata))
            == []
        )
        assert await Store(engine, Clock()).events(before=None, limit=9, since=ago(2), actor="alice") == [(1, event)]
