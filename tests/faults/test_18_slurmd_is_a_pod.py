"""slurmd is a pod. Kubernetes and Slurm are real, and the operator between them is a stand-in."""

import pytest

from tests.rigs.causes import has
from tests.rigs.kubernetes import manifests
from tests.rigs.site import evictions, pod_names
from tests.rigs.slurm_operator import PODS_TABLE, SLURM_NODE, SlurmOperator
from tests.rigs.waiting import eventually

PODS = "/api/v1/namespaces/default/pods"


def slurmd_check(controller, node):
    return next(
        (f"{c['status']}: {c['message']}" for c in controller.node(node)["checks"] if c["name"] == "slurmd"), ""
    )


def test_we_cordon_the_operator_drains_and_no_pod_of_slurms_is_evicted(cluster, slurm_commands, start_controller):
    kubernetes, slurm = cluster.kubernetes, cluster.slurm
    kubernetes.create(manifests.pod("slurm-job", "n1", schedulerName="tenant-slurm-scheduler"))
    operator = SlurmOperator(kubernetes, slurm, "n1")
    controller = start_controller(slurm={"pods": PODS_TABLE})
    (web,) = kubernetes.run_deployment("web", 1, "n1")
    job = slurm.run_job(SLURM_NODE)
    assert slurmd_check(controller, "n1") == "ok: the pod default/worker-0 is ready, as the Slurm node worker-0"
    assert controller.cluster()["billable"] == 3

    drain = controller.order("drain", "n1", force=True)
    controller.operation_shows(
        drain, cause={"code": "operator_has_not_drained", "fields": {"slurm_node": "worker-0"}}
    )  # and nothing else
    assert kubernetes.cordoned("n1")
    operator.sync()
    controller.operation_shows(drain, "job_without_limit", quoting=str(job))
    slurm_commands.wait_for_calls("squeue")
    assert evictions(kubernetes) == [], "other pods stay for as long as Slurm's jobs run"

    slurm.run("scancel", str(job))
    controller.operation_shows(drain, "waiting_for", quoting="for 1 pod (default/slurm-job)")
    kubernetes.api("DELETE", f"{PODS}/slurm-job")
    controller.wait_for(drain)
    assert pod_names(kubernetes, "n1") == {SLURM_NODE}
    assert [call.name for call in evictions(kubernetes)] == [web["metadata"]["name"]]

    uncordon = controller.order("uncordon", "n1")
    controller.operation_shows(uncordon, "operator_has_not_undrained", quoting="worker-0")
    operator.sync()
    assert has(controller.wait_for(uncordon)["cause"], "is_schedulable", remarks=[])
    assert slurm_commands.updates() == []


@pytest.mark.slow
def test_a_slurm_node_follows_its_pod_and_slurmds_health_comes_from_the_pod_and_slurm(cluster, start_controller):
    kubernetes, slurm = cluster.kubernetes, cluster.slurm
    slurm.reset(settings="SlurmdTimeout=15")
    operator = SlurmOperator(kubernetes, slurm, "n1")
    controller = start_controller(slurm={"pods": PODS_TABLE})
    slurm.drain(SLURM_NODE, "an admin's")
    controller.node_shows("n1", "closed", quoting="an admin's", status="cordoned")

    kubernetes.api("DELETE", f"{PODS}/{SLURM_NODE}", {"gracePeriodSeconds": 0})
    operator.place_pod("n2")
    controller.node_shows("n2", "closed", quoting="an admin's", status="cordoned")
    controller.node_shows("n1", status="running", checks=[])

    operator.slurmd.kill()
    eventually(lambda: slurmd_check(controller, "n2") == "fail: the pod default/worker-0 does not answer Slurm", 90)
    controller.node_shows("n2", status="not_ready")


@pytest.mark.slow
def test_a_slurmd_pod_that_the_config_does_not_describe_blocks_a_drain(kubernetes, start_controller):
    pod = manifests.pod("compute-0", "n1")
    pod["spec"]["containers"][0]["name"] = "slurmd"
    kubernetes.create(pod)
    controller = start_controller()
    drain = controller.order("drain", "n1", force=True)
    controller.operation_shows(drain, "undeclared_slurmd_pod", state="blocked")
    assert evictions(kubernetes) == []


@pytest.mark.slow
def test_a_slurmd_pod_that_arrived_since_the_last_poll_prevents_drained(cluster, start_controller):
    controller = start_controller(slurm={"pods": PODS_TABLE, "poll_interval": "1h"})
    SlurmOperator(cluster.kubernetes, cluster.slurm, "n1")
    cluster.slurm.run_job(SLURM_NODE)
    drain = controller.order("drain", "n1")
    controller.operation_shows(drain, "operator_has_not_drained", quoting="worker-0", timeout=20)
