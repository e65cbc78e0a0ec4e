"""Opening the database: one controller at a time, durable commits, and the schema brought up to date."""

import contextlib
import fcntl
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any

import alembic.command
import alembic.config
import alembic.util
from sqlalchemy import URL, Connection, event
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine


class StoreError(Exception):
    """The database cannot be used just now. Nothing that needed it has happened."""


@contextlib.contextmanager
def translated(doing: str) -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:
        raise StoreError(f"cannot {doing}: {error.orig}") from None
    except OSError as error:
        raise StoreError(f"cannot {doing}: {error}") from None


@contextlib.asynccontextmanager
async def open_database(path: Path) -> AsyncIterator[AsyncEngine]:
    async with contextlib.AsyncExitStack() as stack:
        with translated(f"open the database {path}"):
            stack.enter_context(_exclusive(path))
            engine = create_async_engine(URL.create("sqlite+aiosqlite", database=str(path)))
            stack.push_async_callback(engine.dispose)
            event.listen(engine.sync_engine, "connect", _tune)
            event.listen(engine.sync_engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
            async with engine.begin() as connection:
                await connection.run_sync(_migrate, path)
        yield engine


@contextlib.contextmanager
def _exclusive(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(path.name + ".lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StoreError(f"another controller is using the database {path}") from None
        yield


def _tune(connection: Any, _record: object) -> None:
    # The driver's own transactions leave out schema changes, and a migration cut short must leave nothing behind.
    connection.isolation_level = None
    cursor = connection.cursor()
    cursor.execute("PRAGMA journal_mode = WAL")
    cursor.execute("PRAGMA synchronous = FULL")  # an accepted request outlives a power cut
    cursor.close()


def _migrate(connection: Connection, path: Path) -> None:
    config = alembic.config.Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    try:
        alembic.command.upgrade(config, "head")
    except alembic.util.CommandError as error:
        raise StoreError(f"the database {path} was written by a newer release: {error}") from None
