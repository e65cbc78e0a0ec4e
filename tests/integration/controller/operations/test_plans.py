"""Planned drains on real Slurm and a real API server."""

import json
import re
import shutil
import time
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

from tests.rigs.site import evictions, pod_names
from tests.rigs.slurm_releases import on_each_slurm, on_newest_slurm
from tests.rigs.waiting import eventually


def reservations(slurm):
    listed = slurm.scontrol("--oneliner", "show", "reservations")
    return dict(re.findall(r"^ReservationName=(\S+) .*? Nodes=(\S+)", listed, re.MULTILINE))


def plans(controller):
    return controller.get("clusters/prod/plans")["items"]


@on_each_slurm
def test_a_reservation_lets_short_jobs_run_is_no_claim_and_goes_with_the_hold(slurm, start_controller):
    controller = start_controller(env={"TZ": "JST-9"})
    drain = json.loads(controller.cli("drain", "n[1-2]", "--at", "2h", "--no-wait", "--json").stdout)
    name = f"nodeward-{drain['id']}"
    eventually(lambda: reservations(slurm) == {name: "n[1-2]"})
    long = slurm.sbatch("--nodelist=n1", "--time=130")
    short = slurm.run_job("n1", "--time=110")
    assert (slurm.job_state(long), "DRAIN" in slurm.state("n1")) == ("PENDING", False)
    slurm.run("scancel", str(long), str(short))

    controller.kill()
    slurm.end_reservation(name)
    slurm.reserve("nodeward-of-another", "n3", start="now+1day")
    controller.start()
    eventually(lambda: reservations(slurm) == {name: "n[1-2]", "nodeward-of-another": "n3"})
    eventually(lambda: [each["reservation"] for each in plans(controller)] == [name])

    now = controller.wait_for(controller.post("clusters/prod/drain", user="alice", nodes=["n[1-2]"], at="now"))
    slurm.reserve("bios", "n2")
    controller.node_shows("n2", "under_claims")
    slurm.wait_for("n1", "MAINTENANCE", "DRAIN")
    slurm.wait_for_reads()
    assert controller.node("n1")["claims"] == []
    assert "nodeward-" not in controller.node("n2")["claims"][0]["detail"]

    controller.do("uncordon", "n1")
    assert reservations(slurm) == {f"nodeward-{now['id']}": "n2", "bios": "n2", "nodeward-of-another": "n3"}
    controller.do("uncordon", "n2")
    assert reservations(slurm).keys() == {"bios", "nodeward-of-another"}
    slurm.run_job("n1")


@on_newest_slurm
def test_a_slurmrestd_that_cannot_reserve_has_the_node_closed_at_once(slurm, start_controller):
    controller = start_controller(slurm=slurm.access("rest"))
    assert "no reservation can be made" in controller.cli("drain", "n1", "--at", "2h", "--dry-run").stdout
    drain = controller.order("drain", "n1", at="2h")
    slurm.wait_for("n1", "DRAIN")
    assert controller.cli("plans", "cancel", drain["id"]).returncode == 0
    eventually(lambda: slurm.state("n1") == {"IDLE"})
    assert reservations(slurm) == {}


def test_kubernetes_is_cordoned_as_early_as_its_pods_need(kubernetes, start_controller):
    kubernetes.run_deployment("train", node="n1", terminationGracePeriodSeconds=3600)
    controller, at = start_controller(), datetime.now(UTC).replace(microsecond=0) + timedelta(hours=3)
    drain = controller.order("drain", "n1", at=at.isoformat())
    controller.operation_shows(drain, "longest_grace", quoting=f"{at - timedelta(seconds=3615):%H:%M}")
    assert "1h early, as pod default/train-" in controller.cli("plans").stdout
    assert not kubernetes.cordoned("n1")

    due = int(time.time()) + 3
    controller.wait_for(controller.order("drain", "n1", at=f"@{due + 3615}"))
    assert time.time() >= due
    assert (kubernetes.cordoned("n1"), pod_names(kubernetes, "n1")) == (True, set())


def test_platforms_announce_and_a_node_is_emptied_for_its_time_and_returned(kubernetes, start_controller):
    def label(node, labels):
        kubernetes.patch_node(node, {"metadata": {"labels": labels}})

    def shown(node):
        return [
            (each["by"], each["at"] and datetime.fromisoformat(each["at"]))
            for each in controller.node(node)["maintenance"]
        ]

    kubernetes.run_deployment("train", node="n1")
    controller = start_controller(automation={"mode": "drain", "platform_maintenance": {"drain": True}})
    gke, at = (
        "cloud.google.com/scheduled-maintenance-time",
        datetime.now(UTC).replace(microsecond=0) + timedelta(days=1),
    )
    label("n1", {gke: str(int(at.timestamp()))})
    label("n2", {"oci.oraclecloud.com/host.maintenance.state": "SCHEDULED"})
    message = f"Freeze Scheduled: {format_datetime(at, usegmt=True)}. DurationInSeconds: 9."
    conditions = [
        *kubernetes.conditions("n3").values(),
        {"type": "VMEventScheduled", "status": "True", "message": message},
    ]
    kubernetes.api("PATCH", "/api/v1/nodes/n3/status", {"status": {"conditions": conditions}})
    expected = [[("GKE", at), ("automation", at)], [("Oracle Cloud", None)], [("AKS", at)]]
    eventually(lambda: list(map(shown, ("n1", "n2", "n3"))) == expected)
    assert f"GKE has planned maintenance for {at:%Y-%m-%d %H:%M}" in controller.cli("nodes", "n1").stdout
    assert (kubernetes.cordoned("n1"), evictions(kubernetes)) == (False, [])

    label("n1", {gke: str(int(time.time()) + 40)})
    eventually(lambda: kubernetes.cordoned("n1") and not pod_names(kubernetes, "n1"))
    label("n1", {gke: None})
    eventually(lambda: not kubernetes.cordoned("n1"))


def test_a_reservation_that_slurm_refuses_blocks_its_plan_until_it_is_made(slurm, slurm_commands, start_controller):
    slurm.scontrol("update", "NodeName=n2", "State=DOWN", "Reason=smoke")
    controller, real = start_controller(), shutil.which("scontrol", path=slurm.search_path)
    slurm_commands.replace("scontrol", f'[ "$1" != create ] && exec {real} "$@"; echo "Access denied" >&2; exit 1')
    drain = controller.post("clusters/prod/drain", nodes=["n[1-2]"], at="2h")
    controller.operation_shows(drain, state="blocked", quoting="Access denied")
    controller.cluster_shows("reservations")
    slurm_commands.restore("scontrol")
    controller.operation_shows(drain, state="running")
    assert list(reservations(slurm).values()) == ["n[1-2]"]
