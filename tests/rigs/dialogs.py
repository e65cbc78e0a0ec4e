"""Giving the dashboard's orders as people do."""

from playwright.sync_api import expect

from tests.rigs.browser import Tab


def open_order(tab: Tab, cluster: str, node: str, button: str) -> None:
    tab.go(f"cluster={cluster}&page=node&node={node}")
    expect(tab.page.locator("h1")).to_have_text(node)
    tab.button(button).click()


def shows(tab: Tab, *texts: str) -> None:
    """Wait for a dry run with all of these."""
    expect(tab.panel("Dry run")).to_have_attribute("aria-busy", "false")
    for text in texts:
        expect(tab.panel("Dry run")).to_contain_text(text)


def is_asked_again(tab: Tab, *texts: str) -> None:
    alert = tab.page.get_by_role("dialog").get_by_role("alert")
    expect(alert).to_contain_text("Nothing was done, as things changed after the dry run")
    shows(tab, *texts)


def type_name(tab: Tab, name: str) -> None:
    tab.page.get_by_label(f"Type {name} to confirm").press_sequentially(name)
