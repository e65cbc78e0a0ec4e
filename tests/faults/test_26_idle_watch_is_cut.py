"""A load balancer cuts idle connections. That is no outage, and it hides none."""

import pytest

from tests.rigs.kubernetes.proxy import LoadBalancer, Reply
from tests.rigs.site import set_unschedulable
from tests.rigs.waiting import eventually

IDLE_TIMEOUT = 1.5


def reads(kubernetes, verb, resource):
    return len([call for call in kubernetes.audit.reads() if (call.verb, call.resource) == (verb, resource)])


def test_a_probation_ends_and_a_drain_goes_on_while_watches_are_cut(
    kubernetes, start_agent, start_controller, tmp_path
):
    kubernetes.run_deployment("web", 1, "n2")
    kubernetes.add_pdb("web")
    agent = start_agent("n1")
    with LoadBalancer(kubernetes, tmp_path, IDLE_TIMEOUT) as balancer:
        automation = {
            "mode": "cordon",
            "confirm_after": "0s",
            "probation": "5s",
            "checks": {"probe": {"mode": "cordon"}},
        }
        controller = start_controller(kubernetes={"kubeconfig": balancer.kubeconfig}, automation=automation)
        controller.node_shows("n1", status="running")
        agent.fail()
        eventually(lambda: kubernetes.cordoned("n1"))
        drain = controller.order("drain", "n2")
        controller.operation_shows(drain, "disruption_budget", state="blocked")
        lists_of_pods = reads(kubernetes, "list", "pods")

        agent.mend()
        eventually(lambda: not kubernetes.cordoned("n1"))
        balancer.resets = True
        watches = reads(kubernetes, "watch", "nodes"), reads(kubernetes, "watch", "pods")
        eventually(lambda: reads(kubernetes, "watch", "nodes") > watches[0])
        eventually(lambda: reads(kubernetes, "watch", "pods") > max(watches[1], 2))
        assert reads(kubernetes, "list", "pods") == lists_of_pods

        kubernetes.api("DELETE", "/apis/policy/v1/namespaces/default/poddisruptionbudgets/web")
        controller.wait_for(drain)
        set_unschedulable(kubernetes, "n3", True)
        controller.node_shows("n3", status="cordoned")
        assert reads(kubernetes, "list", "nodes") == 1, "every outage ends with a new list"

    controller.cluster_shows("kubernetes", quoting="no answer from the API server", status="warning")


@pytest.mark.slow
def test_a_server_that_is_not_ready_is_lost_only_once_it_stops_serving(kubernetes, proxy, start_controller):
    controller = start_controller()
    shutting_down = Reply(500, b"[+]etcd ok\n[-]shutdown failed: reason withheld\nreadyz check failed\n")
    proxy.rule = lambda request: shutting_down if request.path == "/readyz" else None
    pinged = len(proxy.seen("GET", "/readyz"))
    eventually(lambda: len(proxy.seen("GET", "/readyz")) >= pinged + 2)
    assert controller.cluster()["status"] == "running"
    assert len(proxy.seen("WATCH", "/nodes")) == 1

    proxy.rule = lambda _request: None
    etcd = kubernetes.daemons["etcd"]
    etcd.freeze()  # the watch stays open, and says nothing
    try:
        controller.cluster_shows("kubernetes", status="warning", timeout=30)
    finally:
        etcd.thaw()
