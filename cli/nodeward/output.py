"""Printing. Whatever came from a user or a node is printed as text: no escape code or markup in it acts."""

import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime

from pydantic import BaseModel
from rich.console import Console
from rich.text import Text

from nodeward_common.text import one_line

_STYLES = {
    "green": ("running", "ok", "succeeded", "evict"),
    "yellow": ("cordoned", "warning", "warn", "blocked", "cancelled", "orphan"),
    "red": ("not_ready", "fail", "failed", "delete_failed"),
    "magenta": ("unknown", "pending", "provisioning", "deploying", "scaling", "deleting"),
    "dim": ("skipped", "stay"),
}
_STYLE_OF = {word: style for style, words in _STYLES.items() for word in words}

Cell = str | int | Text | None


def state(word: str) -> Text:
    return Text(word, _STYLE_OF.get(word, ""))


def when(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"


def line(*cells: Cell) -> None:
    _print(Text.assemble(*map(_text, cells)))


def heading(title: str) -> None:
    _print(Text(f"\n{title}", "bold"))


def note(message: str) -> None:
    """For the person, not for a pipe."""
    print("\n".join(map(one_line, message.split("\n"))), file=sys.stderr)


def table(columns: Sequence[str], rows: Iterable[Sequence[Cell]], indent: int = 0) -> None:
    """Aligned columns and one line a row, so that grep and awk work."""
    cells = [[_text(cell) for cell in row] for row in rows]
    if columns:
        cells.insert(0, [Text(name, "bold") for name in columns])
    widths = [max(cell.cell_len for cell in column) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        padded = ((cell, " " * (width - cell.cell_len + 2)) for cell, width in zip(row, widths, strict=True))
        lines.append(Text.assemble(" " * indent, *(part for pair in padded for part in pair)))
        lines[-1].rstrip()
    if lines:
        _print(Text("\n").join(lines))


def as_json(resource: BaseModel) -> None:
    # JSON itself escapes only the first 32 control characters, and a terminal obeys the others too.
    print(re.sub(r"[\x7f-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", resource.model_dump_json(indent=2)))


def _text(cell: Cell) -> Text:
    return cell if isinstance(cell, Text) else Text("-" if cell is None else one_line(str(cell)))


def _print(text: Text) -> None:
    if sys.stdout.isatty():
        Console().print(text, soft_wrap=True)
    else:
        print(text.plain, flush=True)
