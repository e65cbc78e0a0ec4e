"""`--rack` and `drift` as a person runs them, against the demo, whose racks have four nodes."""

import pytest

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
