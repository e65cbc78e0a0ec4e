"""The results of an active test: a table of nodes, a matrix of pairs, and the verdict."""

import shutil
import sys

from nodeward.terminal import output
from nodeward.terminal.layout import Styled, cells
from nodeward_common import hostlist
from nodeward_common.active_tests.results import Baseline, Measurement, Results, ResultStatus, figure
from nodeward_common.text import one_line

_MOST_IN_A_MATRIX = 32
_MOST_MATRICES = 2
_BAD = (ResultStatus.SLOW, ResultStatus.FAIL)
_BEST_FIRST = [ResultStatus.OK, ResultStatus.SLOW, ResultStatus.FAIL, ResultStatus.UNKNOWN]

_Pairs = dict[tuple[str, ...], Measurement]


def show(results: Results, *, as_json: bool) -> None:
    if as_json:
        output.as_json(results)
        return
    if results.nodes:
        rows = (
            (
                each.name,
                output.state(each.status),
                None if each.value is None else figure(each.value, each.unit),
                each.message,
            )
            for each in results.nodes
        )
        output.table(["NODE", "STATUS", "VALUE", "MESSAGE"], rows)
    _show_matrices(results)
    if results.paths:
        output.heading("Bad paths")
        output.table(
            ["BETWEEN", "AND", "MESSAGE"],
            ((*map(hostlist.compress, each.between), each.message) for each in results.paths),
        )
    if results.nodes:
        output.line()
    output.line(output.state(results.verdict), f": {results.message}")


def _show_matrices(results: Results) -> None:
    """Those with the most bad pairs, or the first if none has any."""
    matrices = [(baseline, pairs) for baseline in results.baselines if len(pairs := _pairs(results, baseline)) > 1]
    troubled = sorted((each for each in matrices if _bad(each[1])), key=lambda each: -len(_bad(each[1])))
    shown = troubled[:_MOST_MATRICES] or matrices[:1]
    # The ends of a path stand together, so that it shows as a block.
    first = [node for path in results.paths[:1] for end in path.between for node in end]
    for baseline, pairs in shown:
        names = sorted({node for pair in pairs for node in pair}, key=hostlist.natural_order)
        notes = [f"* is worse than {figure(baseline.limit, baseline.unit)}"] if baseline.limit is not None else []
        if len(names) > _MOST_IN_A_MATRIX:
            names = list(dict.fromkeys(node for pair in _bad(pairs) for node in pair))[:_MOST_IN_A_MATRIX]
            notes.append(f"only {len(names)} nodes with a bad pair are shown")
        if names:
            output.heading(
                ", ".join(filter(None, [baseline.series or "Pairs", baseline.unit and f"in {baseline.unit}"]))
            )
            _show_matrix(list(dict.fromkeys([*(node for node in first if node in names), *names])), pairs)
            output.paragraph("; ".join(["each pair's best run, by client and server", *notes]))
    if len(troubled) > len(shown):
        output.paragraph(f"{len(troubled) - len(shown)} more series have bad pairs; --json has them all")


def _pairs(results: Results, baseline: Baseline) -> _Pairs:
    """The run that counts for each pair."""
    nodes, sign = set(baseline.nodes), 1 if baseline.lower_is_better else -1
    runs = [each for each in results.measurements if len(each.nodes) == 2 and each.series == baseline.series]
    runs.sort(key=lambda each: (not each.conclusive, _BEST_FIRST.index(each.status), sign * (each.value or 0)))
    return {each.nodes: each for each in reversed(runs) if nodes.issuperset(each.nodes)}


def _bad(pairs: _Pairs) -> list[tuple[str, ...]]:
    return sorted(pair for pair, each in pairs.items() if each.status in _BAD)


def _show_matrix(names: list[str], pairs: _Pairs) -> None:
    """Columns that a terminal has no room for go into another block below. Long names are numbered."""
    labels = list(map(one_line, names))
    headers = labels if max(map(cells, labels)) <= 8 else [str(number + 1) for number in range(len(names))]
    if headers is not labels:
        labels = [f"{header:>2} {label}" for header, label in zip(headers, labels, strict=True)]
    grid = [[Styled(f"{header} ", "1") for header in headers]]
    grid += [[_cell(pairs.get((row, column)) or pairs.get((column, row))) for column in names] for row in names]
    margin, width = max(map(cells, labels)), 1 + max(cells(cell.text) for row in grid for cell in row)
    room = shutil.get_terminal_size().columns - margin if sys.stdout.isatty() else width * len(names)
    for start in range(0, len(names), step := max(1, room // width)):
        for label, row in zip(["", *labels], grid, strict=True):
            padded = (Styled(" " * (width - cells(text)) + text, style) for text, style in row[start : start + step])
            output.line(label + " " * (margin - cells(label)), *padded)


def _cell(run: Measurement | None) -> Styled:
    if run is None:
        return Styled(". ", "2")
    style = output.state(run.status).style if run.status is not ResultStatus.OK else ""
    if run.status is ResultStatus.UNKNOWN:
        return Styled("? ", style)
    if run.value is None:
        return Styled(f"{run.status} ", style)
    text = f"{run.value:.3g}" if abs(run.value) < 999.5 else f"{run.value:.0f}"
    return Styled(text + ("*" if run.status is ResultStatus.SLOW else " "), style)
