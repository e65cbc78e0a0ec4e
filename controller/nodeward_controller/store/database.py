"""Opening the database, SQLite or PostgreSQL: durable commits, and the schema brought up to date."""

import contextlib
import fcntl
import functools
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

import alembic.command
import alembic.config
import alembic.util
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import URL, Connection, event, func, select
from sqlalchemy.exc import DBAPIError, SQLAlchemyError
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from nodeward_common import text

_MIGRATION_LOCK = 0x6E6F6465  # any number that is ours
_CONNECT_TIMEOUT = 5.0
_STATEMENT_TIMEOUT = 30.0
_ABANDONED_AFTER = 20.0


@dataclass(frozen=True, slots=True)
class Postgres:
    url: str = field(repr=False)

    def __str__(self) -> str:
        """With no password, wherever in the URL it is."""
        return "postgresql://" + self.url.partition("://")[2].partition("?")[0].rpartition("@")[2]


Database = Path | Postgres


class StoreError(Exception):
    """The database cannot be used just now. Nothing that needed it has happened."""


class Deposed(StoreError):
    """What this controller has in memory may no longer be what is stored. It must drop it all, and start again."""


class Unanswered(Deposed):
    """The one exception to StoreError's promise: a commit got no answer, and may have been stored."""


@contextlib.contextmanager
def translated(doing: str) -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:
        raise StoreError(f"cannot {doing}: {error.orig}") from None
    except (OSError, SQLAlchemyError) as error:
        raise StoreError(f"cannot {doing}: {text.describe(error)}") from None


@contextlib.asynccontextmanager
async def open_database(
    database: Database, *, session: str = "nodeward", only_read: bool = False
) -> AsyncIterator[AsyncEngine]:
    """`session` names our connections to PostgreSQL. With `only_read`, nothing is created, locked or migrated."""
    async with contextlib.AsyncExitStack() as stack:
        with translated(f"open the database {database}"):
            if isinstance(database, Postgres):
                engine = _postgres(database, session)
            else:
                stack.enter_context(database.open("rb") if only_read else _exclusive(database))
                engine = _sqlite(database, only_read=only_read)
            stack.push_async_callback(engine.dispose)
            async with engine.begin() as connection:
                await connection.run_sync(_require_ours if only_read else _migrate, database)
        yield engine


async def is_current(engine: AsyncEngine) -> bool:
    async with engine.connect() as connection:
        return await connection.run_sync(_revision) == ScriptDirectory.from_config(_alembic()).get_current_head()


def _postgres(database: Postgres, session: str) -> AsyncEngine:
    engine = create_async_engine("postgresql+asyncpg://", async_creator=functools.partial(_connect, database, session))
    # A polite goodbye waits for the server, which may be frozen or cut off.
    event.listen(engine.sync_engine, "close", lambda connection, _record: connection.driver_connection.terminate())
    return engine


async def _connect(database: Postgres, session: str) -> Any:
    import asyncpg  # only here, so that a controller on SQLite does not carry it

    try:
        connection = await asyncpg.connect(
            database.url,
            timeout=_CONNECT_TIMEOUT,
            command_timeout=_STATEMENT_TIMEOUT,
            server_settings={"application_name": session},
        )
        try:
            # Or the locks of a connection that was cut would last until TCP notices, which takes hours.
            lapse = f"SET idle_in_transaction_session_timeout = '{_ABANDONED_AFTER:g}s'"
            await connection.execute(lapse, timeout=_CONNECT_TIMEOUT)
        except BaseException:
            connection.terminate()
            raise
    except (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, ValueError) as error:
        raise ConnectionError(str(error)) from None
    return connection


def _sqlite(path: Path, *, only_read: bool) -> AsyncEngine:
    query = {"uri": "true", "mode": "ro" if only_read else "rwc"}
    engine = create_async_engine(URL.create("sqlite+aiosqlite", database=f"file:{quote(str(path))}", query=query))

    @event.listens_for(engine.sync_engine, "connect")
    def tune(connection: Any, _record: object) -> None:
        # The driver's own transactions leave out schema changes, and a migration cut short must leave nothing behind.
        connection.isolation_level = None
        with contextlib.closing(connection.cursor()) as cursor:
            if not only_read:
                cursor.execute("PRAGMA journal_mode = WAL")
            cursor.execute("PRAGMA synchronous = FULL")  # an accepted request outlives a power cut

    event.listen(engine.sync_engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    return engine


@contextlib.contextmanager
def _exclusive(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(path.name + ".lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StoreError(
                f"another controller is using the database {path}; only PostgreSQL can be shared"
            ) from None
        yield


def _migrate(connection: Connection, database: Database) -> None:
    if isinstance(database, Postgres):  # two controllers may start together
        connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
    try:
        alembic.command.upgrade(_alembic(connection), "head")
    except alembic.util.CommandError as error:
        raise StoreError(f"the database {database} was written by a newer release: {error}") from None


def _require_ours(connection: Connection, database: Database) -> None:
    if _revision(connection) is None:
        raise StoreError(f"{database} is not a Nodeward database")


def _revision(connection: Connection) -> str | None:
    return MigrationContext.configure(connection).get_current_revision()


def _alembic(connection: Connection | None = None) -> alembic.config.Config:
    config = alembic.config.Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    return config
