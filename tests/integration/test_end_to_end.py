"""The whole product at its default settings, on real Mosquitto, Kubernetes and Slurm, through the real CLI."""

import json
import time

from tests.rigs.kubernetes import manifests
from tests.rigs.site import evictions, holds_annotation
from tests.rigs.waiting import eventually

CHECKS = {"kubelet": "kubelet", "containerd": "runtime", "slurmd": "slurmd"}


def test_a_fleet_is_watched_drained_across_a_crash_and_seen_to_fail_and_recover(
    cluster, start_agent, start_controller, tmp_path
):
    for node in cluster.nodes:
        start_agent(node, cluster.agent_checks(node))
    controller = start_controller(slurm={"poll_interval": None})

    assert_all_is_well(controller, cluster)
    drain_across_a_crash(controller, cluster, tmp_path / "job-may-end")
    uncordon(controller, cluster)
    assert_all_is_well(controller, cluster)
    for daemon in CHECKS:
        kill_and_restart(controller, cluster, daemon)
    assert_all_is_well(controller, cluster)

    calls = cluster.kubernetes.audit.calls()
    assert [call for call in calls if call.code == 403] == []
    assert {call.name for call in calls if call.verb == "patch"} == {"n2"}, "a fault alone writes nothing by default"
    assert cluster.slurm.calls()["REQUEST_UPDATE_NODE"] == 2


def assert_all_is_well(controller, cluster):
    for node in cluster.nodes:
        controller.node_shows(node, status="running", health="ok", schedulable=True, billable=True)
    assert controller.cli("wait", "--ready", "--timeout", "60s").returncode == 0
    nodes = json.loads(controller.cli("nodes", "--json").stdout)["items"]
    assert [(node["name"], node["status"]) for node in nodes] == [(node, "running") for node in cluster.nodes]


def drain_across_a_crash(controller, cluster, job_may_end):
    kubernetes, slurm = cluster.kubernetes, cluster.slurm
    kubernetes.create(manifests.daemon_set("logs"))
    kubernetes.run_deployment("web", 2, "n2")
    kubernetes.run_deployment("db", 1, "n2")
    kubernetes.wait_for_pods("logs", 3)
    kubernetes.add_pdb("db")
    job = slurm.run_job("n2", "--time=30", script=f"until [ -e {job_may_end} ]; do sleep 0.2; done")

    accepted = controller.cli("drain", "n2", "--reason", "replace a fan", "--no-wait", "--json")
    assert accepted.returncode == 0, accepted.stderr
    drain = json.loads(accepted.stdout)
    controller.operation_shows(drain, "disruption_budget", quoting="default/db", state="blocked")
    eventually(lambda: [call.code for call in evictions(kubernetes, "web")] == [201, 201])  # so none is cut short
    controller.kill()

    assert kubernetes.cordoned("n2")
    assert holds_annotation(kubernetes, "n2")["holds"][0]["reason"] == "replace a fan"
    assert (slurm.state("n2"), slurm.reason("n2")) == ({"MIXED", "DRAIN"}, "nodeward: replace a fan [manual]")
    kubernetes.api("DELETE", "/apis/policy/v1/namespaces/default/poddisruptionbudgets/db")

    controller.start()
    controller.operation_shows(
        drain, "job_with_limit", quoting=f"for 1 job ({job} with a time limit of 30m)", state="running"
    )
    assert [pod["metadata"]["labels"]["app"] for pod in kubernetes.pods("n2")] == ["logs"]
    assert slurm.job_state(job) == "RUNNING"
    job_may_end.touch()
    finished = controller.cli("op", "wait", drain["id"])
    assert (finished.returncode, finished.stdout) == (0, "n2 is drained\n"), finished.stderr

    assert (slurm.job_state(job), slurm.state("n2")) == ("COMPLETED", {"IDLE", "DRAIN"})
    assert sorted(call.name.split("-")[0] for call in evictions(kubernetes) if call.code == 201) == ["db", "web", "web"]
    controller.node_shows("n2", "closed", quoting="replace a fan", status="cordoned", schedulable=False, billable=True)


def uncordon(controller, cluster):
    done = controller.cli("uncordon", "n2")
    assert (done.returncode, done.stdout) == (0, "n2 is schedulable\n"), done.stderr
    assert not cluster.kubernetes.cordoned("n2")
    assert holds_annotation(cluster.kubernetes, "n2") is None
    assert "DRAIN" not in cluster.slurm.state("n2")
    cluster.slurm.run_job("n2")


def kill_and_restart(controller, cluster, daemon):
    """It is seen in time if only the agent can have told. bench/detection.py has the stopwatch."""
    cluster.daemon(daemon, "n3").kill()
    seen = controller.node_shows("n3", status="not_ready")
    assert cluster.kubernetes.conditions("n3")["Ready"]["status"] == "True"
    assert cluster.slurm.state("n3") == {"IDLE"}
    assert [scheduler["problem"] for scheduler in seen["schedulers"]] == [None, None]
    assert [check["name"] for check in seen["checks"] if check["status"] == "fail"] == [CHECKS[daemon]]

    controller.cluster_shows(quoting="1 of 3 nodes not ready or silent (n3)", status="warning", ready=False, billable=3)
    assert CHECKS[daemon] in controller.cli("explain", "n3").stdout

    restarted_at = time.time() if daemon == "kubelet" else 0
    cluster.daemon(daemon, "n3").start()
    eventually(lambda: cluster.kubernetes.has_reported_ready("n3", restarted_at), timeout=60)
    controller.node_shows("n3", status="running", health="ok")
    controller.cluster_shows(status="running", ready=True)
