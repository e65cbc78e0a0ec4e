"""The page says when what it shows is no longer current."""

import re

import pytest
from playwright.sync_api import expect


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
    mosquitto.start()
    expect(page.locator("h1")).to_have_text("All 128 nodes are running")

    controller.kill()
    expect(state).to_have_text("Offline")
    expect(banner).to_contain_text(re.compile(r"No connection to the controller. What you see is up to .+ old"))
    expect(tab.panel("Pools")).to_contain_text("h100")
    controller.start()
    expect(state).to_have_text("Live")
    expect(banner).to_have_count(0)


@pytest.mark.slow
def test_a_frozen_controller_counts_as_lost(visit, controller):
    state = visit().page.locator(".link-state")
    expect(state).to_have_text("Live")
    controller.freeze()
    try:
        expect(state).to_have_text("Offline")
    finally:
        controller.thaw()
    expect(state).to_have_text("Live")
