"""The dashboard shows where a check comes from, and the alerts that are about no known node."""

import contextlib

from playwright.sync_api import expect

from tests.rigs.browser import Tab, chromium
from tests.rigs.controller import CLUSTER, Controller
from tests.rigs.fleet import Fleet
from tests.rigs.site import cluster_table


def test_a_signal_shows_with_its_source_and_as_text(broker, alertmanager, tmp_path):
    alertmanager.fire("GpuHot", "n1", "<b>ghost</b>", summary="<i>91 C</i>")
    tables = cluster_table(alertmanager={"url": alertmanager.url, "poll_interval": "200ms"})
    with (
        Controller(tmp_path, broker.url, tables) as controller,
        Fleet(broker.url, ["n1"]),
        chromium() as browser,
        contextlib.closing(Tab(browser, controller.url)) as tab,
    ):
        tab.go(f"cluster={CLUSTER}&token=vera-token")
        expect(tab.panel("Problems")).to_contain_text("GpuHot: <i>91 C</i>")
        expect(tab.panel("Monitoring")).to_contain_text("1 signal about no known node: <b>ghost</b>")
        tab.go(f"cluster={CLUSTER}&page=node&node=n1")
        expect(tab.panel("Checks").get_by_role("listitem").first).to_contain_text("from alertmanager")
        alertmanager.silence("GpuHot")
        expect(tab.panel("Checks")).to_contain_text("was failing")
