"""Incidents in real Chromium, on the demo."""

import contextlib

import pytest
from playwright.sync_api import expect

from tests.rigs.browser import Tab, chromium
from tests.rigs.busy_demo import busy_demo
from tests.rigs.waiting import eventually

pytestmark = pytest.mark.slow


def test_a_job_leads_to_its_incident_and_a_replaced_node_to_its_successor(tmp_path):
    with busy_demo(tmp_path) as demo, chromium() as browser, contextlib.closing(Tab(browser, demo.url)) as tab:
        pod, serial = demo.alice.workloads("gpu07")[0].name, demo.alice.node("gpu07").gpus[3].serial
        demo.alice.set_automation_mode("config")
        demo.fault("gpu07", "xid")
        demo.fault("gpu02", "heat")
        eventually(lambda: [each.outcome for each in demo.alice.incidents("gpu02")] == ["replaced"], 180)

        tab.go(f"token={demo.token}")
        tab.page.get_by_role("link", name="Incidents").click()
        expect(tab.panel("Incidents").get_by_role("row")).to_have_count(3)
        tab.page.get_by_label("Job or pod").press_sequentially(pod)
        expect(tab.panel("Incidents").get_by_role("row")).to_have_count(2)
        tab.page.get_by_role("link", name="#1 kernel: xid 79").click()
        expect(tab.panel("Workloads")).to_contain_text(pod)
        expect(tab.panel("Workloads")).to_contain_text("had the faulty GPU")
        expect(tab.panel("Timeline")).to_contain_text("trying reboot on gpu07")
        expect(tab.panel("About")).to_contain_text("nvidia-bug-report.log.gz")
        tab.page.set_viewport_size({"width": 390, "height": 800})
        assert tab.overflow() == 0
        tab.page.get_by_role("link", name=serial).click()
        expect(tab.panel("Placements")).to_contain_text("gpu07")
        assert tab.overflow() == 0

        tab.excused.append("404")
        (successor,) = next(demo.alice.incidents("gpu02")).successors
        tab.go("cluster=demo&page=report")
        expect(tab.panel("GPU-hours by cause")).to_contain_text("kernel: xid 79")
        tab.panel("Worst nodes").get_by_role("link", name="gpu02").click()
        expect(tab.panel("Incidents")).to_contain_text("replaced")
        tab.panel("Summary").get_by_role("link", name=successor).click()
        expect(tab.page.locator("h1")).to_have_text(successor)
        assert "slowdown temperature" in demo.shell.run("evidence", "gpu02").stdout
