"""Aligning rows, and fitting them to a width. Text that does not fit is wrapped, and never cut off."""

import itertools
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_GAP = 2
_ROOMY = 24
"""The last column stays in its row if it keeps this width, and no other gives up more for it."""
_NARROWEST = 6


class Styled(NamedTuple):
    text: str
    style: str = ""


Line = list[Styled]


def lay_out(
    rows: Sequence[Sequence[Styled]], indent: int, width: int | None, at_least: Sequence[int] = ()
) -> Iterator[Line]:
    """With no width, each row is one line. Where the last column has too little room, it goes below its row."""
    widths = [max(cells(cell.text) for cell in column) for column in zip(*rows, strict=True)]
    widths = [max(pair) for pair in itertools.zip_longest(widths, at_least[: len(widths)], fillvalue=0)]
    if width is None or not rows:
        yield from (_joined(row, widths, indent) for row in rows)
        return
    room = width - indent - _GAP * (len(widths) - 1)
    wanted = min(widths[-1], _ROOMY) if len(widths) > 1 else 0
    first = _squeezed(widths[:-1], room - wanted, [_ROOMY] * len(widths))
    if sum(first) + wanted <= room:
        for row in rows:
            yield from _wrapped(row, [*first, room - sum(first)], indent)
        return
    longest_words = [
        max(cells(word) for cell in column for word in cell.text.split(" ")) for column in zip(*rows, strict=True)
    ]
    first = _squeezed(widths[:-1], room + _GAP, [min(word, _ROOMY) for word in longest_words])  # ids stay whole
    first = _squeezed(first, room + _GAP, [_NARROWEST] * len(widths))  # unless nothing else will do
    for row in rows:
        yield from _wrapped(row[:-1], first, indent)
        if row[-1].text:
            yield from _wrapped(row[-1:], [width - indent - 2 * _GAP], indent + 2 * _GAP)


def cells(text: str) -> int:
    """How many columns of a terminal it takes."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len  # rich is slow to import, and nearly all text is ASCII

    return cell_len(text)


def _squeezed(widths: list[int], room: int, floors: list[int]) -> list[int]:
    """The widest give way first, each as far as its floor."""
    for cap in range(max(room, 0), -1, -1):
        capped = [min(width, max(cap, floor)) for width, floor in zip(widths, floors, strict=False)]
        if sum(capped) <= room:
            break
    return capped


def _wrapped(row: Sequence[Styled], widths: Sequence[int], indent: int) -> Iterator[Line]:
    columns = [
        [Styled(piece, cell.style) for piece in _pieces(cell.text, max(width, 2))]
        for cell, width in zip(row, widths, strict=True)
    ]
    for pieces in itertools.zip_longest(*columns, fillvalue=Styled("")):
        yield _joined(pieces, widths, indent)


def _pieces(text: str, width: int) -> list[str]:
    if cells(text) <= width:
        return [text]
    pieces = textwrap.wrap(text, width, break_on_hyphens=False)
    if text.isascii():
        return pieces
    from rich.cells import chop_cells

    return [chopped for piece in pieces for chopped in chop_cells(piece, width)]


def _joined(row: Sequence[Styled], widths: Sequence[int], indent: int) -> Line:
    line, gap = [], indent
    for cell, width in zip(row, widths, strict=True):
        if cell.text:
            line += [Styled(" " * gap), cell]
            gap = 0
        gap += width - cells(cell.text) + _GAP
    return line
