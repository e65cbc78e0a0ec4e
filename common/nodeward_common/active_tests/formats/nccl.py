"""nccl-tests: the out-of-place bus bandwidth at the largest size. The average follows the sweep, so it is not used."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nodeward_common.active_tests.formats.reading import GPU_FAULT, documents, line_with, series_name, size_name
from nodeward_common.active_tests.results import Measurement, could_not_run, failed
from nodeward_common.text import count

# No pattern is tied to the start of a line, where launchers put their tags.
_OPENINGS = [re.compile(each) for each in (r"# [nr]ccl-tests version", "# Collective test starting", "# nThread ")]
_HEADER = re.compile(r"# +size +count +type (.*busbw.*)")
_NAME = re.compile(r"# Collective test starting: (?:\S*/)?(\S+)")
_SWEEP = re.compile(r"maxBytes (\d+) step: (\d+)\((factor|bytes)\)")
_RANK = re.compile(r"# +Rank +\d+ (?:Group +(\d+) )?Pid +\d+ on +(\S+) device +\d+ \[[^\]\n]*\] *(.*)")
_ROW = re.compile(
    r"(?<![\w.])(\d+) +(\d+) +((?:u?int|half|float|double|bfloat|f8|fp8|char)\w*)( +(?:[a-z]+|N/A)(?![\w.:-]))?"
)
_NUMBER = re.compile(r"(?<![\w.:,+\[-])(?:-?\d+(?:\.\d+)?(?:e[+-]\d+)?|N/A?|-?nan|inf)(?!\S)")
_FOOTER = re.compile(r"# (Out of bounds values|Avg bus bandwidth) *: *\S+ *(FAILED)?")
_END_OF_ROW = re.compile(r"#|: Test | \.\. ")
_LOGGED = re.compile(r"(\[[\d :.-]{19,26}\] )?[A-Za-z][\w.-]{0,253}:\d+:\d+ \[-?\d+\] ")
_RUN_TAG = re.compile(r"\s*(?:[\w.-]{1,253}: |\[[\d,]+\](?:<stdout>:)? ?)")

_ERROR = re.compile(r": Test (CUDA failure|NCCL failure|timeout)|Invalid number of GPUs")
_BROKE = re.compile(r"remote process exited|: Test timeout")
_LOST_TRANSFER = re.compile(r"NET/\w+ ?: Got completion ")


class _Row(NamedTuple):
    size: int
    elements: int
    kind: str
    """Its type and its operation."""
    busbw: float | None
    wrong: float


@dataclass(slots=True)
class _Run:
    name: str = ""
    ranks: list[tuple[str, str, str]] = field(default_factory=list)
    """The group, the host and the GPU's model."""
    rows: list[_Row] = field(default_factory=list)
    is_whole: bool = False
    out_of_bounds: bool = False
    under_minimum: bool = False
    log: str = ""


def read(output: str) -> list[Measurement]:
    if '"out_of_place"' in output or '"nccl_version"' in output:
        runs = [_from_json(document) for document in documents(output) if "config" in document]
    else:
        runs = [_from_text(lines) for lines in _split(_untangled(output.split("\n")))]
    return [measurement for run in runs for measurement in _measure(run)]


def _untangled(lines: list[str]) -> list[str]:
    """pdsh and srun interleave the runs of several hosts, each behind its tag."""

    def tag(line: str) -> str:
        return found[0].strip() if (found := _RUN_TAG.match(line)) else ""

    tags = dict.fromkeys(tag(line) for line in lines if _OPENINGS[2].search(line))
    place = {each: index for index, each in enumerate(tags)}
    return lines if len(tags) < 2 else sorted(lines, key=lambda line: place.get(tag(line), len(place)))


def _split(lines: list[str]) -> Iterator[list[str]]:
    """A run may stop anywhere, so the next begins at any line that the last has already got past."""
    marks = [*_OPENINGS, _HEADER]
    start, reached = 0, -1
    for index, line in enumerate(lines):
        if "#" in line and (stage := next((n for n, mark in enumerate(marks) if mark.search(line)), None)) is not None:
            if stage <= reached:
                yield lines[start:index]
                start = index
            reached = stage
    if reached >= 0 or any(map(_ERROR.search, lines)):
        yield lines[start:]


def _from_text(lines: list[str]) -> _Run:
    log, text = "\n".join(lines), "".join(map(_without_logging, lines))
    run = _Run(name=name[1] if (name := _NAME.search(text)) else "", ranks=_RANK.findall(text), log=log)
    if header := _HEADER.search(text):
        columns = [column for column in header[1].split() if column != "redop"]
        run.rows = list(_rows(text[header.end() :], columns))
    footer = dict(_FOOTER.findall(text))
    run.out_of_bounds, run.under_minimum = (
        bool(footer.get("Out of bounds values")),
        bool(footer.get("Avg bus bandwidth")),
    )
    run.is_whole = bool(footer)
    if not footer and run.rows and (sweep := _SWEEP.search(text)):
        size, step = run.rows[-1].size, int(sweep[2])
        run.is_whole = (size * step if sweep[3] == "factor" else size + step) > int(sweep[1])
    return run


