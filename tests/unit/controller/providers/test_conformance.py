"""The conformance check finds each broken rule, and destroys its own machine and no other."""

import json
import subprocess
import sys

import pytest

from nodeward_controller.model.clusters.machines import Machine
from nodeward_controller.providers.base import ProviderError
from nodeward_controller.providers.conformance import ConformanceTest
from tests.rigs.processes import Daemon
from tests.rigs.providers import Provider

_PROGRAM = [sys.executable, "-m", "nodeward", "provider", "check", "--instance-type", "small"]
_THEIRS = ("prod", Machine("theirs", "gpu1", "gpu"))


class Cloud:
    def __init__(self, flaw):
        self.flaw = flaw
        self.running = [_THEIRS]
        self.lists = 0

    async def create(self, cluster, pool, node, instance_type):
        if self.flaw == "creates twice" or len(self.running) == 1:
            self.running.append(
                (cluster, Machine(f"m{len(self.running)}", node, "" if self.flaw == "no pool" else pool))
            )
        if self.flaw == "fails after creating":
            raise ProviderError("timed out")
        return self.running[-1][1].id

    async def machines(self, cluster):
        self.lists += 1
        if self.flaw == "lags" and self.lists < 4:
            return []
        if self.flaw == "matches prefixes":
            return [machine for owner, machine in self.running if owner.startswith(cluster)]
        return [machine for owner, machine in self.running if owner == cluster or self.flaw == "lists everything"]

    async def destroy(self, cluster, machine_id):
        if self.flaw == "destroys once" and len(self.running) == 1:
            raise ProviderError("no such machine")
        if self.flaw != "never destroys":
            self.running = [each for each in self.running if each[1].id != machine_id]


@pytest.mark.looptime
@pytest.mark.parametrize(
    ("flaw", "broken"),
    [
        ("lags", []),
        ("lists everything", ["list gives no machines for an unknown cluster"]),
        ("fails after creating", ["create gives an id"]),
        ("no pool", ["list shows the machine, with its id, node and pool"]),
        ("matches prefixes", ["list keeps clusters apart"]),
        ("creates twice", ["create, repeated, gives the same machine"]),
        ("destroys once", ["destroy, repeated, succeeds"]),
        ("never destroys", ["destroy removes the machine from the list", "no machine is left behind"]),
    ],
)
async def test_each_flaw_breaks_its_own_rule(flaw, broken):
    cloud, findings = Cloud(flaw), []
    trial = ConformanceTest(cloud, "small", patience=300)
    await trial.run(findings.append)
    assert [finding.rule for finding in findings if finding.status == "fail"] == broken
    if flaw == "never destroys":
        assert f"look for {trial.node} and remove it yourself" in findings[-1].message
    else:
        assert cloud.running == [_THEIRS]


def check(rig, *options):
    command = [*_PROGRAM, *options, "--", *rig.command]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120)


def test_the_command_asks_first_and_exits_with_its_verdict(tmp_path):
    with Provider(tmp_path) as rig:
        assert (check(rig).returncode, rig.calls()) == (3, [])
        passed = check(rig, "--yes", "--json")
        assert passed.returncode == 0
        assert [rule["status"] for rule in json.loads(passed.stdout)["rules"]] == ["ok"] * 8
        rig.fail("create", after=True)
        failed = check(rig, "--yes")
        assert failed.returncode == 1
        assert "create gives an id: the provider's `create` exited with 1: no capacity" in failed.stdout
        assert rig.machines() == []


def test_an_interrupted_check_destroys_its_machine(tmp_path):
    with Provider(tmp_path) as rig:
        rig.hang("create", after=True)
        with Daemon([*_PROGRAM, "--yes", "--", *rig.command], tmp_path / "log") as checking:
            rig.wait_until_hung()
            assert rig.machines()
            assert checking.stop() != 0
        assert rig.machines() == []
        assert "Traceback" not in checking.output()
