"""The `gpu` check on many kinds of machine: the healthy ones pass with no config, and the broken ones do not."""

import shutil
from pathlib import Path

import pytest

from tests.rigs import nvml as stand_in
from tests.rigs.nvml import pci, serial
from tests.rigs.nvml_node import found
from tests.rigs.results import assert_result

VGA, BUSY = "0x030000", 0x0
FABRIC_CONFIG = "usr/share/nvidia/nvswitch/fabricmanager.cfg"
RELEASED = Path(__file__).parents[2] / "data/release-1/agent/gpus.json"


def be_a(node, product, cpus):
    node.put("sys/class/dmi/id/product_name", product)
    node.put("sys/devices/system/cpu/present", f"0-{cpus - 1}")


def plug_switch(node):
    node.plug("0000:05:00.0", kind="0x068000", driver="nvidia-nvswitch")


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        (("g5.12xlarge", 48), ("g5.16xlarge", 48), "ok"),
        (("Google Compute Engine", 48), ("Google Compute Engine", 24), "ok"),
        (("Virtual Machine", 96), ("Virtual Machine", 96), "fail"),
        (("PowerEdge XE9680", 224), ("PowerEdge XE9680", 112), "fail"),
        (("PowerEdge XE9680", 224), ("", 224), "fail"),
    ],
)
async def test_fewer_gpus_after_a_reboot_are_right_only_on_another_type_of_machine(node, nvml, before, after, status):
    be_a(node, *before)
    await node.gpu()
    nvml.remove(3)
    nvml.set(0, nvlinks_up=0)
    be_a(node, *after)
    node.reboot()
    faults = [(None, "count", "fail"), (3, "missing", "fail"), (0, "nvlink_down", "fail")]
    assert await found(node) == ([] if status == "ok" else faults)


async def test_what_the_release_learnt_still_counts(node, make_nvml):
    make_nvml(1).set(0, nvlinks_up=17)
    node.put("state/gpus.json", RELEASED.read_text())
    be_a(node, "g5.12xlarge", 48)
    findings = [(one.kind, one.gpu_serial) for one in (await node.gpu()).findings]
    assert findings == [("count", None), ("missing", serial(1)), ("nvlink_down", serial(0))]


async def test_a_display_card_with_no_driver_is_no_gpu(node, nvml):
    for index in range(4):
        node.plug(f"{pci(index)}.0")
    node.plug("0000:03:00.0", kind=VGA, driver="")
    assert await found(node) == []


@pytest.mark.parametrize(("driver", "status"), [("nvidia", "fail"), ("", "ok")])
async def test_a_gpu_that_never_answered_is_missed_only_if_the_driver_had_it(node, nvml, driver, status):
    for index in range(4):
        node.plug(f"{pci(index)}.0")
    fifth = node.plug(f"{pci(4)}.0", driver=driver)
    assert_result(await node.gpu(), "fail: count, missing")
    shutil.rmtree(fifth)
    node.reboot()
    assert (await node.gpu()).status == status


@pytest.mark.parametrize(
    ("cards", "shown"),
    [
        ([("0x030200", "0x2330")], "fail: driver_missing"),
        ([(VGA, "0x2684")] * 2, "fail: driver_missing"),
        ([(VGA, "0x128b")], "skipped: not_detected"),
    ],
)
async def test_nouveau_may_have_a_screen_and_no_compute_gpu(node, make_nvml, monkeypatch, cards, shown):
    make_nvml(0).set(init=stand_in.NOT_LOADED)
    for index, (kind, model) in enumerate(cards):
        (node.plug(f"{pci(index)}.0", kind=kind, driver="nouveau") / "device").write_text(model)
    node.start()
    monkeypatch.setattr(node.hardware.checks[0], "_required", False)  # as with no table, but for `sysfs`
    assert_result(await node.gpu(), shown)


async def test_a_processors_own_graphics_do_not_make_up_for_the_only_gpu(node, make_nvml):
    nvml = make_nvml(1)
    node.plug("0000:0e:00.0", vendor="0x1002", kind=VGA, driver="amdgpu")
    gpu = node.plug(f"{pci(0)}.0", kind=VGA)
    await node.gpu()
    shutil.rmtree(gpu)
    nvml.set(init=stand_in.NOT_LOADED)
    node.reboot()
    assert_result(await node.gpu(), "fail: driver_missing", "NVIDIA")


@pytest.mark.parametrize("adapter", ["class/infiniband/mlx5_4/device", "bus/pci/devices/0000:05:00.0"])
async def test_a_b200_board_needs_its_fabric_manager_though_no_switch_is_on_the_bus(node, nvml, adapter):
    node.plug("0000:05:00.0", vendor="0x15b3", kind="0x020700", driver="mlx5_core")
    node.put(f"sys/{adapter}/vpd", "\x82V0 SMDL=SW_MNG")
    node.put("proc/2/comm", "kthreadd")
    nvml.set(0, fabric_state=2)
    assert await found(node) == [(None, "fabric_manager", "fail"), (0, "fabric", "fail")]


