"""A deleted cluster and a machine that has lost its name are no dead ends."""

import contextlib

import pytest
from playwright.sync_api import expect

from tests.rigs.browser import Tab, chromium
from tests.rigs.dashboard_fleet import DashboardFleet

pytestmark = pytest.mark.slow

LAB = {"name": "lab", "provider": "simulated", "pools": [{"name": "small", "instance_type": "cpu", "count": 1}]}


def test_a_deleted_cluster_keeps_its_feed_and_a_new_machine_has_a_story_of_its_own(broker, tmp_path):
    with (
        DashboardFleet(tmp_path, broker, 4) as controller,
        chromium() as browser,
        contextlib.closing(Tab(browser, controller.url)) as tab,
    ):
        controller.wait_for(controller.post("apply", document=LAB))
        controller.wait_for(controller.post("clusters/lab/nodes/cpu01/cordon", reason="the old fan"))
        controller.post("clusters/lab/nodes/cpu01/notes", text="it rattles")
        controller.wait_for(controller.post("clusters/lab/delete", destroy_workloads=True))

        tab.excused.append("404")
        tab.go("cluster=lab&token=vera-token")
        tab.page.get_by_role("link", name="Its activity").click()
        expect(tab.panel("Events")).to_contain_text("the old fan")

        controller.wait_for(controller.post("apply", document=LAB))
        tab.go("cluster=lab&page=node&node=cpu01")
        expect(tab.panel("Earlier machine")).to_contain_text("Another machine had this name")
        expect(tab.panel("Timeline")).to_contain_text("cpu01 has joined")
        expect(tab.panel("Timeline")).not_to_contain_text("the old fan")
        expect(tab.panel("Notes").get_by_role("listitem")).to_contain_text("about an earlier machine")
        tab.panel("Earlier machine").get_by_role("link", name="events").click()
        expect(tab.panel("Events")).to_contain_text("the old fan")
