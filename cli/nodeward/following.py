"""Waiting for the controller: through its restarts, up to a timeout, and showing progress meanwhile."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.text import Text

from nodeward import output
from nodeward.client import Client, Unreachable, path
from nodeward.exits import Exit, Stop
from nodeward_common.resources import Operation, OperationState
from nodeward_common.text import one_line

Answer = TypeVar("Answer")

_POLL_EVERY = 0.5
_OUTAGE_PATIENCE = 60.0


def poll(
    ask: Callable[[float], Answer],
    pending: Callable[[Answer], str | None],
    timeout: float | None,
    *,
    quiet: bool,
    answer: Answer | None = None,
) -> Answer:
    """Ask until nothing is pending, the time is up or Ctrl-C is pressed, and return the last answer.

    `ask` is told how long it may take to answer.
    """
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    answered_at, outage = time.monotonic(), None
    with _progress(quiet) as show, contextlib.suppress(KeyboardInterrupt):
        while True:
            began = time.monotonic()
            patience = max(0.0, min(_POLL_EVERY, deadline - began))
            try:
                answer, answered_at, outage = ask(patience), time.monotonic(), None
                if (message := pending(answer)) is None:
                    break
                show(message)
            except Unreachable as error:
                outage = error
                show(f"{error}; trying again")
            if began >= deadline or time.monotonic() - answered_at > _OUTAGE_PATIENCE:
                break
            time.sleep(max(0.0, began + patience - time.monotonic()))
    if outage or answer is None:
        raise outage or Stop(Exit.STILL_RUNNING)
    return answer


def follow(client: Client, operation: Operation, timeout: float | None, *, as_json: bool) -> Operation:
    """Wait for an operation and print its outcome. Returns only if it has succeeded."""

    def ask(patience: float) -> Operation:
        return client.get(Operation, path("operations", operation.id), wait=round(patience, 3))

    try:
        latest = poll(ask, _progress_of, timeout, quiet=as_json, answer=operation)
    except Unreachable as error:
        raise Unreachable(f"{error}\n{_how_to_go_on(operation)}") from None
    message = one_line(latest.message)
    if as_json:
        output.as_json(latest)
    elif latest.state is OperationState.SUCCEEDED:
        output.line(message)
    if not latest.state.finished:
        raise Stop(Exit.STILL_RUNNING, f"still {latest.state}: {message}\n{_how_to_go_on(latest)}")
    if latest.state is not OperationState.SUCCEEDED:
        raise Stop(Exit.FAILED, f"{latest.kind} {latest.state}: {message}")
    return latest


def _how_to_go_on(operation: Operation) -> str:
    return f"the {operation.kind} goes on; run `nodeward op wait {operation.id}` or `nodeward op cancel {operation.id}`"


def _progress_of(operation: Operation) -> str | None:
    if operation.state.finished:
        return None
    done, total = operation.progress.done, operation.progress.total
    counter = f"[{done}/{total}] " if total else ""
    return f"{counter}{'blocked: ' if operation.state is OperationState.BLOCKED else ''}{operation.message}"


@contextlib.contextmanager
def _progress(quiet: bool) -> Iterator[Callable[[str], None]]:
    """One line that changes on a terminal, and a line for each change elsewhere."""
    if quiet:
        yield lambda _message: None
    elif sys.stderr.isatty():
        with Console(stderr=True).status("") as spinner:
            yield lambda message: spinner.update(Text(one_line(message)))
    else:
        shown = [""]

        def show(message: str) -> None:
            if message != shown[0]:
                output.note(one_line(message))
            shown[0] = message

        yield show