@pytest.mark.parametrize(
    ("arguments", "config"),
    [
        ("", FABRIC_CONFIG),
        (f"-c\0/{FABRIC_CONFIG}\0", f"run/nvidia/driver/{FABRIC_CONFIG}"),
        ("-c\0/etc/fm.cfg\0", "proc/977/root/etc/fm.cfg"),
    ],
)
async def test_with_fabric_partitions_a_gpu_outside_them_is_healthy(node, nvml, arguments, config):
    plug_switch(node)
    node.put("proc/977/comm", "nv-fabricmanage")
    node.put("proc/977/cmdline", f"nv-fabricmanager\0{arguments}")
    node.put(config, "# FABRIC_MODE=1\nFABRIC_MODE=0\nFABRIC_MODE_RESTART=1")
    await node.gpu()
    nvml.set(0, fabric_state=2, nvlinks_up=0)
    nvml.set(1, fabric_status=999)
    nvml.set(2, nvlinks_up=17)
    broken = [(1, "fabric", "fail"), (2, "nvlink_down", "fail")]
    assert await found(node) == [(0, "nvlink_down", "fail"), (0, "fabric", "fail"), *broken]
    node.put(config, "FABRIC_MODE=1")
    assert await found(node) == broken


async def test_a_gpu_that_never_had_a_link_fails_only_beside_switches(node, nvml):
    nvml.set(1, nvlinks_up=0)
    nvml.set(2, nvlinks_up=0, model="NVIDIA A100-PCIE-40GB")
    assert await found(node) == []
    plug_switch(node)
    assert await found(node) == [(1, "nvlink_down", "fail")]


@pytest.mark.parametrize(
    ("up", "switches", "failing"),
    [((0, 18, 18), False, []), ((12, 12, 12), False, []), ((0, 17, 17), False, [1, 2, 3]), ((0, 18, 18), True, [1])],
    ids=["a bridged pair", "a mesh", "another bridge is broken", "through switches"],
)
async def test_mig_excuses_as_many_links_of_other_gpus_as_it_turns_off(node, nvml, up, switches, failing):
    if switches:
        plug_switch(node)
    await node.gpu()
    nvml.set(0, mig=1, nvlinks_up=0)
    for index, links in enumerate(up, 1):
        nvml.set(index, nvlinks_up=links)
    assert await found(node) == [(index, "nvlink_down", "fail") for index in failing]


def seat(node, address, slot_width, *switch_widths, vendor="0x10de", driver="nvidia"):
    """Lay out the PCI tree from a root port, through the card's own switch if it has one, to its GPU."""
    folder = node.put(f"sys/devices/port-{address}/max_link_width", slot_width).parent
    for width in switch_widths:
        folder /= "switch"
        node.put(folder / "vendor", vendor)
        node.put(folder / "current_link_width", width)
    listed = node.plug(address, vendor=vendor, driver=driver)
    listed.symlink_to(listed.rename(folder / address))
    return listed


async def test_a_card_in_a_narrow_slot_is_healthy_until_its_link_narrows_further(node, make_nvml):
    nvml = make_nvml(1)
    nvml.set(0, model="Tesla T4", clock_events=BUSY, pcie_width=8)
    assert await found(node) == []
    nvml.set(0, pcie_width=4)
    node.reboot()
    assert_result(await node.gpu(), "warn: pcie_width", "x8")


async def test_a_link_is_held_against_its_peers_only_as_far_as_its_slot_allows(node, nvml):
    for index, slot_width in enumerate((16, 8, 16, 8)):
        seat(node, f"{pci(index)}.0", slot_width)
        nvml.set(index, clock_events=BUSY, pcie_width=(16, 8, 8, 4)[index])
    assert await found(node) == [(2, "pcie_width", "warn"), (3, "pcie_width", "warn")]


async def test_on_amd_the_link_that_counts_is_the_one_in_front_of_the_cards_switch(node, make_nvml):
    make_nvml(0).set(init="!12")
    for index, (width, busy) in enumerate([(16, 90), (8, 90), (8, 0)]):
        gpu = seat(node, f"{pci(index)}.0", 16, width, 16, vendor="0x1002", driver="amdgpu")
        node.put(gpu / "current_link_width", 16)
        node.put(gpu / "gpu_busy_percent", busy)
    assert await found(node) == [(1, "pcie_width", "warn")]
    assert node.hardware.gpus()[1].readings["pcie_width"] == 8
