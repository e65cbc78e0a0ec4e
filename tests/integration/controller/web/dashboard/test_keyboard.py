"""By keyboard alone, and without losing one's place."""

from playwright.sync_api import expect

from tests.rigs.dashboard_fleet import failing


def test_a_problem_is_reached_and_its_node_cordoned(visit, controller, voices):
    voices.report(["gpu0033"], failing("gpu", "too hot"))
    tab = visit()
    keys = tab.page.keyboard
    problem = tab.panel("Problems").get_by_role("link", name="gpu0033")
    expect(problem).to_be_visible()
    tab.tab_to(tab.button("Skip to the content"), most=1)
    keys.press("Enter")
    tab.tab_to(problem, most=1)
    keys.press("Enter")
    tab.tab_to(tab.button("Cordon"), most=2)
    keys.press("Enter")
    expect(tab.page.get_by_label("Reason")).to_be_focused()
    keys.type("fans")
    expect(tab.panel("Dry run")).to_contain_text("fans")
    expect(tab.button("Cordon")).to_be_enabled()
    keys.press("Enter")
    expect(tab.panel("Holds")).to_contain_text("fans")
    expect(tab.button("Cordon")).to_be_focused()


def test_what_is_typed_straight_after_a_slash_is_searched_for_from_every_page(visit):
    tab = visit()
    for place in ("node&node=gpu0001", "activity", "incidents", "operations", "report"):
        tab.go(f"cluster=prod&page={place}")
        expect(tab.page.get_by_role("searchbox", name="Search")).to_have_count(0)
        tab.settle()
        tab.page.keyboard.type("/gpu012")
        expect(tab.page.get_by_role("searchbox")).to_have_value("gpu012")
        expect(tab.panel("Results").get_by_role("heading")).to_have_text("9 nodes")


def test_the_focus_outlasts_a_row_that_moves_or_goes_and_the_last_page(visit, voices):
    tab = visit("cluster=prod&page=nodes")
    results, keys = tab.panel("Results"), tab.page.keyboard
    link = results.get_by_role("link", name="gpu0005")
    tab.tab_to(link)
    voices.report(["gpu0005"], failing("gpu", "too hot"))
    expect(results.get_by_role("link").first).to_have_text("gpu0005")
    expect(link).to_be_focused()

    tab.button("Next").press("Enter")
    for _ in range(2):
        keys.press("Enter")
    expect(results).to_contain_text("101 to 128")
    expect(tab.button("Next")).to_be_focused()
    expect(tab.button("Next")).to_be_disabled()

    tab.go("cluster=prod&page=nodes&status=not_ready")
    tab.tab_to(link)
    voices.report(["gpu0005"])
    expect(results).to_contain_text("No node matches")
    expect(results).to_be_focused()


def test_going_back_restores_the_filter_the_scrolling_and_the_focus(visit):
    tab = visit("cluster=prod&page=nodes&pool=h100")
    page, link = tab.page, tab.panel("Results").get_by_role("link", name="gpu0045")
    expect(tab.panel("Results").get_by_role("row").last).to_contain_text("pass")
    link.focus()
    scrolled = page.evaluate("scrollY")
    assert scrolled > 500
    for go_back in (page.go_back, lambda: page.locator(".back").press("Enter")):
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("gpu0045")
        assert page.evaluate("scrollY") == 0
        go_back()
        expect(link).to_be_focused()
        assert (tab.place()["pool"], page.evaluate("scrollY")) == ("h100", scrolled)


def test_another_cluster_opens_on_the_same_page_and_the_switcher_keeps_the_focus(visit, controller):
    pool = {"name": "small", "instance_type": "cpu", "count": 0}
    controller.wait_for(controller.post("apply", document={"name": "lab", "provider": "simulated", "pools": [pool]}))
    tab = visit("cluster=prod&page=nodes&status=running&rack=r01")
    switcher = tab.page.get_by_label("Cluster", exact=True)
    tab.tab_to(switcher)
    tab.page.keyboard.press("ArrowUp")
    expect(tab.page).to_have_title("lab · Nodeward")
    assert tab.place() == {"cluster": "lab", "page": "nodes", "status": "running"}
    expect(switcher).to_be_focused()
    tab.page.keyboard.press("ArrowDown")
    expect(tab.page).to_have_title("prod · Nodeward")
