"""`nodeward demo` on its default address, with the CLI as in another terminal: from the checkout, and installed."""

import json
import os
import subprocess
import sys
import zipfile

import pytest

from tests.rigs import REPOSITORY
from tests.rigs.tools import need
from tests.rigs.waiting import eventually


@pytest.fixture
def start_demo(sandbox, launch, tmp_path, monkeypatch):
    """It has a network and a home of its own. Returns it, and a way to run the CLI."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("NODEWARD_URL", "NODEWARD_TOKEN", "XDG_STATE_HOME", "STATE_DIRECTORY"):
        monkeypatch.delenv(name, raising=False)

    def start(program):
        demo = launch("demo", [program, "demo"])
        eventually(lambda: "Try, in another terminal" in demo.output() or not demo.running, timeout=120)

        def nodeward(*arguments):
            return json.loads(sandbox.run(program, *arguments, "--json", timeout=120).stdout)

        assert nodeward("wait", "--ready", "--timeout", "90s")["ready"]
        return demo, nodeward

    return start


def assert_stops_cleanly(demo):
    assert demo.stop() == 0
    assert "Traceback" not in demo.output()


def test_the_demo_has_a_fleet_that_can_be_drained_broken_and_mended(start_demo):
    demo, nodeward = start_demo(need("nodeward"))
    assert "Simulated" in demo.output()
    pools = [node["pool"] for node in nodeward("nodes")["items"]]
    assert (set(pools), pools.count("local")) == ({"h100", "cpu", "local"}, 1)
    assert len(pools) > 24

    def node(name):
        return nodeward("nodes", name)["items"][0]

    nodeward("demo", "fault", "gpu07", "xid")
    drained = nodeward("drain", "gpu03", "--reason", "new fan")
    assert (drained["state"], node("gpu03")["status"]) == ("succeeded", "cordoned")
    assert drained["progress"]["done"] > 0
    assert nodeward("uncordon", "gpu03")["message"] == "gpu03 is schedulable"

    story = [event["message"] for event in nodeward("events", "--node", "gpu07", "--kind", "hold.placed")["items"]]
    assert "Xid 79" in story[-1]
    nodeward("demo", "heal", "gpu07")
    eventually(lambda: node("gpu07")["health"] == "ok", timeout=60, interval=1)
    assert_stops_cleanly(demo)


def run(*command):
    """With nothing of the checkout on Python's path."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=500)
    assert done.returncode == 0, done.stdout
    return done.stdout


def build_wheel(folder):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", folder, REPOSITORY)
    (wheel,) = folder.glob("*.whl")
    tracked = run(need("git"), "-C", REPOSITORY, "ls-files", "agent", "cli", "common", "controller").splitlines()
    with zipfile.ZipFile(wheel) as archive:
        assert {path.partition("/")[2] for path in tracked} - set(archive.namelist()) == set()
    return wheel


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", folder)
    return folder


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, venv, tmp_path_factory):
    """The command, in an environment that has only what the package declares. pip needs its index for that."""
    source = build_wheel(tmp_path_factory.mktemp("dist")) if request.param == "wheel" else f"git+{REPOSITORY.as_uri()}"
    pip = venv / "bin/pip"
    run(pip, "install", "--no-compile", "--constraint", REPOSITORY / "constraints.txt", source)
    yield venv / "bin/nodeward"
    run(pip, "uninstall", "--yes", "nodeward")


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_an_installed_package_runs_the_demo_from_outside_the_checkout(installed, start_demo, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    demo, nodeward = start_demo(installed)
    assert nodeward("cordon", "gpu01")["state"] == "succeeded"
    assert_stops_cleanly(demo)
