"""Printing. Whatever came from a user or a node is printed as text: no escape code or formula in it acts."""

import csv
import os
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, TextIO

from nodeward.terminal.layout import Line, Styled, lay_out
from nodeward_common.commands import aim_message
from nodeward_common.text import one_line

if TYPE_CHECKING:
    from pydantic import BaseModel

_BOLD = "1"
_STYLES = {
    "32": ("running", "ok", "succeeded", "evict", "returned", "completed"),  # green
    "33": ("cordoned", "warning", "warn", "blocked", "cancelled", "orphan", "muted", "overdue", "slow"),  # yellow
    "31": ("not_ready", "fail", "failed", "delete_failed", "open"),  # red
    "35": ("unknown", "pending", "provisioning", "deploying", "scaling", "deleting"),  # magenta
    "2": ("skipped", "stay"),  # dim
}
_STYLE_OF = {word: style for style, words in _STYLES.items() for word in words}

Cell = str | int | Styled | None


def is_screen(stream: TextIO) -> bool:
    """Whether it is a terminal that obeys escape codes."""
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def state(word: str) -> Styled:
    return Styled(one_line(word), _STYLE_OF.get(word, ""))


def quote(text: str) -> Styled:
    """Text in which a command stays as it is, such as a person's words."""
    return Styled(one_line(text))


def when(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"


def when_ahead(time: datetime | None) -> str | None:
    """With its zone, since people in others go by it too."""
    return f"{time.astimezone():%a %Y-%m-%d %H:%M %Z}" if time else None


def span_ahead(start: datetime | None, end: datetime | None) -> str:
    return " until ".join(filter(None, map(when_ahead, (start, end)))) or "no time given"


def line(*cells: Cell) -> None:
    _print([[_styled(cell) for cell in cells]])


def paragraph(text: str, indent: int = 0) -> None:
    table((), [(text,)], indent)


def heading(title: str) -> None:
    _print([[], [Styled(one_line(title), _BOLD)]])


def note(message: str) -> None:
    """For the person, not for a pipe."""
    print("\n".join(map(_shown, message.split("\n"))), file=sys.stderr)


def table(
    columns: Sequence[str], rows: Iterable[Sequence[Cell]], indent: int = 0, at_least: Sequence[int] = ()
) -> None:
    """Aligned columns that fit a terminal. In a pipe each row is one line, so that grep and awk work.

    `at_least` gives the first columns a width, so that rows which are printed later line up.
    """
    cells = [[_styled(cell) for cell in row] for row in rows]
    if columns:
        cells.insert(0, [Styled(name, _BOLD) for name in columns])
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    _print(lay_out(cells, indent, width, at_least))


def as_csv(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    if columns:
        writer.writerow(columns)
    writer.writerows([_inert(value) for value in row] for row in rows)
    sys.stdout.flush()


def as_json(resource: "BaseModel", *, indent: int | None = 2) -> None:
    # JSON itself escapes only the first 32 control characters, and a terminal obeys the others too.
    text = resource.model_dump_json(indent=indent)
    print(re.sub(r"[\x7f-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", text), flush=True)


def outcome(resource: "BaseModel", sentence: str, *, in_json: bool) -> None:
    if in_json:
        as_json(resource)
    else:
        line(sentence)


def _inert(value: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.

    Where the locale parts cells by semicolons, a cell starts after each of those too.
    """
    if isinstance(value, datetime):
        return value.isoformat(timespec="milliseconds")
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return re.sub(r"""(^|;)(?=[\s"]*[-=+@])""", r"\1'", one_line(value))
    return value


def _shown(text: str) -> str:
    """The controller's sentences name their cluster, but only we know by which context we have reached it."""
    return aim_message(one_line(text), context=os.environ.get("NODEWARD_CONTEXT"))


def _styled(cell: Cell) -> Styled:
    return cell if isinstance(cell, Styled) else Styled("-" if cell is None else _shown(str(cell)))


def _print(lines: Iterable[Line]) -> None:
    in_colour = is_screen(sys.stdout) and not os.environ.get("NO_COLOR")
    for parts in lines:
        texts = (f"\x1b[{style}m{text}\x1b[0m" if style and in_colour else text for text, style in parts)
        sys.stdout.write("".join(texts) + "\n")
    sys.stdout.flush()
