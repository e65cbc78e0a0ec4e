"""`nodeward-agent` as people run it."""

import asyncio
import json
import os
import shutil
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from nodeward_agent.agent import run_agent
from nodeward_agent.config import read_config
from nodeward_agent.state import StateDir
from nodeward_common.protocol.messages import Goodbye, Heartbeat, Report, Request
from tests.rigs.agents import (
    NODE,
    agent_command,
    agent_daemon,
    has_ended,
    run_check,
    script_table,
    write_config,
)
from tests.rigs.processes import Daemon
from tests.rigs.tools import need
from tests.rigs.waiting import eventually, eventually_async


def test_a_bare_container_is_healthy_with_no_config_and_no_broker(sandbox):
    hide = "for folder in /run /dev /var/lib /sys/class /sys/bus /etc; do mount -t tmpfs tmpfs $folder; done"
    bare = f'mount -t tmpfs tmpfs /mnt && mknod /mnt/null c 1 3 && {hide} && cp -a /mnt/null /dev && exec "$@"'
    done = sandbox.run("unshare", "--mount", "sh", "-c", bare, "sh", need("nodeward-agent"), "check", "--json")
    shown = json.loads(done.stdout)
    checks = {check["name"]: check for check in shown["checks"]}
    host = checks.pop("host")
    absent = dict.fromkeys(("kubelet", "runtime", "slurmd", "gpu", "infiniband"), ("skipped", "not_detected"))
    reasons = {name: (check["status"], check["code"]) for name, check in checks.items()}
    assert reasons == absent | {"kernel": ("skipped", "unmeasurable")}
    assert shown["health"] == host["status"]
    assert host["status"] == "ok" or "disk_space" in [each["kind"] for each in host["findings"]]  # the real disk
    assert done.stderr == ""


