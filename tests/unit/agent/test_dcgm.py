"""`dcgmi diag` output. The samples are written from the key names in DCGM's source; none is from a real GPU."""

import json

import pytest

from nodeward_agent import actions
from nodeward_common.runtime.processes import Slot

V3, V4 = "DCGM GPU Diagnostic", "DCGM Diagnostic"


def diag(root, *results, **test):
    return {
        root: {"test_categories": [{"category": "Hardware", "tests": [{"name": "memory", "results": results, **test}]}]}
    }


def failure(severity, **more):
    return {"status": "Fail", "warnings": [{"warning": "bad ECC", "error_id": 4, "error_severity": severity}], **more}


PASSED = diag(V4, {"status": "Pass", "entity_id": 0, "info": ["fine"]}, test_summary={"status": "Pass"})
BROKEN = "failed: dcgmi diag: memory failed on GPU 3: bad ECC"


@pytest.mark.parametrize(
    ("output", "code", "expected"),
    [
        (diag(V3, {"status": "Fail", "gpu_ids": "3", "warnings": "bad ECC"}), 0, BROKEN),
        (diag(V3, {"status": "Pass", "gpu_id": "0"}, failure(2, gpu_id="3")), 226, BROKEN),
        (diag(V3, {"status": "Fail", "gpu_id": 3, "warnings": [{"warnings": "bad ECC"}]}), 226, BROKEN),
        (diag(V4, failure(6, entity_id=3, entity_group="GPU"), test_summary={"status": "Fail"}), 205, BROKEN),
        ({"iterations": [PASSED, diag(V4, failure(2, entity_id=3))], "Overall Result": "Fail"}, 0, BROKEN),
        (diag(V4, {"status": "Pass"}, test_summary=failure(4)), 226, "failed: dcgmi diag: memory failed: bad ECC"),
        (PASSED, 0, "succeeded: dcgmi diag passed 1 test"),
        (f"starting\n{json.dumps(diag(V4, {'status': 'Warn'}), indent=2)}\ndone", 0, "succeeded: dcgmi diag passed"),
        (PASSED, 1, "failed: exit code 1"),
        (diag(V4, failure(5)), 226, "unknown: dcgmi diag is not set up to run: memory failed"),
        (
            {V3: {"runtime_error": "no host engine", "version": "3.3.9"}},
            204,
            "unknown: dcgmi diag could not run: no host",
        ),
        (diag(V4, {"status": "Skip"}, {"status": "Not Run"}), 0, "unknown: dcgmi diag ran no test"),
        (json.dumps(PASSED)[:-9], 0, "unknown: the output of dcgmi diag is cut short"),
        ({V4: {"test_categories": [7]}}, 0, "unknown: the output of dcgmi diag is cut short"),
        ("all fine", 0, "succeeded: "),
        ("testing\nbandwidth too low", 3, "failed: exit code 3: bandwidth too low"),
        ("dcgmi: not found", 127, "unknown: exit code 127"),
    ],
)
async def test_a_validation_is_judged_by_dcgms_results_and_by_its_exit_code(output, code, expected):
    text = output if isinstance(output, str) else json.dumps(output)
    outcome, message = await actions.run("validate", ["sh", "-c", f'printf %s "$0"; exit {code}', text], Slot(), 60)
    assert f"{outcome}: {message}".startswith(expected)
