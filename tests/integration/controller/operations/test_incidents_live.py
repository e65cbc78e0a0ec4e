"""An Xid under jobs and pods, on real Kubernetes and Slurm.

The GPUs and the actions' commands are stand-ins, and so is the kubelet's checkpoint, as no device plugin runs.
"""

import csv
import io
import json
import time
from pathlib import Path

import pytest

from tests.rigs import nvml, slurm_releases
from tests.rigs.kubernetes import manifests
from tests.rigs.repairable_node import Machine
from tests.rigs.waiting import eventually

pytestmark = pytest.mark.slow

COLLECT = 'collect = ["sh", "-c", "echo dump > nvidia-bug-report.log.gz"]\n'
FORMULA = "=cmd|calc"


def cli(controller, *arguments):
    done = controller.cli(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def incidents(controller, query=""):
    return controller.get(f"clusters/prod/incidents?{query}")["items"]


def with_every_notice(controller, workloads):
    def tried():
        (incident,) = incidents(controller) or [{"workloads": []}]
        assert [each["notice"] in ("sent", "failed") for each in incident["workloads"]] == [True] * workloads, incident
        return {each["id"]: each for each in incident["workloads"]}

    return eventually(tried, 60)


def test_one_incident_names_a_job_and_a_pod_tells_both_owners_and_is_found_for_life(
    cluster, broker, launch, start_controller, tmp_path
):
    kubernetes, slurm, out = cluster.kubernetes, cluster.slurm, tmp_path / "job.out"
    slurm.reset(gpus=2)
    n1 = Machine(cluster, "n1", tmp_path, broker.url, launch, gpus=2, actions=COLLECT)
    drain = {"requeue": True}
    controller = start_controller(automation={"mode": "repair", "probation": "1s", "drain": drain})
    kubernetes.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "vision"}})
    job_manifest = manifests.job("train", "n1")
    job_manifest["metadata"]["namespace"] = "vision"
    kubernetes.create(job_manifest)
    (pod,) = eventually(lambda: kubernetes.api("GET", "/api/v1/namespaces/vision/pods")["items"])
    pod_id, gpus = f"vision/{pod['metadata']['name']}", {"0": [nvml.uuid(1)]}
    entry = {"PodUID": pod["metadata"]["uid"], "ResourceName": "nvidia.com/gpu", "DeviceIDs": gpus}
    n1.device_checkpoint.write_text(json.dumps({"Data": {"PodDeviceEntries": [entry]}}))
    options = ("--nodes=2", "--gres=gpu:1", f"--output={out}", "--open-mode=append", f"--job-name={FORMULA}")
    job = str(slurm.run_job("n[1-2]", *options))
    elsewhere = slurm.run_job("n3")
    controller.node_shows("n1", health="ok")

    n1.log(nvml.xid(0, 79, "pid=7, name=alices-model, GPU has fallen off the bus."))
    hit = with_every_notice(controller, 2)
    assert (hit[job]["nodes"], hit[job]["user"], hit[job]["had_faulty_gpu"]) == (["n1", "n2"], "root", True)
    assert (hit[pod_id]["owner"], hit[pod_id]["had_faulty_gpu"]) == ("Job/train", False)
    eventually(lambda: "Xid 79" in out.read_text())
    assert all(words in out.read_text() for words in ("node n1", "the machine's", "had the faulty GPU"))
    described = kubernetes.kubectl("events", "-n", "vision", "--for", f"pod/{pod['metadata']['name']}")
    assert all(words in described for words in ("NodewardIncident", "node n1", "Xid 79", "the machine's"))
    slurm.run("scancel", job)
    kubernetes.kubectl("delete", "-n", "vision", "job/train", "--wait=false")
    n1.until(lambda: incidents(controller)[0]["outcome"] == "returned")
    assert out.read_text().count("Xid 79") == 1

    controller.kill()
    n1.nvml.set(0, serial="new-card", uuid="GPU-new")
    n1.agent.kill()
    n2 = Machine(cluster, "n2", tmp_path, broker.url, launch, gpus=1)
    controller.start()
    controller.node_shows("n2", quoting=f"{nvml.serial(0)} was faulty in n1", status="running", health="warn")
    assert n2.actions == []
    (incident,) = incidents(controller)
    for flag, value in (("--job", job), ("--job", "train"), ("--user", "vision"), ("--serial", nvml.serial(0))):
        assert json.loads(cli(controller, "incidents", flag, value, "--json"))["items"] == [incident]
    assert incidents(controller, "user=root") == incidents(controller, f"job={pod_id}") == [incident]
    assert incidents(controller, f"job={elsewhere}") == incidents(controller, "open=true") == []
    record = json.loads(cli(controller, "gpus", nvml.serial(0), "--json"))
    assert (record["node"], [each["node"] for each in record["placements"]]) == ("n2", ["n1", "n2"])
    assert Path(incident["collected"]["path"]).read_text() == "dump\n"
    assert {each["id"]: each["state"] for each in incident["workloads"]} == {job: "requeued", pod_id: "evicted"}
    assert all(words in cli(controller, "incidents", "show", "1") for words in (job, pod_id, "trying reboot", "log.gz"))
    (row,) = csv.DictReader(io.StringIO(cli(controller, "incidents", "n[1-3]", "--csv")))
    assert (row["serials"], set(row["users"].split())) == (nvml.serial(0), {"root", "vision"})

    for node in ("n1", "n2"):
        evidence = cli(controller, "evidence", node) + cli(controller, "evidence", node, "--json")
        assert f"NVRM: Xid (PCI:{nvml.pci(0)}): 79" in evidence
        assert f" {nvml.serial(0)}\n" in evidence.partition("Fault 1")[2].partition("\n\n")[0]
        assert [word for word in ("alices", "vision", "train", FORMULA) if word in evidence] == []
    rows = {row["row"]: row for row in csv.DictReader(io.StringIO(cli(controller, "report", "--csv")))}
    assert (rows["total"]["jobs_interrupted"], rows["cause"]["cause"]) == ("2", "kernel: xid 79")
    assert float(rows["cause"]["unplanned_gpu_hours"]) == pytest.approx(incident["gpu_hours_lost"], abs=0.0002)


