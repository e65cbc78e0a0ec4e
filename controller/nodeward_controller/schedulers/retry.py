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
    clock, backoff = asyncio.get_running_loop().time, Backoff(first=1.0, longest=longest_delay)
    while True:
        began, asked_for = clock(), 0.0
        try:
            await work()
        except* SchedulerError as errors:
            failed(str(errors.exceptions[0]))
            asked_for = _pause_asked_for(errors.exceptions[0])
            if clock() - began > _STABLE_AFTER:
                backoff.reset()
        await asyncio.sleep(max(backoff.next_delay(), asked_for))


def _pause_asked_for(error: Exception) -> float:
    return error.retry_after if isinstance(error, SchedulerError) else 0.0
