"""Against a stand-in for /sys/class/infiniband."""

import errno
import shutil
from pathlib import Path

import pytest

from nodeward_agent.checks.infiniband.check import Infiniband, InfinibandConfig
from nodeward_agent.state import StateDir
from tests.rigs.results import assert_result

UP = {"state": "4: ACTIVE", "phys_state": "5: LinkUp", "rate": "400 Gb/sec (4X NDR)"}
DOWN = {"state": "1: DOWN", "phys_state": "2: Polling", "rate": "10 Gb/sec (4X SDR)"}


class Fabric:
    def __init__(self, folder):
        self.folder = folder
        self.uptime = 1000.0

    def write(self, path, text):
        file = self.folder / "sys" / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{text}\n")

    def port(self, device, files, **counters):
        for name, text in (files | {f"counters/{name}": value for name, value in counters.items()}).items():
            self.write(f"{device}/ports/1/{name}", text)

    def start(self, boot_id="boot", **settings):
        config = InfinibandConfig(sysfs=self.folder / "sys", **settings)
        self.check = Infiniband(config, StateDir(self.folder), boot_id, lambda: self.uptime)

    async def look(self, after=10):
        self.uptime += after
        return await self.check.measure()


@pytest.fixture
def fabric(tmp_path):
    fabric = Fabric(tmp_path)
    fabric.port("mlx5_0", UP, link_downed=40, symbol_error=9000, port_rcv_errors="N/A (no PMA)")
    fabric.port("mlx5_1", UP)
    fabric.port("mlx5_2", DOWN)
    fabric.start()
    return fabric


async def test_a_spare_port_and_old_errors_are_no_fault(fabric):
    assert_result(await fabric.look(), "ok", "2")


async def test_a_port_seen_active_must_stay_so_until_a_reboot(fabric):
    await fabric.look()
    fabric.port("mlx5_1", DOWN)
    fabric.start()
    assert_result(await fabric.look(), "fail: port_down", "mlx5_1:1", "DOWN", "Polling")
    shutil.rmtree(fabric.folder / "sys/mlx5_1")
    assert_result(await fabric.look(), "fail: port_missing", "mlx5_1:1")
    fabric.start(ignore=["mlx5_1"])
    assert_result(await fabric.look(), "ok", "1")
    fabric.start("next boot")
    assert_result(await fabric.look(), "ok", "1")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"ports": ["mlx5_0", "mlx5_2:1"]}, ("fail: port_down", "mlx5_2:1", "DOWN", "Polling")),
        ({"ports": ["mlx5_9"]}, ("fail: port_missing", "mlx5_9:1")),
        ({"ports": ["mlx5_1"], "rate": 400}, ("ok", "1")),
        ({"ports": ["mlx5_1"], "rate": 800}, ("fail: port_rate", "mlx5_1:1", "400", "800")),
        ({"expected": 3}, ("fail: port_count", "2", "3")),
        ({"ignore": ["mlx5_0", "mlx5_1"]}, ("fail: port_count", "no port")),
    ],
)
async def test_what_is_configured_is_required(fabric, settings, expected):
    fabric.start(**settings)
    assert_result(await fabric.look(), *expected)


async def test_with_no_table_a_machine_with_no_device_is_skipped(tmp_path, monkeypatch):
    absent = InfinibandConfig(sysfs=tmp_path / "absent")
    monkeypatch.setattr("nodeward_agent.checks.infiniband.check.InfinibandConfig", lambda: absent)
    assert_result(await Infiniband(None, StateDir(tmp_path), "boot").measure(), "skipped: not_detected")


async def test_links_may_train_after_boot(fabric):
    fabric.uptime = 0
    fabric.start(ports=["mlx5_2"])
    assert_result(await fabric.look(), "unknown: port_down", "mlx5_2:1", "DOWN", "Polling", "boot")
    fabric.port("mlx5_2", UP | {"rate": "2.5 Gb/sec (1X SDR)"}, link_downed=0)
    assert_result(await fabric.look(), "ok", "1")
    fabric.port("mlx5_2", UP, link_downed=5)
    assert_result(await fabric.look(after=300), "ok", "1")


async def test_a_port_that_comes_back_slower_warns(fabric):
    await fabric.look()
    fabric.port("mlx5_1", {"rate": "200 Gb/sec (2X NDR)"})
    assert_result(await fabric.look(), "warn: port_rate", "mlx5_1:1", "200", "400")


async def test_one_flap_warns_three_fail_and_both_pass_with_time(fabric):
    await fabric.look()
    fabric.port("mlx5_0", UP, link_downed=41)
    assert_result(await fabric.look(), "warn: port_flap", "mlx5_0:1", "1", "10m")
    fabric.port("mlx5_0", UP, link_downed=43)
    assert_result(await fabric.look(), "fail: port_flap", "mlx5_0:1", "3", "10m")
    assert_result(await fabric.look(after=601), "ok", "2")


async def test_rising_errors_warn_and_a_reset_counter_does_not(fabric):
    await fabric.look()
    for errors in (0, 99):
        fabric.port("mlx5_0", UP, symbol_error=errors)
        assert_result(await fabric.look(), "ok", "2")
    fabric.port("mlx5_0", UP, symbol_error=100)
    assert_result(await fabric.look(), "warn: port_errors", "mlx5_0:1", "symbol_error", "100", "10m")


@pytest.mark.parametrize(
    ("file", "text"), [("device/physfn", ""), ("device/vpd", "\x82V0 SMDL=SW_MNG"), ("node_type", "4: RNIC")]
)
async def test_a_port_that_is_not_for_the_hosts_data_is_left_alone(fabric, file, text):
    fabric.write(f"mlx5_1/{file}", text)
    assert_result(await fabric.look(), "ok", "1")


async def test_counters_that_the_firmware_refuses_are_asked_for_once(fabric, monkeypatch):
    read_text, asked = Path.read_text, []

    def refusing(path, **options):
        if path.parent.name != "counters":
            return read_text(path, **options)
        asked.append(path.parts[-5])
        raise OSError(errno.EINVAL, "")

    monkeypatch.setattr(Path, "read_text", refusing)
    for _ in range(2):
        assert_result(await fabric.look(), "ok", "2")
    assert asked == ["mlx5_0", "mlx5_1"]
