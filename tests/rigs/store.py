"""The controller's store, in the test's own process."""

import asyncio
import contextlib

from nodeward_controller.clock import Clock
from nodeward_controller.store.database import open_database
from nodeward_controller.store.store import Store


@contextlib.asynccontextmanager
async def running(work):
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task


@contextlib.asynccontextmanager
async def opened(database):
    async with open_database(database) as engine, running((store := Store(engine, Clock())).run()):
        yield store
