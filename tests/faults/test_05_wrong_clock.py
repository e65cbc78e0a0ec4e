"""A clock is a day off, or steps. Kubernetes keeps the true time."""

import math
import time
from datetime import UTC, datetime

from tests.rigs.waiting import eventually
from tests.rigs.wall_clock import WallClock

AUTOMATION = {"mode": "cordon", "confirm_after": "0s", "probation": "1h", "max_new": 1, "max_held": 3}


def days_off(controller):
    """By the time on an event that it records now."""
    controller.post("clusters/prod/checks/unreachable/mute", duration="1h")
    stamped = datetime.fromisoformat(controller.events("check.muted")[-1]["time"])
    return round((stamped - datetime.now(UTC)).total_seconds() / 86400)


def wait_until_heard(controller, node, after):
    eventually(lambda: time.monotonic() - after > (controller.node(node)["agent"]["heard_seconds_ago"] or math.inf))


def test_no_status_write_or_budget_follows_a_wall_clock(kubernetes, start_agent, start_controller, tmp_path):
    ahead, behind, own = (WallClock(tmp_path / f"clock{days}", days) for days in (1, -1, 0))
    controller = start_controller(automation=AUTOMATION, env=own.env)
    agents = {"n1": start_agent("n1", env=ahead.env), "n2": start_agent("n2", env=behind.env)}
    for node in agents:
        controller.node_shows(node, status="running", health="ok")
    controller.do("cordon", "n3", expires_in="1h")
    agents["n1"].fail()
    eventually(lambda: kubernetes.cordoned("n1"))
    agents["n1"].mend()
    controller.node_shows("n1", status="cordoned", health="ok")
    eventually(lambda: controller.events("node.status")[-1]["data"]["status"] == "cordoned")
    statuses = controller.events("node.status")

    for days, while_down in ((1, False), (-1, False), (8, True)):
        if while_down:
            assert controller.stop() == 0
        own.set(days)
        ahead.set(-days)
        behind.set(2 * days)
        all_have_stepped = time.monotonic() + 2
        controller.start()
        for node in agents:
            wait_until_heard(controller, node, all_have_stepped)
        assert days_off(controller) == days
        assert [controller.holds(node) for node in kubernetes.workers] == [["auto"], [], ["manual"]]
        assert controller.get("clusters/prod/automation")["new_holds"] == 1
        assert 3000 < controller.node("n3")["holds"][0]["expires_in_seconds"] < 3600
        assert controller.events("node.status") == statuses

    agents["n2"].fail()
    controller.cluster_shows("tripped", quoting="n2", status="warning")
    patches = [call.name for call in kubernetes.audit.writes() if (call.resource, call.code) == ("nodes", 200)]
    assert patches == ["n3", "n1"]
