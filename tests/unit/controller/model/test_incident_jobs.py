"""Which jobs a fault has hit, which had the GPU, and what their owners read."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from nodeward_common.api.incidents import FaultyGpu, IncidentFinding, JobState
from nodeward_controller.model.incidents import jobs, notices
from nodeward_controller.model.incidents.incident import ALL_GPUS, AffectedJob, Incident
from nodeward_controller.schedulers.kubernetes.affected_jobs import as_job
from nodeward_controller.schedulers.slurm import affected_jobs
from nodeward_controller.schedulers.slurm.replies import parse_jobs

NOON = datetime(2030, 1, 7, 12, tzinfo=UTC)
JOB = AffectedJob("slurm", "7@0", "7", "train", "n1")
INCIDENT = Incident("prod", 1, "n1", "gpu", ("kernel",), "kernel: Xid", "kernel", NOON, NOON)


def at(seconds):
    return NOON + timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("state", "started", "ended", "read_at", "is_hit"),
    [
        ("running", -100, None, 0, True),
        ("running", 3600, None, 1, True),  # its scheduler's clock is wrong
        ("running", 20, None, 60, False),
        ("failed", -100, 2, 3, True),
        ("failed", -100, -20, 0, True),
        ("failed", -100, -40, 0, False),
        ("completed", -100, -2, 0, False),
        ("cancelled", -100, -2, 0, False),
        ("completed", -100, 5, 60, True),
    ],
)
def test_who_was_there(state, started, ended, read_at, is_hit):
    job = replace(JOB, state=JobState(state), started_at=at(started), ended_at=ended and at(ended))
    assert jobs.at_the_fault([job], NOON, NOON, at(read_at)) == [job] * is_hit


@pytest.mark.parametrize(
    ("devices", "minor", "answer"),
    [
        (["GPU-b", "GPU-a"], 2, True),
        (["GPU-a::3"], 2, True),
        (["GPU-b"], 2, False),
        (["GPU-b", "MIG-c"], 2, None),
        (["nvidia5/gi1"], 5, True),
        (["nvidia2"], 5, False),
        (["nvidia2"], None, None),
        (["1", "2"], 2, True),
        (["0"], 2, False),
        (["2"], 5, None),  # the bus and the device files are in different orders
        ([ALL_GPUS], 5, True),
        ([], 2, None),
    ],
)
def test_who_had_the_gpu(devices, minor, answer):
    incident = replace(INCIDENT, gpus=(FaultyGpu(uuid="GPU-a", index=2, minor=minor),))
    assert jobs.had_faulty_gpu(replace(JOB, devices=tuple(devices)), incident) is answer


@pytest.mark.parametrize(
    ("check", "xids", "blame"),
    [
        ("kernel", [79], "machines_fault"),
        ("kernel", [13, 79], "machines_fault"),
        ("kernel", [13, 31], "maybe_machines_fault"),
        ("unreachable", [], "machines_fault"),
        ("host", [], "maybe_machines_fault"),
    ],
)
def test_the_machine_is_blamed_only_for_what_no_program_causes(check, xids, blame):
    found = [IncidentFinding(kind="xid", code=it, status="fail", message="", check=check, seen_at=NOON) for it in xids]
    notice = notices.text_for(JOB, replace(INCIDENT, checks=(check,), findings=tuple(found)))
    assert notice.fields["blame"].code == blame


def test_slurm_says_which_gpus_a_job_has_on_each_node_and_when_it_ended():
    details = ["gpu:h100:3(IDX:0-1,4),shard:0(IDX:)", "shard:2(IDX:0),gpu(IDX:7)", "gpu:0(IDX:N/A)"]
    listed = [
        {"job_id": 1, "job_state": ["RUNNING"], "nodes": "n[9-11]", "gres_detail": details},
        {"job_id": 2, "job_state": ["FAILED"], "nodes": "n[1-2]", "gres_detail": details[:1], "end_time": 50},
        {"job_id": 3, "job_state": ["PENDING"], "nodes": ""},
    ]
    running, failed = parse_jobs(json.dumps({"errors": [], "jobs": listed}), ended_too=True)
    assert (running.gpus, running.ended_at) == ({"n9": (0, 1, 4), "n10": (7,), "n11": ()}, None)
    assert (failed.gpus, failed.ended_at) == ({}, 50)


def test_a_pod_is_known_by_its_deployment_and_its_group():
    owner = {"kind": "ReplicaSet", "name": "web-5d9", "controller": True, "apiVersion": "apps/v1"}
    labels = {"pod-template-hash": "5d9", "jobset.sigs.k8s.io/jobset-name": "llama"}
    metadata = {"namespace": "ml", "name": "web-5d9-x", "uid": "u", "labels": labels, "ownerReferences": [owner]}
    job = as_job({"metadata": metadata, "spec": {"nodeName": "n1", "containers": []}})
    assert (job.id, job.owner) == ("ml/web-5d9-x", "Deployment/web")
    assert {"web-5d9-x", "web", "ml/web", "Deployment/web", "llama"} <= set(job.aliases)
    owner["kind"] = "DaemonSet"
    assert as_job({"metadata": metadata, "spec": {"containers": []}}) is None


def test_a_pod_cannot_swell_an_incident_and_a_test_of_ours_is_in_none():
    owner = {"kind": "Job", "name": "j" * 99_000, "controller": True}
    annotations = {"scheduling.k8s.io/group-name": "g" * 99_000}
    metadata = {"namespace": "ml", "name": "p", "uid": "u", "annotations": annotations, "ownerReferences": [owner]}
    assert len(repr(as_job({"metadata": metadata, "spec": {"containers": []}}))) < 3000
    assert as_job({"metadata": metadata | {"name": "nodeward-test-1f-0"}, "spec": {"containers": []}}) is None


def slurm_jobs(nodes, **fields):
    listed = {"job_id": 1, "job_state": ["RUNNING"], "nodes": "n[1-3]", "end_time": 50} | fields
    (job,) = parse_jobs(json.dumps({"errors": [], "jobs": [listed]}), ended_too=True)
    hit = [SimpleNamespace(name=name, gpus=2) for name in nodes]
    return dict(affected_jobs.on_nodes(job, hit, machines_gpus=True))


def test_a_slurm_job_has_its_own_gpus_on_each_node_and_one_hostlist():
    found = slurm_jobs(["n1", "n3"], gres_detail=["gpu:1(IDX:1)", "gpu:1(IDX:0)", "gpu:2(IDX:0-1)"])
    assert {name: job.devices for name, job in found.items()} == {"n1": ("1",), "n3": (ALL_GPUS,)}
    assert found["n1"].nodes is found["n3"].nodes
    assert slurm_jobs(["n1"], name="nodeward-test-1f") == {}


@pytest.mark.parametrize(("state", "is_hit"), [("FAILED", True), ("TIMEOUT", False), ("PREEMPTED", False)])
def test_a_job_that_slurm_ended_just_before_the_fault_did_not_die_of_it(state, is_hit):
    found = slurm_jobs(["n1"], job_state=[state], end_time=int(at(-20).timestamp()))
    assert len(jobs.at_the_fault(found.values(), NOON, NOON, NOON)) == is_hit