def _without_logging(line: str) -> str:
    """A row is printed in three pieces, and NCCL's own lines land between them."""
    if "NCCL INFO" in line or "NCCL WARN" in line:
        return line[: found.start()] + " " if (found := _LOGGED.search(line)) else ""
    return line + "\n"


def _rows(table: str, columns: list[str]) -> Iterator[_Row]:
    """The columns differ between versions and options, so the header says where each is."""
    pieces = _ROW.split(table)[1:]
    for size, elements, kind, operation, rest in zip(*[iter(pieces)] * 5, strict=True):
        rest = re.sub(r"\[[\d,]+\](<std\w+>)?:?", " ", _END_OF_ROW.split(rest, 1)[0])
        cells = list(zip(columns, _NUMBER.findall(rest), strict=False))
        bandwidths = [float(cell) for column, cell in cells if column == "busbw" and cell[0].isdigit()]
        wrong = sum(float(cell) for column, cell in cells if column == "#wrong" and cell[0].isdigit())
        is_whole = len(bandwidths) == columns.count("busbw")
        yield _Row(
            int(size), int(elements), f"{kind} {(operation or '').strip()}", bandwidths[0] if is_whole else None, wrong
        )


def _from_json(document: dict[str, Any]) -> _Run:
    """Nothing is taken from `env` or the arguments, which may hold secrets."""

    def row(result: dict[str, Any]) -> _Row:
        halves = [result[place] for place in ("out_of_place", "in_place") if result.get(place)]
        wrong = sum(float(half.get("nwrong") or 0) for half in halves)
        busbw = halves[0]["bus_bw"] if halves and halves[0]["bus_bw"] != "nan" else None
        return _Row(int(result["size"]), int(result["count"]), f"{result['type']} {result['redop']}", busbw, wrong)

    average = document.get("average_bus_bandwidth") or document.get("average_bus_bandwidith") or {}
    config = document["config"]
    ranks = [(str(each.get("group")), each["hostname"], each.get("device_info", "")) for each in config["devices"]]
    return _Run(
        name=str((document.get("args") or [""])[0]).rpartition("/")[2],
        # Without MPI it lists only the first GPU.
        ranks=ranks * (config.get("ngpus", 1) * config.get("nthreads", 1) if len(ranks) == 1 else 1),
        rows=list(map(row, document.get("results", ()))),
        is_whole="out_of_bounds" in document,
        out_of_bounds=document.get("out_of_bounds", {}).get("okay") == "false",
        under_minimum=average.get("okay") == "false",
        log="\n".join(document.get("errors", ())),
    )


def _measure(run: _Run) -> list[Measurement]:
    groups, hosts, models = ({rank[part].strip() for rank in run.ranks} for part in range(3))
    ranks = count(len(run.ranks), "rank") + (f" in {len(groups)} groups" if len(groups) > 1 else "")
    series = series_name(run.name or "nccl-tests", run.ranks and ranks, " and ".join(sorted(models)))
    trouble = _trouble(run, series)
    found = [trouble] if trouble else list(_largest(run, series))
    return [each.model_copy(update={"nodes": tuple(sorted(hosts))}) for each in found]


def _trouble(run: _Run, series: str) -> Measurement | None:
    if wrong := next((row for row in run.rows if row.wrong), None):
        return failed(f"{wrong.wrong:,.0f} values were wrong at {size_name(wrong.size)}", series, conclusive=True)
    if run.out_of_bounds:
        return failed("some values were out of bounds", series, conclusive=True)
    if error := line_with(_ERROR, run.log):
        # An error outside the table comes most often of the set-up, unless it names the network or the GPU.
        cause = line_with(_LOST_TRANSFER, run.log) or line_with(GPU_FAULT, run.log) or line_with(_BROKE, run.log)
        in_mid_run = not run.is_whole and any(row.busbw is not None for row in run.rows)
        if cause or (in_mid_run and "out of memory" not in run.log):
            return failed(cause or error, series)
        return could_not_run(error, series)
    if not run.is_whole and (cause := line_with(_LOST_TRANSFER, run.log)):
        return failed(cause, series)
    if not run.is_whole or not run.rows or run.rows[-1].busbw is None:
        return could_not_run("the output stops before the end of the run", series)
    if len(run.ranks) == 1 or not any(row.busbw for row in run.rows):
        return could_not_run("it moved no data between GPUs: it had one rank, or only tiny sizes", series)
    return failed("its average is under NCCL_TESTS_MIN_BW", series) if run.under_minimum else None


def _largest(run: _Run, series: str) -> Iterator[Measurement]:
    by_kind: dict[str, list[_Row]] = {}
    for row in run.rows:
        if row.busbw is not None:
            by_kind.setdefault(row.kind, []).append(row)
    for kind, rows in by_kind.items():
        last = max(rows, key=lambda row: (row.size, row.busbw))
        # Old versions do not print which collective they ran, and these tell most of them apart.
        shape = f"{last.elements} {kind}".strip() if not run.name else kind if len(by_kind) > 1 else ""
        yield Measurement(series=series_name(series, size_name(last.size), shape), value=last.busbw, unit="GB/s")
