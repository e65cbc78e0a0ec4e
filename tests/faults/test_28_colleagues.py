"""Colleagues work on the same nodes, with kubectl, with scontrol and through Nodeward."""

import shlex

from tests.rigs.causes import has
from tests.rigs.kubernetes import manifests
from tests.rigs.repairable_node import XID_79, Machine
from tests.rigs.site import evictions, holds_annotation, pod_names
from tests.rigs.waiting import eventually

REPAIR = {"mode": "repair", "confirm_after": "1s", "probation": "1s"}
NO_SCALE_DOWN = ("cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt")


def test_a_repair_waits_under_a_kubectl_cordon_and_keeps_autoscalers_off_until_its_hold_goes(
    cluster, slurm_commands, start_controller, broker, launch, tmp_path
):
    kubernetes, machine = cluster.kubernetes, Machine(cluster, "n1", tmp_path, broker.url, launch)
    kubernetes.run_deployment("web", 1, "n1")
    kubernetes.kubectl("annotate", "node", "n1", f"{NO_SCALE_DOWN[1]}=true")
    kubernetes.kubectl("cordon", "n1")
    controller = start_controller(automation=REPAIR)
    (claim,) = controller.node_shows("n1", health="ok")["claims"]
    assert (claim["kind"], claim["by"].startswith("kubectl")) == ("cordon", True)

    machine.log(XID_79)
    eventually(lambda: has(controller.node("n1")["automation_cause"], "claimed", kind="cordon"))
    slurm_commands.wait_for_calls(more=10)
    assert (evictions(kubernetes), machine.actions, "DRAIN" in cluster.slurm.state("n1")) == ([], [], True)
    assert [kubernetes.annotations("n1").get(key) for key in NO_SCALE_DOWN] == ["true", "true"]
    assert "auto,(cordon)" in controller.cli("nodes").stdout
    for command in (["explain", "n1"], ["problems"], ["drain", "n1", "--dry-run"]):
        assert claim["detail"] in " ".join(controller.cli(*command).stdout.split())

    kubernetes.kubectl("uncordon", "n1")
    machine.until(lambda: "reboot" in machine.actions and not holds_annotation(kubernetes, "n1"))
    assert [kubernetes.annotations("n1").get(key) for key in NO_SCALE_DOWN] == [None, "true"]
    assert not kubernetes.cordoned("n1")


def test_a_second_persons_cordon_and_uncordon_leave_the_first_ones_hold_also_after_the_database_is_lost(
    cluster, slurm_commands, start_controller
):
    controller = start_controller()
    assert controller.cli("cordon", "n1", "--reason", "RMA 7").returncode == 0
    assert controller.cli("cordon", "n1", "--reason", "a look", user="bob").returncode == 0
    assert cluster.slurm.reason("n1") == "nodeward: RMA 7; a look [manual,manual@bob]"
    assert not cluster.kubernetes.annotations("n1").keys() & NO_SCALE_DOWN
    controller.forget_everything()
    controller.start().wait_until_ready()
    both = [("manual", "alice", "RMA 7"), ("manual@bob", "bob", "a look")]
    eventually(lambda: sorted((it["name"], it["actor"], it["reason"]) for it in controller.node("n1")["holds"]) == both)

    for _ in ("releases his own", "has none left"):
        refused = controller.cli("uncordon", "n1", user="bob")
        assert (refused.returncode, controller.holds("n1")) == (3, ["manual"])
        assert (cluster.kubernetes.cordoned("n1"), cluster.slurm.reason("n1")) == (True, "nodeward: RMA 7 [manual]")
        assert "`nodeward uncordon n1 --hold manual`" in refused.stderr
    assert controller.cli(*shlex.split(refused.stderr.split("`")[1])[1:], user="bob").returncode == 0
    assert not cluster.kubernetes.cordoned("n1")


def test_a_pod_that_tolerates_the_cordon_is_evicted_once(kubernetes, start_controller):
    pinned = {"nodeSelector": {"kubernetes.io/hostname": "n1"}, "terminationGracePeriodSeconds": 1}
    kubernetes.create(manifests.deployment("operator", tolerations=[{"operator": "Exists"}], **pinned))
    (first,) = kubernetes.wait_for_pods("operator")
    controller = start_controller()

    drain = controller.order("drain", "n1")
    owner = f"ReplicaSet default/{first['metadata']['ownerReferences'][0]['name']}"
    controller.operation_shows(drain, "comes_back", quoting=owner, state="blocked")
    eventually(lambda: first["metadata"]["name"] not in pod_names(kubernetes, "n1"))
    kubernetes.kubectl("delete", "deployment", "operator")
    controller.wait_for(drain)
    assert [call.name for call in evictions(kubernetes)] == [first["metadata"]["name"]]
