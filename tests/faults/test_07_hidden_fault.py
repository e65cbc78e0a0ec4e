"""Fault 7: the fault hides.

Seven of eight GPUs after a reboot is a failure. A fatal Xid outlives an agent restart. One from an earlier boot is not
raised again.
"""

import os
import signal

import pytest

from nodeward_common.protocol.messages import Report, Request
from tests.rigs.agents import NODE, Listener, agent_command, run_check, write_config
from tests.rigs.nvml import Nvml, serial, uuid, xid
from tests.rigs.processes import Daemon
from tests.rigs.waiting import eventually


class Machine:
    def __init__(self, folder, broker, listener):
        self.listener = listener
        self.nvml = Nvml(folder, gpus=8)
        self.log = folder / "kern.log"
        self.log.touch()
        self._boot_id = folder / "boot_id"
        self._boot_id.write_text("boot-1")
        tables = '[checks.gpu]\n[checks.kernel]\nsource = "kern.log"\n'
        self.config = write_config(folder, tables, broker=broker, top='boot_id_file = "boot_id"')
        self.agent = Daemon(agent_command("run", self.config), folder / "agent.log", self.nvml.env)

    def start(self):
        """Crash the agent if it runs, and wait until its successor has measured everything."""
        self.agent.kill()
        runs = {message.run_id for message in self.listener.heard}
        self.agent.start()
        eventually(lambda: any(r.run_id not in runs and not any(c.pending for c in r.checks) for r in self.reports))

    def reboot(self):
        self._boot_id.write_text("boot-2")
        self.start()

    def write(self, text):
        with self.log.open("a") as log:
            log.write(text)

    @property
    def reports(self):
        return self.listener.of(Report)

    def statuses_of_this_run(self, name):
        reports = [report for report in self.reports if report.run_id == self.reports[-1].run_id]
        return {c.status for report in reports for c in report.checks if c.name == name and not c.pending}


@pytest.fixture
def machine(tmp_path, broker):
    with Listener(broker) as listener:
        machine = Machine(tmp_path, broker, listener)
        yield machine
        machine.agent.kill()


def test_seven_of_eight_gpus_after_a_reboot_is_a_failure(machine):
    machine.start()
    machine.listener.wait_for("gpu", "ok", "8 GPUs")
    machine.nvml.remove(2)
    machine.reboot()
    check = machine.listener.wait_for("gpu", "fail", "found 7 of 8 GPUs")
    assert check.findings[-1].gpu_serial == serial(2)
    assert machine.statuses_of_this_run("gpu") == {"fail"}


def test_a_fatal_xid_outlives_a_restart_and_is_not_raised_again_after_a_reboot(machine):
    machine.start()
    machine.write(xid(3, 79))
    (finding,) = machine.listener.wait_for("kernel", "fail", "GPU 3 (0000:4a:00): Xid 79").findings
    assert (finding.fatal, finding.gpu_uuid) == (True, uuid(3))

    machine.start()
    assert machine.listener.check("kernel").findings == (finding,)
    assert machine.statuses_of_this_run("kernel") == {"fail"}
    code, checks = run_check(machine.config, env=os.environ | machine.nvml.env)
    assert (code, checks["kernel"][:11]) == (1, "fail: GPU 3")

    machine.reboot()
    assert machine.statuses_of_this_run("kernel") == {"ok"}


def test_a_fatal_xid_that_no_log_keeps_outlives_a_reload_and_a_crash_until_it_is_cleared(machine):
    machine.log.unlink()
    os.mkfifo(machine.log)
    machine.start()
    machine.write(xid(3, 95))
    machine.listener.wait_for("kernel", "fail")
    machine.config.write_text(machine.config.read_text() + 'warn_for = "2h"\n')
    machine.agent.send(signal.SIGHUP)
    eventually(lambda: "reloaded" in machine.agent.output())
    machine.write(xid(4, 48))
    machine.listener.wait_for("kernel", "fail", "Xid 48")
    machine.start()
    assert [finding.code for finding in machine.listener.check("kernel").findings] == [95, 48]

    last = machine.reports[-1]
    address = {"node": NODE, "boot_id": last.boot_id, "run_id": last.run_id}
    machine.listener.send(Request(id="c1", action="clear", not_after=last.uptime + 60, **address))
    answer = eventually(lambda: machine.listener.succeeded("c1"))
    assert {check.status for check in answer.checks} == {"ok", "skipped"}
    assert last.unlatched_at is None
    assert answer.unlatched_at > last.uptime


@pytest.mark.slow
def test_800_000_repeats_are_one_finding_and_a_handful_of_reports(machine):
    machine.start()
    before = len(machine.reports)
    for _ in range(800):
        machine.write(xid(3, 95) * 1000)
    eventually(lambda: [finding.count for finding in machine.listener.check("kernel").findings] == [800_000])
    assert len(machine.reports) - before < 10
