"""CSV with the column `value`, and optionally `gpu`, `node` and `test`, as programs and spreadsheets write it."""

import csv
import io
import math
import re

from nodeward_common.active_tests.results import Measurement, could_not_run

# A program may print lines of its own before the header, and a spreadsheet `sep=;`.
_HEADER = re.compile(r'^(?:.*[,;\t])? *"?value"? *(?:[,;\t].*)?$', re.IGNORECASE | re.MULTILINE)
_GROUPED = re.compile(r"[1-9]\d{0,2}(,\d{3})+")


def read(output: str) -> list[Measurement]:
    if not (header := _HEADER.search(output)):
        return []
    # Where there is one column, a comma is a decimal one.
    delimiter = max(";\t,", key=header[0].count)
    try:
        names, *rows = csv.reader(io.StringIO(output[header.start() :]), delimiter=delimiter, skipinitialspace=True)
    except csv.Error as error:
        return [could_not_run(f"its CSV cannot be read: {error}")]
    columns = [name.strip().lower() for name in names]
    rows = [row for row in rows if any(map(str.strip, row)) and row != names and not row[0].startswith("# ")]
    cells = [dict(zip(columns, map(str.strip, row), strict=False)) for row in rows]
    _ungroup([each for each in cells if each.get("value")], "." if ";" in header[0] else ",")
    found = [_measure(each, delimiter, any(row[len(columns) :])) for each, row in zip(cells, rows, strict=True)]
    if all(each.value is None for each in found):
        return list(dict.fromkeys(found)) or [could_not_run("its CSV has no row")]
    # A row with neither a number nor a name is a line of something else, such as a warning on standard error.
    return [each for each in found if each.value is not None or each.device or each.nodes]


def _ungroup(rows: list[dict[str, str]], mark: str) -> None:
    """1,002 may be a fraction, but not in a column of whole numbers such as 998."""
    values = [row["value"] for row in rows]
    whole = re.compile(rf"[1-9]\d\d|[1-9]\d{{0,2}}([{mark}]\d{{3}})+")
    if all(map(whole.fullmatch, values)) and any(map(str.isdecimal, values)):
        for row in rows:
            row["value"] = row["value"].replace(mark, "")


def _measure(row: dict[str, str], delimiter: str, has_more_cells: bool) -> Measurement:
    series, text = row.get("test") or row.get("set") or "", row.get("value")
    if has_more_cells:
        found = could_not_run("a row has more cells than the header; is a decimal comma unquoted?", series)
    elif text is None:
        return could_not_run("a row has no value")
    elif (value := _number(text, delimiter)) is None:
        found = could_not_run(f"the value {text[:40]!r} is not a number", series)
    else:
        found = Measurement(series=series, value=value)
    nodes = (row["node"],) if row.get("node") else ()
    return found.model_copy(update={"nodes": nodes, "device": row.get("gpu") or None})


def _number(text: str, delimiter: str) -> float | None:
    """With a decimal point or comma, and with thousands set apart."""
    text = re.sub(r"(?<=\d)[ '\u00a0\u202f](?=\d{3})", "", text)
    if text.rfind(",") > text.rfind(".") and not (delimiter == "," and _GROUPED.fullmatch(text)):
        text = text.replace(".", "").replace(",", ".")
    try:
        number = float(text.replace(",", ""))
    except ValueError:
        return None
    return number if math.isfinite(number) else None
