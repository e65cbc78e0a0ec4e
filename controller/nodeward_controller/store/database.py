"""Opening the database, SQLite or PostgreSQL: durable commits, and the schema brought up to date."""

import asyncio
import contextlib
import fcntl
import functools
import itertools
import shutil
import socket
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ParamSpec, TypeVar
from urllib.parse import quote

import alembic.util
from pydantic_core import PydanticSerializationError
from sqlalchemy import URL, Connection, event, func, select
from sqlalchemy.exc import DBAPIError, InvalidatePoolError, SQLAlchemyError
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from nodeward_common import text
from nodeward_controller.queues import retried
from nodeward_controller.store import migrating, schema
from nodeward_controller.store.postgres_url import Access, Server, parse_url

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_RETRY_AFTER = 1.0
_MIGRATION_LOCK = 0x6E6F6465  # any number that is ours
_PING_TIMEOUT = 5.0
_STATEMENT_TIMEOUT = 30.0
_MIGRATION_TIMEOUT = 3600.0
_ABANDONED_AFTER = 20.0
_NEXT_TO_NO_SPACE = 1 << 20
_LARGEST_IDLE_WAL = 64 << 20
_WHOLE_ENCODINGS = ("UTF8", "SQL_ASCII")  # the latter stores our bytes as they are
# Bad data, past a limit, and failing NOT NULL or CHECK. Not a duplicate key, which is a sequence's fault.
_ROW_STATES = ("22", "54", "23502", "23514")
_SQLITE_ROW_ERRORS = (sqlite3.SQLITE_TOOBIG, sqlite3.SQLITE_CONSTRAINT_NOTNULL, sqlite3.SQLITE_CONSTRAINT_CHECK)


@dataclass(frozen=True, slots=True)
class Postgres:
    url: str = field(repr=False)

    def __post_init__(self) -> None:
        parse_url(self.url)  # so that a mistake in it is a mistake in the config

    def __str__(self) -> str:
        """With no password, wherever in the URL it is."""
        return "postgresql://" + self.url.partition("://")[2].partition("?")[0].rpartition("@")[2]


Database = Path | Postgres


class StoreError(Exception):
    """The database cannot be used just now. Nothing that needed it has happened."""


class Unstorable(StoreError):
    """The database works, but will never take one of these values."""


class Deposed(StoreError):
    """What this controller has in memory may no longer be what is stored. It must drop it all, and start again."""


class Unanswered(Deposed):
    """The one exception to StoreError's promise: a commit got no answer, and may have been stored."""


class Preempted(Exception):
    """A large change was given up for an urgent one. None of it is stored, and it is to be made again."""


def with_retries(call: Callable[Arguments, Awaitable[Result]]) -> Callable[Arguments, Coroutine[Any, Any, Result]]:
    """Makes a coroutine function try again for as long as the database is away."""
    return lambda *arguments, **keywords: retried(
        lambda: call(*arguments, **keywords), (StoreError,), itertools.repeat(_RETRY_AFTER)
    )


@contextlib.contextmanager
def translated(doing: str) -> Iterator[None]:
    try:
        yield
    except (UnicodeEncodeError, OverflowError, PydanticSerializationError) as error:
        raise Unstorable(f"cannot {doing}: {text.one_line(str(error), 300)}") from None
    except DBAPIError as error:
        if _is_about_a_row(error.orig):
            raise Unstorable(f"cannot {doing}: {text.one_line(str(error.orig), 300)}") from None
        raise StoreError(f"cannot {doing}: {error.orig}") from None
    except (OSError, SQLAlchemyError) as error:
        raise StoreError(f"cannot {doing}: {text.describe(error)}") from None


def _is_about_a_row(error: BaseException | None) -> bool:
    sqlstate = getattr(error, "sqlstate", None) or ""
    return sqlstate.startswith(_ROW_STATES) or getattr(error, "sqlite_errorcode", None) in _SQLITE_ROW_ERRORS


@contextlib.asynccontextmanager
async def open_database(
    database: Database,
    *,
    session: str = "nodeward",
    only_read: bool = False,
    on_progress: migrating.Progress | None = None,
) -> AsyncIterator[AsyncEngine]:
    """`session` names our connections to PostgreSQL. With `only_read`, nothing is created, locked or migrated."""
    async with contextlib.AsyncExitStack() as stack:
        with _naming_a_full_disk(database), translated(f"open the database {database}"):
            if isinstance(database, Postgres):
                engine = _postgres(database, session, _STATEMENT_TIMEOUT)
            else:
                stack.enter_context(database.open("rb") if only_read else _exclusive(database))
                engine = _sqlite(database, only_read=only_read)
            stack.push_async_callback(engine.dispose)
            async with connected(engine) as connection:
                await connection.run_sync(_require_ours if only_read else _require_unicode, database)
            if not only_read and not await is_current(engine):
                await _migrate(engine, database, session, on_progress)
        yield engine


@contextlib.asynccontextmanager
async def connected(engine: AsyncEngine) -> AsyncIterator[AsyncConnection]:
    """As `engine.connect()`, whose own rollback cannot be cancelled, and so holds up a stop if the server is gone."""
    async with engine.connect() as connection:
        try:
            yield connection
        except asyncio.CancelledError:
            await connection.invalidate()
            raise
        finally:
            with contextlib.suppress(StoreError), translated("roll back"):  # what was read or committed stands
                await connection.rollback()


async def is_current(engine: AsyncEngine) -> bool:
    async with connected(engine) as connection:
        return await connection.run_sync(migrating.is_current)


