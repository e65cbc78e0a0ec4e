"""Fault 6: a script hangs and will not die.

The check says so by its deadline, heartbeats go on, at most one such child exists, and SIGTERM still stops the agent.
"""

import signal

import psutil
import pytest

from nodeward_common.protocol.messages import Goodbye, Heartbeat
from tests.rigs.agents import agent_daemon, has_ended, script_table, write_config
from tests.rigs.hung_mount import HungMount
from tests.rigs.waiting import eventually

QUICK = 'interval = "50ms"\ntimeout = "300ms"'


@pytest.fixture
def mount(tmp_path):
    with HungMount(tmp_path / "nfs") as mount:
        yield mount


def configure(tmp_path, broker, tables):
    return write_config(tmp_path, tables, broker=broker, top='heartbeat = "100ms"')


def heartbeats_go_on(listener, beats=15):
    before = len(listener.of(Heartbeat))
    eventually(lambda: len(listener.of(Heartbeat)) >= before + beats)


def test_a_script_that_ignores_sigterm_is_killed_with_its_children(tmp_path, broker, listener):
    stubborn = f"trap '' TERM; sleep 1000 & echo $$ $! >>{tmp_path}/pids; wait"
    with agent_daemon(
        configure(tmp_path, broker, script_table("stuck", "sh", "-c", stubborn, settings=QUICK))
    ) as agent:
        listener.wait_for("stuck", "unknown", "timed out after 300ms")
        eventually(lambda: (tmp_path / "pids").exists() and (tmp_path / "pids").read_text())
        heartbeats_go_on(listener, 5)
        assert len(psutil.Process(agent.pid).children()) <= 1
        assert agent.stop() == 0
    pids = [int(pid) for pid in (tmp_path / "pids").read_text().split()]
    assert pids
    eventually(lambda: all(map(has_ended, pids)))


def test_a_script_that_outlives_sigkill_is_never_joined_by_a_second(tmp_path, broker, listener, mount):
    config = configure(tmp_path, broker, script_table("stuck", "stat", "-f", mount.path, settings=QUICK))
    with mount.daemon(agent_daemon(config).command, tmp_path / "agent.log") as agent:
        eventually(mount.requests)  # an earlier child may have been killed before it got there
        listener.wait_for("stuck", "unknown", "will not die")
        (child,) = psutil.Process(agent.pid).children()
        assert child.status() == psutil.STATUS_DISK_SLEEP

        configure(tmp_path, broker, script_table("stuck", "stat", "-ft", mount.path, settings=QUICK))
        agent.send(signal.SIGHUP)
        eventually(lambda: "reloaded" in agent.output())
        heartbeats_go_on(listener)
        assert psutil.Process(agent.pid).children() == [child]
        assert agent.stop(timeout=5) == 0
        assert child.status() == psutil.STATUS_DISK_SLEEP
    assert eventually(lambda: listener.of(Goodbye))[0].reason == "stopped"


def test_a_hung_mount_and_a_script_that_lies_on_it_do_not_hang_the_agent(tmp_path, broker, listener, mount):
    host = f'[checks.host]\nmounts = ["{mount.path}"]\nmount_timeout = "200ms"\ninterval = "50ms"\n'
    config = configure(tmp_path, broker, host + script_table("remote", mount.path / "check", settings=QUICK))
    with mount.daemon(agent_daemon(config).command, tmp_path / "agent.log") as agent:
        listener.wait_for("host", "fail", f"{mount.path} hangs")
        listener.wait_for("remote", "unknown", "stuck starting")
        eventually(lambda: mount.requests() >= 2)  # one that is only slow to get there is reported too
        heartbeats_go_on(listener, 5)
        assert mount.requests() == 2

        mount.recover()
        listener.wait_for("host", "fail", f"{mount.path} cannot be read")
        listener.wait_for("remote", "unknown", "cannot run")
        assert agent.stop(timeout=5) == 0
