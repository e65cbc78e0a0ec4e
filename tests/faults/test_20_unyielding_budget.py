"""A PodDisruptionBudget never yields, and pods change under us."""

from tests.rigs.kubernetes import manifests
from tests.rigs.site import evictions, pod_names
from tests.rigs.waiting import eventually

BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"


def test_only_evictions_by_uid_are_sent_and_cancel_stops_them(kubernetes, start_controller):
    kubernetes.create(manifests.pod("marker", "n2", labels={"app": "db"}))
    controller = start_controller()
    first = kubernetes.run_pod("db", "n1")
    kubernetes.wait_for_pods("db", 2)
    kubernetes.add_pdb("db")
    drain = controller.order("drain", "n1", force=True)
    controller.operation_shows(drain, "disruption_budget", quoting="default/db", state="blocked")
    # Begun later, it retries later than the first would.
    witness = controller.order("drain", "n2", force=True)
    controller.operation_shows(witness, state="blocked")

    assert controller.cli("op", "cancel", drain["id"]).returncode == 0
    before = kubernetes.audit.mark()
    kubernetes.api("PATCH", f"{BUDGETS}/db", {"spec": {"minAvailable": 0}})
    controller.wait_for(witness)
    assert evictions(kubernetes, "db", since=before) == []
    assert (pod_names(kubernetes, "n1"), kubernetes.cordoned("n1")) == ({"db"}, True)

    sent = {(call.code, call.body["deleteOptions"]["preconditions"]["uid"]) for call in evictions(kubernetes, "db")}
    assert sent == {(429, first["metadata"]["uid"])}
    assert {call.resource for call in kubernetes.audit.writes()} <= {"nodes", "pods/eviction", "events"}


def test_a_pod_that_lands_after_the_cordon_prevents_drained(kubernetes, proxy, start_controller):
    controller = start_controller()
    kubernetes.run_deployment("web", 1, "n1")
    landed = []

    def land_just_before_the_last_read(request):
        if (request.verb, request.path) == ("GET", "/api/v1/nodes/n1") and not landed and not kubernetes.pods("n1"):
            landed.append(kubernetes.create(manifests.pod("late", "n1")))

    proxy.rule = land_just_before_the_last_read
    drain = controller.order("drain", "n1")
    controller.operation_shows(drain, "needs_force", quoting="default/late", state="blocked")

    forced = controller.order("drain", "n1", force=True)
    controller.wait_for(forced)
    (eviction,) = eventually(lambda: evictions(kubernetes, "late"))
    assert eviction.body["deleteOptions"] == {"preconditions": {"uid": landed[0]["metadata"]["uid"]}}
