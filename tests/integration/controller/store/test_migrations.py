"""The migrations build the tables that the code expects."""

import contextlib
import sqlite3

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine

from nodeward_controller.store import schema
from tests.rigs.controller import Controller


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
