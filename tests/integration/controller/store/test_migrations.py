"""The migrations build the tables that the code expects."""

import contextlib
import sqlite3
import time

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine

from nodeward_controller.store import schema
from tests.rigs.controller import Controller
from tests.rigs.history import DAY, History, query
from tests.rigs.waiting import eventually


@pytest.fixture
def controller(broker, tmp_path):
    """It has made its database, and has stopped."""
    with Controller(tmp_path, broker.url) as controller:
        assert controller.stop() == 0
        yield controller


def test_a_new_database_matches_the_schema(controller):
    engine = create_engine(f"sqlite:///{controller.database}")
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []
    engine.dispose()


def test_a_database_of_a_newer_release_is_refused(controller):
    with contextlib.closing(sqlite3.connect(controller.database)) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    assert controller.start(wait=False).wait() == 1
    assert "was written by a newer release" in controller.output()


def test_nodes_that_the_release_retired_expire_by_their_last_event_and_can_be_forgotten(broker, tmp_path):
    controller, now = Controller(tmp_path, broker.url), time.time()
    History(now, events=0, days=0).to_sqlite(controller.database)
    seen = '{"pool":"gpu","joined":true,"retired":true,"listings":{},"summary":null,"silent":true,"conflict":false}'
    for node, days in (("old", 91), ("recent", 89), ("other", 89)):
        query(controller.database, f"INSERT INTO sightings VALUES ('prod', '{node}', '{seen}', X'')")
        event = f"NULL, 'prod', '{node}', 'node.retired', '{{}}', {now - days * DAY}, 'nodeward'"
        query(controller.database, f"INSERT INTO events VALUES ({event})")

    def stored():
        return [node for (node,) in query(controller.database, "SELECT node FROM sightings ORDER BY node")]

    with controller:
        eventually(lambda: stored() == ["other", "recent"])
        assert controller.request("POST", "clusters/prod/nodes/recent/cordon")[0] == 404
        assert controller.order("forget", "other")["state"] == "succeeded"
        assert (done := controller.cli("forget", "recent")).returncode == 0, done.stderr
        assert stored() == []
