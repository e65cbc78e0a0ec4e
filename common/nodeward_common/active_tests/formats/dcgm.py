"""`dcgmi diag`: its JSON in the shapes of DCGM 3.1, 3.3 and 4, and its table."""

import re
from collections.abc import Iterator
from typing import Any

from nodeward_common.active_tests.formats.reading import documents
from nodeward_common.active_tests.results import Measurement, could_not_run, failed
from nodeward_common.text import count, some

_SERIES = "dcgmi diag"
_ROOTS = ("DCGM GPU Diagnostic", "DCGM Diagnostic")
# What dcgmi prints, with or without --json, when it reaches no host engine and cannot start one of its own.
_NO_ENGINE = re.compile(
    r"^Error: unable to (start an embedded host|connect to host engine|establish a connection|initialize DCGM).*",
    re.IGNORECASE | re.MULTILINE,
)
_SOFTWARE = "Deployment"  # the category of the tests that put no load on a GPU

# Failures that say nothing of the hardware. DCGM 3.1 tells only the test, and later ones classify each error.
_SETUP_TESTS = {
    *("Denylist", "Blacklist", "NVML Library", "CUDA Main Library", "CUDA Toolkit Library"),
    *("Permissions and OS Blocks", "Persistence Mode", "Environment Variables", "Graphics Processes"),
}
_SETUP_SEVERITY = "5"
_SETUP_CATEGORIES = {"3", "4", "16"}  # the configuration, a library, and DCGM's own workings
_SETUP_ERRORS = {"25", "56", "73", "89", "90", "91", "124"}  # the GPU or memory is in use, or a test cannot be started
_NARROW_PCIE_LINK = "46"  # it has the severity of a setting

_TABLE = re.compile(r"\| Diagnostic +\| Result")
_ROW = re.compile(r"[|+]-+ +(?P<category>\w+) +-|\| (?P<label>[^|\n]{1,40})\| (?P<text>[^|\n]*) \|")
_RESULT = re.compile(r"(?:GPU ?(?P<gpu>\d+): )?(?P<status>Pass|Fail|Skip|Warn|Not Run)(?: - (?P<gpus>.*)| *$)")
_LAST_RULE = re.compile(r"[^+]*\+-+\+-+\+")
_SETUP_WORDS = re.compile(
    r"persistencemode|environmentvariable|graphicsprocess|permission|dlopen|cannotopen|couldnotbe(loaded|opened)"
    r"|outofmemory|busyorunavailable",
    re.IGNORECASE,
)
_FAULT_WORDS = re.compile(r"ECC|XID|[Rr]emap|[Rr]etire|[Ii]nfo[Rr][Oo][Mm]")

_Object = dict[str, Any]


def read(output: str) -> list[Measurement]:
    if diagnosis := read_json(output):
        return [diagnosis]
    return [_judge([_from_table(output)])] if _TABLE.search(output) else []


def read_json(output: str) -> Measurement | None:
    """None if the output holds nothing that `dcgmi diag --json` prints."""
    if not any(f'"{root}"' in output for root in _ROOTS):
        refusal = _NO_ENGINE.search(output)
        return could_not_run(f"dcgmi diag could not run: {refusal[0].strip()}") if refusal else None
    try:
        return _judge(list(_runs(documents(output))))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return could_not_run("the output of dcgmi diag is cut short, or has a shape that is not known here")


def _from_table(output: str) -> _Object:
    """In the shape of the JSON. The table does not classify its errors, so their words must."""
    categories: list[_Object] = []
    tests: list[_Object] = []
    label = ""
    for row in _ROW.finditer(output):
        if row["category"]:
            categories.append({"category": row["category"], "tests": (tests := [])})
            continue
        label = row["label"].strip() or label
        if result := _RESULT.match(row["text"]):
            if row["label"].strip():
                tests.append({"name": label, "results": [], "said": ""})
            if tests:
                gpus = re.findall(r"\d+", result["gpu"] or result["gpus"] or "")
                on_each = [{"gpu_id": gpu} for gpu in gpus] or [{}]
                tests[-1]["results"] += [{"status": result["status"], **each} for each in on_each]
        elif tests and label.startswith(("Warning", "Error")):
            tests[-1]["said"] += row["text"]  # it is wrapped in mid-word
    for test in (test for category in categories for test in category["tests"]):
        said = " ".join(test["said"].split())
        is_setup = _SETUP_WORDS.search(said.replace(" ", "")) and not _FAULT_WORDS.search(said.replace(" ", ""))
        warning = {"warning": said, "error_severity": _SETUP_SEVERITY if is_setup else None}
        test["results"] = [result | {"warnings": [warning]} for result in test["results"]]
    is_whole = _LAST_RULE.match(output.rpartition("|")[2])
    return {"test_categories": categories} | ({} if is_whole else {"runtime_error": "its table is cut short"})


