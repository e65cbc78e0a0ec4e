"""The overview and its map."""

import contextlib

import pytest
from playwright.sync_api import expect

from nodeward_common import hostlist
from tests.rigs.browser import Tab, retype
from tests.rigs.dashboard_fleet import DashboardFleet, Voices, failing
from tests.rigs.waiting import eventually


def test_the_event_stream_brings_a_fault_with_its_nodes_cause_and_next_step(visit, controller, voices):
    tab = visit()
    page = tab.page
    expect(page.locator("h1")).to_have_text("All 128 nodes are running")
    expect(page.locator(".link-state")).to_have_text("Live")
    expect(tab.panel("Problems")).to_contain_text("No node is failing")
    page.locator(".chart-plot").press("ArrowLeft")
    expect(page.locator(".chart-card")).to_contain_text("running")

    # The page's clock stops just after a poll, and then moves too little for another. Only an event can bring news.
    page.evaluate("window.stopped = Date.now(); Date.now = () => stopped; undefined")
    has_polled = "import('./static/core/live.js').then(({ read }) => read('clusters').receivedAt === stopped)"
    for _ in range(2):  # a read that spans the first jump looks slow, which makes the page hold back
        page.evaluate("stopped += 6000")
        eventually(lambda: page.evaluate(has_polled))
    voices.report(hostlist.expand("gpu[0065-0084]"), failing("infiniband", "port mlx5_2/1 is down"))
    eventually(lambda: controller.cluster()["counts"]["not_ready"] == 20)
    page.evaluate("stopped += 4000")

    expect(page.locator("h1")).to_have_text("20 of 128 nodes are not ready")
    page.evaluate("Date.now = () => stopped + performance.now(); undefined")
    expect(page).to_have_title("(20) prod · Nodeward")
    expect(page.get_by_label("What keeps it from being ready")).to_contain_text("Pool h100 has 20 of 96 nodes")
    problem = tab.panel("Problems").get_by_role("listitem")
    expect(problem).to_have_count(1)
    expect(problem).to_contain_text("infiniband: port mlx5_2/1 is down")
    expect(problem).to_contain_text("20 nodes · rack r03")
    expect(problem.locator("code")).to_contain_text("nodeward drain 'gpu[0065-0084]'")
    expect(tab.panel("Pools").get_by_role("img", name="76 running, 20 not ready")).to_be_visible()
    expect(tab.panel("Activity")).to_contain_text("port mlx5_2/1 is down")
    problem.get_by_role("link").click()
    expect(tab.panel("Results").get_by_role("heading")).to_have_text("20 nodes")


def test_the_map_works_by_keyboard_and_mouse_in_both_themes_and_marks_each_status(visit, controller, voices):
    voices.report(["gpu0010"], failing("gpu", "too hot"))
    controller.do("cordon", "gpu0050")
    tab = visit(color_scheme="dark")
    page, card = tab.page, tab.page.locator(".map-card")
    expect(page.get_by_label("Legend").get_by_role("listitem")).to_have_text(["running", "not ready", "cordoned"])
    page.locator(".map").focus()

    def press(key, node):
        page.keyboard.press(key)
        expect(card).to_contain_text(node)
        return tab.colours_under_cursor()

    def mark(pixels):
        """Where the cell is white, which is all that is left of it without colour."""
        return frozenset(at for at, pixel in enumerate(pixels) if min(pixel) > 235)

    healthy = press("Home", "gpu0097")
    failed, cordoned = press("n", "gpu0010"), press("n", "gpu0050")
    assert mark(failed)
    assert mark(cordoned)
    assert len({mark(healthy), mark(failed), mark(cordoned)}) == 3
    assert len(mark(failed) ^ mark(cordoned)) > len(mark(failed)) / 2
    expect(card).to_contain_text("cordoned · held")
    for key, node in (("p", "gpu0010"), ("ArrowDown", "gpu0018"), ("ArrowRight", "gpu0019"), ("End", "gpu0096")):
        press(key, node)

    tab.button("Use the light theme").click()
    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "light")
    page.locator(".map").focus()
    assert sum(map(sum, press("Home", "gpu0097"))) > sum(map(sum, healthy))
    press("n", "gpu0010")
    cell = page.locator(".map-cursor").bounding_box()
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("gpu0010")
    page.go_back()
    tab.settle()
    page.mouse.click(cell["x"] + cell["width"] * 1.6, cell["y"] + cell["height"] / 2)
    expect(page.locator("h1")).to_have_text("gpu0011")


def test_the_activity_page_shows_the_kinds_that_it_filters_by_and_the_overview_spares_the_room(visit):
    tab = visit()
    expect(tab.panel("Activity").get_by_role("listitem").first).to_be_visible()
    expect(tab.panel("Activity").locator(".kind").first).to_be_hidden()
    tab.page.get_by_role("navigation").get_by_role("link", name="Activity").click()
    retype(tab.page.get_by_label("Kind"), "cluster.status")
    expect(tab.panel("Events").get_by_text("cluster.status", exact=True).first).to_be_visible()


@pytest.mark.slow
def test_one_broken_node_in_ten_thousand_is_found(browser, broker, tmp_path):
    with (
        DashboardFleet(tmp_path, broker, 10_000) as controller,
        Voices(broker) as voices,
        contextlib.closing(Tab(browser, controller.url)) as tab,
    ):
        controller.wait_until_ready()
        voices.report(["gpu7321"], failing("gpu", "too hot"))
        tab.go("token=vera-token")
        page = tab.page
        expect(page.locator("h1")).to_have_text("1 of 10,000 nodes is not ready")
        page.get_by_role("application", name="Map of 10,000 nodes").press("End")
        expect(page.locator(".map-card")).to_contain_text("gpu7500")
        assert max(pixel[3] for pixel in tab.colours_under_cursor()) == 255
        assert page.locator("*").count() < 1000

        page.get_by_role("link", name="Not ready").click()
        expect(tab.panel("Results").get_by_role("row").last).to_contain_text("gpu: too hot")
        page.locator(".map").press("n")
        expect(page.locator(".map-card")).to_contain_text("gpu7321")
        red, green, _, _ = tab.colours_under_cursor()[2]
        assert red > green
