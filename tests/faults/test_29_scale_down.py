"""An autoscaler takes healthy nodes away. That is no outage."""

from tests.rigs.controller import CLUSTER
from tests.rigs.waiting import eventually

TAINT = {"key": "ToBeDeletedByClusterAutoscaler", "value": "1900000000", "effect": "NoSchedule"}


def test_nodes_that_are_scaled_down_leave_with_no_hold_no_problem_and_no_alarm(
    kubernetes, start_agent, start_controller, receiver, tmp_path
):
    agents = {node: start_agent(node) for node in ("n1", "n2", "n3")}
    (tmp_path / "hook.url").write_text(f"http://127.0.0.1:{receiver.server_port}/oncall")
    controller = start_controller(
        automation={"mode": "drain", "confirm_after": "0s", "max_new": 1},
        top='[webhooks.oncall]\nurl_file = "hook.url"\ngroup_wait = "1s"\n',
    )
    for node in agents:
        controller.node_shows(node, health="ok")

    kubernetes.patch_node("n1", {"spec": {"taints": [TAINT]}})
    (claim,) = controller.node_shows("n1", status="deleting")["claims"]
    assert (claim["kind"], claim["by"]) == ("removal", "cluster-autoscaler")
    agents["n1"].fail()
    controller.node_shows("n1", health="fail")
    for node in ("n1", "n2"):
        kubernetes.daemons[f"kubelet-{node}"].kill()
    kubernetes.api("DELETE", "/api/v1/nodes/n2")  # with no taint first, and before its agent stops
    controller.node_shows("n2", status="deleting")
    for node in ("n1", "n2"):
        agents[node].daemon.stop()
    eventually(lambda: controller.node("n1")["schedulers"][0]["problem"], timeout=60)
    eventually(lambda: controller.node("n1")["agent"]["state"] == "silent")
    assert controller.get(f"clusters/{CLUSTER}/problems")["items"] == []
    kubernetes.api("DELETE", "/api/v1/nodes/n1")

    controller.cluster_shows(billable=1, ready=True)
    assert [each for each in controller.events("cluster.status") if each["data"]["cluster_status"] != "running"] == []
    assert (controller.events("hold.placed"), receiver.tries["oncall"]) == ([], [])
