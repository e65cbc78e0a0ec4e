"""A password that a site's check prints, followed through a real agent, broker and controller."""

import json

import pytest

from tests.rigs import nvml
from tests.rigs.agents import NODE, agent_daemon, script_table, write_config
from tests.rigs.controller import CLUSTER, Controller
from tests.rigs.waiting import eventually


@pytest.fixture
def site(tmp_path, broker, receiver):
    (tmp_path / "hook.url").write_text(f"http://127.0.0.1:{receiver.server_port}/oncall")
    hook = '[webhooks.oncall]\nurl_file = "hook.url"\ngroup_wait = "1s"\nevents = ["check.failed"]\n'
    with Controller(tmp_path, broker.url, f"[clusters.{CLUSTER}]\n{hook}") as controller:
        yield controller


def test_a_password_stays_on_its_node_and_a_vendor_learns_only_of_the_hardware(tmp_path, broker, site, receiver):
    def failed_checks():
        return {event["data"]["check"] for event in site.events("check.failed")}

    (kernel_log := tmp_path / "kern.log").touch()
    tables = script_table("filer", "sh", "-c", "echo cannot reach https://svc:hunter2@filer.internal/health; exit 2")
    tables += f'[checks.kernel]\nsource = "{kernel_log}"\n'
    with agent_daemon(write_config(tmp_path, tables, broker=broker, top=f'cluster = "{CLUSTER}"')) as agent:
        eventually(lambda: "filer" in failed_checks(), 60)
        eventually(lambda: "filer.internal" in json.dumps(receiver.tries), 60)
        kernel_log.write_text(nvml.xid(0, 79, "pid=7, name=moonshot, GPU has fallen off the bus."))
        eventually(lambda: "kernel" in failed_checks(), 60)
        report = tmp_path / "state/report.json"
        eventually(lambda: report.exists() and "filer.internal" in report.read_text())

        inside = {
            "node": json.dumps(site.node(NODE)),
            "events": json.dumps(site.events()),
            "webhook": json.dumps(receiver.tries),
            "agent's log": agent.output(),
            "agent's state": report.read_text(),
        }
        outside = {
            "evidence": site.cli("evidence", NODE).stdout,
            "evidence --json": site.cli("evidence", NODE, "--json").stdout,
        }

    assert [place for place, text in (inside | outside).items() if "hunter2" in text] == []
    for text in inside.values():
        assert "cannot reach https://***@filer.internal/health" in text
    for text in outside.values():
        assert f"{NODE} fails kernel" in text
        assert "GPU has fallen off the bus" in text
        assert [word for word in ("filer", "moonshot") if word in text] == []