@contextlib.contextmanager
def _naming_a_full_disk(database: Database) -> Iterator[None]:
    """When SQLite has no room for its shared memory, it only says "disk I/O error"."""
    try:
        yield
    except StoreError as error:
        with contextlib.suppress(OSError):
            if isinstance(database, Path) and shutil.disk_usage(database.parent).free < _NEXT_TO_NO_SPACE:
                raise StoreError(f"{error}; the disk that holds {database.parent} is full") from None
        raise


def _postgres(database: Postgres, session: str, statement_timeout: float) -> AsyncEngine:
    connect = functools.partial(_connect, parse_url(database.url), session, statement_timeout)
    engine = create_async_engine("postgresql+asyncpg://", async_creator=connect)
    event.listen(engine.sync_engine, "checkout", _require_alive)
    # A polite goodbye waits for the server, which may be frozen or cut off.
    event.listen(engine.sync_engine, "close", lambda connection, _record: connection.driver_connection.terminate())
    return engine


def _require_alive(connection: Any, _record: object, _proxy: object) -> None:
    """A connection may have been closed or forgotten while idle. `pool_pre_ping` would wait as for a statement."""
    try:
        connection.run_async(lambda driver: driver.execute("SELECT 1", timeout=_PING_TIMEOUT))
    except Exception as error:
        connection.driver_connection.terminate()
        raise InvalidatePoolError(text.describe(error)) from None  # the pool then connects anew


async def _connect(access: Access, session: str, statement_timeout: float) -> Any:
    import asyncpg  # only here, so that a controller on SQLite does not carry it

    try:
        for server in access.servers[:-1]:
            with contextlib.suppress(OSError, asyncpg.CannotConnectNowError, asyncpg.TargetServerAttributeNotMatched):
                return await _connect_to(server, access, session, statement_timeout)
        return await _connect_to(access.servers[-1], access, session, statement_timeout)
    except (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, ValueError) as error:
        raise ConnectionError(str(error)) from None


async def _connect_to(server: Server, access: Access, session: str, statement_timeout: float) -> Any:
    import asyncpg

    connection = await asyncpg.connect(
        access.dsn,
        host=server.host,
        port=server.port,
        timeout=access.connect_timeout,
        command_timeout=statement_timeout,
        server_settings={"application_name": session},
    )
    try:
        _tune(connection._transport.get_extra_info("socket"), access)  # asyncpg has no public way to its socket
        # Or the locks of a connection that was cut would last until TCP notices, which takes hours.
        lapse = f"SET idle_in_transaction_session_timeout = '{_ABANDONED_AFTER:g}s'"
        await connection.execute(lapse, timeout=access.connect_timeout)
    except BaseException:
        connection.terminate()
        raise
    return connection


def _tune(connection: socket.socket, access: Access) -> None:
    if connection.family != socket.AF_UNIX and access.keepalives:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in access.tcp_options.items():
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)


def _sqlite(path: Path, *, only_read: bool) -> AsyncEngine:
    query = {"uri": "true", "mode": "ro" if only_read else "rwc"}
    url = URL.create("sqlite+aiosqlite", database=f"file:{quote(str(path))}", query=query)
    engine = create_async_engine(url, connect_args={"cached_statements": 32})  # an insert of many rows takes 50 KB

    @event.listens_for(engine.sync_engine, "connect")
    def tune(connection: Any, _record: object) -> None:
        # The driver's own transactions leave out schema changes, and a migration cut short must leave nothing behind.
        connection.isolation_level = None
        # Or one damaged byte would fail the whole query, and not only its row.
        connection.driver_connection.text_factory = functools.partial(str, errors="replace")
        with contextlib.closing(connection.cursor()) as cursor:
            if not only_read:
                cursor.execute("PRAGMA journal_mode = WAL")
                cursor.execute(f"PRAGMA journal_size_limit = {_LARGEST_IDLE_WAL}")  # a migration makes it large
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


async def _migrate(
    engine: AsyncEngine, database: Database, session: str, on_progress: migrating.Progress | None
) -> None:
    if not isinstance(database, Postgres):
        async with connected(engine) as connection:
            await connection.run_sync(_upgrade, database, on_progress)
            await connection.commit()
        return
    patient = _postgres(database, session, _MIGRATION_TIMEOUT)  # indexing a long history outlasts any other statement
    try:
        async with connected(patient) as connection:
            await connection.exec_driver_sql("SET statement_timeout = 0")
            await connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))  # two may start together
            await connection.run_sync(_upgrade, database, on_progress)
            await connection.commit()
            # Until then an index alone answers no query on rewritten rows, and autovacuum may not come for weeks.
            await connection.execution_options(isolation_level="AUTOCOMMIT")
            await connection.exec_driver_sql(f"VACUUM ANALYZE {', '.join(schema.metadata.tables)}")
    finally:
        await patient.dispose()


def _upgrade(connection: Connection, database: Database, on_progress: migrating.Progress | None) -> None:
    try:
        migrating.upgrade(connection, on_progress)
    except alembic.util.CommandError as error:
        raise StoreError(f"the database {database} was written by a newer release: {error}") from None
    except (ValueError, KeyError) as error:
        cause = f"{type(error).__name__}: {text.one_line(str(error), 200)}"
        raise StoreError(f"the database {database} has a damaged record ({cause}); restore a backup") from None


def _require_unicode(connection: Connection, database: Database) -> None:
    if not isinstance(database, Postgres):
        return
    if (encoding := connection.scalar(select(func.current_setting("server_encoding")))) not in _WHOLE_ENCODINGS:
        raise StoreError(
            f"the database {database} has the encoding {encoding}, which cannot hold all that nodes and people write; "
            "make a UTF8 one with createdb and copy any data with pg_dump, as docs/failover.md#the-database shows"
        )


def _require_ours(connection: Connection, database: Database) -> None:
    if migrating.revision(connection) is None:
        raise StoreError(f"{database} is not a Nodeward database")
