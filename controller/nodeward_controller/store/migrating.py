"""Bringing the schema up to date, and saying how far that has got."""

import logging
import time
from collections.abc import Callable
from pathlib import Path

import alembic.command
import alembic.config
from alembic import context
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

log = logging.getLogger(__name__)

Progress = Callable[[str], None]


def revision(connection: Connection) -> str | None:
    return MigrationContext.configure(connection).get_current_revision()


def is_current(connection: Connection) -> bool:
    return revision(connection) == ScriptDirectory.from_config(_config()).get_current_head()


def upgrade(connection: Connection, on_progress: Progress | None) -> None:
    """A new database is made in silence."""
    config, old, began = _config(), revision(connection), time.monotonic()
    config.attributes["connection"] = connection

    def tell(step: str) -> None:
        log.info("%s", line := f"migrating the database from revision {old}: {step}")
        if on_progress:
            on_progress(line)

    if old and not is_current(connection):
        config.attributes["progress"] = tell
    alembic.command.upgrade(config, "head")
    if "progress" in config.attributes:
        tell(f"done in {time.monotonic() - began:.1f} s")


def progress(step: str) -> None:
    """For a migration to call before each step that takes longer with more rows."""
    if tell := context.config.attributes.get("progress"):
        tell(step)


def _config() -> alembic.config.Config:
    config = alembic.config.Config()
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    return config
