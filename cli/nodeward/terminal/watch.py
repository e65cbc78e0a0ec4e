"""Showing something once or, with `--watch`, again whenever it changes."""

import contextlib
import io
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from pydantic import BaseModel

from nodeward.errors import Unreachable
from nodeward.terminal import output
from nodeward.terminal.layout import cells
from nodeward_common.durations import format_duration
from nodeward_common.text import count, one_line

Shown = TypeVar("Shown", bound=BaseModel)

_HOME_AND_CLEAR = "\x1b[H\x1b[J"
_EVERY = 1.0
_REST_FOR_WORK = 4
"""A large fleet is asked less often, so that a forgotten watch costs the controller little."""


def present(fetch: Callable[[], Shown], draw: Callable[[Shown], None], *, as_json: bool, watch: bool) -> None:
    """A watch runs until Ctrl-C, and outlasts any outage once the controller has answered."""
    if not watch:
        (output.as_json if as_json else draw)(fetch())
        return
    with contextlib.suppress(KeyboardInterrupt):
        if as_json:
            _append(_frames(lambda: output.as_json(fetch(), indent=None)), between="")
        elif output.is_screen(sys.stdout):
            _redraw(_frames(lambda: draw(fetch())))
        else:
            _append(_frames(lambda: draw(fetch())), between="\n")


class _Frame(io.StringIO):
    """Takes the place of standard output, and is laid out as that would be."""

    def __init__(self) -> None:
        super().__init__()
        self._on_terminal = sys.stdout.isatty()

    def isatty(self) -> bool:
        return self._on_terminal


def _frames(draw: Callable[[], None]) -> Iterator[tuple[str, Unreachable | None]]:
    """The latest text that could be drawn, and the outage that keeps it from being newer."""
    text = None
    while True:
        began, frame, outage = time.monotonic(), _Frame(), None
        try:
            with contextlib.redirect_stdout(frame), contextlib.redirect_stderr(frame):
                draw()
            text = frame.getvalue()
        except Unreachable as error:
            if text is None:
                raise
            outage = error
        yield text, outage
        time.sleep(_EVERY if outage else max(_EVERY, _REST_FOR_WORK * (time.monotonic() - began)))


def _append(frames: Iterator[tuple[str, Unreachable | None]], between: str) -> None:
    shown, was_out = None, False
    for text, outage in frames:
        if bool(outage) != was_out:
            output.note(f"{outage}; trying again" if outage else "the controller answers again")
        if text != shown:
            print(text if shown is None else between + text, end="", flush=True)
        shown, was_out = text, bool(outage)


def _redraw(frames: Iterator[tuple[str, Unreachable | None]]) -> None:
    """Over the last frame, and not on the alternate screen, so that it can still be read after Ctrl-C."""
    fresh_at = time.monotonic()
    for text, outage in frames:
        if outage:
            title = f"STALE for {format_duration(max(1, time.monotonic() - fresh_at))}: {one_line(str(outage))}"
        else:
            fresh_at, title = time.monotonic(), f"As of {time.strftime('%H:%M:%S')}. Ctrl-C ends the watch."
        print(_HOME_AND_CLEAR + "\n".join(_fitting([title, "", *text.splitlines()])), flush=True)


def _fitting(lines: list[str]) -> list[str]:
    columns, rows = shutil.get_terminal_size()
    room = rows - 2  # for the count of the rest, and the cursor
    for number, line in enumerate(lines):
        room -= max(1, -(-cells(re.sub(r"\x1b\[\d+m", "", line)) // columns))
        if room < 0:
            return [*lines[:number], f"... and {count(len(lines) - number, 'more line')}"]
    return lines
