"""nvbandwidth: the worst cell of each matrix, since the sum hides one slow GPU. `Passed` says only that it ran."""

import re
from collections.abc import Iterator
from typing import Any

from nodeward_common.active_tests.formats.reading import GPU_FAULT, documents, line_with, series_name, untagged
from nodeward_common.active_tests.results import Measurement, could_not_run, failed

_MARK = re.compile(r"nvbandwidth Version|\(column\).*bandwidth \(GB/s\)")
_CASE = re.compile(r"Running (\w+)\.$", re.MULTILINE)
_DESCRIPTION = re.compile(r"\((GB/s|ns)\)\s*$|write CE BW")
_CELL = re.compile(r"\d+(\.\d+)?(e[+-]\d+)?|N/A")
_HOST = re.compile(r"^([\w.-]+)\nDevice 0: |^Process +\d+ \(([\w.-]+)\): device|: \(([\w.-]+)\)$", re.MULTILINE)
_MODEL = re.compile(r"\d+: ([^\n(:]+?)(?: \(|$)", re.MULTILINE)
_ERROR = re.compile(
    r"^(ERROR|Error)\b|\[(CUDA_ERROR|cudaError|NVML_ERROR)|in expression|Invalid value when checking", re.MULTILINE
)
_WRONG_DATA = re.compile(r"Invalid value when checking|h_errorFlag")

_Matrix = list[list[str]]


def read(output: str) -> list[Measurement]:
    if re.search(r'"nvbandwidth" *:', output):
        # After an error it prints what it has so far, and may then print it again.
        root = [each["nvbandwidth"] for each in documents(output) if "nvbandwidth" in each][-1]
        devices = "\n".join(root.get("GPU Device list") or ())
        found, error = list(_from_json(root, _hardware(devices))), root.get("error")
    elif _MARK.search(output):
        text = "\n".join(line if "Device " in line else untagged(line) for line in output.split("\n"))
        devices = "\n".join(re.findall(r"^(?:[\w.-]+\n(?=Device 0: ))?(?:Device|Process) +\d.*", text, re.MULTILINE))
        found = list(_from_text(text, _hardware(devices)))
        error = line_with(_WRONG_DATA, output) or line_with(_ERROR, output)
    else:
        return []
    if error:
        found.append(_trouble(str(error)))
    hosts = tuple(sorted({"".join(names) for names in _HOST.findall(devices)}))
    found = found or [could_not_run("it measured nothing: each test case was waived, or the output is cut short")]
    return [each.model_copy(update={"nodes": hosts}) for each in found]


def _hardware(devices: str) -> str:
    return " and ".join(sorted(set(_MODEL.findall(devices))))


def _from_json(root: dict[str, Any], hardware: str) -> Iterator[Measurement]:
    for case in root.get("testcases") or ():
        if case.get("error") or case["status"] not in ("Passed", "Waived"):
            yield _trouble(f"{case['name']}: {case.get('error') or case['status']}")
        elif case["status"] == "Passed":
            matrix, description = case["bandwidth_matrix"], case.get("bandwidth_description", "")
            if "Total" in description:  # the matrices of each direction come before it, in the same list
                matrix = matrix[-len(matrix) // 3 :]
            yield _worst(case["name"], description, [list(map(str, row)) for row in matrix], hardware)


def _from_text(text: str, hardware: str) -> Iterator[Measurement]:
    before, *pieces = _CASE.split(text)
    for name, body in [("", before), *zip(pieces[::2], pieces[1::2], strict=True)]:
        lines = body.split("\n")
        starts = [index for index, line in enumerate(lines) if _DESCRIPTION.search(line)]
        for start, end in zip(starts, [*starts[1:], len(lines)], strict=False):
            labels, *rows = [line.split() for line in lines[start + 1 : end] if line.strip()] or [[]]
            matrix = [row[-len(labels) :] for row in rows if _is_row(row, len(labels))]
            is_whole = len(matrix) >= (len(labels) if "GPU(row)" in lines[start] else 1) and not lines[end - 1].strip()
            if (matrix and is_whole) or any(row[0] == "SUM" for row in rows):
                yield _worst(name or lines[start].strip(), lines[start], matrix, hardware)
            else:
                yield could_not_run(f"the output stops before the end of {name or 'the matrix'}")
        if name and not starts and "Waiv" not in body and not _ERROR.search(body):
            yield could_not_run(f"the output stops before the end of {name}")


def _is_row(words: list[str], width: int) -> bool:
    cells = words[-width:]
    return len(words) > width and not words[0].isupper() and all(_CELL.fullmatch(cell) for cell in cells)


def _worst(name: str, description: str, matrix: _Matrix, hardware: str) -> Measurement:
    is_latency, between_gpus = "(ns)" in description, "CPU(row)" not in description and len(matrix) > 1
    cells = [
        (float(cell), row, column)
        for row, line in enumerate(matrix)
        for column, cell in enumerate(line)
        if cell != "N/A" and (float(cell) or not between_gpus)  # old versions have 0 for GPUs that are not peers
    ]
    part = found[0] if (found := re.search(r"(Read|Write)\d|Total", description)) else ""
    series = series_name(f"{name} {part}".strip(), hardware)
    if not cells:
        return could_not_run(f"{name} has no figure", series)
    value, row, column = max(cells) if is_latency else min(cells)
    if not value:
        return failed(f"{name} moved no data for GPU {column}", series)
    where = f"between GPUs {row} and {column}" if between_gpus else f"on GPU {column}"
    unit = "ns" if is_latency else "GB/s"
    return Measurement(series=series, value=value, unit=unit, lower_is_better=is_latency, message=where)


def _trouble(error: str) -> Measurement:
    """It has a series of its own, or the test cases that ended well would count as a repeat."""
    if _WRONG_DATA.search(error):
        return failed(f"a copy arrived with wrong data: {error}", "nvbandwidth", conclusive=True)
    return failed(error, "nvbandwidth") if GPU_FAULT.search(error) else could_not_run(error, "nvbandwidth")
