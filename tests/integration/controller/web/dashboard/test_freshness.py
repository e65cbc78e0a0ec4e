"""The page says when what it shows is no longer current."""

import contextlib
import re

import pytest
from playwright.sync_api import expect

from tests.rigs.browser import Tab
from tests.rigs.fleet import Fleet
from tests.rigs.reverse_proxy import reverse_proxy
from tests.rigs.site import Site
from tests.rigs.waiting import eventually


def test_late_data_a_lost_broker_and_a_lost_controller_each_show_and_pass(visit, controller, mosquitto):
    tab = visit()
    page, state, banner = tab.page, tab.page.locator(".link-state"), tab.page.locator(".banner")
    tab.excused = ["net::ERR_"]
    tab.settle()

    page.route("**/map", lambda route: route.abort())
    page.evaluate("{ const now = Date.now; Date.now = () => now() + 120_000 }")
    expect(state).to_have_text("Stale")
    expect(banner).to_contain_text(re.compile(r"Updates are late.* up to 2m"))
    page.unroute("**/map")
    expect(state).to_have_text("Live")

    mosquitto.kill()
    expect(page.locator("h1")).to_have_text("Monitoring is impaired: broker")
    expect(tab.panel("Monitoring").get_by_role("listitem").filter(has=page.get_by_label("fail"))).to_contain_text(
        "Broker"
    )
    tab.go("cluster=prod&page=node&node=gpu0001")
    expect(banner).to_contain_text("Monitoring is impaired: broker")
    expect(state).to_have_text("Impaired")
    page.go_back()
    mosquitto.start()
    expect(page.locator("h1")).to_have_text("All 128 nodes are running")

    controller.kill()
    expect(state).to_have_text("Offline")
    expect(banner).to_contain_text(re.compile(r"No connection to the controller. What you see is up to .+ old"))
    expect(tab.panel("Pools")).to_contain_text("h100")
    controller.start()
    expect(state).to_have_text("Live")
    expect(banner).to_have_count(0)


def test_the_report_follows_events_and_gives_its_true_age(visit, controller):
    tab = visit("cluster=prod&page=report")
    page, tab.excused = tab.page, ["net::ERR_"]
    expect(page.get_by_role("main")).to_contain_text(re.compile(r"as of \d+s ago"))
    expect(page.locator(".link-state")).to_have_text("Live")

    # The page's clock stops, and then moves by less than the minute after which the report is read anyway.
    page.evaluate("window.stopped = Date.now(); Date.now = () => stopped; undefined")
    with page.expect_request_finished(lambda request: "/report" in request.url):
        controller.do("cordon", "gpu0003")
        page.evaluate("stopped += 55_000")

    page.route("**/report?*", lambda route: route.abort())
    page.evaluate("stopped += 9_000")
    with page.expect_request_finished(lambda request: request.url.endswith("/clusters")):
        page.evaluate("stopped += 50_000")
    page.route("**/api/**", lambda route: route.abort())
    page.evaluate("stopped += 30_000")
    expect(page.locator(".link-state")).to_have_text("Offline")
    expect(page.locator(".banner")).to_contain_text(re.compile(r"up to (1m [23]\ds|2m \d+s) old"))


@pytest.mark.slow
def test_a_frozen_controller_behind_a_proxy_counts_as_lost_and_its_agents_never_do(browser, broker, tmp_path):
    with (
        Site(tmp_path, broker.url) as controller,
        Fleet(broker.url, ["n1", "n2", "n3"], heartbeat=2) as agents,
        reverse_proxy(controller.port) as proxy,
        contextlib.closing(Tab(browser, proxy.url)) as tab,
    ):
        page, tab.excused = tab.page, ["504"]
        state, given_up = page.locator(".link-state"), []
        tab.go("token=vera-token")
        expect(page.locator("h1")).to_have_text("All 3 nodes are running")
        expect(state).to_have_text("Live")

        page.on("requestfailed", lambda request: "stream" in request.url or given_up.append(request.url))
        controller.freeze()
        try:
            with page.expect_request("**/map"):
                agents.fail("n2")
            page.evaluate("{ const now = Date.now; Date.now = () => now() + 10_000 }")
            expect(state).to_have_text("Offline")
            assert given_up == []  # so it went by the silence, and did not wait for each request to time out

            proxy.patience = 0.5
            eventually(lambda: proxy.timeouts > 3)
            expect(state).to_have_text("Offline")
            expect(page.locator(".banner")).to_contain_text("No connection to the controller")
            expect(page.locator("h1")).to_have_text("All 3 nodes are running")
        finally:
            proxy.patience = 60
            controller.thaw()
        expect(page.locator("h1")).to_have_text("1 of 3 nodes is not ready")
        expect(state).to_have_text("Live")
        expect(tab.panel("Monitoring")).to_contain_text("3 reporting")
        assert controller.events("agent.silent") == []
