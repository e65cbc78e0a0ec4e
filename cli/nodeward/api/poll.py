"""Asking again and again: through a controller's restart, and up to a timeout."""

import math
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from nodeward.errors import Unreachable

Answer = TypeVar("Answer")

POLL_EVERY = 0.5
_OUTAGE_PATIENCE = 60.0


def answers(ask: Callable[[float], Answer], timeout: float | None) -> Iterator[Answer | Unreachable]:
    """Each answer or outage, at least one, until the time is up. It raises an outage that lasts, or that it ends on.

    `ask` is told how long it may take to answer.
    """
    answered_at = time.monotonic()
    deadline = answered_at + (math.inf if timeout is None else timeout)
    while True:
        began = time.monotonic()
        patience = max(0.0, min(POLL_EVERY, deadline - began))
        try:
            answer: Answer | Unreachable = ask(patience)
            answered_at = time.monotonic()
        except Unreachable as outage:
            if time.monotonic() >= min(deadline, answered_at + _OUTAGE_PATIENCE):
                raise
            answer = outage
        yield answer
        if began >= deadline:
            return
        time.sleep(max(0.0, began + patience - time.monotonic()))
