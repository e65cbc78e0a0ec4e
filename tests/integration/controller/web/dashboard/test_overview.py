"""The overview, its map and its chart, and the report."""

import contextlib

import pytest
from playwright.sync_api import expect

from nodeward.commands.report import percent
from nodeward_common import hostlist
from nodeward_common.durations import format_duration
from tests.rigs.browser import PHONE, Tab
from tests.rigs.dashboard_fleet import DashboardFleet, Voices, failing
from tests.rigs.provider_controller import Lab
from tests.rigs.providers import Provider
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
    expect(problem.locator("code")).to_have_text("nodeward drain 'gpu[0065-0084]' --reason infiniband")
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


def test_the_map_takes_the_colours_of_a_theme_that_comes_with_a_new_size(visit):
    tab = visit(color_scheme="dark")

    def colours():
        tab.page.locator(".map").press("Home")
        return tab.colours_under_cursor()

    colours()
    # The new size is painted before the page hears of the new theme.
    tab.page.evaluate("Object.defineProperty(MediaQueryList.prototype, 'matches', {get: () => false}); undefined")
    tab.page.set_viewport_size({"width": 1200, "height": 900})
    expect(tab.page.locator("html")).to_have_css("color-scheme", "light")
    repainted = colours()
    tab.page.reload()
    tab.button("Use the light theme").click()
    assert colours()[len(repainted) // 2] == repainted[len(repainted) // 2]


def test_a_young_clusters_chart_lies_between_its_birth_and_now(visit):
    tab = visit(timezone_id="UTC", locale="en-GB")
    point = {"time": "2030-01-01T12:00:00Z", "seconds": 20, "counts": {"running": 1}}
    tab.page.route("**/availability?*", lambda route: route.fulfill(json={"step_seconds": 300, "points": [point]}))
    tab.page.clock.set_fixed_time("2030-01-01T12:02:30Z")
    tab.page.reload()
    expect(tab.page.locator(".chart-x span")).to_have_text(["12:02"])


def test_an_empty_page_advises_a_command_with_nothing_to_fill_in(visit):
    tab = visit("cluster=prod&page=tests")
    expect(tab.panel("No results").locator("code")).to_have_text("nodeward test run --help")
    tab.page.route("**/api/v1/clusters", lambda route: route.fulfill(json={"items": [], "next": None}))
    tab.page.goto("about:blank")
    tab.go("")
    expect(tab.page.locator("main code")).to_have_text("nodeward apply --help")


def test_figures_are_rounded_as_the_cli_rounds_them(visit):
    figures = [0, 0.005, 0.125, 0.15, 0.25, 0.375, 1.005, 1.5, 2.5, 2.675, 59.5, 60.5, 99.95, 1234.565, 3599.5, 90061]
    answers = visit(user=None).page.evaluate(
        """async (figures) => {
            const { duration, fixed, percent } = await import('./static/core/format.js');
            const time = (it) => duration(it + 1).replace(' ', '');
            return figures.map((it) => [fixed(it, 1), fixed(it, 2), time(it), percent(1 / (1 + it / 1000), fixed)]);
        }""",
        figures,
    )
    assert answers == [
        [f"{it:,.1f}", f"{it:,.2f}", format_duration(it + 1), percent(1 / (1 + it / 1000))] for it in figures
    ]
    assert [row[-1] for row in answers[:2]] == ["100.00%", "99.99%"]


def test_a_slow_build_and_a_failed_one_are_told_and_leave_no_empty_table(browser, broker, tmp_path):
    def build(name):
        pool = {"name": "gpu", "instance_type": "h100", "count": 1}
        lab.post("apply", document={"name": name, "provider": "lab", "pools": [pool]})
        tab.go(f"cluster={name}&token=vera-token")

    with (
        Provider(tmp_path) as provider,
        Lab(tmp_path, broker, provider) as lab,
        contextlib.closing(Tab(browser, lab.url, **PHONE)) as tab,
    ):
        tab.excused = ["404"]  # a cluster is asked for before the page has it in its list
        provider.fail("create", message="no capacity")
        build("doomed")
        expect(tab.page.locator("h1")).to_have_text("The cluster could not be built")
        expect(tab.panel("Summary")).to_contain_text("no capacity")
        tab.go("cluster=doomed&page=report")
        expect(tab.panel("Whole cluster")).to_be_visible()
        expect(tab.page.locator("tbody:empty")).to_have_count(0)

        provider.release()
        provider.hang("create")
        build("slow")
        expect(tab.page.locator("h1")).to_have_text("The cluster is being built")
        expect(tab.panel("Under way")).to_contain_text("slow")
        assert tab.overflow() == 0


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
