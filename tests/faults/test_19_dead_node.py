"""Pods stay Terminating on a dead node."""

from tests.rigs.causes import has
from tests.rigs.site import evictions


def test_the_drain_is_blocked_and_names_them_until_a_person_deletes_them(kubernetes, start_controller):
    controller = start_controller()
    (pod,) = kubernetes.run_deployment("web", 1, "n1")
    name = pod["metadata"]["name"]
    kubernetes.daemons["kubelet-n1"].kill()

    drain = controller.order("drain", "n1", force=True, grace_period="1s")
    blocked = controller.operation_shows(drain, "terminating_unready", state="blocked")
    assert [(each["name"], each["action"]) for each in blocked["waiting_for"]] == [(f"default/{name}", "blocked")]

    late = controller.wait_for(controller.order("drain", "n1", hold="other", force=True, deadline="1s"), "failed")
    assert has(late["cause"], "timed_out")
    assert controller.request("POST", "clusters/prod/nodes/n1/drain", {"grace_period": "0s"})[0] == 400
    assert "deletionTimestamp" in kubernetes.pods("n1")[0]["metadata"]
    assert [call.body["deleteOptions"]["gracePeriodSeconds"] for call in evictions(kubernetes)] == [1]
    assert {call.verb for call in kubernetes.audit.writes()} == {"patch", "create"}

    kubernetes.kubectl("delete", "pod", name, "--force")
    controller.wait_for(drain)
