"""Someone lifts our hold behind our back."""

import pytest

from tests.rigs.kubernetes.proxy import failure
from tests.rigs.site import evictions, set_unschedulable
from tests.rigs.waiting import eventually

BUDGET = "/apis/policy/v1/namespaces/default/poddisruptionbudgets/web"


def lift(kubernetes, controller, node):
    lifts = len(controller.events("hold.lifted"))
    set_unschedulable(kubernetes, node, False)
    eventually(lambda: len(controller.events("hold.lifted")) > lifts)


def test_a_lifted_hold_is_put_back_until_it_is_contested_and_never_on_an_ignored_node(
    cluster, slurm_commands, start_controller
):
    kubernetes, slurm = cluster.kubernetes, cluster.slurm
    controller = start_controller()
    controller.do("cordon", "n1", hold="rma")
    controller.do("cordon", "n2")

    slurm.scontrol("update", "NodeName=n1", "State=UNDRAIN")
    eventually(lambda: "DRAIN" in slurm.state("n1"))
    (event,) = eventually(lambda: controller.events("hold.lifted"))
    assert event["data"]["command"] == "nodeward uncordon n1 --hold rma"
    for contested in (False, True):
        lift(kubernetes, controller, "n1")
        eventually(lambda: kubernetes.cordoned("n1"))
        controller.node_shows("n1", contested=contested)
    lift(kubernetes, controller, "n1")

    ignore = {"metadata": {"annotations": {"nodeward/ignore": "true"}}}
    kubernetes.patch_node("n2", ignore)
    eventually(lambda: controller.request("POST", "clusters/prod/nodes/n2/cordon", {"dry_run": True})[0] == 409)
    before, updates = kubernetes.audit.mark(), slurm_commands.updates()
    set_unschedulable(kubernetes, "n2", False)
    slurm.scontrol("update", "NodeName=n2", "State=UNDRAIN")
    assert controller.cli("drain", "n2").returncode == 3
    slurm_commands.wait_for_calls()
    assert [call for call in kubernetes.audit.writes(since=before) if call.verb == "patch"] == []
    assert slurm_commands.updates() == updates
    controller.node_shows("n1", "contested", status="cordoned")

    kubernetes.patch_node("n2", {"metadata": {"annotations": {"nodeward/ignore": None}}})
    eventually(lambda: kubernetes.cordoned("n2") and "DRAIN" in slurm.state("n2"))


def test_evictions_pause_until_the_hold_is_back(kubernetes, proxy, start_controller):
    controller = start_controller()
    kubernetes.run_deployment("web", 1, "n1")
    kubernetes.add_pdb("web", minAvailable=1)
    drain = controller.order("drain", "n1")
    controller.operation_shows(drain, "disruption_budget", state="blocked")

    proxy.rule = lambda request: failure(503, "not now") if request.method == "PATCH" else None
    lift(kubernetes, controller, "n1")
    before = kubernetes.audit.mark()
    kubernetes.api("PATCH", BUDGET, {"spec": {"minAvailable": 0}})
    eventually(lambda: kubernetes.api("GET", BUDGET)["status"]["disruptionsAllowed"] == 1)
    tries = len(proxy.seen("PATCH", "/n1"))
    eventually(lambda: len(proxy.seen("PATCH", "/n1")) >= tries + 2)
    assert evictions(kubernetes, since=before) == []

    proxy.rule = lambda _request: None
    controller.wait_for(drain)
    writes = [call.resource for call in kubernetes.audit.writes(since=before) if call.resource != "events"]
    assert writes == ["nodes", "pods/eviction"]


@pytest.mark.slow
def test_a_contested_hold_still_comes_back(kubernetes, start_controller):
    controller = start_controller()
    controller.do("cordon", "n1")
    for _ in range(4):
        lift(kubernetes, controller, "n1")
        eventually(lambda: kubernetes.cordoned("n1"), timeout=90)
    assert len(controller.events("hold.contested")) == 1
