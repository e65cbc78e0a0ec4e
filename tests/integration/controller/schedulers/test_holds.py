"""What the controller sees in the real schedulers, and how its holds show there."""

import json

import pytest

from tests.rigs.site import holds_annotation, set_unschedulable, wait_for_event
from tests.rigs.waiting import eventually


def test_nodes_pools_and_outside_cordons_are_seen_with_no_agent_and_no_write(cluster, slurm_commands, start_controller):
    kubernetes, slurm = cluster.kubernetes, cluster.slurm
    kubernetes.patch_node("n1", {"metadata": {"labels": {"site/pool": "h100", "karpenter.sh/nodepool": "spot"}}})
    kubernetes.patch_node("n3", {"metadata": {"labels": {"site/pool": "h100"}}})
    controller = start_controller(kubernetes={"pool_label": "site/pool"}, pools={"spare": {"nodes": "n[3-4]"}})

    for node, pool in {"n1": "h100", "n2": "main", "n3": "spare"}.items():
        controller.node_shows(node, "no_agent", pool=pool, status="running", health="unknown")
    kubernetes.patch_node("n1", {"metadata": {"labels": {"site/pool": None}}})
    controller.node_shows("n1", pool="spot")

    kubernetes.kubectl("cordon", "n1")
    slurm.drain("n2", "bad cable")
    slurm.scontrol("update", "NodeName=n3", "State=DOWN", "Reason=smoke")
    controller.node_shows("n1", "closed", quoting="Kubernetes", status="cordoned", holds=[], billable=True)
    controller.node_shows("n2", "closed", quoting="bad cable", status="cordoned", schedulable=False)
    controller.node_shows("n3", "scheduler_not_ready", quoting="DOWN (smoke)", status="not_ready")

    set_unschedulable(kubernetes, "n1", False)
    slurm.scontrol("update", "NodeName=n2,n3", "State=RESUME")
    for node in cluster.nodes:
        controller.node_shows(node, status="running", schedulable=True)
    assert (kubernetes.audit.writes(), slurm_commands.updates()) == ([], [])


def test_a_hold_shows_in_both_schedulers_with_its_taint_and_event_until_it_expires(cluster, start_controller):
    kubernetes, slurm = cluster.kubernetes, cluster.slurm
    theirs = {"key": "site/gpu", "effect": "PreferNoSchedule"}
    kubernetes.patch_node("n1", {"spec": {"taints": [theirs]}})
    kubernetes.api("PATCH", "/api/v1/nodes/n1/status", {"status": {"capacity": {"nvidia.com/gpu": "72"}}})
    controller = start_controller(kubernetes={"taint": True})
    reason = 'say "hi" State=IDLE $(id) ünï'

    done = controller.cli("cordon", "n1", "--hold", "fan", "--reason", reason)
    assert (done.returncode, done.stdout) == (0, "n1 is cordoned in kubernetes and slurm\n")
    annotation = holds_annotation(kubernetes, "n1")
    assert annotation["holds"][0].pop("since")
    hold = {"name": "fan", "reason": reason, "actor": "alice"}
    assert annotation == {"version": 1, "holds": [hold], "cordoned_before": False}
    assert {"key": "nodeward/held", "effect": "NoSchedule"} in kubernetes.node("n1")["spec"]["taints"]
    assert (slurm.state("n1"), slurm.reason("n1")) == ({"IDLE", "DRAIN"}, f"nodeward: {reason} [fan]")
    wait_for_event(kubernetes, "n1", "NodewardCordoned")
    eventually(lambda: f"alice cordoned n1 in Kubernetes: {reason}" in kubernetes.kubectl("describe", "node", "n1"))
    (listed,) = json.loads(controller.cli("holds", "--json").stdout)["items"]
    assert 0 < listed["idle_gpu_hours"] == pytest.approx(72 * listed["age_seconds"] / 3600, abs=0.002)

    assert controller.cli("cordon", "n1", "--hold", "fan", "--expires-in", "1s", "--no-wait").returncode == 0
    eventually(lambda: kubernetes.node("n1")["spec"] == {"taints": [theirs]})
    eventually(lambda: "DRAIN" not in slurm.state("n1"))
    assert holds_annotation(kubernetes, "n1") is None
    assert len(controller.events("hold.expired")) == 1


def test_an_empty_database_rebuilds_holds_from_their_marks_and_changes_no_word_of_them(
    cluster, slurm_commands, proxy, start_controller
):
    kubernetes, slurm = cluster.kubernetes, cluster.slurm
    kubernetes.api("DELETE", "/api/v1/nodes/n3")  # only Slurm has it
    controller = start_controller()
    set_unschedulable(kubernetes, "n2", True)
    for node in ("n1", "n2", "n3"):
        controller.do("cordon", node, hold="rma", reason="ticket 7")
        controller.do("cordon", node, hold="fw", reason="new BIOS", user="bob")
    updates = slurm_commands.updates()
    controller.forget_everything()

    # Slurm's marks, which name no actor, are read first.
    proxy.rule = lambda _request: slurm_commands.wait_for_calls()
    controller.start()
    eventually(lambda: controller.holds("n1"))
    proxy.rule = lambda _request: None
    controller.wait_until_ready()

    def listed():
        holds = json.loads(controller.cli("holds", "--json").stdout)["items"]
        return sorted((hold["node"], hold["name"], hold["reason"], hold["actor"]) for hold in holds)

    slurm_commands.wait_for_calls()
    assert listed() == [
        *(("n1", "fw", "new BIOS", "bob"), ("n1", "rma", "ticket 7", "alice")),
        *(("n2", "fw", "new BIOS", "bob"), ("n2", "rma", "ticket 7", "alice")),
        *(("n3", "fw", "new BIOS", "nodeward"), ("n3", "rma", "ticket 7", "nodeward")),
    ]
    assert slurm_commands.updates() == updates
    assert [kubernetes.cordoned(node) for node in ("n1", "n2")] == [True, True]

    for node in ("n1", "n2"):
        controller.do("uncordon", node, hold="rma")
        controller.do("uncordon", node, hold="fw")
        assert "DRAIN" not in slurm.state(node)
    assert [kubernetes.cordoned(node) for node in ("n1", "n2")] == [False, True]
