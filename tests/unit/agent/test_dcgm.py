"""`dcgmi diag` output. The samples are written from the key names in DCGM's source; none is from a real GPU."""

import json

import pytest

from tests.rigs.agents import validate

V3, V4 = "DCGM GPU Diagnostic", "DCGM Diagnostic"


def diag(root, *results, **test):
    return {
        root: {"test_categories": [{"category": "Hardware", "tests": [{"name": "memory", "results": results, **test}]}]}
    }


def run_of(root, **categories):
    """Each category maps its tests' names to their results."""
    listed = [
        {"category": category, "tests": [{"name": name, "results": results} for name, results in tests.items()]}
        for category, tests in categories.items()
    ]
    return {root: {"test_categories": listed}}


def software(number, category, severity):
    error = {"warning": "text", "error_id": number, "error_category": category, "error_severity": severity}
    return run_of(V4, Deployment={"software": [{"status": "Fail", "entity_id": 0, "warnings": [error]}]})


def on_gpus(*statuses):
    return [{"gpu_id": str(number), "status": status} for number, status in enumerate(statuses)]


def failure(severity, **more):
    return {"status": "Fail", "warnings": [{"warning": "bad ECC", "error_id": 4, "error_severity": severity}], **more}


PASSED = diag(V4, {"status": "Pass", "entity_id": 0, "info": ["fine"]}, test_summary={"status": "Pass"})
DEPLOYED = {"Denylist": [{"status": "Pass"}]}
PERSISTENCE_OFF = {"Persistence Mode": [{"status": "Fail", "warnings": "Persistence mode for GPU 0 is disabled."}]}
REMAP = "Page Retirement/Row Remap"
UNREADABLE = {"status": "Fail", "warnings": "no field", "error_id": 27, "error_category": 16, "error_severity": 1}
REMAP_FAILED = {"warnings": "GPU 1: row remapping failed", "error_id": 80, "error_category": 10, "error_severity": 6}
NOT_SET_UP, SKIPPED = "unknown: dcgmi diag is not set up to run", "unknown: dcgmi diag could not run: it skipped"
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
        (run_of(V3, Deployment=DEPLOYED, Hardware={"GPU Memory": on_gpus("Skip")}), 0, SKIPPED),
        (run_of(V3, Deployment=DEPLOYED, Hardware={"GPU Memory": on_gpus("Pass", "Skip")}), 0, SKIPPED),
        (run_of(V3, Hardware={"GPU Memory": on_gpus("Pass", "Skip"), "PCIe": on_gpus("Skip", "Pass")}), 0, "succeeded"),
        (run_of(V3, Deployment=DEPLOYED), 0, "succeeded"),
        (run_of(V3, Deployment=DEPLOYED | PERSISTENCE_OFF), 226, NOT_SET_UP),
        (run_of(V3, Deployment=PERSISTENCE_OFF | {"Inforom": [{"status": "Fail", "warnings": "bad"}]}), 226, "failed"),
        (software(22, 4, 4), 226, NOT_SET_UP),  # a library cannot be opened
        (software(25, 8, 6), 226, NOT_SET_UP),  # graphics processes run
        (software(80, 10, 6), 226, "failed"),  # a row remap has failed
        (software(51, 6, 1), 226, "failed"),  # a CUDA call has failed
        (software(46, 13, 5), 226, "failed"),  # the PCIe link is narrow
        (run_of(V3, Deployment={REMAP: [UNREADABLE]}), 226, NOT_SET_UP),
        (run_of(V3, Deployment={REMAP: [UNREADABLE, REMAP_FAILED]}), 205, f"failed: dcgmi diag: {REMAP} failed: GPU 1"),
        ("Error: Unable to start an embedded host engine. Init error.", 255, "unknown: dcgmi diag could not run"),
        ("Error: Unable to connect to host engine. Host engine connection invalid/disconnected.", 235, "unknown"),
        ("all fine", 0, "succeeded: "),
        ("testing\nbandwidth too low", 3, "failed: exit code 3: bandwidth too low"),
        ("dcgmi: not found", 127, "unknown: exit code 127"),
    ],
)
async def test_a_validation_is_judged_by_dcgms_results_and_by_its_exit_code(output, code, expected):
    text = output if isinstance(output, str) else json.dumps(output)
    outcome, message = await validate("sh", "-c", f'printf %s "$0"; exit {code}', text)
    assert f"{outcome}: {message}".startswith(expected)


@pytest.mark.parametrize(("options", "expected"), [(["--json"], "unknown"), ([], "failed")])
async def test_dcgmi_that_is_asked_for_json_and_prints_none_has_tested_nothing(tmp_path, options, expected):
    (dcgmi := tmp_path / "dcgmi").write_text("#!/bin/sh\necho PARSE ERROR; exit 254\n")
    dcgmi.chmod(0o755)
    outcome, message = await validate(str(dcgmi), "diag", *options)
    assert (outcome, message.endswith("PARSE ERROR")) == (expected, True)
