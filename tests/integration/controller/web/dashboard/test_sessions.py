"""Signing in and out, one browser's tabs, and tokens that stop working in them."""

import pytest
from playwright.sync_api import expect

from tests.rigs.browser import PHONE, retype


def another_tab(tab, fragment="cluster=prod"):
    page = tab.page.context.new_page()
    page.goto(f"{tab.url}/#{fragment}")
    return page


def saved(page):
    return page.evaluate("localStorage.getItem('nodeward.token')")


def sign_in_and_stay(page, token):
    expect(page.get_by_label("Token")).to_be_focused()
    page.keyboard.type(token)
    for key in ("Tab", "Space", "Enter"):
        page.keyboard.press(key)


@pytest.fixture
def secret(controller):
    """The token of an operator named `guest`, which the test is to revoke."""
    return controller.post("tokens", name="guest", role="operator")["secret"]


def test_signing_in_and_out_leaves_no_token_in_the_url_or_a_cookie(visit, controller):
    tab = visit("cluster=prod&page=nodes&pool=b200", user=None)
    page, tab.excused = tab.page, ["401"]
    for token, complaint in (("wrong", "does not know that token"), ("“pasted”", "not a token")):
        retype(page.get_by_label("Token"), token)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(complaint)
    retype(page.get_by_label("Token"), " vera-token ")
    page.keyboard.press("Enter")
    expect(tab.panel("Results").get_by_role("heading")).to_have_text("32 nodes")
    tab.button("Sign out").click()
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0

    secret = controller.post("tokens", name="visitor", role="viewer")["secret"]
    tab.go(f"token={secret}")
    expect(page.get_by_role("banner")).to_contain_text("visitor · viewer")
    assert (tab.place(), page.context.cookies()) == ({"cluster": "prod"}, [])
    controller.post("tokens/visitor/revoke")
    expect(page.get_by_role("alert")).to_contain_text("revoked")


def test_a_wrong_token_keeps_the_focus_and_the_tick_and_a_phone_shows_who_signed_in(visit):
    tab = visit(user=None, **PHONE)
    page, tab.excused = tab.page, ["401"]
    sign_in_and_stay(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("does not know that token")
    expect(page.get_by_label("Token")).to_be_focused()
    expect(page.get_by_label("Stay signed in")).to_be_checked()
    assert saved(page) is None

    page.keyboard.type("vera-token\n")
    expect(page.get_by_role("banner").get_by_text("vera")).to_be_in_viewport(ratio=1)
    assert (saved(page), tab.overflow()) == ("vera-token", 0)
    tab.button("Sign out").tap()
    expect(page.get_by_label("Token")).to_be_focused()


def test_a_new_tab_shares_a_sign_in_by_link_without_saving_it_and_one_sign_out_ends_both(visit):
    tab = visit()
    tab.settle()
    second = another_tab(tab, "cluster=prod&page=node&node=gpu0002")
    expect(second.locator("h1")).to_have_text("gpu0002")
    assert saved(second) is None

    second.get_by_role("button", name="Sign out").click()
    expect(tab.page.get_by_label("Token")).to_be_visible()
    for page in (second, tab.page):
        page.reload()
        expect(page.get_by_label("Token")).to_be_visible()
        assert page.evaluate("sessionStorage.length") == 0


def test_a_revoked_token_displaces_no_other_sign_in(visit, controller, secret):
    tab = visit(user=None)
    sign_in_and_stay(tab.page, "alice-token")
    expect(tab.page.get_by_role("banner")).to_contain_text("alice")
    guest = another_tab(tab, f"token={secret}")
    expect(guest.get_by_role("banner")).to_contain_text("guest")
    controller.post("tokens/guest/revoke")
    expect(guest.get_by_role("alert")).to_contain_text("revoked")

    late = another_tab(tab, f"token={secret}")
    expect(late.get_by_role("log")).to_contain_text("The link did not sign you in")
    for page in (late, tab.page):
        expect(page.get_by_role("banner")).to_contain_text("alice")
    assert saved(tab.page) == "alice-token"


def test_revoking_a_token_takes_its_dialog_and_its_toasts_along(visit, controller, secret):
    controller.do("cordon", "gpu0003", hold="rma")
    controller.post("clusters/prod/nodes/gpu0003/cordon", user="alice")
    tab = visit(f"cluster=prod&page=node&node=gpu0003&token={secret}", user=None)
    page, tab.excused = tab.page, ["401"]
    tab.button("Release rma").click()
    tab.button("Release").click()
    expect(page.get_by_role("log")).to_contain_text("stays closed")  # so its toast would stay
    tab.button("Drain").click()
    expect(tab.button("Drain")).to_be_enabled()

    controller.post("tokens/guest/revoke")
    expect(page.locator("dialog")).to_have_count(0)
    sign_in_and_stay(page, "bob-token")
    expect(page.get_by_role("banner")).to_contain_text("bob")
    assert page.locator(".toast").count() == 0


def test_a_link_that_is_opened_while_the_controller_is_away_still_signs_in(visit):
    tab = visit(user=None)
    page, tab.excused = tab.page, ["net::ERR_FAILED"]
    page.route("**/api/**", lambda route: route.abort())
    tab.go("token=vera-token")
    expect(page.locator(".link-state")).to_have_text("Offline")
    page.unroute("**/api/**")
    expect(page.get_by_role("banner")).to_contain_text("vera")
