"""Text from nodes and people stays text, and never passes for a command."""

from playwright.sync_api import expect

from nodeward_common.protocol.health import Finding, Status
from tests.rigs.browser import PHONE, retype
from tests.rigs.dashboard_fleet import failing

MARKUP = '<img src=x onerror="alert(1)"><script>alert(2)</script><a href="javascript:alert(3)">x</a>'
HOSTILE = f"{MARKUP} `nodeward status; reboot` {'W' * 150}"
PAGES = ("overview", "nodes", "tests", "operations", "activity", "report")
COMMAND_OF = """async (text) => {
  const { advice } = await import("./static/parts/commands.js");
  const { render } = await import("./static/core/dom.js");
  const holder = document.createElement("div");
  render(holder, advice(text));
  return holder.querySelector("code")?.textContent ?? null;
}"""


def test_hostile_text_stays_text_and_no_page_scrolls_sideways_on_a_phone(visit, controller, voices):
    finding = Finding(kind=MARKUP, status=Status.FAIL, message=HOSTILE, gpu_serial=MARKUP)
    voices.report(["gpu0007"], failing("gpu", HOSTILE, findings=[finding]))
    controller.node_shows("gpu0007", status="not_ready")
    tab = visit("cluster=prod&page=node&node=gpu0007", **PHONE | {"viewport": {"width": 360, "height": 740}})
    page = tab.page

    def is_inert():
        tab.settle()
        assert page.locator("body :is(script, [onerror], [href^=javascript]), main img").count() == 0
        assert page.locator("code", has_text="reboot").count() == 0
        assert tab.overflow() == 0

    tab.button("Cordon").tap()
    retype(page.get_by_label("Reason"), HOSTILE)
    assert page.get_by_role("dialog").evaluate("(it) => it.scrollWidth - it.clientWidth") == 0
    tab.button("Cordon").tap()
    for name in ("Summary", "Checks", "Holds", "Timeline"):
        expect(tab.panel(name)).to_contain_text(MARKUP)
    expect(tab.panel("Holds")).to_contain_text(HOSTILE)
    is_inert()
    for name, panel in zip(PAGES, ("Problems", "Results", None, "Ended", "Events", None), strict=True):
        tab.go(f"cluster=prod&page={name}")
        expect(page.locator("[aria-current]")).to_have_text(name.title())
        if panel:
            expect(tab.panel(panel)).to_contain_text(MARKUP)
        is_inert()
    tab.go("cluster=prod")
    page.locator(".map canvas").tap(position={"x": 4, "y": 48})
    expect(page.locator(".map-card")).to_contain_text("gpu0097")
    is_inert()
    page.locator(".map-card").tap()
    expect(page.locator("h1")).to_have_text("gpu0097")
    tab.go(f"cluster={MARKUP}")
    expect(page.get_by_role("alert")).to_contain_text(MARKUP)
    is_inert()

    # Should a slip ever put text where markup goes, the browser refuses it.
    assert [text for text in tab.complaints if "404" not in text] == []  # that cluster has no feed
    tab.excused = ["404", "Trusted", "CSP: require-trusted-types-for"]
    assert page.evaluate("() => { try { document.body.innerHTML = 'x' } catch (error) { return error.name } }") == (
        "TypeError"
    )


def test_each_form_of_command_is_set_apart_and_nothing_that_a_shell_would_act_on(visit):
    page = visit().page
    for command in (
        "nodeward drain 'n[1-3]' --reason 'Xid 79' --cluster prod",
        "nodeward cordon n1 --reason test:burn",
        "nodeward uncordon n1 --hold manual@bob",
        "scontrol update nodename=n1 state=power_up",
    ):
        assert page.evaluate(COMMAND_OF, f"do this: {command}") == command
    for command in ("nodeward drain n1; reboot", "nodeward drain '$(reboot)'"):
        assert page.evaluate(COMMAND_OF, f"do this: {command}") is None
