"""The results of an active test: a table of nodes, a matrix of pairs, and the verdict."""

import shutil
import sys

from nodeward.terminal import output
from nodeward.terminal.layout import Styled, cells
from nodeward_common import hostlist
from nodeward_common.active_tests.results import Measurement, NodeResult, Results, ResultStatus, figure
from nodeward_common.api.tests import TestResults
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
        _show_nodes(results)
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


def _show_nodes(results: Results) -> None:
    times = results.tested_at if isinstance(results, TestResults) else {}
    differ = len(set(times.values())) > 1

    def row(node: NodeResult) -> list[output.Cell]:
        value = None if node.value is None else figure(node.value, node.unit)
        tested = [output.when(times[node.name])] if differ else []
        return [node.name, output.state(node.status), value, *tested, node.message]

    output.table(["NODE", "STATUS", "VALUE", *(["TESTED"] if differ else []), "MESSAGE"], map(row, results.nodes))
    if times and not differ:
        output.paragraph(f"tested at {output.when(max(times.values()))}")


def _show_matrices(results: Results) -> None:
    """Those with the most bad pairs, or the first if none has any."""
    matrices = {series: pairs for series, pairs in _pairs_by_series(results).items() if len(pairs) > 1}
    bad = {series: len(_bad(pairs)) for series, pairs in matrices.items()}
    troubled = sorted(filter(bad.get, matrices), key=lambda series: -bad[series])
    # The ends of a path stand together, so that it shows as a block.
    first = [node for path in results.paths[:1] for end in path.between for node in end]
    for series in troubled[:_MOST_MATRICES] or list(matrices)[:1]:
        pairs = matrices[series]
        names = sorted({node for pair in pairs for node in pair}, key=hostlist.natural_order)
        legend = "each pair's best run, from row to column; * is slow, ? could not run, and . was not tried"
        if len(names) > _MOST_IN_A_MATRIX:
            names = list(dict.fromkeys(node for pair in _bad(pairs) for node in pair))[:_MOST_IN_A_MATRIX]
            legend += f"; only {len(names)} nodes with a bad pair are shown"
        if names:
            unit = next((f", in {each.unit}" for each in pairs.values() if each.unit), "")
            output.heading((series or "Pairs") + unit)
            _show_matrix(list(dict.fromkeys([*(node for node in first if node in names), *names])), pairs)
            output.paragraph(legend)
    if hidden := troubled[_MOST_MATRICES:]:
        output.paragraph(f"--json has the bad pairs of {len(hidden)} more series")


def _pairs_by_series(results: Results) -> dict[str, _Pairs]:
    """The run that counts for each pair."""
    lower_is_better = {each.series for each in results.baselines if each.lower_is_better}

    def best_first(run: Measurement) -> tuple[bool, int, float]:
        sign = 1 if run.series in lower_is_better else -1
        return not run.conclusive, _BEST_FIRST.index(run.status), sign * (run.value or 0)

    found: dict[str, _Pairs] = {each.series: {} for each in results.measurements}
    for run in sorted((each for each in results.measurements if len(each.nodes) == 2), key=best_first):
        found[run.series].setdefault(run.nodes, run)
    return found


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
    text = f"{run.value:#.3g}".rstrip(".") if abs(run.value) < 999.5 else f"{run.value:.0f}"
    return Styled(text + ("*" if run.status is ResultStatus.SLOW else " "), style)
