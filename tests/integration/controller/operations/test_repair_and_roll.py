"""Repairs and rolls on real Kubernetes and Slurm, with real agents. The actions' commands are stand-ins."""

import json
import os
import signal
import subprocess
import sys

import pytest

from tests.rigs.causes import fields_of, has
from tests.rigs.repairable_node import XID_79, Machine
from tests.rigs.site import evictions
from tests.rigs.waiting import eventually

REPAIR = {"mode": "repair", "confirm_after": "1s", "probation": "1s"}


@pytest.fixture
def machine(cluster, broker, launch, tmp_path):
    return Machine(cluster, "n1", tmp_path, broker.url, launch)


def kinds(controller, *wanted):
    return [event["kind"] for event in controller.events() if event["kind"].startswith(wanted)]


def test_a_killed_kubelet_is_cordoned_restarted_and_returned_with_its_work_untouched(
    cluster, machine, slurm_commands, start_controller
):
    kubernetes, slurm = cluster.kubernetes, cluster.slurm
    controller = start_controller(automation=REPAIR | {"repair": {"rungs": {"restart-kubelet": {"settle": "2m"}}}})
    kubernetes.run_deployment("train", 1, "n1")
    job = slurm.run_job("n1")
    controller.node_shows("n1", health="ok")

    def containers():
        (pod,) = kubernetes.pods("n1")
        return pod["metadata"]["uid"], [each["containerID"] for each in pod["status"]["containerStatuses"]]

    before = containers()
    cluster.daemon("kubelet", "n1").kill()
    eventually(lambda: machine.actions)
    assert kubernetes.cordoned("n1")
    assert "DRAIN" in slurm.state("n1")

    machine.until(lambda: controller.node("n1")["status"] == "running")
    assert (kubernetes.cordoned("n1"), "DRAIN" in slurm.state("n1")) == (False, False)
    assert (machine.actions, evictions(kubernetes)) == (["restart-kubelet"], [])
    assert (containers(), slurm.job_state(job)) == (before, "RUNNING")

    report = json.loads(controller.cli("report", "--json").stdout)["total"]
    assert (report["faults"], report["time_to_repair"]["count"], report["worst_nodes"][0]["node"]) == (1, 1, "n1")
    assert 0 < report["availability"] < 1


@pytest.mark.slow
def test_an_xid_79_leads_through_drain_reboot_validation_and_probation_back_to_running(
    cluster, machine, slurm_commands, start_controller
):
    kubernetes, slurm = cluster.kubernetes, cluster.slurm
    controller = start_controller(automation=REPAIR)
    kubernetes.run_deployment("train", 1, "n1")
    job = slurm.run_job("n1")
    controller.node_shows("n1", health="ok")

    machine.log(XID_79)
    eventually(
        lambda: (
            not kubernetes.pods("n1")
            and has(controller.node("n1")["automation_cause"], "job_without_limit", job=str(job))
        ),
        90,
    )
    assert machine.actions == []
    slurm.run("scancel", str(job))

    machine.until(lambda: "DOWN" in slurm.state("n1"))
    machine.until(lambda: controller.node("n1")["status"] == "running")
    assert (machine.actions, machine.work_at["reboot"]) == (["reboot", "validate"], 0)
    assert kinds(controller, "repair.", "hold.") == [
        "hold.placed",
        "repair.attempt",
        "repair.worked",
        "repair.validated",
        "hold.released",
    ]
    assert "dcgmi diag passed 1 test" in controller.events("repair.validated")[0]["message"]
    assert (kubernetes.cordoned("n1"), slurm_commands.updates()[-1]) == (False, ("n1", "RESUME"))
    assert slurm.job_state(slurm.run_job("n1")) == "RUNNING"


@pytest.mark.slow
def test_a_pod_that_stays_terminating_lets_the_reboot_run_but_not_the_validation(
    cluster, machine, slurm_commands, start_controller
):
    kubernetes = cluster.kubernetes
    controller = start_controller(automation=REPAIR | {"repair": {"stuck_after": "2s"}})
    kubernetes.run_deployment("train", 1, "n1", terminationGracePeriodSeconds=1)
    controller.node_shows("n1", health="ok")

    def set_finalizers(finalizers):
        patch = json.dumps({"metadata": {"finalizers": finalizers}})
        kubernetes.kubectl("patch", "pod", kubernetes.pods("n1")[0]["metadata"]["name"], "--type=merge", "-p", patch)

    set_finalizers(["example.com/lost-gpu"])
    try:
        machine.log(XID_79)
        machine.until(lambda: controller.events("repair.worked"))
        eventually(
            lambda: any(each["why"] for each in fields_of(controller.node("n1")["automation_cause"], "draining")), 60
        )
        assert (machine.actions, machine.work_at["reboot"]) == (["reboot"], 1)
    finally:
        set_finalizers(None)
    machine.until(lambda: not kubernetes.cordoned("n1"))
    assert machine.actions == ["reboot", "validate"]


