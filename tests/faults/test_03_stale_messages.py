"""Retained, replayed, reordered and late messages, and an old run's Will. All are copies of a real agent's."""

from nodeward_common.protocol import topics
from nodeward_common.protocol.messages import Goodbye, Heartbeat, Report, encode
from tests.rigs.causes import has
from tests.rigs.controller import CLUSTER
from tests.rigs.site import publish
from tests.rigs.waiting import eventually

TOPIC = topics.state(CLUSTER, "n1")


def deliver(broker, controller, messages):
    """Returns once the controller has been through them: it counts the misaddressed one that comes last."""
    before = controller.dropped("unknown_cluster")
    publish(broker, TOPIC, *map(encode, messages))
    publish(broker, topics.state("elsewhere", "n1"), encode(messages[-1]))
    eventually(lambda: controller.dropped("unknown_cluster") > before)


def assert_silent_and_failing(controller):
    node = controller.node("n1")
    assert (node["agent"]["state"], node["health"], node["status"]) == ("silent", "fail", "not_ready")


def test_no_old_message_refreshes_liveness_or_clears_a_fault(
    slurm, slurm_commands, broker, listener, start_agent, start_controller
):
    # With no probation, a moment of looking healthy would release the node.
    controller = start_controller(automation={"mode": "cordon", "confirm_after": "0s", "probation": "0s"})
    agent = start_agent("n1")
    controller.node_shows("n1", health="ok")
    eventually(lambda: listener.of(Heartbeat))
    listener.wait_for("probe", "ok")
    from_better_days, healthy = list(listener.heard), listener.of(Report)[-1]
    agent.fail()
    eventually(lambda: "DRAIN" in slurm.state("n1"))

    deliver(broker, controller, [*from_better_days, *reversed(from_better_days)])
    assert controller.node("n1")["health"] == "fail"

    agent.daemon.kill()
    (will,) = eventually(lambda: listener.of(Goodbye))
    eventually(lambda: controller.node("n1")["agent"]["state"] == "silent")
    # As if they had been its last words, and had been held up ever since.
    last = max((*listener.of(Heartbeat), *listener.of(Report)), key=lambda message: message.seq)
    stamp = {"seq": last.seq + 1, "revision": last.revision + 1, "uptime": last.uptime, "answers": None}
    late = healthy.model_copy(update=stamp)
    late_heartbeat = listener.of(Heartbeat)[-1].model_copy(update={"seq": last.seq + 2})
    deliver(broker, controller, [*listener.heard, late, late_heartbeat])
    assert_silent_and_failing(controller)

    # A new controller knows no sequence number, and the broker greets it with what was retained.
    assert controller.stop() == 0
    publish(broker, TOPIC, encode(healthy), retain=True)
    controller.start()
    eventually(lambda: controller.dropped("retained") == 1)
    deliver(broker, controller, from_better_days)
    assert_silent_and_failing(controller)
    assert controller.events("agent.returned") == []

    publish(broker, topics.state(CLUSTER, "ghost"), *map(encode, from_better_days))
    agent.daemon.start()
    eventually(lambda: controller.node("n1")["agent"]["state"] == "reporting")
    deliver(broker, controller, [will, *from_better_days])
    node = controller.node("n1")
    assert (node["agent"]["conflict"], node["health"]) == (False, "fail")
    assert not has(node["status_cause"], "agent_silent")
    assert controller.request("GET", f"clusters/{CLUSTER}/nodes/ghost")[0] == 404

    slurm_commands.wait_for_calls()
    assert (slurm_commands.updates(), controller.events("check.recovered")) == ([("n1", "DRAIN")], [])
    agent.mend()
    eventually(lambda: "DRAIN" not in slurm.state("n1"))