def test_check_prints_a_table_and_exits_1_only_for_a_failure(tmp_path):
    unwell = script_table("warm", "sh", "-c", "exit 1") + script_table("blind", "sh", "-c", "exit 3")
    assert run_check(write_config(tmp_path, unwell))[0] == 0

    config = write_config(tmp_path, unwell + script_table("lustre", "sh", "-c", r"printf 'gone\033[2J'; exit 2"))
    done = subprocess.run(agent_command("check", config), capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stdout.endswith("lustre      fail     gone\\x1b[2J\n\nhealth: fail\n")
    assert not (tmp_path / "state").exists()


@pytest.mark.parametrize("verb", ["check", "scan"])
def test_letters_that_the_locale_lacks_are_escaped(tmp_path, verb):
    (log := tmp_path / "log").write_text("INFO: task Café:1 blocked for more than 120 seconds.\n", encoding="utf-8")
    config = write_config(tmp_path, script_table("tells", "sh", "-c", f"cat {log}; exit 1"))
    command = agent_command(verb, config, *([str(log)] if verb == "scan" else []))
    done = subprocess.run(command, capture_output=True, env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0"})
    assert (done.returncode, done.stderr) == (0, b"")
    assert rb"Caf\xe9" in done.stdout


def test_letters_that_the_locale_lacks_are_escaped_in_a_tests_result(tmp_path):
    (said := tmp_path / "said").write_text("Café\n", encoding="utf-8")
    config = write_config(tmp_path, f'[tests.fails]\ncommand = ["sh", "-c", "cat {said}; exit 1"]\n')
    command = agent_command("test", config, "fails")
    done = subprocess.run(command, capture_output=True, env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0"})
    assert (done.returncode, done.stderr) == (1, b"")
    assert rb"Caf\xe9" in done.stdout


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_an_interrupted_check_takes_its_scripts_with_it(tmp_path, number):
    config = write_config(tmp_path, script_table("slow", "sleep", "1000", settings='timeout = "1h"'))
    with Daemon(["env", "--default-signal", *agent_command("check", config)], tmp_path / "log") as check:
        (script,) = eventually(psutil.Process(check.pid).children)
        eventually(lambda: psutil.Process(script.pid).name() == "sleep")
        check.send(number)
        assert (check.wait(), check.output()) == (128 + number, "")
    eventually(lambda: has_ended(script.pid))


@pytest.mark.parametrize("verb", [["run"], ["check"], ["scan", "-"]])
def test_a_config_error_exits_2_with_file_key_and_cause(tmp_path, verb):
    config = tmp_path / "agent.toml"
    config.write_text("[checks.kubelet]\nulr = 1\n")
    done = subprocess.run(agent_command(verb[0], config, *verb[1:]), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (2, f"{config}: checks.kubelet.ulr: unknown key; did you mean url?\n")


def test_the_agent_imports_no_heavy_library():
    heavy = "{'aiohttp', 'pynvml', 'sqlalchemy', 'rich', 'typer', 'amqtt'}"
    code = f"import sys, nodeward_agent.commands; print({heavy} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_a_slow_check_is_pending_at_first_and_sigterm_says_stopped(tmp_path, broker, listener):
    scripts = script_table("quick", "true") + script_table("slow", "sleep", "100", settings='timeout = "100s"')
    with agent_daemon(write_config(tmp_path, scripts, broker=broker, top='heartbeat = "100ms"')) as agent:
        listener.wait_for("quick", "ok")
        eventually(lambda: len(listener.of(Heartbeat)) > 2)
        assert (listener.check("slow").status, listener.check("slow").pending) == ("unknown", True)
        assert agent.stop() == 0
    eventually(lambda: listener.of(Goodbye))
    assert [goodbye.reason for goodbye in listener.of(Goodbye)] == ["stopped"]


def test_a_killed_agent_leaves_a_will_and_its_cached_failures_stand(tmp_path, broker, listener):
    scripts = script_table("good", "true") + script_table("bad", "sh", "-c", "echo broken; exit 2")
    config = write_config(tmp_path, scripts, broker=broker)
    absent = f"unknown: no running agent has a report in {tmp_path / 'state'}"
    assert run_check(config, "--cached") == (0, {"agent": absent})
    with agent_daemon(config):
        listener.wait_for("bad", "fail")
        measured = {"good": "ok: exit code 0", "bad": "fail: broken"}
        eventually(lambda: run_check(config, "--cached")[1].items() >= measured.items())
    (will,) = eventually(lambda: listener.of(Goodbye))
    assert (will.reason, will.run_id) == ("lost", listener.heard[0].run_id)
    assert run_check(config, "--cached") == (1, {"agent": absent, "bad": "fail: broken"})


def test_sigterm_does_not_wait_for_a_frozen_broker(tmp_path, broker, listener):
    with agent_daemon(write_config(tmp_path, broker=broker)) as agent:
        eventually(lambda: listener.of(Report))
        broker.freeze()
        assert agent.stop(timeout=5) == 0
    broker.thaw()


@pytest.mark.parametrize("scheme", ["mqtt", "mqtts"])
def test_sigterm_does_not_wait_for_a_broker_that_never_greets(tmp_path, scheme):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        config = write_config(tmp_path)
        config.write_text(
            config.read_text().replace("mqtt://127.0.0.1:9", f"{scheme}://127.0.0.1:{mute.getsockname()[1]}")
        )
        with agent_daemon(config) as agent, mute.accept()[0] as connection:
            assert connection.recv(1)
            assert agent.stop(timeout=5) == 0
            assert "Traceback" not in agent.output()


def test_sighup_applies_a_good_config_and_keeps_the_old_one_over_a_bad(tmp_path, broker, listener):
    kept = script_table("kept", "sh", "-c", f"echo >>{tmp_path}/runs", settings='interval = "1h"')
    config = write_config(tmp_path, kept + script_table("old", "true"), broker=broker)
    with agent_daemon(config) as agent:
        listener.wait_for("old", "ok")
        write_config(tmp_path, kept + script_table("new", "false"), broker=broker)
        agent.send(signal.SIGHUP)
        listener.wait_for("new", "warn")
        assert listener.check("old") is None
        assert listener.check("gpu").code == "disabled"

        for tables, complaint in (("[checks", "not valid TOML"), ("[checks.python.absent]", "no installed package")):
            write_config(tmp_path, tables, broker=broker)
            agent.send(signal.SIGHUP)
            eventually(lambda complaint=complaint: complaint in agent.output())
        listener.send(Request(id="still", action="report"))
        eventually(listener.answers)
        assert listener.check("new").status == "warn"
        assert len({message.run_id for message in listener.heard}) == 1

        write_config(tmp_path, kept, broker=broker, top='cluster = "other"')
        agent.send(signal.SIGHUP)
        eventually(lambda: "nodeward/other/nodes/n1/state" in listener.topics)
        assert [goodbye.reason for goodbye in eventually(lambda: listener.of(Goodbye))] == ["stopped"]
    assert (tmp_path / "runs").read_text() == "\n"


def test_a_state_dir_that_cannot_be_written_does_not_stop_the_agent(tmp_path, broker, listener, request):
    request.addfinalizer(lambda: shutil.rmtree(StateDir(tmp_path).fallback, ignore_errors=True))
    (tmp_path / "state").write_text("a file is in the way")
    with agent_daemon(write_config(tmp_path, script_table("fine", "true"), broker=broker)) as agent:
        listener.wait_for("fine", "ok")
        eventually(lambda: "cannot write" in agent.output())
        assert agent.stop() == 0
    assert agent.output().count("cannot write") == 1


async def test_an_agent_runs_in_another_event_loop_and_clears_a_latched_fault(tmp_path, broker, listener):
    log = tmp_path / "kernel.log"
    log.touch()
    config = read_config(write_config(tmp_path, f'[checks.kernel]\nsource = "{log}"\n', broker=broker))
    handler = signal.getsignal(signal.SIGTERM)
    agent = asyncio.create_task(run_agent(config))
    await asyncio.to_thread(listener.wait_for, "kernel", "ok")
    assert signal.getsignal(signal.SIGTERM) is handler
    log.write_text("NVRM: Xid (PCI:0000:3b:00): 79, pid=1, GPU has fallen off the bus.\n")
    assert (await asyncio.to_thread(listener.wait_for, "kernel", "fail")).fatal

    last = listener.of(Report)[-1]
    address = {"node": NODE, "boot_id": last.boot_id, "run_id": last.run_id}
    listener.send(Request(id="clear", action="clear", not_after=last.uptime + 60, **address))
    answer = await eventually_async(lambda: listener.succeeded("clear"))
    assert {check.name: check.status for check in answer.checks}["kernel"] == "ok"
    assert answer.unlatched_at > last.uptime
    agent.cancel()
    await asyncio.wait([agent])
    await eventually_async(lambda: listener.of(Goodbye))


PLUGINS = """
import time
def echo(options):
    print("chatter")
    return options.get("status", "ok"), options.get("message", "defaults")
def crashes(options): raise KeyError("disk")
def leaks(options): raise OSError(["curl", "-u", "svc:hunter2"])
def tells(options): return "fail", "." * 280 + " https://svc:hunter2@filer"
def misreturns(options): return True
def hangs(options): time.sleep(1000)
"""


def test_installed_python_checks_run_with_their_options_and_cannot_harm_the_agent(tmp_path):
    (tmp_path / "site_checks.py").write_text(PLUGINS)
    (package := tmp_path / "site_checks-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: site-checks\nVersion: 1\n")
    names = {"plain": "echo", "tuned": "echo", "off": "echo", "host": "echo", "broken": "absent"}
    names |= {name: name for name in ("crashes", "leaks", "tells", "misreturns", "hangs")}
    points = "".join(f"{name} = site_checks:{function}\n" for name, function in names.items())
    (package / "entry_points.txt").write_text(f"[nodeward.checks]\n{points}")
    tables = (
        '[checks.python.tuned]\noptions = {status = "fail", message = "as told"}\n'
        '[checks.python.off]\nenabled = false\n[checks.python.hangs]\ntimeout = "300ms"\n'
    )
    code, seen = run_check(write_config(tmp_path, tables), env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert code == 1
    assert seen.pop("broken").startswith("unknown: site_checks:absent raised AttributeError")
    assert {name: seen[name] for name in names if name in seen} == {
        "plain": "ok: defaults",
        "tuned": "fail: as told",
        "off": "skipped: turned off in the config",
        "host": "skipped: turned off in the config",
        "crashes": "unknown: site_checks:crashes raised KeyError: 'disk'",
        "leaks": "unknown: site_checks:leaks raised OSError: ['curl', '-u', '***']",
        "tells": f"fail: {'.' * 280} https://***@filer",
        "misreturns": "unknown: site_checks:misreturns must return (status, message), not True",
        "hangs": "unknown: timed out after 300ms",
    }
