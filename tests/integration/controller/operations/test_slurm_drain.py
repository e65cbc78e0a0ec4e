"""Drains on real Slurm."""

import json

from tests.rigs.slurm_releases import on_each_slurm, on_oldest_slurm
from tests.rigs.waiting import eventually


@on_each_slurm
def test_a_drain_shows_its_jobs_and_requeues_only_when_asked_and_only_those_that_can_be(slurm, start_controller):
    controller = start_controller(slurm={"names": {"n[1-2]": "gpu[01-02]"}})
    nodes = json.loads(controller.cli("nodes", "--json").stdout)["items"]
    assert [node["name"] for node in nodes] == ["gpu01", "gpu02", "n3"]
    movable = slurm.run_job("n1", "--time=90", "--job-name=train")
    pinned = slurm.run_job("n1", "--no-requeue")
    elsewhere = slurm.run_job("n2")

    preview = controller.cli("drain", "gpu01", "--requeue", "--dry-run").stdout
    assert "train of root is RUNNING, with a time limit of 1h30m" in preview
    assert "cannot be requeued, with no time limit" in preview
    assert slurm.calls()["REQUEST_UPDATE_NODE"] == 0

    patient = controller.order("drain", "gpu01")
    waiting = controller.operation_shows(patient, "jobs", quoting="2 jobs", state="running")["waiting_for"]
    assert {int(job["name"]): job["time_limit_seconds"] for job in waiting} == {movable: 5400, pinned: None}
    assert (slurm.state("n1"), slurm.job_state(movable)) == ({"ALLOCATED", "DRAIN"}, "RUNNING")

    drain = json.loads(controller.cli("drain", "gpu01", "--requeue", "--no-wait", "--json").stdout)
    eventually(lambda: slurm.job_state(movable) == "PENDING")
    controller.operation_shows(drain, "job_without_limit", quoting=f"1 job ({pinned} ")
    assert controller.operation(patient)["state"] == "cancelled"
    slurm.run("scancel", str(pinned))
    assert controller.wait_for(drain)["progress"] == {"done": 2, "total": 2}
    assert (slurm.state("n1"), slurm.job_state(elsewhere)) == ({"IDLE", "DRAIN"}, "RUNNING")
    assert slurm.calls()["REQUEST_JOB_REQUEUE"] == 1


@on_oldest_slurm
def test_slurmrestd_0_0_38_is_read_and_a_write_says_why_it_cannot_work(slurm, start_controller):
    job = slurm.run_job("n1", "--time=10")
    slurm.drain("n2", "bad cable")
    controller = start_controller(slurm=slurm.access("rest"))

    controller.node_shows("n1", status="running", pool="main")
    controller.node_shows("n2", "closed", quoting="bad cable", status="cordoned")
    (preview,) = controller.order("drain", "n1", dry_run=True)["nodes"]
    assert [(each["name"], each["time_limit_seconds"]) for each in preview["workloads"]] == [(str(job), 600)]

    cordon = controller.order("cordon", "n1")
    assert "v0.0.39" in controller.operation_shows(cordon, "cannot_write", quoting="v0.0.38")["message"]
    assert "DRAIN" not in slurm.state("n1")
    controller.do("uncordon", "n1")
