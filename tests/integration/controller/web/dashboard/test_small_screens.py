"""On a phone, and in half of a laptop's screen."""

from playwright.sync_api import expect

from tests.rigs.browser import PHONE, retype
from tests.rigs.dashboard_fleet import failing


def test_the_filters_can_be_read_and_the_map_is_one_tap_away(visit, voices):
    voices.report(["gpu0070"], failing("gpu", "too hot"))
    tab = visit("cluster=prod&page=nodes", **PHONE)
    page = tab.page
    retype(page.get_by_role("searchbox"), "h100")
    page.get_by_label("Status", exact=True).select_option("not_ready")
    expect(tab.panel("Results").locator("header")).to_contain_text("1 nodewith pool h100, status not ready")
    is_whole = "(it) => { const { width } = it.getBoundingClientRect(); it.style.width = 'max-content';"
    is_whole += "const needed = it.getBoundingClientRect().width; it.style.width = ''; return needed <= width }"
    assert all(select.evaluate(is_whole) for select in page.get_by_role("search").locator("select").all())

    tab.button("map").tap()
    expect(tab.panel("Fleet")).to_be_in_viewport()
    canvas = page.locator(".map canvas")
    page.set_viewport_size({"width": 390, "height": round(canvas.bounding_box()["y"]) + 70})
    canvas.tap(position={"x": 4, "y": 48})
    expect(page.locator(".map-card")).to_contain_text("gpu0097")
    expect(page.locator(".map-card")).to_be_in_viewport(ratio=1)
    assert tab.overflow() == 0


def test_every_page_can_be_reached_and_the_feed_says_who_acted(visit, controller):
    controller.do("cordon", "gpu0002", user="bob")
    tab = visit("cluster=prod&page=activity&kind=hold.placed", **PHONE)
    expect(tab.panel("Events").get_by_text("bob", exact=True)).to_be_in_viewport()
    for link in tab.page.get_by_role("navigation").get_by_role("link").all():
        expect(link).to_be_in_viewport(ratio=0.99)


def test_no_width_cuts_off_why_a_node_is_as_it_is(visit, controller, voices):
    voices.report(["gpu0009"], failing("infiniband", "port mlx5_2/1 is down, and has been since the last boot"))
    controller.do("cordon", "gpu0009", hold="cable-swap", reason="ticket 4711")
    tab = visit("cluster=prod&page=nodes")
    expect(tab.panel("Results").get_by_role("row").nth(1)).to_contain_text("cable-swap")
    for width in (390, 730, 830, 970, 1100, 1230, 1440):
        tab.page.set_viewport_size({"width": width, "height": 800})
        hidden = tab.panel("Results").locator(".table").evaluate("(it) => it.scrollWidth - it.clientWidth")
        assert (hidden, tab.overflow()) == (0, 0), width