@pytest.mark.slow
def test_a_node_that_keeps_failing_ends_with_a_person(cluster, machine, slurm_commands, start_controller):
    quick = {"settle": "500ms"}
    controller = start_controller(
        automation=REPAIR | {"evict_after": "1s", "repair": {"rungs": {"restart-kubelet": quick, "reboot": quick}}}
    )
    controller.node_shows("n1", health="ok")
    machine.restarts_help = False
    cluster.daemon("kubelet", "n1").kill()

    machine.until(lambda: cluster.slurm.reason("n1").endswith(" (needs a person) [auto]"))
    assert cluster.slurm.reason("n1").startswith("nodeward: kubelet: ")
    eventually(lambda: all(each["finished_at"] for each in controller.get("operations")["items"]))
    story = controller.cli("explain", "n1").stdout
    assert "tried restart-kubelet" in story
    assert "mend it, then: nodeward repair n1" in story
    assert machine.actions == ["restart-kubelet", "restart-kubelet", "reboot"]
    assert cluster.kubernetes.cordoned("n1")

    cluster.daemon("kubelet", "n1").start()
    controller.node_shows("n1", health="ok")
    assert controller.cli("repair", "n1").stdout == "it needed no repair; n1 is schedulable\n"
    assert machine.actions[3:] == ["validate"]


@pytest.mark.slow
def test_a_roll_runs_its_command_on_drained_nodes_survives_ctrl_c_and_resumes_after_a_failure(
    cluster, slurm_commands, start_agent, start_controller, tmp_path
):
    kubernetes, slurm = cluster.kubernetes, cluster.slurm
    for node in cluster.nodes:
        start_agent(node)
    controller = start_controller(automation=REPAIR)
    kubernetes.run_deployment("train", 1, "n1")
    for node in cluster.nodes:
        controller.node_shows(node, health="ok")
    ran, go, broken = tmp_path / "ran", tmp_path / "go", tmp_path / "n3.broken"
    (script := tmp_path / "up grade.sh").write_text(
        f'#!/bin/sh\necho "$# $1" >> {ran}\nuntil [ -e {go} ]; do sleep 0.1; done\n'
        f'if [ -e {tmp_path}/"$2".broken ]; then echo no space left; exit 7; fi\n'
    )
    script.chmod(0o755)
    broken.touch()
    roll = ["roll", "n[1-3]", "--exec", f"'{script}' 'root@{{node}} $HOME;' {{node}}"]

    env = os.environ | {"NODEWARD_URL": controller.url, "NODEWARD_TOKEN": "alice-token"}
    with subprocess.Popen(
        ["env", "--default-signal=INT", sys.executable, "-m", "nodeward", *roll],
        env=env,
        stderr=subprocess.PIPE,
        text=True,
    ) as first:
        try:
            eventually(ran.exists, 90)
            assert [node for node in cluster.nodes if kubernetes.cordoned(node) or "DRAIN" in slurm.state(node)] == [
                "n2"
            ]
            first.send_signal(signal.SIGINT)
            assert any("waiting for 1 command to end" in line for line in first.stderr)
        finally:
            go.touch()
        assert first.wait(60) == 4

    second = controller.cli(*roll)
    assert second.returncode == 1
    assert "1 of 3 nodes done; 1 failed (n3: the command failed: exit code 7: no space left)" in second.stderr
    assert (controller.holds("n3"), evictions(kubernetes)) == (["rolling"], [])

    broken.unlink()
    assert controller.cli(*roll).stdout == "3 of 3 nodes done\n"
    assert ran.read_text().splitlines() == [f"2 root@{node} $HOME;" for node in ("n2", "n3", "n3", "n1")]
    assert len(evictions(kubernetes)) == 1
    assert [node for node in cluster.nodes if kubernetes.cordoned(node) or "DRAIN" in slurm.state(node)] == []
