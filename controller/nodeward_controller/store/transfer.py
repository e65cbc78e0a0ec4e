"""Copying one database into another: a backup, a restore, or a move to PostgreSQL."""

import contextlib
import shutil
import tempfile
from collections.abc import AsyncIterator, Collection, Iterator
from pathlib import Path

from sqlalchemy import Table, func, insert, select
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from nodeward_controller.clock import Clock
from nodeward_controller.model.history.events import Event, EventKind
from nodeward_controller.model.intent import CONTROLLER, ClusterIntent, NodeIntent
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.server import restore as restored
from nodeward_controller.store import schema
from nodeward_controller.store.changes import Changes, load
from nodeward_controller.store.database import Database, StoreError, connected, is_current, open_database, translated

_ROWS_AT_ONCE = 2000
_TABLES = [table for table in schema.metadata.sorted_tables if table not in (schema.controllers, schema.leases)]


async def back_up(database: Database, file: Path) -> int:
    """From one snapshot, while controllers run. The file is a SQLite database. Returns the number of rows."""
    with _new_file(file) as draft:
        async with open_database(database, only_read=True) as source, _filling(draft) as target:
            if not await is_current(source):
                raise StoreError(f"the database {database} belongs to another release; back it up with that one")
            return await _copy(source, target)


async def restore(file: Path, database: Database, configured: Collection[str]) -> int:
    """Every cluster, of the backup or `configured`, comes up in observe mode."""
    with _copy_of(file) as copy:  # so that migrating an older backup leaves it as it was
        await _require_ours(copy, file)
        async with open_database(copy) as source, _filling(database) as target:
            rows = await _copy(source, target)
            changes = await _distrust(target, configured)
            for statement, values in filter(None, changes.statements(target.dialect.name)):
                await target.execute(statement, values)
            return rows


async def move(file: Path, database: Database) -> int:
    """Unchanged, so the controller must have been stopped."""
    await _require_ours(file, file)
    async with open_database(file) as source, _filling(database) as target:
        return await _copy(source, target)


async def _require_ours(file: Path, known_as: Path) -> None:
    try:
        async with open_database(file, only_read=True):
            pass
    except StoreError as error:
        raise StoreError(str(error).replace(str(file), str(known_as))) from None


@contextlib.contextmanager
def _new_file(file: Path) -> Iterator[Path]:
    """It appears whole, or not at all."""
    if file.exists():
        raise StoreError(f"{file} exists already; choose another name")
    with translated(f"write {file}"), tempfile.TemporaryDirectory(dir=file.parent, prefix=".nodeward-") as folder:
        yield (draft := Path(folder, "backup.db"))
        draft.chmod(0o600)
        draft.rename(file)


@contextlib.contextmanager
def _copy_of(file: Path) -> Iterator[Path]:
    with translated(f"read {file}"), tempfile.TemporaryDirectory(prefix="nodeward-") as folder:
        copy = Path(shutil.copyfile(file, Path(folder, "backup.db")))
        with contextlib.suppress(FileNotFoundError):  # a backup has none, but a crashed controller's own file does
            shutil.copyfile(f"{file}-wal", f"{copy}-wal")
        yield copy


@contextlib.asynccontextmanager
async def _filling(database: Database) -> AsyncIterator[AsyncConnection]:
    """All or nothing, and never over anything."""
    with translated(f"fill the database {database}"):
        async with open_database(database) as engine, connected(engine) as connection:
            for table in schema.metadata.sorted_tables:
                if (await connection.execute(select(table).limit(1))).first():
                    raise StoreError(f"the database {database} is not empty; move it aside, or name a new one")
            yield connection
            await connection.commit()


async def _copy(source: AsyncEngine, target: AsyncConnection) -> int:
    copied = 0
    async with connected(source) as snapshot:
        if source.dialect.name == "postgresql":
            await snapshot.execution_options(isolation_level="REPEATABLE READ")
        for table in _TABLES:
            async for rows in (await snapshot.stream(select(table))).mappings().partitions(_ROWS_AT_ONCE):
                await target.execute(insert(table), [dict(row) for row in rows])
                copied += len(rows)
            await _go_on_counting(target, table)
    return copied


async def _go_on_counting(target: AsyncConnection, table: Table) -> None:
    if target.dialect.name == "postgresql" and "number" in table.c:
        sequence = func.pg_get_serial_sequence(table.name, "number")
        await target.execute(select(func.setval(sequence, func.max(table.c.number))))


async def _distrust(connection: AsyncConnection, configured: Collection[str]) -> Changes:
    now, changes = Clock().moment(), Changes()
    clusters = dict.fromkeys(configured, ClusterIntent())
    for row in await connection.execute(select(schema.cluster_intents)):
        clusters[row.cluster] = load(ClusterIntent, row.document)
    for row in await connection.execute(select(schema.node_intents)):
        changes.node_intents[row.cluster, row.node] = restored.of_node(load(NodeIntent, row.document))
        clusters.setdefault(row.cluster, ClusterIntent())
    for row in await connection.execute(select(schema.operations).filter_by(finished=False)):
        changes.operations[row.id] = restored.of_operation(load(Operation, row.document), now)
    for name, intent in clusters.items():
        nodes = (node for (cluster, _), node in changes.node_intents.items() if cluster == name)
        changes.cluster_intents[name] = restored.of_cluster(intent, nodes)
        changes.events.append(Event.of(EventKind.DATABASE_RESTORED(), name, now.wall, CONTROLLER))
    return changes
