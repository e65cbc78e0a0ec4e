"""`nodeward simulate` against a real broker and controller."""

import subprocess
import sys

import pytest

from nodeward_common.protocol.messages import Report, Request
from tests.rigs.agents import NODE, Listener
from tests.rigs.processes import spawn_tied
from tests.rigs.site import Site
from tests.rigs.waiting import eventually

SIMULATE = [sys.executable, "-m", "nodeward", "simulate", "--cluster", "prod"]


def test_a_simulated_fleet_reports_takes_faults_and_says_goodbye(broker, tmp_path):
    command = [*SIMULATE, "--broker", broker.url, "--nodes", "300", "--interval", "3", "--connections", "7"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with Site(tmp_path, broker.url) as controller, spawn_tied(command, **pipes) as fleet:
        try:
            controller.cluster_shows(billable=300)
            first, last = (controller.node_shows(name, health="ok")["gpus"] for name in ("sim001", "sim300"))
            assert len({gpu[key] for gpu in first + last for key in ("uuid", "serial")}) == 32

            print("fault sim999 xid\nfault sim[001-002] xid\nfault sim003 power", file=fleet.stdin, flush=True)
            assert controller.node_shows("sim002", "check_fails", quoting="Xid 79", status="not_ready")["checks"][4][
                "fatal"
            ]
            controller.node_shows("sim003", "agent_silent", status="not_ready")
            print("heal sim003", file=fleet.stdin, flush=True)
            controller.node_shows("sim003", status="running")
        finally:
            fleet.terminate()
        assert (fleet.communicate(timeout=30)[1], fleet.returncode) == ("sim999 is not simulated here\n", 0)
        controller.node_shows("sim300", "agent_stopped")
        assert 'nodeward_messages_dropped_total{reason="malformed"} 0.0' in controller.get("/metrics")


def test_a_simulated_node_gives_a_receipt_only_for_a_measure_that_is_valid_for_its_run(broker):
    options = ["--broker", broker.url, "--cluster", "default", "--prefix", "n", "--nodes", "1", "--interval", "1"]
    with Listener(broker) as listener, spawn_tied([*SIMULATE, *options], stdin=subprocess.DEVNULL) as fleet:
        try:
            (first,) = eventually(lambda: listener.of(Report))
            valid = {"node": NODE, "boot_id": first.boot_id, "run_id": first.run_id, "not_after": first.uptime + 600}
            for flaw in ({"node": "n2"}, {"boot_id": "old"}, {"run_id": "old"}, {"not_after": 0}, {"not_after": None}):
                listener.send(Request(id="void", action="measure", **valid | flaw))
            for request_id in ("one", "one", "two"):
                listener.send(Request(id=request_id, action="measure", **valid))
            last = eventually(lambda: listener.succeeded("two"))
        finally:
            fleet.terminate()
    assert first.actions == ("measure",)
    assert ([receipt.id for receipt in last.receipts], last.revision) == (["one", "two"], first.revision + 2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--broker", "http://127.0.0.1"], "must look like mqtt://"), (["--broker", "x", "--prefix", "a/"], "not a name")],
)
def test_a_bad_option_is_named(options, cause):
    refused = subprocess.run([*SIMULATE, "--nodes", "1", *options], capture_output=True, text=True, timeout=60)
    assert (refused.returncode, cause in refused.stderr) == (2, True), refused.stderr
