"""Waiting for the controller, and showing progress meanwhile. Ctrl-C ends only the wait."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from nodeward.api.client import Client
from nodeward.api.poll import Answer, answers
from nodeward.arguments.options import aimed
from nodeward.errors import OperationFailed, StillRunning, Unreachable
from nodeward.terminal import output
from nodeward.terminal.exits import Exit, Stop
from nodeward_common.api.resources import Operation, OperationState
from nodeward_common.text import one_line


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
    with contextlib.suppress(KeyboardInterrupt), _progress(quiet) as show:
        for latest in answers(ask, timeout):
            if isinstance(latest, Unreachable):
                show(f"{latest}; trying again")
                continue
            answer = latest
            if (message := pending(latest)) is None:
                break
            show(message)
    if answer is None:
        raise Stop(Exit.STILL_RUNNING)
    return answer


def follow(client: Client, operation: Operation, timeout: float | None, *, as_json: bool) -> Operation:
    """Wait for an operation and print its outcome. Returns only if it has succeeded."""
    return conclude(wait_for(client, operation, timeout, quiet=as_json), as_json=as_json)


def wait_for(client: Client, operation: Operation, timeout: float | None, *, quiet: bool) -> Operation:
    if operation.state.finished:
        return operation
    try:
        return poll(
            lambda patience: client.operation_within(operation, patience),
            progress_of,
            timeout,
            quiet=quiet,
            answer=operation,
        )
    except Unreachable as error:
        raise Unreachable(f"{error}\n{_how_to_go_on(operation)}") from None


def conclude(latest: Operation, *, as_json: bool) -> Operation:
    if as_json:
        output.as_json(latest)
    elif latest.state is OperationState.SUCCEEDED:
        output.line(latest.message)
    if not latest.state.finished:
        raise Stop(Exit.STILL_RUNNING, f"{one_line(str(StillRunning(latest)))}\n{_how_to_go_on(latest)}")
    if latest.state is not OperationState.SUCCEEDED:
        raise Stop(Exit.FAILED, one_line(str(OperationFailed(latest))))
    return latest


def _how_to_go_on(operation: Operation) -> str:
    wait, cancel = (aimed(f"nodeward op {verb} {operation.id}") for verb in ("wait", "cancel"))
    return f"the {operation.kind} goes on; run `{wait}` or `{cancel}`"


def progress_of(operation: Operation) -> str | None:
    if operation.state.finished:
        return None
    done, total = operation.progress.done, operation.progress.total
    counter = f"[{done}/{total}] " if total else ""
    return f"{counter}{'blocked: ' if operation.state is OperationState.BLOCKED else ''}{operation.message}"


@contextlib.contextmanager
def _progress(quiet: bool) -> Iterator[Callable[[str], None]]:
    """One line that changes on a terminal, and a line for each change elsewhere."""
    shown, update = "", None

    def show(message: str) -> None:
        nonlocal shown, update
        if not quiet and message != shown:
            update = update or (on_screen.enter_context(_spinner()) if output.is_screen(sys.stderr) else output.note)
            update(one_line(shown := message))

    with contextlib.ExitStack() as on_screen:
        yield show


@contextlib.contextmanager
def _spinner() -> Iterator[Callable[[str], None]]:
    from rich.console import Console  # only once there is a wait to show
    from rich.text import Text

    with Console(stderr=True).status("") as spinner:
        yield lambda message: spinner.update(Text(message))
