"""Running checks: all at once, each at its own pace and under its own deadline."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import NoReturn

from nodeward_agent.checks.base import Check
from nodeward_agent.checks.reasons import Reason
from nodeward_common.protocol.health import CheckResult, Status

log = logging.getLogger(__name__)


async def measure(check: Check, before: CheckResult | None = None) -> CheckResult:
    """One measurement, whatever the check does. A crash that repeats `before` is not logged again."""
    try:
        async with asyncio.timeout(check.deadline) as deadline:
            return await check.measure()
    except Exception as error:
        if deadline.expired():
            return check.overdue()
        result = check.result(Status.UNKNOWN, f"the check crashed: {type(error).__name__}: {error}", Reason.CRASHED)
        if result != before:
            log.exception("the %s check crashed", check.name)
        return result


class Runner:
    def __init__(self, on_result: Callable[[], None]) -> None:
        """`on_result` is called after every measurement, changed or not."""
        self._on_result = on_result
        self._loops: dict[str, _Loop] = {}
        self._retired: set[asyncio.Task[NoReturn]] = set()

    @property
    def results(self) -> tuple[CheckResult, ...]:
        return tuple(loop.result for loop in self._loops.values())

    def run(self, checks: Sequence[Check]) -> None:
        """Run these checks from now on. One that replaces its namesake shows the old result until it has its own."""
        before, self._loops = self._loops, {}
        for loop in before.values():
            if loop.check not in checks:
                loop.stop()
                self._retired.add(loop.task)
                loop.task.add_done_callback(self._retired.discard)
        for check in checks:
            old = before.get(check.name)
            if old and old.check is check:
                self._loops[check.name] = old
            else:
                self._loops[check.name] = _Loop(check, old, self._on_result)

    async def measured(self, timeout: float) -> None:
        """Wait until no check is pending, but no longer than `timeout`."""
        if waits := [loop.next_result() for loop in self._loops.values() if loop.result.pending]:
            await asyncio.wait(waits, timeout=timeout)

    async def measure_again(self, checks: Iterable[Check]) -> None:
        """Wait for a measurement of each that begins after this call."""
        await asyncio.wait([self._loops[check.name].fresh_result() for check in checks])

    @contextlib.asynccontextmanager
    async def paused(self, name: str) -> AsyncIterator[None]:
        """Keep a check from measuring, once its present measurement is over."""
        async with self._loops[name].turn:
            yield

    async def close(self) -> None:
        self.run([])
        if self._retired:
            await asyncio.wait(self._retired, timeout=0.5)  # for them to kill their children


def _pending(check: Check) -> CheckResult:
    return CheckResult(name=check.name, status=Status.UNKNOWN, message="not measured yet", pending=True)


class _Loop:
    """Measures one check and lets it rest, for ever."""

    def __init__(self, check: Check, replaces: "_Loop | None", on_result: Callable[[], None]) -> None:
        self.check = check
        self.result: CheckResult = replaces.result if replaces else _pending(check)
        self.turn: asyncio.Lock = replaces.turn if replaces else asyncio.Lock()
        self._on_result = on_result
        self._waiting: list[asyncio.Future[None]] = []
        self._waiting_for_fresh: list[asyncio.Future[None]] = []
        self._rest: asyncio.Timeout | None = None
        predecessor = replaces.task if replaces else None
        self.task: asyncio.Task[NoReturn] = asyncio.create_task(self._run(predecessor), name=f"check {check.name}")

    def next_result(self) -> asyncio.Future[None]:
        self._waiting.append(asyncio.get_running_loop().create_future())
        return self._waiting[-1]

    def fresh_result(self) -> asyncio.Future[None]:
        self._waiting_for_fresh.append(asyncio.get_running_loop().create_future())
        if self._rest and not self._rest.expired():
            self._rest.reschedule(0)
        return self._waiting_for_fresh[-1]

    def stop(self) -> None:
        self.task.cancel()
        self.task.add_done_callback(lambda _: self.check.close())
        _release(self._waiting)
        _release(self._waiting_for_fresh)

    async def _run(self, predecessor: asyncio.Task[NoReturn] | None) -> NoReturn:
        if predecessor:  # it closes its check as it ends, and two must not share a log's cursor
            await asyncio.wait([predecessor], timeout=self.check.deadline)
        while True:
            async with self.turn:
                self._waiting += self._waiting_for_fresh
                self._waiting_for_fresh.clear()
                result = await measure(self.check, self.result)
            if self.task.cancelling():  # the check turned our cancellation into something else
                raise asyncio.CancelledError
            _log_change(self.result, result)
            self.result = result
            self._on_result()
            _release(self._waiting)
            if not self._waiting_for_fresh:
                await self._let_rest()

    async def _let_rest(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None) as self._rest:
                try:
                    await self.check.rest()
                except Exception:
                    log.exception("the %s check crashed between measurements", self.check.name)
                    await asyncio.sleep(self.check.interval)
        self._rest = None


def _release(waiting: list[asyncio.Future[None]]) -> None:
    while waiting:
        waiting.pop().set_result(None)


def _log_change(before: CheckResult, after: CheckResult) -> None:
    if before.pending or before.status is not after.status:
        level = logging.INFO if after.status in (Status.OK, Status.SKIPPED) else logging.WARNING
        log.log(level, "%s is %s: %s", after.name, after.status, after.message)
