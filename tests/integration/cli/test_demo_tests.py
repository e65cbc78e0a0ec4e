"""The demo's slow GPU and slow path are found, and show in the CLI and the dashboard."""

import contextlib

import pytest
from playwright.sync_api import expect

from nodeward_common.hostlist import expand
from tests.rigs.browser import Tab, chromium
from tests.rigs.processes import free_port
from tests.rigs.shell import Shell, dashboard_link

PATH = [expand("gpu[01-08,13-16]"), expand("gpu[09-12]")]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """A shell that reaches it, and its dashboard's address and token."""
    port = str(free_port())
    shell = Shell(tmp_path_factory.mktemp("home"), NODEWARD_URL=f"http://127.0.0.1:{port}")
    with shell.background("demo", "--port", port, "--json") as running:
        url, token = dashboard_link(running)
        shell.run("wait", "--ready", "--timeout", "100s")
        assert shell.json("test", "results")["verdict"] == "unknown"
        for test in ("gemm", "link"):
            shell.run("test", "run", test, "--pool", "h100", "--yes", exits=1)
        yield shell, url, token


def unwell(results):
    return {each["name"]: each["status"] for each in results["nodes"] if each["status"] != "ok"}


def test_the_cli_shows_the_slow_node_and_the_slow_path(demo):
    shell, _, _ = demo
    gemm, link, both = (shell.json("test", "results", *name) for name in (["gemm"], ["link"], []))
    assert (unwell(gemm), gemm["paths"]) == ({"gpu06": "slow"}, [])
    assert (unwell(link), [each["between"] for each in link["paths"]]) == ({}, [PATH])
    assert (unwell(both), len(both["nodes"]), len(both["paths"])) == ({"gpu06": "slow"}, 16, 1)
    rows = [line.split() for line in shell.run("test", "results", "link").stdout.splitlines()]
    assert PATH[0] + PATH[1] in rows


def test_results_are_chosen_by_node_with_or_without_a_tests_name(demo):
    shell, _, _ = demo
    assert shell.json("test", "results", "gemm", "--rack", "h100-1")["verdict"] == "ok"
    assert [each["name"] for each in shell.json("test", "results", "gpu06", "gpu07")["nodes"]] == ["gpu06", "gpu07"]
    assert "did you mean gemm?" in shell.run("test", "results", "gem", exits=2).stderr


def test_the_dashboard_draws_a_distribution_and_a_heat_map(demo):
    _, url, token = demo
    with chromium() as browser, contextlib.closing(Tab(browser, url)) as tab:
        slow_cells = tab.panel("Heat map").get_by_role("cell", name=": slow")
        slow_bars = tab.panel("Distribution").locator("li.warn")
        tab.go(f"token={token}&cluster=demo&page=tests")
        expect(tab.panel("Verdict")).to_contain_text("The path between gpu[01-08,13-16] and gpu[09-12] is bad")
        expect(tab.panel("Heat map").get_by_role("columnheader")).to_have_text(PATH[0] + PATH[1])
        expect(tab.panel("Heat map").get_by_role("cell", name="gpu08 to gpu09: slow")).to_have_count(2)
        for width in (375, 960, 1120):
            tab.page.set_viewport_size({"width": width, "height": 800})
            assert tab.overflow() == 0

        tab.page.get_by_role("combobox", name="Test").select_option("gemm")
        expect(slow_cells).to_have_count(1)
        assert slow_cells.get_attribute("title").startswith("gpu06, GPU 5: slow, 5")
        assert slow_bars.get_attribute("title").endswith(": 1 device of gpu06")
        expect(tab.panel("Nodes").locator("tbody tr").first).to_contain_text("gpu06")

        tab.go("cluster=demo&page=operations")
        tab.page.get_by_role("link", name="Its results").last.click()
        expect(tab.page.locator("h1")).to_have_text("Test gemm")
        expect(tab.panel("Verdict")).to_contain_text("gpu06 is slow")
