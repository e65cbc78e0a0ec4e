"""`--rack`, `drift` and plans as a person runs them, against the demo, whose racks have four nodes."""

import contextlib
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.rigs.browser import Tab, chromium
from tests.rigs.shell import demo_shell
from tests.rigs.waiting import eventually


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    with demo_shell(tmp_path_factory.mktemp("home")) as shell:
        yield shell


def test_a_rack_selects_like_a_pool_and_a_misspelt_one_selects_nothing(shell):
    assert shell.run("nodes", "--rack", "h100-2", "--hostlist").stdout == "gpu[05-08]\n"
    assert shell.json("cordon", "gpu[04-06]", "--rack", "h100-2", "--hold", "pdu")["nodes"] == ["gpu05", "gpu06"]
    assert shell.json("check", "mute", "host", "--rack", "cpu-1", "--for", "1h")["mutes"][0]["nodes"] == "cpu[01-04]"
    assert shell.json("check", "unmute", "host", "--rack", "cpu-1")["mutes"] == []
    assert "did you mean h100-" in shell.run("drain", "--rack", "h100-", exits=2).stderr
    assert "no rack" in shell.run("check", "mute", "host", "--rack", "", "--for", "1h", exits=2).stderr
    assert "no node matches" in shell.run("drain", "--rack", "cpu-1", "--pool", "h100", exits=2).stderr
    shell.run("uncordon", "--rack", "h100-2", "--hold", "pdu")


def test_a_roll_that_is_partly_done_is_one_line_of_drift(shell):
    (odd,) = eventually(lambda: shell.json("drift")["items"])
    assert (odd["node"], odd["key"], odd["usual"]) == ("gpu11", "gpu.vbios", "96.00.99.00.01")

    shell.run("roll", "--rack", "h100-1", "--action", "site-upgrade", "--max-unavailable", "4", "--no-validate")
    _, vbios, driver = shell.run("drift").stdout.splitlines()
    assert vbios.startswith("gpu11 ")
    assert driver.startswith("gpu[01-04] ")
    assert driver.endswith("gpu.driver is 580.65 (12 have 570.86)")
    assert {each["usual"] for each in shell.json("drift", "--rack", "h100-1")["items"]} == {"570.86"}
    assert shell.run("drift", "gpu01", "--csv").stdout.splitlines()[1].startswith("gpu01,gpu.driver,580.65,570.86,4,12")
    assert "no node differs" in shell.run("drift", "--pool", "cpu").stderr


def test_the_dashboard_shows_drift_and_plans_a_drain_in_the_browsers_zone(shell):
    day, token = datetime.now(UTC).date() + timedelta(days=2), shell.json("token", "create", "ui", "--role", "operator")
    with (
        chromium() as browser,
        contextlib.closing(Tab(browser, shell.env["NODEWARD_URL"], timezone_id="Asia/Tokyo")) as tab,
    ):
        tab.go(f"token={token['secret']}&page=node&node=gpu11")
        expect(tab.panel("Drift")).to_contain_text("96.00.74.00.01")
        tab.button("Plan drain").click()
        expect(tab.button("Plan drain")).to_be_disabled()
        tab.page.get_by_label("Empty by").press_sequentially(f"{day:%m%d%Y}0300P")
        expect(tab.page.get_by_role("dialog")).to_contain_text(f"the cordon comes at {day} 05:59:15 UTC")
        tab.button("Plan drain").click()
        expect(tab.panel("Planned maintenance")).to_contain_text("15:00")
        tab.go("")
        expect(tab.panel("Planned maintenance")).to_contain_text("Drain of gpu11")
        expect(tab.panel("Drift")).to_contain_text("gpu11")
    assert f"{day} 01:00 EST" in shell.export(TZ="EST5").run("explain", "gpu11").stdout
    assert "short names are ambiguous" in shell.run("drain", "gpu11", "--at", "06:00 CST", exits=2).stderr


def test_the_report_of_a_rack_has_its_faults_and_no_figure_that_is_kept_by_pool(shell):
    shell.run("demo", "fault", "gpu16", "xid", "--port", shell.env["DEMO_PORT"])
    eventually(lambda: shell.json("report", "--rack", "h100-4")["total"]["faults"] == 1)
    (pool,) = shell.json("report", "--rack", "h100-3")["pools"]
    assert (pool["pool"], pool["faults"], pool["node_days"], pool["availability"]) == ("h100", 0, None, None)
    assert "rack h100-4" in shell.run("report", "--rack", "h100-4").stdout
