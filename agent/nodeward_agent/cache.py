"""The running agent's latest results on disk, for `check --cached`.

Two things are told by locks, which take no space, and which the kernel lets go of however the agent ends. A lock on
`agent.lock` says that an agent runs. One on `state_dir` itself says that it has a failure that it could not write down.
"""

import asyncio
import contextlib
import fcntl
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NoReturn

from nodeward_agent import machine
from nodeward_agent.checks.reasons import Reason
from nodeward_agent.state import RUNTIME_DIR, Remembered, StateDir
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


class _Lock:
    def __init__(self, flags: int = 0) -> None:
        self._flags = flags
        self._fd: int | None = None

    def take(self, *paths: Path) -> None:
        """Lock the first of these that can be opened."""
        for path in paths:
            with contextlib.suppress(OSError):
                if self._fd is None:
                    self._fd = os.open(path, os.O_RDONLY | self._flags, 0o666)
                    fcntl.flock(self._fd, fcntl.LOCK_EX)  # a reader may have it for a moment

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
        self._fd = None


class CacheWriter:
    def __init__(self, state: StateDir, boot_id: str, results: Callable[[], tuple[CheckResult, ...]]) -> None:
        self._state = state
        self._file = state.open("report", _Cached)
        self._boot_id = boot_id
        self._results = results
        self._changed = asyncio.Event()

    def notify(self) -> None:
        self._changed.set()

    async def run(self) -> NoReturn:
        with contextlib.closing(_Lock(os.O_CREAT)) as running, contextlib.closing(_Lock()) as failing:
            while True:
                self._changed.clear()
                await in_thread(partial(self._file.save, self._content()))
                await in_thread(partial(running.take, *_lock_files(self._state)))
                if self._file.only_in_memory and _failures(self._file.value, self._boot_id):
                    await in_thread(partial(failing.take, self._state.folder))
                else:
                    failing.close()
                await asyncio.sleep(_SETTLE)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_REFRESH):
                        await self._changed.wait()

    def _content(self) -> _Cached:
        # A failure from before a restart stands until its check has been measured again.
        failed = {check.name: check for check in _failures(self._file.value, self._boot_id)}
        checks = tuple(failed.get(check.name, check) if check.pending else check for check in self._results())
        return _Cached(boot_id=self._boot_id, uptime=machine.uptime(), checks=checks)


def read_cache(state: StateDir, boot_id: str) -> tuple[CheckResult, ...]:
    """The agent's results. If it is gone or stuck, its failures stand and all else is unknown."""
    cached = state.open("report", _Cached).value
    age = machine.uptime() - cached.uptime
    if _is_locked(state.folder):
        problem = f"a check fails, and the agent can write its report to neither {state.folder} nor {RUNTIME_DIR}"
        return (CheckResult(name="agent", status=Status.FAIL, code=Reason.STALE, message=problem),)
    if cached.boot_id != boot_id or not any(map(_is_locked, _lock_files(state))):
        code, problem = Reason.NOT_RUNNING, f"no running agent has a report in {state.folder}"
    elif age > _STALE_AFTER:
        code, problem = Reason.STALE, f"the agent's last report is {format_duration(age)} old"
    else:
        return cached.checks
    return CheckResult(name="agent", status=Status.UNKNOWN, code=code, message=problem), *_failures(cached, boot_id)


def _failures(cached: _Cached, boot_id: str) -> list[CheckResult]:
    return [check for check in cached.checks if check.status is Status.FAIL and cached.boot_id == boot_id]


def _lock_files(state: StateDir) -> tuple[Path, Path]:
    return state.folder / _LOCK, state.fallback / _LOCK


def _is_locked(path: Path) -> bool:
    try:
        fd = os.open(path, os.O_RDONLY)
        try:
            fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
        finally:
            os.close(fd)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
