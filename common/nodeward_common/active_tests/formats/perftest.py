"""perftest: the average bandwidth at the largest size, or the typical latency at the smallest."""

import math
import re
from collections.abc import Iterator

from nodeward_common.active_tests.formats.reading import line_with, series_name, size_name, untagged
from nodeward_common.active_tests.results import Measurement, could_not_run, failed

_MEBIBYTE = 8 * 2**20 / 1e9
_IN_GIGABITS = {"Gb/sec": 1.0, "MiB/sec": _MEBIBYTE, "MB/sec": _MEBIBYTE}  # old versions call 2^20 bytes MB

_TITLE = re.compile(r"\b((?:RDMA_Write|RDMA_Read|Send|Atomic)[\w ]{0,60}?(?:BW|Latency))[_ ][\w ]{0,30}?Test")
_DEVICE = re.compile(r'Device"? *: *"?([\w.-]+)')
_COLUMN = re.compile(r"#\w+|[^\s\[#][^\[#]*\[[^\]]*\]|tps average")
_ROW = re.compile(r"\s*\d+\s+\d+(\s+\d+(\.\d+)?)+\s*")
# Before 2024 its JSON had bare keys and stray commas, so no JSON reader takes it.
_JSON_RESULTS = re.compile(r'\bresults"?: *\{([^{}]*MsgSize[^{}]*)\}')
_JSON_FIELD = re.compile(r'(\w+)"?: *([\d.]+)')

_LOST_TRANSFER = re.compile(r"Failed status|Completion with error|Problems with warm up")
_NOT_SET_UP = re.compile(
    r"Couldn't (connect to|allocate|create|get context|listen)|"
    r"Unable to (init the socket|find the Infiniband|perform rdma_)"
    r"|IB device \S+ not found|Did not detect devices|No IB devices found|Port number \d+ state is|Failed to modify QP"
    r"|Failed to exchange data between server and clients"
)

_Row = dict[str, float]


def read(output: str) -> list[Measurement]:
    if lost := line_with(re.compile("Failed status"), output) or line_with(_LOST_TRANSFER, output):
        return [failed(f"the transfer failed: {lost}")]
    found = [measurement for title, text in _runs(output) for measurement in _measure(title, text)]
    # A script may try to connect until the server is up, but it may also have left a device untested.
    if refusal := line_with(_NOT_SET_UP, output):
        return found if found and "connect" in refusal.lower() else [could_not_run(refusal)]
    if not found and (_TITLE.search(output) or "#bytes" in output):
        return [could_not_run("the output stops before the result")]
    return found


def _runs(output: str) -> Iterator[tuple[str, str]]:
    before, *pieces = _TITLE.split(output)
    yield "perftest", before
    yield from zip(pieces[::2], pieces[1::2], strict=True)


def _measure(title: str, text: str) -> Iterator[Measurement]:
    """A script may test each adapter of a node in turn. The best then hides no other."""
    device = found[1] if (found := _DEVICE.search(text)) else ""
    title = title.replace("_", " ").replace("RDMA ", "RDMA_")
    if not (rows := [*_table(text), *_json(text)]):
        return
    if bandwidths := [row for row in rows if "gigabits" in row]:
        largest = max(row["size"] for row in bandwidths)
        last = [row for row in bandwidths if row["size"] == largest][-1]
        series = series_name(title, size_name(int(largest)))
        if not last["gigabits"]:
            yield failed("no data was moved", series)
        else:
            yield Measurement(series=series, device=device or None, value=round(last["gigabits"], 4), unit="Gb/s")
    else:
        first = min(rows, key=lambda row: row["size"])
        series = series_name(title, size_name(int(first["size"])))
        yield Measurement(series=series, device=device or None, value=first["latency"], unit="us", lower_is_better=True)


def _table(text: str) -> Iterator[_Row]:
    columns: list[str] = []
    for line in text.split("\n"):
        if "#bytes" in line:
            columns = _COLUMN.findall(line[line.index("#bytes") :][:400])
        elif columns and _ROW.fullmatch(row := untagged(line)) and len(row.split()) >= len(columns):
            cells = dict(zip(columns, map(float, row.split()), strict=False))
            for unit, factor in _IN_GIGABITS.items():
                if f"BW average[{unit}]" in cells:
                    yield {"size": cells["#bytes"], "gigabits": cells[f"BW average[{unit}]"] * factor}
            if latency := cells.get("t_typical[usec]") or cells.get("t_avg[usec]"):
                yield {"size": cells["#bytes"], "latency": latency}


def _json(text: str) -> Iterator[_Row]:
    for results in _JSON_RESULTS.findall(text):
        cells = {key: float(value) for key, value in _JSON_FIELD.findall(results)}
        if "BW_average" not in cells:
            yield {"size": cells["MsgSize"], "latency": cells.get("t_typical") or cells["t_avg"]}
            continue
        # It names no unit, so the rate of messages must tell which it is.
        average, roughly = cells["BW_average"], cells["MsgRate"] * cells["MsgSize"] * 8 / 1000
        is_gigabits = not average or roughly / average > math.sqrt(_MEBIBYTE)
        yield {"size": cells["MsgSize"], "gigabits": average if is_gigabits else average * _MEBIBYTE}
