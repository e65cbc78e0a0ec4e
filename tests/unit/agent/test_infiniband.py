"""Against a stand-in for /sys/class/infiniband."""

import errno
import shutil

import pytest

from nodeward_agent.checks.infiniband import sysfs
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

    def register(self, device, address, files=UP):
        """As the driver does, for the PCI function at that address."""
        self.port(device, files)
        (self.folder / "pci" / address).mkdir(parents=True, exist_ok=True)
        (self.folder / "sys" / device / "device").symlink_to(f"../../pci/{address}")

    def unregister(self, *devices):
        for device in devices:
            shutil.rmtree(self.folder / "sys" / device)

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
    assert_result(await fabric.look(), "warn: port_missing", "mlx5_1:1")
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
    read, asked = sysfs.read_or_raise, []

    def refusing(path):
        if "/counters/" not in path:
            return read(path)
        asked.append(path.split("/")[-5])
        raise OSError(errno.EINVAL, "")

    monkeypatch.setattr(sysfs, "read_or_raise", refusing)
    for _ in range(2):
        assert_result(await fabric.look(), "ok", "2")
    assert asked == ["mlx5_0", "mlx5_1"]


@pytest.fixture
async def cards(tmp_path):
    """One card with two ports and another with one, all seen active."""
    fabric = Fabric(tmp_path)
    for number, address in enumerate(("0000:0c:00.0", "0000:0c:00.1", "0000:4b:00.0")):
        fabric.register(f"mlx5_{number}", address)
    fabric.start()
    assert_result(await fabric.look(), "ok", "3")
    return fabric


@pytest.mark.parametrize(
    ("settings", "shown"),
    [
        ({}, "warn: port_missing"),
        ({"ports": ["mlx5_2"]}, "fail: port_missing"),
        ({"expected": 3}, "fail: port_count, port_missing"),
    ],
)
async def test_a_device_that_a_pod_or_a_cloud_takes_away_fails_only_if_it_is_configured(cards, settings, shown):
    cards.start(**settings)
    cards.unregister("mlx5_2")
    assert_result(await cards.look(), shown, "mlx5_2:1")
    cards.register("mlx5_2", "0000:4b:00.0")
    assert (await cards.look()).status == "ok"


async def test_a_bond_stands_for_its_cards_ports_and_is_judged_in_their_place(cards):
    cards.unregister("mlx5_0", "mlx5_1")
    cards.register("mlx5_bond_0", "0000:0c:00.0", UP | {"rate": "200 Gb/sec (2X NDR)"})
    assert_result(await cards.look(), "ok", "2")
    cards.port("mlx5_bond_0", DOWN)
    cards.unregister("mlx5_2")
    assert_result(await cards.look(), "fail: port_down, port_missing", "mlx5_bond_0:1", "mlx5_2:1")


async def test_a_port_is_followed_through_a_change_of_name(cards):
    cards.unregister("mlx5_0", "mlx5_2")
    cards.register("ibp12s0", "0000:0c:00.0", UP | {"rate": "200 Gb/sec (2X NDR)"})
    cards.register("mlx5_0", "0000:4b:00.0", DOWN)
    cards.start()
    assert_result(await cards.look(), "fail: port_down, port_rate", "mlx5_0:1", "ibp12s0:1")


@pytest.mark.parametrize(
    ("layer", "interfaces", "status"),
    [("Ethernet", "net", "warn"), ("Ethernet", "net/eth2", "fail"), ("InfiniBand", "net", "fail")],
)
async def test_a_roce_port_may_be_down_while_a_pod_has_its_interface(cards, layer, interfaces, status):
    (cards.folder / "pci/0000:4b:00.0" / interfaces).mkdir(parents=True)
    cards.port("mlx5_2", DOWN | {"link_layer": layer})
    assert_result(await cards.look(), f"{status}: port_down", "mlx5_2:1")


async def test_ports_that_were_stored_by_name_alone_are_still_required(cards):
    stored = '{"version":1,"boot_id":"boot","best_rates":{"mlx5_0:1":800.0,"mlx5_1:1":400.0,"mlx5_7:1":400.0}}'
    (cards.folder / "infiniband.json").write_text(stored)
    cards.port("mlx5_1", DOWN)
    cards.start()
    for _ in range(2):
        result = await cards.look()
        assert_result(result, "fail: port_down, port_missing, port_rate", "mlx5_1:1", "mlx5_7:1", "mlx5_0:1", "800")


@pytest.mark.parametrize(
    ("counter", "highest"),
    [
        ("link_downed", 255),
        ("link_error_recovery", 255),
        ("symbol_error", 65535),
        ("port_rcv_errors", 65535),
        ("local_link_integrity_errors", 15),
        ("excessive_buffer_overrun_errors", 15),
    ],
)
async def test_a_full_counter_warns_until_it_is_reset(fabric, counter, highest):
    fabric.port("mlx5_1", UP, **{counter: highest})
    assert_result(await fabric.look(), "warn: port_counter_full", "mlx5_1:1", counter)
    fabric.port("mlx5_1", UP, **{counter: highest - 1})
    assert_result(await fabric.look(), "ok", "2")


async def test_the_inventory_has_the_firmware_and_the_rates_of_the_active_ports(fabric):
    for device, version in (("mlx5_0", "28.39.1002"), ("mlx5_1", "28.36.1010"), ("mlx5_2", "16.35.2000")):
        fabric.write(f"{device}/fw_ver", version)
    await fabric.look()
    assert fabric.check.inventory == {
        "infiniband.ports": "2",
        "infiniband.firmware": "28.36.1010, 28.39.1002",
        "infiniband.rate": "400",
    }