def _runs(documents: Iterator[_Object]) -> Iterator[_Object]:
    for document in documents:
        yield from (document[root] for root in _ROOTS if root in document)
        yield from _runs(iter(document.get("iterations", ())))


def _judge(runs: list[_Object]) -> Measurement:
    tests = [
        (category.get("category"), test["name"], _results(test))
        for run in runs
        for category in run.get("test_categories", ())
        for test in category["tests"]
    ]
    failures = [(name, result) for _, name, results in tests for result in results if _has(result, "fail")]
    if broken := [failure for failure in failures if not _is_setup(*failure)]:
        return failed(f"dcgmi diag: {_list(broken)}", _SERIES, conclusive=True)
    if error := next((run["runtime_error"] for run in runs if "runtime_error" in run), None):
        return could_not_run(f"dcgmi diag could not run: {error}")
    if failures:
        return could_not_run(f"dcgmi diag is not set up to run: {_list(failures)}")
    if not (passed := {name for _, name, results in tests if any(map(_passed, results))}):
        return could_not_run("dcgmi diag ran no test")
    if untested := _untested([result for category, _, results in tests if category != _SOFTWARE for result in results]):
        return could_not_run(f"dcgmi diag could not run: it skipped every hardware test of {some(untested)}")
    return Measurement(series=_SERIES, message=f"dcgmi diag passed {count(len(passed), 'test')}")


def _results(test: _Object) -> list[_Object]:
    """DCGM 3.3.1 lists each error as a result, and gives only the first a status. A summary counts if it adds news."""
    results = test.get("results") or []
    results = [{"status": results[0].get("status")} | result for result in results]
    summary = test.get("test_summary")
    if summary and not any(_has(result, summary["status"].lower()) for result in results):
        results.append(summary)
    return results


def _untested(results: list[_Object]) -> list[str]:
    if results and not any(map(_passed, results)):
        return ["this node"]
    of_gpus = [(_entity(result), _passed(result)) for result in results if _entity(result).startswith("GPU ")]
    return sorted({gpu for gpu, _ in of_gpus} - {gpu for gpu, passed in of_gpus if passed})


def _is_setup(test: str, failure: _Object) -> bool:
    def is_setup(error: _Object) -> bool:
        number, category, severity = (str(error.get(f"error_{key}")) for key in ("id", "category", "severity"))
        is_setting = severity == _SETUP_SEVERITY and number != _NARROW_PCIE_LINK
        return is_setting or category in _SETUP_CATEGORIES or number in _SETUP_ERRORS

    errors = _warnings(failure)
    return test in _SETUP_TESTS or (bool(errors) and all(map(is_setup, errors)))


def _has(result: _Object, *statuses: str) -> bool:
    return result["status"].lower() in statuses


def _passed(result: _Object) -> bool:
    return _has(result, "pass", "warn")


def _warnings(result: _Object) -> list[_Object]:
    """Where the warning is plain text, what classifies it stands beside it."""
    warnings = result.get("warnings") or []
    return [result] if isinstance(warnings, str) else warnings


def _entity(result: _Object) -> str:
    number = next((result[key] for key in ("entity_id", "gpu_id", "gpu_ids") if key in result), None)
    return "" if number is None else f"{result.get('entity_group', 'GPU')} {number}"


def _list(failures: list[tuple[str, _Object]]) -> str:
    return some(dict.fromkeys(_describe(*failure) for failure in failures), 3, "; ")


def _describe(test: str, result: _Object) -> str:
    where = _entity(result) and f" on {_entity(result)}"
    said = " ".join(filter(None, (each.get("warning") or each.get("warnings") for each in _warnings(result))))
    return f"{test} failed{where}" + (f": {said}" if said else "")
