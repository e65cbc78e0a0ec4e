"""Going on with an endless read through a scheduler's failures."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NoReturn

from nodeward_common.runtime.backoff import Backoff
from nodeward_controller.schedulers.base import SchedulerError

_STABLE_AFTER = 30.0


async def keep_trying(
    work: Callable[[], Awaitable[object]], failed: Callable[[str], None], *, longest_delay: float = 5.0
) -> NoReturn:
    loop = asyncio.get_running_loop()
    backoff = Backoff(first=1.0, longest=longest_delay)
    while True:
        began, retry_after = loop.time(), 0.0
        try:
            await work()
        except* SchedulerError as errors:
            error = errors.exceptions[0]
            assert isinstance(error, SchedulerError)
            failed(str(error))
            retry_after = error.retry_after
        if loop.time() - began > _STABLE_AFTER:
            backoff.reset()
        await asyncio.sleep(max(backoff.next_delay(), retry_after))
