"""Signing in and out."""

from playwright.sync_api import expect

from tests.rigs.browser import retype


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
