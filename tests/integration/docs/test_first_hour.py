"""docs/first-hour.md works as it is printed, and its commands print what it shows.

The test differs from a reader in three ways. It sets NODE and BROKER to its own, Nodeward is installed already, and
`scp` is a local copy, as both machines are in one sandbox.
"""

import json
import os
from pathlib import Path

import pytest

from tests.rigs import REPOSITORY
from tests.rigs.manual import Bash, Block, blocks
from tests.rigs.tools import SEARCH_PATH, need
from tests.rigs.waiting import eventually

pytestmark = pytest.mark.slow

PAGE = (REPOSITORY / "docs/first-hour.md").read_text()
DEMO = "2. Try the demo"
NODE = "n1"
# The node has a /run of its own, and no kernel log, since that of the machine which runs the tests may hold anything.
OWN_MACHINE = "mount -t tmpfs tmpfs /run && { ! [ -e /dev/kmsg ] || mount --bind /dev/null /dev/kmsg; }"


def steps(page: str) -> list[Block]:
    return [block for block in blocks(page) if block.language != "mermaid" and "install" not in block.tags]


def follow_on_a_real_node(sandbox, folder: Path, scheduler: str, env: dict[str, str]) -> None:
    need("mosquitto")
    page = PAGE.replace("gpu07", NODE).replace("admin.example.com", "127.0.0.1")
    (scp := folder / "scp").write_text(f'#!/bin/sh\n[ "$3" = {NODE}: ] && cp "$1" "$2" {folder}/node\n')
    scp.chmod(0o755)
    env = env | {"PATH": f"{folder}{os.pathsep}{env['PATH']}"}
    with Bash(sandbox, folder / "mine", env) as mine, Bash(sandbox, folder / "node", env, "unshare", "--mount") as node:
        node.run(OWN_MACHINE)
        for block in steps(page):
            if block.section != DEMO and block.tags <= {"node", scheduler}:
                (node if "node" in block.tags else mine).follow(block)
        assert mine.run("jobs -r") == node.run("jobs -r") == ""
    logs = [folder / "mine/nodeward-trial/controller.log", folder / "node/agent/agent.log"]
    assert not any("Traceback" in log.read_text() for log in logs)
    assert (folder / "mine/.local/state/nodeward/admin.token").exists()


def test_every_block_of_the_page_is_one_that_a_test_follows():
    assert {block.language for block in steps(PAGE)} == {"sh", "console"}
    assert {tag for block in steps(PAGE) for tag in block.tags} == {"foreground", "node", "kubernetes", "slurm"}


def test_the_demo_does_what_the_page_says(sandbox, tmp_path):
    start, *rest = (block for block in steps(PAGE) if block.section == DEMO)
    home, env = tmp_path / "home", {"PATH": SEARCH_PATH}
    with Bash(sandbox, home, env) as first, Bash(sandbox, home, env) as second:
        first.type(start.text)
        for block in rest:
            second.follow(block)
        assert json.loads(second.run("nodeward holds --json"))["items"] == []
        story = second.run("nodeward explain gpu07")
        assert "passed validation" in story
        assert "recovered after reboot" in story
        first.press_ctrl_c()


def test_a_kubernetes_node_is_cordoned_and_returns_and_no_other_is_touched(sandbox, kubernetes, tmp_path):
    env = {"PATH": SEARCH_PATH, "KUBECONFIG": str(kubernetes.admin_kubeconfig)}
    kubernetes.run_pod("work", NODE)
    conditions, began = kubernetes.conditions(NODE).keys(), kubernetes.audit.mark()

    follow_on_a_real_node(sandbox, tmp_path, "kubernetes", env)

    writes = [call for call in kubernetes.audit.writes("admin", began) if call.resource != "events"]
    assert {(call.resource, call.name) for call in writes} == {("nodes", NODE), ("nodes/status", NODE)}
    assert kubernetes.conditions(NODE).keys() == conditions
    assert "nodeward/holds" not in kubernetes.annotations(NODE)


def test_a_slurm_node_is_drained_and_returns_and_its_job_goes_on(sandbox, slurm, tmp_path):
    job = slurm.run_job(NODE)

    follow_on_a_real_node(sandbox, tmp_path, "slurm", slurm.env | {"PATH": slurm.search_path})

    assert slurm.job_state(job) == "RUNNING"
    assert ("DRAIN" in slurm.state(NODE), slurm.state("n2"), slurm.state("n3")) == (False, {"IDLE"}, {"IDLE"})
    eventually(lambda: slurm.state(NODE) == {"MIXED"})  # it is NOT_RESPONDING for a moment after every UNDRAIN
