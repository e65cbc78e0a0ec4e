"""Both shipped units, and the checks that ask systemd, under a real one."""

import contextlib
import json
import re
import subprocess

import pytest

from tests.rigs import REPOSITORY
from tests.rigs.systemd import Systemd
from tests.rigs.tools import TOOLS, need
from tests.rigs.waiting import eventually

AGENT, CONTROLLER = "nodeward-agent.service", "nodeward-controller.service"
AGENT_CONFIG = "/etc/nodeward/agent.toml"
# The kernel's log is the real machine's, and may hold anything.
QUIET = "[checks.kernel]\nenabled = false\n[checks.gpu]\nenabled = false\n"
SLURM_CONF = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
SlurmdSpoolDir=/var/spool
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1
"""


@pytest.fixture
def systemd():
    with contextlib.closing(Systemd()) as systemd:
        systemd.write(AGENT_CONFIG, QUIET)
        systemd.write("/etc/nodeward/controller.toml", "")
        systemd.add_shipped_unit(AGENT)
        systemd.add_shipped_unit(CONTROLLER)
        yield systemd
        print(systemd.journal("--lines=80"))


def start_service(systemd, name, command, settings=""):
    systemd.add_unit(name, f"[Service]\nExecStart={command}\n{settings}\n[Install]\nWantedBy=multi-user.target\n")
    systemd.run("systemctl", "enable", "--now", name)


def start_munge(systemd):
    systemd.run("install", "--mode=600", "/etc/passwd", "/run/munge.key")
    files = "--key-file=/run/munge.key --seed-file=/run/munge/seed"
    start_service(systemd, "munge.service", f"{need('munged')} --foreground {files}", "RuntimeDirectory=munge")
    eventually(lambda: systemd.run("munge", "--no-input"))


def checks(systemd, *options):
    report = json.loads(systemd.run("/opt/nodeward/bin/nodeward-agent", "check", "--json", *options, check=False))
    return {check["name"]: f"{check['status']}: {check['message']}" for check in report["checks"]}


@pytest.mark.parametrize(("unit", "most"), [(AGENT, 4.5), (CONTROLLER, 2.0)])
def test_a_unit_is_within_its_exposure_limit(unit, most):
    command = [need("systemd-analyze"), "security", "--offline=true", REPOSITORY / "systemd" / unit]
    rating = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert float(re.search(r"Overall exposure level for \S+ ([\d.]+)", rating)[1]) <= most


@pytest.mark.parametrize("unit", [AGENT, pytest.param(CONTROLLER, marks=pytest.mark.slow)])
def test_a_unit_starts_is_restarted_by_its_watchdog_and_stops_cleanly(systemd, unit):
    systemd.run("systemd-analyze", "verify", "--recursive-errors=no", f"/etc/systemd/system/{unit}")
    assert systemd.show(unit, "WatchdogUSec") != "0"
    systemd.add_unit(f"{unit}.d/quick.conf", "[Service]\nWatchdogSec=9s\nRestartSec=0\nLimitCORE=0\n")
    systemd.run("systemctl", "start", unit)
    assert eventually(lambda: systemd.show(unit, "StatusText"))

    started = int(systemd.show(unit, "ActiveEnterTimestampMonotonic"))
    eventually(lambda: int(systemd.show(unit, "WatchdogTimestampMonotonic")) > started + 4.5e6)
    assert systemd.show(unit, "NRestarts") == "0"

    systemd.run("systemctl", "kill", "--kill-whom=main", "--signal=STOP", unit)
    eventually(lambda: systemd.show(unit, "NRestarts") == "1" and systemd.show(unit, "ActiveState") == "active", 90)
    eventually(lambda: "Watchdog timeout" in systemd.journal())
    eventually(lambda: "(most recent call first)" in systemd.journal())

    systemd.run("systemctl", "stop", unit)
    assert (systemd.show(unit, "Result"), systemd.show(unit, "ExecMainStatus")) == ("success", "0")


def test_the_two_units_meet_with_no_settings_and_the_controller_reaches_munge(systemd):
    start_munge(systemd)
    systemd.add_unit(f"{CONTROLLER}.d/munge.conf", f"[Service]\nExecStartPre={need('munge')} --no-input\n")
    systemd.run("systemctl", "start", CONTROLLER, AGENT)
    eventually(lambda: "reporting to mqtt://127.0.0.1:1883" in systemd.show(AGENT, "StatusText"), 90)
    assert "state.db" in systemd.run("ls", "/var/lib/nodeward/").split()


@pytest.mark.slow
def test_a_reload_applies_a_good_config_and_logs_a_bad_one_as_an_error(systemd):
    systemd.run("systemctl", "start", AGENT)
    systemd.write(AGENT_CONFIG, QUIET + '[[checks.scripts]]\nname = "added"\ncommand = ["false"]\n')
    systemd.run("systemctl", "reload", AGENT)
    eventually(lambda: "added is warn" in systemd.journal("--priority=warning..warning"))

    systemd.write(AGENT_CONFIG, "clustr = 1")
    systemd.run("systemctl", "reload", AGENT)
    assert eventually(lambda: systemd.journal("--priority=err", "--identifier=nodeward-agent")) == (
        f"keeping the old config: {AGENT_CONFIG}: clustr: unknown key; did you mean cluster?\n"
    )
    eventually(lambda: re.match(r"reload refused.*added warn", systemd.show(AGENT, "StatusText")))


def test_a_reload_of_the_controller_fails_on_a_bad_config_and_applies_a_good_one(systemd):
    systemd.write(config := "/etc/nodeward/controller.toml", "[clusters.prod]\n")
    systemd.run("systemctl", "start", CONTROLLER)
    pid = systemd.show(CONTROLLER, "MainPID")

    systemd.write(config, '[clusters.prod]\nautomation.mode = "fix"\n')
    assert systemd.run("sh", "-c", f"systemctl reload {CONTROLLER} || echo failed") == "failed\n"
    eventually(lambda: f"{config}: clusters.prod.automation.mode: must be" in systemd.journal())

    systemd.write(config, 'listen = "127.0.0.1:8471"\n[clusters.prod]\nautomation.mode = "cordon"\n')
    systemd.run("systemctl", "reload", CONTROLLER)
    eventually(lambda: "changed: clusters.prod.automation.mode" in systemd.journal())
    eventually(lambda: systemd.show(CONTROLLER, "StatusText").startswith("restart needed for listen; prod: "))
    assert (systemd.show(CONTROLLER, "ActiveState"), systemd.show(CONTROLLER, "MainPID")) == ("active", pid)


def test_the_agents_hardening_hides_nothing_that_it_checks(systemd):
    systemd.run("mknod", "--mode=444", "/dev/kmsg", "c", "1", "11")
    systemd.run("mknod", "/dev/nvidiactl", "c", "195", "255")
    start_munge(systemd)
    systemd.write("/etc/slurm/slurm.conf", SLURM_CONF)
    systemd.write("/etc/slurm/cgroup.conf", "CgroupPlugin=cgroup/v1\n")  # its detection rejects a hybrid host
    start_service(systemd, "slurmd.service", f"{need('slurmd')} -D -N n1")
    start_service(systemd, "containerd.service", "/opt/tools/deb/usr/bin/containerd --log-level=warn")
    # A stand-in for the kubelet, which will not run on a read-only root: a web server under its name.
    systemd.write("/var/lib/www/healthz", "ok")
    systemd.run("cp", "/opt/tools/deb/bin/busybox", "/var/lib/kubelet")
    start_service(systemd, "kubelet.service", "@/var/lib/kubelet httpd -f -p 127.0.0.1:10248 -h /var/lib/www")
    # With no driver behind it, a device that may be opened says "No such device or address".
    opens_gpu = "(: </dev/nvidiactl) 2>&1 | grep -v 'No such device'; test -c /dev/nvidiactl"
    script = f'[[checks.scripts]]\nname = "device"\ncommand = ["sh", "-c", "{opens_gpu}"]\n'
    systemd.write(AGENT_CONFIG, f'node = "n1"\n[checks.kernel]\n[checks.host]\nunits = ["munge"]\n{script}')
    systemd.run("systemctl", "start", AGENT)

    def all_measured():
        seen = checks(systemd, "--cached")
        assert seen.get("kubelet") == "ok: answers at http://127.0.0.1:10248/healthz"
        assert seen["runtime"] == "ok: answers at /run/containerd/containerd.sock"
        assert seen["slurmd"] == "ok: answers at n1"
        assert seen["device"] == "ok: exit code 0"
        assert seen["kernel"].startswith(("ok", "warn"))
        assert seen["host"].startswith(("ok", "warn"))
        return True

    eventually(all_measured)
    held = systemd.run("sh", "-c", f"cat /proc/{systemd.show(AGENT, 'MainPID')}/fdinfo/*", check=False)
    for daemon in ("kubelet", "containerd", "slurmd"):
        assert f"Pid:\t{systemd.show(daemon, 'MainPID')}\n" in held, f"{daemon} is not watched"


def test_a_daemon_whose_unit_is_enabled_is_required_though_it_never_answered(systemd):
    start_service(systemd, "containerd.service", "/bin/true")
    seen = checks(systemd)
    assert (seen["kubelet"], seen["runtime"]) == ("skipped: not detected", "skipped: no kubelet here")

    start_service(systemd, "kubelet.service", "/bin/true")
    seen = checks(systemd)
    assert seen["kubelet"].startswith("fail: kubelet is not running: connection refused")
    assert seen["runtime"].startswith("fail: runtime is not running")

    systemd.run("ln", "-sf", "/dev/null", "/etc/systemd/system/kubelet.service")
    assert checks(systemd)["kubelet"] == "skipped: not detected"


@pytest.mark.slow
def test_a_required_unit_fails_when_stopped_or_looping_and_any_other_only_warns(systemd):
    def host_says(text):
        eventually(lambda: text in checks(systemd, "--cached").get("host", ""))

    def crash_three_times(unit):
        for restarts in ("1", "2", "3"):
            systemd.run("systemctl", "kill", "--signal=KILL", unit)
            eventually(
                lambda n=restarts: (systemd.show(unit, "NRestarts"), systemd.show(unit, "SubState")) == (n, "running")
            )

    for unit in ("site.service", "munge.service"):
        start_service(systemd, unit, "/bin/sleep 1000", "Restart=always\nRestartSec=0")
    systemd.write(AGENT_CONFIG, QUIET + '[checks.host]\nunits = ["site"]\ninterval = "200ms"\nclock_sync = false\n')
    systemd.run("systemctl", "stop", "site")
    systemd.run("systemctl", "start", AGENT)
    host_says("fail: site.service is inactive")
    systemd.run("systemctl", "start", "site")
    crash_three_times("munge.service")
    host_says("munge.service restarted 3 times or more")
    host_says("warn: ")
    crash_three_times("site.service")
    host_says("fail: site.service restarted 3 times or more")


ASK = """\
import json, sys
from paho.mqtt import client as mqtt

