"""A real agent's actions, asked for over a real broker. Their commands are stand-ins."""

import json
import os
import signal

import pytest

from nodeward_common.protocol.messages import Report, Request
from tests.rigs.agents import NODE, Listener, agent_command, has_ended, script_table, write_config
from tests.rigs.nvml import Nvml, xid
from tests.rigs.processes import Daemon
from tests.rigs.waiting import eventually


class Node:
    def __init__(self, folder, broker, listener):
        self.folder, self.listener = folder, listener
        self.log = folder / "kern.log"
        self.log.touch()
        scripts = {
            "reboot": "echo reboot >> ran",
            "reset-gpu": "echo https://svc:hunter2@bmc refuses; test -e may-reset",
            "restart-slurmd": "sleep 600 & echo $! > daemon",
            "site-hang": "echo $$ > hung; exec sleep 600",
        }
        tables = '[checks.gpu]\n[checks.kernel]\nsource = "kern.log"\n'
        tables += script_table("slow", "cat", folder / "says", settings='interval = "1h"') + "[actions]\n"
        tables += "".join(
            f"{name} = {json.dumps(['sh', '-c', f'cd {folder}; {text}'])}\n" for name, text in scripts.items()
        )
        config = write_config(folder, tables, broker=broker)
        self.agent = Daemon(agent_command("run", config), folder / "agent.log", Nvml(folder, gpus=1).env)

    @property
    def report(self):
        return self.listener.of(Report)[-1]

    def start(self):
        self.agent.kill()
        runs = {message.run_id for message in self.listener.heard}
        self.agent.start()
        eventually(lambda: self.listener.of(Report) and self.report.run_id not in runs, 90)

    def request(self, request_id, action, **changes):
        last = self.report
        address = {"node": NODE, "boot_id": last.boot_id, "run_id": last.run_id, "not_after": last.uptime + 600}
        return Request(id=request_id, action=action, **address | changes)

    def do(self, request_id, action, **changes):
        """Returns its last receipt."""
        self.listener.send(self.request(request_id, action, **changes))
        ended = (request_id, True)
        return eventually(
            lambda: next((r for r in self.report.receipts if (r.id, r.outcome != "running") == ended), None), 60
        )


@pytest.fixture
def node(tmp_path, broker):
    with Listener(broker) as listener:
        node = Node(tmp_path, broker, listener)
        try:
            node.start()
            yield node
        finally:
            node.agent.kill()


def test_an_action_runs_once_and_only_for_the_node_boot_and_run_that_it_names(node):
    assert node.report.actions == ("measure", "reboot", "reset-gpu", "restart-slurmd", "site-hang")
    flaws = [{"node": "n2"}, {"node": None, "boot_id": None}, {"boot_id": "old"}, {"run_id": "old"}, {"not_after": 0}]
    for flaw in flaws:
        node.listener.send(node.request("void", "reboot", **flaw))
    for action in ("validate", "sh -c 'echo hi >> ran'"):
        node.listener.send(node.request("not offered", action))
    replay = node.request("once", "reboot")
    assert node.do("once", "reboot").outcome == "succeeded"
    node.listener.send(replay)
    node.do("after", "measure")
    assert {receipt.id for receipt in node.report.receipts} == {"once", "after"}

    node.start()
    node.listener.send(replay)
    node.do("later", "measure")
    assert ([receipt.id for receipt in node.report.receipts], (node.folder / "ran").read_text()) == (
        ["later"],
        "reboot\n",
    )


def test_a_reset_lifts_the_latch_a_measure_is_fresh_and_only_a_late_command_is_killed(node):
    node.listener.wait_for("kernel", "ok", timeout=60)
    node.log.write_text(xid(0, 48))
    node.listener.wait_for("kernel", "fail")
    refused = node.do("refused", "reset-gpu")
    assert (refused.outcome, refused.message) == ("failed", "exit code 1: https://***@bmc refuses")
    assert (node.listener.check("kernel").status, node.report.unlatched_at) == ("fail", None)
    (node.folder / "may-reset").touch()
    assert node.do("reset", "reset-gpu").outcome == "succeeded"
    assert (node.listener.check("kernel").status, node.report.unlatched_at > 0) == ("ok", True)

    node.listener.wait_for("slow", "warn")
    (node.folder / "says").write_text("mended")
    node.do("fresh", "measure")
    assert node.listener.check("slow").message == "mended"

    assert node.do("restart", "restart-slurmd").outcome == "succeeded"
    daemon = int((node.folder / "daemon").read_text())
    try:
        late = node.do("hang", "site-hang", timeout=2)
        assert (late.outcome, late.message) == ("unknown", "it did not end within 2s, and was killed")
        assert any(
            r.id == "hang" and r.outcome == "running" for each in node.listener.of(Report) for r in each.receipts
        )
        eventually(lambda: has_ended(int((node.folder / "hung").read_text())))
        assert not has_ended(daemon)
    finally:
        os.kill(daemon, signal.SIGKILL)
