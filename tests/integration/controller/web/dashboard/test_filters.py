"""Finding nodes and events, key by key."""

import re

from playwright.sync_api import expect

from tests.rigs.browser import retype
from tests.rigs.dashboard_fleet import failing

HALF_TYPED = ["400", "404"]


def test_the_feed_is_narrowed_by_nodes_kind_and_actor_and_says_why_it_is_empty(visit, controller):
    controller.do("cordon", "gpu0011")
    controller.do("cordon", "gpu0012", user="bob")
    tab = visit()
    page, events, tab.excused = tab.page, tab.panel("Events"), HALF_TYPED
    expect(tab.panel("Activity").get_by_role("listitem").first).to_be_visible()
    expect(tab.panel("Activity").locator(".kind").first).to_be_hidden()  # the overview spares the room
    page.get_by_role("navigation").get_by_role("link", name="Activity").click()
    nodes, kind, actor = (page.get_by_label(name, exact=True) for name in ("Nodes", "Kind", "Actor"))

    retype(kind, "hold.placed")
    retype(nodes, "GPU0011")
    expect(nodes).to_have_value("GPU0011")
    expect(events.locator(".actor")).to_have_text(["alice"])
    expect(events.locator(".kind")).to_have_text(["hold.placed"])
    retype(nodes, "'gpu[0011-0012]'")
    expect(events.locator(".actor")).to_have_text(["bob", "alice"])
    retype(actor, "bob")
    expect(events.locator(".actor")).to_have_text(["bob"])
    retype(actor, "vera")
    expect(events).to_contain_text("No event matches.")
    retype(kind, "drain")
    expect(events.get_by_role("status")).to_contain_text("operation.succeeded")

    page.get_by_role("link", name="Clear").click()
    expect(events.get_by_role("listitem").first).to_be_visible()
    assert tab.place() == {"cluster": "prod", "page": "activity"}


def test_a_search_finds_a_quoted_hostlist_a_rack_a_pool_or_a_cause_and_says_which(visit, controller, voices):
    voices.report(["gpu0021", "gpu0022"], failing("infiniband", "no link to gpu0030"))
    tab = visit("cluster=prod&page=nodes")
    for text, found in {
        "'gpu[0001-0003]'": "3 nodeswith name gpu[0001-0003]",
        "R02": "32 nodeswith rack R02",
        "h100": "96 nodeswith pool h100",
        "no link": "2 nodeswith a problem with “no link”",
        "gpu0030": "1 nodewith name gpu0030",
        "nonsense": "0 nodes",
    }.items():
        retype(tab.page.get_by_role("searchbox"), text)
        expect(tab.panel("Results").locator("header")).to_have_text(re.compile(f"^{re.escape(found)}"))


def test_a_link_whose_cursor_was_cut_off_leads_back_to_the_list(visit):
    tab = visit()
    tab.excused = ["400"]
    for name in ("activity", "incidents", "operations"):
        tab.go(f"cluster=prod&page={name}&cursor=M")
        expect(tab.page.locator("h1")).to_have_text(name.title())
        expect(tab.page.get_by_role("alert")).to_contain_text("cut short")
        tab.page.get_by_role("link", name="Newest").click()
        expect(tab.page.get_by_role("alert")).to_have_count(0)
