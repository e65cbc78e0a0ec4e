"""Waiting for a condition, so that no test sleeps and hopes."""

import asyncio
import inspect
import time
from collections.abc import Callable
from typing import Any

_INTERVAL = 0.05


def eventually(probe: Callable[[], Any], timeout: float = 30, interval: float = _INTERVAL) -> Any:
    """Poll until `probe()` is truthy and raises no AssertionError, and return its value.

    A probe that only asserts must still return something truthy.
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        try:
            if outcome := probe():
                return outcome
        except AssertionError as failure:
            outcome = failure
        if time.monotonic() > deadline:
            _give_up(probe, timeout, outcome)
        time.sleep(interval)


async def eventually_async(probe: Callable[[], Any], timeout: float = 30) -> Any:
    """As `eventually`, but the event loop runs meanwhile, and the probe may be a coroutine function."""
    __tracebackhide__ = True
    now = asyncio.get_running_loop().time
    deadline = now() + timeout
    while True:
        try:
            outcome = probe()
            if inspect.isawaitable(outcome):
                outcome = await outcome
            if outcome:
                return outcome
        except AssertionError as failure:
            outcome = failure
        if now() > deadline:
            _give_up(probe, timeout, outcome)
        await asyncio.sleep(_INTERVAL)


def _give_up(probe: Callable[[], Any], timeout: float, last: object) -> None:
    __tracebackhide__ = True
    if isinstance(last, AssertionError):
        raise AssertionError(f"still failing after {timeout:g} s: {last}") from last
    raise AssertionError(f"still {last!r} after {timeout:g} s: {getattr(probe, '__qualname__', probe)}")
