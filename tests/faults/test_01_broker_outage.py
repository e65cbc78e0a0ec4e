"""The broker dies, freezes or goes half-open."""

from datetime import UTC, datetime

import pytest

from tests.rigs.half_open import Relay
from tests.rigs.waiting import eventually


@pytest.fixture
def relay(broker):
    with Relay(broker.port) as relay:
        yield relay


@pytest.mark.parametrize(
    "outage",
    ["dies", pytest.param("freezes", marks=pytest.mark.slow), pytest.param("half-open", marks=pytest.mark.slow)],
)
def test_an_outage_harms_no_node_stops_no_drain_and_hides_no_fault(
    request, cluster, broker, slurm_commands, start_agent, start_controller, outage
):
    kubernetes, url = cluster.kubernetes, broker.url
    begin, end = (broker.kill, broker.start) if outage == "dies" else (broker.freeze, broker.thaw)
    if outage == "half-open":
        relay = request.getfixturevalue("relay")
        begin, end, url = relay.cut, relay.mend, f"mqtt://127.0.0.1:{relay.port}"
    agents = {node: start_agent(node, broker_url=url) for node in ("n1", "n2")}
    controller = start_controller(
        broker_url=url, automation={"mode": "drain", "confirm_after": "0s", "evict_after": "0s"}
    )
    kubernetes.run_deployment("web", 1, "n3")
    eventually(lambda: all("NodewardHealthy" in kubernetes.conditions(node) for node in agents))
    eventually(lambda: {call.name for call in kubernetes.audit.writes()} == agents.keys())
    before, began = kubernetes.audit.mark(), datetime.now(UTC)

    begin()
    agents["n1"].fail()
    warning = controller.cluster_shows("broker", quoting=url, status="warning")
    assert len(warning["ready_blockers"]) == 1
    for node in agents:  # by now each has missed three heartbeats
        eventually(lambda node=node: controller.node(node)["agent"]["state"] == "unheard")
    slurm_commands.wait_for_calls()
    assert (kubernetes.audit.writes(since=before), slurm_commands.updates()) == ([], [])
    assert controller.cluster()["counts"]["running"] == 3
    assert [event["kind"] for event in eventually(lambda: controller.events(since=began))] == ["cluster.status"]

    controller.do("drain", "n3")
    assert kubernetes.pods("n3") == []
    assert cluster.slurm.state("n3") == {"IDLE", "DRAIN"}

    end()
    controller.node_shows("n1", "check_fails", quoting="probe: broken", status="not_ready", timeout=90)
    eventually(lambda: kubernetes.cordoned("n1"))
    controller.node_shows("n2", status="running", health="ok", holds=[], timeout=90)
    assert [
        event for event in controller.events() if event["node"] == "n2" and event["data"].get("status") == "not_ready"
    ] == []
