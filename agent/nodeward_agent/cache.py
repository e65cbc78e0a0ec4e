"""The running agent's latest results on disk, for `check --cached`."""

import asyncio
import contextlib
import fcntl
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from nodeward_agent import machine
from nodeward_agent.checks.reasons import Reason
from nodeward_agent.state import Remembered, StateDir
from nodeward_common.durations import format_duration
from nodeward_common.protocol.health import CheckResult, Status
from nodeward_common.runtime.threads import in_thread

_REFRESH = 30.0
_STALE_AFTER = 3 * _REFRESH
_SETTLE = 0.2
_LOCK = "agent.lock"


class _Cached(Remembered):
    boot_id: str = ""
    uptime: float = 0.0
    checks: tuple[CheckResult, ...] = ()


class CacheWriter:
    def __init__(self, state: StateDir, boot_id: str, results: Callable[[], tuple[CheckResult, ...]]) -> None:
        self._folder = state.folder
        self._file = state.open("report", _Cached)
        self._boot_id = boot_id
        self._results = results
        self._changed = asyncio.Event()

    def notify(self) -> None:
        self._changed.set()

    async def run(self) -> NoReturn:
        with contextlib.ExitStack() as held:
            locked = False
            while True:
                self._changed.clear()
                await in_thread(partial(self._file.save, self._content()))
                locked = locked or await self._lock(held)
                await asyncio.sleep(_SETTLE)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_REFRESH):
                        await self._changed.wait()

    def _content(self) -> _Cached:
        # A failure from before a restart stands until its check has been measured again.
        failed = {check.name: check for check in _failures(self._file.value, self._boot_id)}
        checks = tuple(failed.get(check.name, check) if check.pending else check for check in self._results())
        return _Cached(boot_id=self._boot_id, uptime=machine.uptime(), checks=checks)

    async def _lock(self, held: contextlib.ExitStack) -> bool:
        """Show readers that an agent runs. The kernel lets go of the lock when it ends, however it ends."""
        try:
            lock = held.enter_context(await in_thread(lambda: (self._folder / _LOCK).open("ab")))
        except OSError:
            return False
        with contextlib.suppress(OSError):
            await in_thread(partial(fcntl.flock, lock.fileno(), fcntl.LOCK_EX))  # a reader may have it for a moment
        return True


def read_cache(state: StateDir, boot_id: str) -> tuple[CheckResult, ...]:
    """The agent's results. If it is gone or stuck, its failures stand and all else is unknown."""
    cached = state.open("report", _Cached).value
    age = machine.uptime() - cached.uptime
    if cached.boot_id != boot_id or not _is_running(state):
        code, problem = Reason.NOT_RUNNING, f"no running agent has a report in {state.folder}"
    elif age > _STALE_AFTER:
        code, problem = Reason.STALE, f"the agent's last report is {format_duration(age)} old"
    else:
        return cached.checks
    return CheckResult(name="agent", status=Status.UNKNOWN, code=code, message=problem), *_failures(cached, boot_id)


def _failures(cached: _Cached, boot_id: str) -> list[CheckResult]:
    return [check for check in cached.checks if check.status is Status.FAIL and cached.boot_id == boot_id]


def _is_running(state: StateDir) -> bool:
    try:
        with (state.folder / _LOCK).open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