def hear(client, _data, message):
    report = json.loads(message.payload)
    ended = [each for each in report.get("receipts", ()) if each["id"] == action and each["outcome"] != "running"]
    if ended:
        print(ended[0]["outcome"], ended[0]["message"])
        client.disconnect()
    elif "uptime" in report:
        request = {key: report[key] for key in ("boot_id", "run_id")} | {"not_after": report["uptime"] + 30}
        request |= {"id": action, "action": action, "node": "n1"}
        client.publish("nodeward/default/nodes/n1/requests", json.dumps(request))

action = sys.argv[1]
client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
client.on_message = hear
client.connect("127.0.0.1")
client.subscribe("nodeward/default/nodes/n1/state")
client.loop_forever()
"""


def test_an_action_gets_its_privileges_from_systemd_and_has_none_of_its_own(systemd):
    # The stand-in for a GPU reset needs what a real one does: CAP_SYS_ADMIN, and to write outside the sandbox.
    privileged = "unshare --mount touch /var/lib/was-reset"
    systemd.add_unit("reset-gpu.service", f"[Service]\nType=oneshot\nExecStart=/usr/bin/{privileged}\n")
    systemd.add_unit("broken.service", "[Service]\nType=oneshot\nExecStart=/bin/false\n")
    start_service(systemd, "site.service", "/bin/sleep 1000")
    start_service(systemd, "broker.service", need("mosquitto").replace(str(TOOLS), "/opt/tools"))
    actions = {
        "site-direct": privileged,
        "reset-gpu": "systemctl start reset-gpu",
        "validate": "systemctl start broken",
        "restart-kubelet": "systemctl restart site",
    }
    table = "".join(f"{name} = {json.dumps(command.split())}\n" for name, command in actions.items())
    systemd.write(AGENT_CONFIG, f'node = "n1"\nheartbeat = "200ms"\n{QUIET}[actions]\n{table}')
    systemd.run("systemctl", "start", AGENT)
    eventually(lambda: "reporting to" in systemd.show(AGENT, "StatusText"), 60)

    def ask(action):
        return systemd.run("/opt/nodeward/bin/python", "-", action, stdin=ASK)

    assert re.match("failed .*not permitted", ask("site-direct"))
    assert "was-reset" not in systemd.run("ls", "/var/lib")
    assert ask("reset-gpu").startswith("succeeded")
    assert "was-reset" in systemd.run("ls", "/var/lib")
    assert ask("validate").startswith("failed exit code 1")
    before = systemd.show("site", "MainPID")
    assert ask("restart-kubelet").startswith("succeeded")
    assert systemd.show("site", "MainPID") not in (before, "0")
