"""The demo shows the whole loop, and one fault that ends with a person."""

import os
import subprocess
import sys

import pytest

from nodeward import Client
from tests.rigs.causes import has
from tests.rigs.processes import Daemon, free_port
from tests.rigs.shell import dashboard_link
from tests.rigs.waiting import eventually

pytestmark = pytest.mark.slow


def test_the_demos_link_signs_in_an_xid_is_mended_and_a_bad_cable_needs_a_person(tmp_path):
    port, env = str(free_port()), {"XDG_STATE_HOME": str(tmp_path)}
    demo = [sys.executable, "-m", "nodeward", "demo", "--port", port]
    with Daemon([*demo, "--json"], tmp_path / "demo.log", env) as running:
        url, token = dashboard_link(running)
        client = Client(url, token=token)
        for node, fault in (("gpu09", "cable"), ("gpu07", "xid"), ("cpu01", "kubelet"), ("cpu02", "power")):
            subprocess.run([*demo, "fault", node, fault], env=os.environ | env, check=True)

        def story(node):
            return sorted(client.events(node=node, limit=1000), key=lambda event: event.id)

        def recovered(node, rung):
            return any(has(each.data.get("why"), "recovered", rungs=[rung]) for each in story(node))

        eventually(lambda: recovered("gpu07", "reboot"), 180)
        eventually(lambda: next(client.events(node="gpu07", kind="node.status")).data["status"] == "running")
        statuses = [each for each in story("gpu07") if each.kind == "node.status"][-3:]
        assert [each.data["status"] for each in statuses] == ["not_ready", "cordoned", "running"]
        assert (statuses[1].time - statuses[0].time).total_seconds() > 5
        assert "repair.validated" in [each.kind for each in story("gpu07")]
        eventually(lambda: client.node("gpu09").next_step == "mend it, then: nodeward repair gpu09", 120)
        eventually(lambda: client.report().total.needed_person == 1)

        for node, rung, evictions in (("cpu01", "restart-kubelet", 0), ("cpu02", "power-cycle", 3)):
            eventually(lambda node=node, rung=rung: recovered(node, rung), 120)
            assert [each.kind for each in story(node)].count("write.evicted") == evictions
