"""Inserting many rows into SQLite with few statements.

The driver's thread gives up the GIL for each statement that it runs, and a busy event loop is slow to give it back.
With a statement for each row, the database would fall behind a fleet that is starting, and a hold would wait for it.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy import Insert
from sqlalchemy.dialects import sqlite

_ROWS_TO_A_STATEMENT = 50  # SQLite before 3.32 takes 999 parameters, and our widest table has 17 columns


def statements(insert: Insert, rows: Sequence[Mapping[str, Any]]) -> Iterator[tuple[str, list[tuple[Any, ...]]]]:
    """SQL, each with the parameters for all its runs. The rows have the same columns, and need no conversion."""
    before, one_row, after, columns = _compiled(insert, tuple(rows[0]))
    values = [row[column] for row in rows for column in columns]
    size = _ROWS_TO_A_STATEMENT * len(columns)
    groups = [tuple(values[start : start + size]) for start in range(0, len(values), size)]
    for length, runs in itertools.groupby(groups, len):  # the last may be shorter
        yield before + ", ".join([one_row] * (length // len(columns))) + after, list(runs)


@functools.lru_cache(64)
def _compiled(insert: Insert, given: tuple[str, ...]) -> tuple[str, str, str, Sequence[str]]:
    compiled = insert.compile(dialect=sqlite.dialect(), column_keys=list(given))
    columns = compiled.positiontup or ()
    before, one_row, after = compiled.string.partition(f"({', '.join('?' * len(columns))})")
    return before, one_row, after, columns
