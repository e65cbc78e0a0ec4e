"""Fault 6: NVML hangs and will not die.

The check says so by its deadline, heartbeats go on, at most one such child exists, and SIGTERM still stops the agent.
"""

import signal

import psutil
import pytest

from nodeward_common.protocol.messages import Goodbye, Heartbeat
from tests.rigs.agents import agent_command, write_config
from tests.rigs.hung_mount import HungMount
from tests.rigs.nvml import HANG, Nvml, stuck_on, xid
from tests.rigs.processes import Daemon
from tests.rigs.waiting import eventually


def configure(tmp_path, broker, interval="100ms"):
    (tmp_path / "kern.log").touch()
    tables = f'[checks.gpu]\ninterval = "{interval}"\ntimeout = "5s"\n[checks.kernel]\nsource = "kern.log"\n'
    return write_config(tmp_path, tables, broker=broker, top='heartbeat = "100ms"')


def wait_for_heartbeats(listener, beats):
    before = len(listener.of(Heartbeat))
    eventually(lambda: len(listener.of(Heartbeat)) >= before + beats)


def probes(tmp_path):
    everyone = psutil.process_iter(["cmdline"])
    return [one for one in everyone if str(tmp_path / "state/gpu-probe.lock") in (one.info["cmdline"] or ())]


def test_a_probe_that_outlives_sigkill_is_never_joined_by_a_second(tmp_path, broker, listener):
    nvml = Nvml(tmp_path)
    variables = [f"{name}={value}" for name, value in nvml.env.items()]
    command = ["env", *variables, *agent_command("run", configure(tmp_path, broker))]
    with HungMount(tmp_path / "driver") as mount, mount.daemon(command, tmp_path / "agent.log") as agent:
        listener.wait_for("gpu", "ok")
        nvml.set(5, temperature=stuck_on(mount.path))
        eventually(mount.requests)  # a probe that is only slow also "hangs"
        assert not listener.wait_for("gpu", "fail", "hangs").fatal
        (stuck,) = probes(tmp_path)
        eventually(lambda: stuck.status() == psutil.STATUS_DISK_SLEEP)

        configure(tmp_path, broker, interval="50ms")
        agent.send(signal.SIGHUP)
        eventually(lambda: "reloaded" in agent.output())
        (tmp_path / "kern.log").write_text(xid(5, 119))
        assert listener.wait_for("kernel", "fail", "GPU 5").fatal
        wait_for_heartbeats(listener, 10)
        assert probes(tmp_path) == [stuck]

        assert agent.stop(timeout=5) == 0
        assert eventually(lambda: listener.of(Goodbye))[0].reason == "stopped"
        listener.heard.clear()
        agent.start()
        listener.wait_for("gpu", "fail", "hangs")
        assert probes(tmp_path) == [stuck]

        nvml.set(5, temperature=40)
        mount.recover()
        listener.wait_for("gpu", "ok")


@pytest.mark.slow
def test_a_hung_probe_ends_by_itself_when_its_agent_was_killed(tmp_path, broker):
    nvml = Nvml(tmp_path)
    nvml.set(init=HANG)
    with Daemon(agent_command("run", configure(tmp_path, broker)), tmp_path / "agent.log", nvml.env) as agent:
        eventually(nvml.sessions)
        agent.kill()
    eventually(lambda: not probes(tmp_path))


@pytest.mark.slow
def test_with_the_default_settings_a_hang_is_reported_within_a_minute(tmp_path, broker, listener):
    nvml = Nvml(tmp_path)
    config = write_config(tmp_path, "[checks.gpu]\nexpected = 8\n", broker=broker)
    with Daemon(agent_command("run", config), tmp_path / "agent.log", nvml.env):
        listener.wait_for("gpu", "ok")
        nvml.set(init=HANG)
        listener.wait_for("gpu", "fail", "hangs", timeout=60)
