"""A quiet fleet costs the control planes nothing."""

import itertools

import pytest

from tests.rigs.kubernetes.proxy import failure
from tests.rigs.waiting import eventually


def test_a_quiet_fleet_causes_no_write_and_no_read_for_each_node(
    cluster, slurm_commands, start_agent, start_controller
):
    kubernetes, slurm = cluster.kubernetes, cluster.slurm
    slurm.reset(settings="NodeName=spare[1-40] NodeAddr=127.0.0.[101-140] State=FUTURE")
    for number in range(1, 41):
        kubernetes.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": f"spare{number}"}})
    start_agent("n1")
    controller = start_controller(automation={"mode": "drain"})
    controller.do("cordon", "n2")
    assert controller.cluster()["billable"] == 43
    # One condition, one cordon, and an Event for each scheduler's part in that.
    eventually(lambda: len(kubernetes.audit.writes()) == 4)

    def pings():
        return [call for call in kubernetes.audit.calls() if call.uri == "/readyz"]

    known, before, pinged = len(slurm_commands.calls()), slurm.calls(), len(pings())  # so only one read can straddle
    eventually(lambda: len(pings()) > pinged)
    slurm_commands.wait_for_calls(more=10)
    assert len(kubernetes.audit.writes()) == 4
    reads = [(call.verb, call.resource) for call in kubernetes.audit.reads() if call.resource]
    assert reads == [("list", "nodes"), ("watch", "nodes")]
    assert set(slurm_commands.calls()[known:]) == {"sinfo --all --json"}
    asked = slurm.calls() - before
    assert asked["REQUEST_UPDATE_NODE"] == 0
    assert asked["REQUEST_NODE_INFO"] <= len(slurm_commands.calls()[known:]) + 1


@pytest.mark.slow
def test_retry_after_is_honoured_for_every_kind_of_request(kubernetes, proxy, start_controller):
    kubernetes.run_deployment("web", 1, "n1")
    pause = 6  # longer than any first delay of the controller's own
    throttled = [("GET", "/nodes"), ("PATCH", "/n1"), ("GET", "/pods"), ("POST", "/eviction")]

    def throttle_once(request):
        first = any(proxy.seen(verb, ending) == [request] for verb, ending in throttled)
        return failure(429, "Too many requests", Retry_After=str(pause)) if first else None

    proxy.rule = throttle_once
    controller = start_controller()
    controller.do("drain", "n1")
    for verb, ending in throttled:
        refused, retried = next(itertools.pairwise(proxy.seen(verb, ending)))
        assert retried.time - refused.time >= pause, (verb, ending)
