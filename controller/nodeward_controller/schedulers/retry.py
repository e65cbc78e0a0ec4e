"""Going on with an endless read through a scheduler's failures."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NoReturn

from tenacity import RetryCallState, retry, retry_if_exception_type

from nodeward_common.runtime.backoff import Backoff
from nodeward_controller.schedulers.base import SchedulerError

_STABLE_AFTER = 30.0


async def keep_trying(
    work: Callable[[], Awaitable[object]], failed: Callable[[str], None], *, longest_delay: float = 5.0
) -> NoReturn:
    clock, backoff = asyncio.get_running_loop().time, Backoff(first=1.0, longest=longest_delay)

    @retry(retry=retry_if_exception_type(SchedulerError), wait=lambda state: max(backoff.next_delay(), _asked(state)))
    async def work_on() -> NoReturn:
        while True:
            began = clock()
            try:
                await work()
            except* SchedulerError as errors:
                failed(str(errors.exceptions[0]))
                if clock() - began > _STABLE_AFTER:
                    backoff.reset()
                raise errors.exceptions[0] from None
            await asyncio.sleep(backoff.next_delay())

    await work_on()


def _asked(state: RetryCallState) -> float:
    """The pause that the scheduler itself has asked for."""
    error = state.outcome.exception() if state.outcome else None
    return error.retry_after if isinstance(error, SchedulerError) else 0.0
