"""Reading the database, with few enough connections that the writer always has one."""

import asyncio
import functools
import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from sqlalchemy import Executable, Row, Select, text
from sqlalchemy.ext.asyncio import AsyncEngine

from nodeward_controller.model.server.allowances import Allowances
from nodeward_controller.store.database import StoreError, connected, translated
from nodeward_controller.turns import in_turns

log = logging.getLogger(__name__)

Item = TypeVar("Item")

_LOOKUPS_AT_ONCE = 4
_SEARCHES_AT_ONCE = 2
_WARN_EVERY = 600.0
# From a statement's sixth use, PostgreSQL may plan it without its values, and so for a range of average width.
_PLAN_AFRESH = text("SET LOCAL plan_cache_mode = force_custom_plan")


class Reader:
    def __init__(self, engine: AsyncEngine) -> None:
        self._engine = engine
        self._lookups = asyncio.Semaphore(_LOOKUPS_AT_ONCE)
        self._searches = asyncio.Semaphore(_SEARCHES_AT_ONCE)
        self._scans = asyncio.Semaphore(1)
        self._before_searching = _PLAN_AFRESH if engine.dialect.name == "postgresql" else None
        self._failed: Callable[[], Awaitable[object]] | None = None
        self._warnings = Allowances(1, refill_in=_WARN_EVERY)

    async def look_up(self, query: Select[Any], parse: Callable[[Row[Any]], Item]) -> list[Item]:
        """For what orders and decisions wait for."""
        async with self._lookups:
            return await self._read(query, parse)

    async def search(self, query: Select[Any], parse: Callable[[Row[Any]], Item]) -> list[Item]:
        """For the history. Its readers wait only for each other."""
        async with self._searches:
            return await self._read(query, parse, self._before_searching)

    async def scan(self, query: Select[Any], parse: Callable[[Row[Any]], Item]) -> list[Item]:
        """For one of many pages of the history, which would starve if each queued behind all the searches."""
        async with self._scans:
            return await self._read(query, parse, self._before_searching)

    async def retry_failed(self) -> None:
        """Raises StoreError for as long as the last read that failed still does. Damage may be in one page only."""
        if self._failed:
            await self._failed()
        self._failed = None

    async def _read(
        self, query: Select[Any], parse: Callable[[Row[Any]], Item], setting: Executable | None = None
    ) -> list[Item]:
        try:
            with translated("read the database"):
                async with connected(self._engine) as connection:
                    if setting is not None:
                        await connection.execute(setting)
                    rows = (await connection.execute(query)).all()
            return [parse(row) async for row in in_turns(rows)]
        except StoreError as error:
            if self._warnings.spend(str(error), asyncio.get_running_loop().time()):
                log.warning("%s", error)
            self._failed = functools.partial(self._read, query, parse, setting)
            raise
