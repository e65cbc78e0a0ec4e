"""The agent and `check --cached` when the disk of `state_dir` is really full."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.rigs.agents import agent_command, write_config
from tests.rigs.nvml import xid
from tests.rigs.processes import Daemon
from tests.rigs.tools import need_root
from tests.rigs.waiting import eventually


class Machine:
    """A mount namespace with a /run of its own, and a small disk for `state_dir`."""

    def __init__(self, folder, pid):
        self.folder = folder
        self.log = folder / "kern.log"
        self.log.touch()
        self._config = write_config(folder, f'[checks.kernel]\nsource = "{self.log}"\n')
        self._inside = ["nsenter", f"--target={pid}", "--mount"]
        self.agent = Daemon([*self._inside, *agent_command("run", self._config)], folder / "agent.log")

    def sh(self, script):
        return subprocess.check_output([*self._inside, "sh", "-ec", f"cd {self.folder}; {script}"], text=True)

    def fill_disk(self):
        self.sh("! cat /dev/zero >state/filler")

    def cached(self):
        command = [*self._inside, *agent_command("check", self._config, "--cached", "--json")]
        done = subprocess.run(command, capture_output=True)
        return done.returncode, {check["name"]: check for check in json.loads(done.stdout)["checks"]}

    def until_cached(self, name, status):
        def shown():
            code, checks = self.cached()
            assert (code, checks.get(name, {}).get("status")) == (int(status == "fail"), status)
            return checks[name]

        return eventually(shown, timeout=60)


@pytest.fixture
def machine(tmp_path):
    need_root()
    (tmp_path / "state").mkdir()
    script = f"mount -t tmpfs run /run; mount -t tmpfs -o size=64k disk {tmp_path}/state; exec sleep infinity"
    with Daemon(["unshare", "--mount", "sh", "-ec", script], tmp_path / "namespace.log") as namespace:
        eventually(lambda: Path(f"/proc/{namespace.pid}/comm").read_text() == "sleep\n")
        machine = Machine(tmp_path, namespace.pid)
        yield machine
        machine.agent.kill()


def test_a_fault_reaches_the_cache_after_the_disk_has_filled_up(machine):
    machine.agent.start()
    machine.until_cached("kernel", "ok")
    machine.fill_disk()
    machine.log.write_text(xid(0, 79))
    assert machine.until_cached("kernel", "fail")["fatal"]
    machine.agent.kill()
    assert machine.cached()[0] == 1


@pytest.mark.parametrize("trouble", ["! cat /dev/zero >state/filler", "mount -o remount,ro state"])
def test_a_latch_outlives_a_restart_on_a_disk_that_never_took_a_write(machine, trouble):
    machine.sh(trouble)
    machine.agent.start()
    machine.until_cached("kernel", "ok")
    machine.log.write_text(xid(0, 79))
    machine.until_cached("kernel", "fail")
    machine.agent.kill()
    machine.log.write_text(xid(1, 13))  # the fatal line is not there to be read again
    machine.agent.start()
    eventually(lambda: [found["code"] for found in machine.cached()[1]["kernel"]["findings"]] == [79, 13])


def test_a_fault_fails_the_cache_even_where_nothing_can_be_written(machine):
    machine.sh("mount -o remount,ro /run")
    machine.agent.start()
    machine.until_cached("kernel", "ok")
    machine.fill_disk()
    machine.log.write_text(xid(0, 79))
    assert machine.until_cached("agent", "fail")["code"] == "stale"
    machine.sh("rm state/filler")
    machine.log.write_text(xid(0, 79) + xid(1, 48))
    machine.until_cached("kernel", "fail")
    eventually(lambda: "agent" not in machine.cached()[1])
