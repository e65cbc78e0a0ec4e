"""Reading what `dcgmi diag --json` prints, in the shapes of DCGM 3.1, 3.3 and 4."""

import json
import re
from collections.abc import Iterator
from typing import Any

from nodeward_agent.request_queue import Result
from nodeward_common.protocol.messages import Outcome
from nodeward_common.text import count, some

_ROOTS = ("DCGM GPU Diagnostic", "DCGM Diagnostic")
_CONFIGURATION = "5"  # the severity of a failure that says nothing of the hardware

_Object = dict[str, Any]


def read(output: str) -> Result | None:
    """None if the output is not that of `dcgmi diag`."""
    if not any(f'"{root}"' in output for root in _ROOTS):
        return None
    try:
        return _judge(list(_runs(_documents(output))))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return Outcome.UNKNOWN, "the output of dcgmi diag is cut short, or has a shape that this agent does not know"


def _documents(output: str) -> Iterator[_Object]:
    """A wrapper may print lines of its own around them."""
    position, opening = 0, re.compile(r'^\s*(\{)\s*"', re.MULTILINE)
    while found := opening.search(output, position):
        document, position = json.JSONDecoder().raw_decode(output, found.start(1))
        yield document


def _runs(documents: Iterator[_Object]) -> Iterator[_Object]:
    for document in documents:
        yield from (document[root] for root in _ROOTS if root in document)
        yield from _runs(iter(document.get("iterations", ())))


def _judge(runs: list[_Object]) -> Result:
    broken: list[str] = []
    misconfigured: list[str] = []
    passed = set()
    for test in (test for run in runs for category in run.get("test_categories", ()) for test in category["tests"]):
        results = test.get("results") or []
        summary = [test["test_summary"]] if "test_summary" in test else []
        failures = [each for each in results if _has(each, "fail")] or [each for each in summary if _has(each, "fail")]
        for failure in failures:
            severities = {str(warning.get("error_severity")) for warning in _warnings(failure)}
            (misconfigured if severities == {_CONFIGURATION} else broken).append(_describe(test["name"], failure))
        if any(_has(each, "pass", "warn") for each in (*results, *summary)):
            passed.add(test["name"])
    if broken:
        return Outcome.FAILED, f"dcgmi diag: {some(dict.fromkeys(broken), 3, '; ')}"
    if error := next((run["runtime_error"] for run in runs if "runtime_error" in run), None):
        return Outcome.UNKNOWN, f"dcgmi diag could not run: {error}"
    if misconfigured:
        return Outcome.UNKNOWN, f"dcgmi diag is not set up to run: {some(dict.fromkeys(misconfigured), 3, '; ')}"
    if not passed:
        return Outcome.UNKNOWN, "dcgmi diag ran no test"
    return Outcome.SUCCEEDED, f"dcgmi diag passed {count(len(passed), 'test')}"


def _has(result: _Object, *statuses: str) -> bool:
    return result["status"].lower() in statuses


def _warnings(result: _Object) -> list[_Object]:
    warnings = result.get("warnings") or []
    return [{"warning": warnings}] if isinstance(warnings, str) else warnings


def _describe(test: str, result: _Object) -> str:
    number = next((result[key] for key in ("entity_id", "gpu_id", "gpu_ids") if key in result), None)
    where = "" if number is None else f" on {result.get('entity_group', 'GPU')} {number}"
    said = " ".join(filter(None, (each.get("warning") or each.get("warnings") for each in _warnings(result))))
    return f"{test} failed{where}" + (f": {said}" if said else "")