@slurm_releases.on_each_slurm
def test_an_arrays_task_is_told_in_its_own_output_and_a_job_that_has_died_is_on_record(
    slurm, start_agent, start_controller, tmp_path
):
    agent = start_agent("n1")
    controller = start_controller(automation={"mode": "cordon", "confirm_after": "0s"})
    controller.node_shows("n1", health="ok")
    dead = slurm.run_job("n1", script="exit 1")
    finished = slurm.run_job("n1", script="true")
    script = "echo on $SLURMD_NODENAME; sleep 3600"
    eventually(lambda: (slurm.job_state(dead), slurm.job_state(finished)) == ("FAILED", "COMPLETED"))
    ended = int(time.time())
    array = slurm.sbatch("--array=0-2", "--exclusive", f"--output={tmp_path}/task.%a", script=script)
    outputs = [tmp_path / f"task.{number}" for number in range(3)]
    eventually(lambda: all(each.exists() and each.read_text() for each in outputs))
    task = next(number for number, each in enumerate(outputs) if "on n1" in each.read_text())
    eventually(lambda: int(time.time()) > ended)  # Slurm counts whole seconds, and the fault must come later

    agent.fail()
    hit = with_every_notice(controller, 2)
    states = {name: (each["state"], each["notice"]) for name, each in hit.items()}
    assert states == {str(dead): ("failed", "failed"), f"{array}_{task}": ("running", "sent")}
    eventually(lambda: "node n1 has a fault (probe" in outputs[task].read_text())
    assert sum("nodeward" in each.read_text() for each in outputs) == 1
    assert "had ended" in hit[str(dead)]["notice_error"]
    assert len(incidents(controller, f"job={array}")) == 1


def test_without_the_right_to_tell_the_node_is_cordoned_all_the_same_and_the_doctor_says_so(
    kubernetes, start_agent, start_controller
):
    agent = start_agent("n1")
    controller = start_controller(automation={"mode": "cordon", "confirm_after": "0s"})
    assert {each["status"] for each in controller.get("doctor")["items"] if each["area"] == "kubernetes"} == {"ok"}
    kubernetes.kubectl(
        "patch", "clusterrole", "nodeward", "--type=json", "-p", '[{"op": "remove", "path": "/rules/5"}]'
    )
    kubernetes.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "speech"}})
    pod = manifests.pod("train", "n1")
    pod["metadata"]["namespace"] = "speech"
    eventually(lambda: kubernetes.kubectl("get", "-n", "speech", "serviceaccount", "--no-headers"))
    kubernetes.create(pod)

    agent.fail()
    (workload,) = with_every_notice(controller, 1).values()
    assert (workload["notice"], "403" in workload["notice_error"]) == ("failed", True)
    eventually(lambda: kubernetes.cordoned("n1"))
    found = [each for each in controller.get("doctor")["items"] if each["area"] == "kubernetes"]
    assert [(each["status"], "owners are not told" in each["message"]) for each in found] == [
        ("ok", False),
        ("warn", True),
    ]
