"""What Nodes and Pods say, as autoscalers, clouds and operators write them."""

import pytest

from nodeward_common.api.orders import DrainOptions
from nodeward_controller.model.drain.desired_state import DesiredState
from nodeward_controller.model.drain.drain_state import DrainProgress
from nodeward_controller.model.drain.workloads import Fate
from nodeward_controller.schedulers.kubernetes.nodes import KubeNode, holds_patch
from nodeward_controller.schedulers.kubernetes.pods import Pod, SlurmPods, as_workload
from tests.rigs.causes import has


def listing(taint=None, capacity=None, **metadata):
    spec = {"taints": [{"key": taint, "effect": "NoSchedule"}] if taint else []}
    metadata |= {"name": "n1", "uid": "u", "resourceVersion": "1"}
    return KubeNode.parse({"metadata": metadata, "spec": spec, "status": {"capacity": capacity}}).listing(None)


def workload(kind, api="apps/v1", phase="Running", uid="u0", options=None, **spec):
    owner = {"apiVersion": api, "kind": kind, "name": "train", "controller": True}
    raw = {
        "metadata": {"namespace": "team", "name": f"train-{uid}", "uid": uid, "ownerReferences": [owner]},
        "spec": {"containers": [{"name": "main"}], **spec},
        "status": {"phase": phase},
    }
    return as_workload(Pod.parse(raw), options or DrainOptions(), (), SlurmPods(), node_ready=True)


@pytest.mark.parametrize(
    ("marks", "claims"),
    [
        ({"taint": "ToBeDeletedByClusterAutoscaler"}, [("removal", "cluster-autoscaler")]),
        ({"taint": "karpenter.sh/disrupted", "deletionTimestamp": "2030-01-01T00:00:00Z"}, [("removal", "Karpenter")]),
        ({"deletionTimestamp": "2030-01-01T00:00:00Z"}, [("removal", None)]),
        ({"taint": "aws-node-termination-handler/spot-itn"}, [("removal", "AWS's termination handler")]),
        ({"taint": "cloud.google.com/impending-node-termination"}, [("maintenance", "GKE")]),
        ({"labels": {"cloud.google.com/active-node-maintenance": "ONGOING"}}, [("maintenance", "GKE")]),
        ({"taint": "remediator.kubernetes.azure.com/unschedulable"}, [("maintenance", "AKS")]),
        ({"labels": {"oci.oraclecloud.com/host.maintenance.state": "IN_PROGRESS"}}, [("maintenance", "Oracle Cloud")]),
        ({"labels": {"oci.oraclecloud.com/host.maintenance.state": "SCHEDULED"}}, []),
        ({"labels": {"cloud.google.com/scheduled-maintenance-time": "1900000000"}}, []),
        ({"taint": "DeletionCandidateOfClusterAutoscaler"}, []),
        ({"taint": "aws-node-termination-handler/rebalance-recommendation"}, []),
        ({"taint": "node.kubernetes.io/unreachable"}, []),
        ({"taint": "node.kubernetes.io/out-of-service"}, []),
    ],
)
def test_only_a_removal_or_maintenance_that_has_begun_is_a_claim(marks, claims):
    assert [(each.kind, each.by) for each in listing(**marks).claims if each.away] == claims


@pytest.mark.parametrize("resource", ["nvidia.com/gpu", "nvidia.com/gpu.shared"])
@pytest.mark.parametrize(("replicas", "gpus"), [("12", 1), ("1", 12), ("0", 12), ("many", 12)])
def test_time_slices_are_not_counted_as_gpus(resource, replicas, gpus):
    assert listing(capacity={resource: "12"}, labels={"nvidia.com/gpu.replicas": replicas}).gpus == gpus


@pytest.mark.parametrize(
    ("kind", "api", "restart", "running", "finished"),
    [
        ("Job", "batch/v1", "Never", Fate.WAIT, Fate.EVICT),
        ("PyTorchJob", "kubeflow.org/v1", "OnFailure", Fate.WAIT, Fate.STAY),
        ("TFJob", "kubeflow.org/v1", "Always", Fate.WAIT, Fate.STAY),
        ("MPIJob", "kubeflow.org/v2beta1", "Never", Fate.WAIT, Fate.STAY),
        ("Job", "batch.volcano.sh/v1alpha1", "Never", Fate.WAIT, Fate.STAY),
        ("Workflow", "argoproj.io/v1alpha1", "Never", Fate.WAIT, Fate.STAY),
        ("ReplicaSet", "apps/v1", "Always", Fate.EVICT, Fate.EVICT),
        ("VirtualMachineInstance", "kubevirt.io/v1", "Never", Fate.EVICT, Fate.EVICT),
    ],
)
def test_jobs_of_every_kind_are_awaited_and_an_operators_finished_workers_stay(kind, api, restart, running, finished):
    options = DrainOptions(wait_for_jobs=True)
    assert workload(kind, api, options=options, restartPolicy=restart).fate is running
    assert workload(kind, api, restartPolicy=restart).fate is Fate.EVICT
    assert workload(kind, api, "Succeeded", restartPolicy=restart).fate is finished


@pytest.mark.parametrize(
    ("tolerations", "evictions"),
    [
        ([{"effect": "NoExecute", "operator": "Exists"}, {"effect": "NoSchedule", "operator": "Exists"}], 1),
        ([{"operator": "Exists"}], 1),
        ([{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}], 1),
        ([{"key": "node.kubernetes.io/not-ready", "effect": "NoExecute", "operator": "Exists"}], 3),
    ],
)
def test_a_drain_stops_evicting_what_keeps_coming_back_and_names_its_owner(tolerations, evictions):
    progress, evicted = DrainProgress("n1"), []
    for number in range(50):
        progress.see("kubernetes", [workload("ReplicaSet", uid=f"u{number}", tolerations=tolerations)], number)
        evicted += progress.begin_evictions("kubernetes", number)
    assert len(evicted) == evictions
    assert has(progress.blockers(50)[0], "comes_back", owner="ReplicaSet team/train")


def test_a_patch_removes_no_annotation_that_is_not_there():
    """Before 1.24, a strategic merge patch would add it, with no text."""
    node = KubeNode.parse(
        {"metadata": {"name": "n1", "uid": "u", "resourceVersion": "1"}, "spec": {"unschedulable": True}}
    )
    patch = holds_patch(node, DesiredState(lift_outside_cordon=True), taint=False)
    assert patch == {"metadata": {"resourceVersion": "1", "annotations": {}}, "spec": {"unschedulable": None}}
