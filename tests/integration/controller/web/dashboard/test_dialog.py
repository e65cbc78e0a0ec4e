"""An order's dialog: by keyboard, on a phone, and when the order is slow or fails."""

from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.rigs.browser import PHONE, retype
from tests.rigs.dialogs import open_order, shows, type_name
from tests.rigs.waiting import eventually

LAB = {"name": "lab", "provider": "simulated", "pools": [{"name": "small", "instance_type": "cpu", "count": 2}]}


@pytest.fixture
def lab(controller):
    """A cluster whose pool `small` has two machines."""
    controller.wait_for(controller.post("apply", document=LAB))
    controller.wait_until_ready("lab")


def test_an_order_says_that_it_is_on_its_way_and_its_failure_shows_even_after_escape(visit, controller):
    tab = visit()
    page, tab.excused, held_back = tab.page, ["502"], []
    dialog = page.get_by_role("dialog")
    open_order(tab, "prod", "gpu0004", "Cordon")
    page.keyboard.type("new fans")
    shows(tab, "new fans")
    page.route("**/cordon", lambda route: held_back.append(route), times=1)
    page.keyboard.press("Enter")
    expect(dialog.get_by_role("status")).to_contain_text("Closing this does not call it off")
    expect(dialog.get_by_role("button")).to_have_text(["Close", "Sending…"])
    expect(page.get_by_label("Reason")).to_be_disabled()
    page.keyboard.press("Escape")
    tab.go("cluster=prod&page=nodes")
    expect(page.locator("dialog")).to_have_count(0)

    held_back[0].fulfill(status=502, body="Bad Gateway")
    expect(dialog.get_by_role("alert")).to_contain_text("does not answer. The order may have arrived")
    expect(dialog.get_by_role("alert")).to_be_focused()
    tab.tab_to(tab.button("Cordon"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("log").get_by_label("succeeded")).to_be_visible()
    assert [hold["reason"] for hold in controller.node("gpu0004")["holds"]] == ["new fans"]


def test_a_drain_is_planned_and_cancelled_by_keyboard_alone(visit, controller):
    tab = visit("cluster=prod&page=node&node=gpu0005", locale="en-US", timezone_id="Asia/Tokyo")
    keyboard, day = tab.page.keyboard, datetime.now(UTC) + timedelta(days=3)
    tab.tab_to(tab.button("Plan drain"))
    keyboard.press("Enter")
    expect(tab.button("Plan drain")).to_be_disabled()
    keyboard.type(f"{day:%m%d%Y}1030A")
    tab.tab_to(tab.page.get_by_label("Reason"))
    keyboard.type("firmware")
    shows(tab, "gpu0005")
    keyboard.press("Enter")
    expect(tab.page.get_by_role("log")).to_contain_text("Planned drain gpu0005")
    expect(tab.button("Plan drain")).to_be_focused()
    assert f"{day:%Y-%m-%d}T01:30:00" in str(controller.node("gpu0005")["maintenance"])

    tab.tab_to(tab.button("Cancel Planned drain gpu0005"))
    keyboard.press("Enter")
    tab.tab_to(tab.button("Cancel the operation"))
    keyboard.press("Enter")
    eventually(lambda: not controller.node("gpu0005")["maintenance"])


def test_an_uncordon_that_leaves_the_node_closed_has_no_tick_and_its_toast_hides_nothing(visit, controller):
    for node, hold in (("gpu0006", "manual"), ("gpu0006", "rma"), ("gpu0007", "manual")):
        controller.do("cordon", node, hold=hold)
    tab = visit("cluster=prod&page=nodes&q=gpu[0006-0007]")
    page, toast = tab.page, tab.page.get_by_role("log")
    tab.button("Uncordon").click()
    shows(tab, "the hold rma by alice would stay")
    tab.button("Uncordon").click()
    expect(toast).to_contain_text("gpu0006 is still held by hold rma")
    expect(toast.get_by_role("img")).to_have_accessible_name("still held")

    page.get_by_role("navigation").get_by_role("link", name="Operations").click()
    expect(tab.panel("Ended").get_by_role("img").first).to_have_accessible_name("still held")
    for size in ({"width": 1440, "height": 400}, PHONE["viewport"]):
        page.set_viewport_size(size)
        expect(toast).to_be_in_viewport(ratio=1)
        page.evaluate("scrollTo(0, document.body.scrollHeight)")
        last = tab.panel("Ended").bounding_box()
        assert last["y"] + last["height"] <= toast.bounding_box()["y"]


def test_a_scale_that_destroys_needs_the_pools_name_and_one_beyond_the_spares_is_refused(visit, controller, lab):
    tab = visit("cluster=lab")
    page, tab.excused = tab.page, ["409"]
    size, name = page.get_by_role("spinbutton"), page.get_by_label("Type small to confirm")
    tab.tab_to(tab.button("Scale small"))
    page.keyboard.press("Enter")
    retype(size, "100")
    shows(tab, "needs 98 more of cpu, and there are 97 spare")
    expect(tab.button("Scale")).to_be_disabled()
    retype(size, "99")
    shows(tab, "from 2 to 99")
    expect(name).to_have_count(0)

    retype(size, "1")
    shows(tab, "destroys 1 machine")
    type_name(tab, "small")
    expect(tab.button("Scale")).to_be_enabled()
    retype(size, "0")
    shows(tab, "destroys 2 machines")
    page.keyboard.press("Enter")
    expect(name).to_have_value("")
    expect(tab.button("Scale")).to_be_disabled()
    assert controller.get("clusters/lab/pools/small")["node_count"] == 2

    tab.tab_to(name)
    page.keyboard.type("small\n")
    expect(page.get_by_role("log")).to_contain_text("Scale small from 2 to 0 nodes")
    eventually(lambda: not controller.get("operations?finished=false")["items"])
    assert controller.get("clusters/lab/nodes")["items"] == []


def test_every_dialog_fits_a_phone_and_keeps_its_buttons_in_view_on_a_short_screen(visit, controller, lab):
    controller.post("clusters/lab/nodes/cpu01/cordon", user="alice")
    tab = visit("cluster=lab&page=node&node=cpu01", **PHONE | {"viewport": {"width": 390, "height": 420}})
    dialog = tab.page.get_by_role("dialog")
    for button in ("Cordon", "Drain", "Plan drain", "Uncordon", "Release manual", "Repair", "Replace", "Scale small"):
        if button == "Scale small":
            tab.go("cluster=lab")
        tab.button(button).tap()
        expect(dialog).to_be_in_viewport(ratio=0.99)
        if button != "Plan drain":  # which has no dry run until it has a time
            shows(tab)
        assert dialog.evaluate("(it) => it.scrollWidth - it.clientWidth") == 0, button
        squeezed = "(all) => all.filter((it) => it.scrollHeight > it.clientHeight + 1).map((it) => it.textContent)"
        assert dialog.locator("label").evaluate_all(squeezed) == []
        for each in dialog.locator("footer button").all():
            expect(each).to_be_in_viewport(ratio=0.99)
        tab.button("Back").tap()
        expect(dialog).to_have_count(0)


def test_a_command_in_a_note_is_shown_as_it_was_typed_where_there_are_several_clusters(visit, controller, lab):
    controller.post("clusters/lab/nodes/cpu01/notes", text="I ran `nodeward repair cpu01` twice")
    page = visit("cluster=lab&page=activity").page
    expect(page.get_by_role("combobox", name="Cluster")).to_be_visible()
    expect(page.get_by_role("listitem").filter(has_text="I ran").locator("code")).to_have_text("nodeward repair cpu01")
