"""The `gpu` check, through the real probe and the real bindings, over a stand-in library and a made-up sysfs."""

import asyncio
import subprocess
import sys

import psutil
import pytest

from nodeward_agent.checks.gpu.config import GpuConfig
from tests.rigs import nvml as stand_in
from tests.rigs.nvml import pci, serial, uuid, xid
from tests.rigs.nvml_node import found
from tests.rigs.results import assert_result
from tests.rigs.waiting import eventually_async

BUSY = 0x0


async def test_healthy_gpus_are_ok_and_listed_and_none_stays_open(node, nvml):
    node.gpu_table = {"expected": 4}
    result = await node.gpu()
    assert_result(result, "ok", "4", "NVIDIA H100 80GB HBM3", "570.86.15")
    gpu = node.hardware.gpus()[3]
    assert (gpu.index, gpu.pci, gpu.uuid, gpu.serial) == (3, "0000:4a:00.0", uuid(3), serial(3))
    assert (gpu.driver, gpu.vbios) == ("570.86.15", "96.00.74.00.01")
    assert gpu.readings.items() >= {"temperature": 41, "memory_mib": 81559, "nvlinks_up": 18, "mig": False}.items()
    assert nvml.holders() == []


def test_the_agent_itself_never_imports_the_bindings():
    code = "import sys, nodeward_agent.commands; sys.exit('pynvml' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


async def test_a_library_with_only_the_basic_functions_is_enough(node, make_nvml):
    nvml = make_nvml(2, basic=True)
    node.gpu_table = {"expected": 2}
    assert (await node.gpu()).status == "ok"
    nvml.set(1, handle=stand_in.LOST)
    assert await found(node) == [(1, "lost", "fatal")]


async def test_not_supported_and_not_permitted_are_no_fault(node, nvml):
    nvml.set(0, every_call="!3")
    nvml.set(1, sram_threshold_exceeded=stand_in.NO_PERMISSION, recovery_action=None, fabric_state="!25")
    nvml.set(2, mig=1, remapped_rows=None, ecc_uncorrected=None, nvlinks_up=0)
    nvml.set(3, ecc_uncorrected_lifetime=9, ecc_corrected=10**9, pcie_replays=10**6, pcie_width=1, clock_events=0x5)
    assert await found(node) == []


FAULTS = [
    ({"handle": stand_in.LOST}, "lost", "fatal"),
    ({"every_call": stand_in.LOST}, "lost", "fatal"),
    ({"temperature": stand_in.LOST}, "lost", "fatal"),
    ({"ecc": stand_in.RESET_REQUIRED}, "reset_required", "fatal"),
    ({"remap_failed": 1}, "remap_failed", "fatal"),
    ({"ecc_uncorrected": 1}, "ecc_uncorrected", "fatal"),
    ({"sram_threshold_exceeded": 1}, "sram_threshold", "fatal"),
    ({"unrepairable": 1}, "unrepairable_memory", "fatal"),
    ({"retired_pages": 63}, "retired_pages", "fatal"),
    *(({"recovery_action": action}, "recovery_action", "fatal") for action in (1, 2, 4)),
    ({"handle": stand_in.UNKNOWN}, "nvml_error", "fail"),
    ({"every_call": stand_in.UNKNOWN}, "nvml_error", "fail"),
    ({"temperature": 89}, "temperature", "fail"),
    ({"temperature": 95, "temperature_slowdown": None}, "temperature", "fail"),
    ({"fabric_status": 999}, "fabric", "fail"),
    ({"fabric_health": 0x9A}, "fabric_health", "fail"),
    ({"fabric_health": 0x5AA}, "fabric_health", "fail"),
    ({"handle": stand_in.NO_PERMISSION}, "no_access", "unknown"),
    *(({"recovery_action": action}, "recovery_action", "warn") for action in (3, 5, 99)),
    ({"serial": "!14"}, "inforom", "warn"),
    ({"power_milliwatts": stand_in.UNKNOWN}, "nvml_error", "warn"),
    ({"remap_pending": 1}, "remap_pending", "warn"),
    ({"remapped_rows": 512}, "remapped_rows", "warn"),
    ({"retirement_pending": 1}, "retirement_pending", "warn"),
    ({"repair_pending": 1}, "retirement_pending", "warn"),
    ({"mig_pending": 1}, "mig_pending", "warn"),
    ({"temperature": 87}, "temperature", "warn"),
    ({"memory_temperature": 95}, "memory_temperature", "warn"),
    ({"pcie_width": 8, "clock_events": BUSY}, "pcie_width", "warn"),
    ({"nvlinks_up": 16}, "nvlink_down", "warn"),
    ({"fabric_state": 2}, "fabric", "warn"),
    ({"fabric_health": 0xA9}, "fabric_health", "warn"),
]


@pytest.mark.parametrize("batch", [FAULTS[start : start + 12] for start in range(0, len(FAULTS), 12)])
async def test_each_reading_gets_its_verdict_and_one_bad_gpu_hides_no_other(node, make_nvml, batch):
    nvml = make_nvml(len(batch))
    for index, (readings, _, _) in enumerate(batch):
        nvml.set(index, **readings)
    assert sorted(await found(node)) == [(index, kind, verdict) for index, (_, kind, verdict) in enumerate(batch)]


@pytest.mark.parametrize(
    ("init", "shown"),
    [
        (stand_in.NOT_LOADED, ("fail: driver_missing", "not loaded")),
        (stand_in.MISMATCH, ("fail: driver_mismatch",)),
        (stand_in.HANG, ("fail: hang", "2s")),
        (stand_in.NO_PERMISSION, ("unknown: no_access",)),
        (stand_in.CRASH, ("unknown: probe", "signal 9")),
    ],
)
async def test_trouble_with_the_driver_is_never_fatal_and_passes(node, nvml, monkeypatch, init, shown):
    node.start()
    nvml.set(init=init)
    with monkeypatch.context() as impatience:  # not for the healthy probe, which can take that long to start
        if init == stand_in.HANG:
            check = node.hardware.checks[0]
            impatience.setattr(check, "_config", check._config.model_copy(update={"timeout": 2}))
        result = await node.gpu()
    assert_result(result, *shown)
    assert not result.fatal
    nvml.set(init=0)
    assert (await node.gpu()).status == "ok"


async def test_with_the_default_settings_a_hang_fails_within_a_minute(node):
    node.start()
    check = node.hardware.checks[0]
    assert check.interval + check._config.timeout < 60


async def test_a_host_with_no_gpu_and_no_driver_is_skipped_unless_there_is_a_table(node, make_nvml):
    make_nvml(0).set(init="!12")
    assert_result(await node.gpu(), "fail: driver_missing", "libnvidia-ml.so.1")
    node.gpu_table = None
    node.start()
    assert_result(await node.gpu(), "skipped: not_detected")
    assert node.hardware.checks[0].interval == 600


async def test_a_slow_probe_does_not_fail_a_host_that_has_no_gpu(node, make_nvml, monkeypatch):
    make_nvml(0)
    node.gpu_table = None
    assert_result(await node.gpu(), "skipped: not_detected")
    monkeypatch.setattr(node.hardware.checks[0], "_config", GpuConfig(timeout=0.001))
    assert (await node.gpu()).status == (await node.gpu()).status == "unknown"


async def test_a_fatal_finding_stands_though_the_gpu_looks_well_or_cannot_be_seen(node, nvml):
    await node.gpu()
    nvml.set(2, handle=stand_in.LOST)
    (lost,) = (await node.gpu()).findings
    assert (lost.pci, lost.gpu_index, lost.gpu_uuid, lost.gpu_serial) == (f"{pci(2)}.0", 2, uuid(2), serial(2))
    nvml.set(2, handle=None)
    node.start()
    assert (await node.gpu()).findings == (lost,)
    nvml.set(init=stand_in.CRASH)
    node.reload()
    assert (await node.gpu()).fatal
    nvml.set(init=0)
    node.reboot()
    assert await found(node) == []


async def test_clear_lifts_what_has_passed_and_not_what_is_still_so(node, nvml):
    nvml.set(0, remap_failed=1)
    nvml.set(1, handle=stand_in.LOST)
    await node.gpu()
    nvml.set(1, handle=None)
    await node.hardware.clear()
    assert await found(node) == [(0, "remap_failed", "fatal")]


@pytest.mark.parametrize("counts", [[3], [0, 2]])
async def test_after_a_clear_only_a_new_uncorrectable_error_is_fatal(node, nvml, counts):
    nvml.set(0, ecc_uncorrected=2)
    await node.gpu()
    await node.hardware.clear()
    node.start()
    assert await found(node) == []
    for errors in counts:
        nvml.set(0, ecc_uncorrected=errors)
        assert (await node.gpu()).fatal == bool(errors)


@pytest.mark.parametrize("sign", ["recovery_action", "remap_pending"])
async def test_a_reset_that_nvml_shows_lifts_both_checks_latches_for_that_gpu(node, nvml, sign):
    await node.kernel()
    node.write(xid(1, 48), xid(2, 48))
    await node.kernel()
    nvml.set(1, ecc_uncorrected=1, **{sign: 1})
    await node.gpu()
    node.start()
    node.uptime += 60
    nvml.set(1, ecc_uncorrected=0, **{sign: 0})
    assert (await found(node), node.hardware.unlatched_at) == ([], 3660)
    assert [one.gpu_index for one in (await node.kernel()).findings] == [2]


async def test_a_fault_that_may_have_come_after_the_reset_stays(node, nvml):
    await node.kernel()
    nvml.set(1, recovery_action=1)
    await node.gpu()
    node.uptime += 5
    node.write(xid(1, 79))
    await node.kernel()
    nvml.set(1, recovery_action=0)
    assert await found(node) == []
    assert (await node.kernel()).fatal


async def test_a_reading_that_falls_or_goes_away_is_no_evidence_of_a_reset(node, nvml):
    nvml.set(0, ecc_uncorrected=1)
    nvml.set(1, recovery_action=1)
    nvml.set(2, recovery_action=2)
    before = await found(node)
    nvml.set(0, ecc_uncorrected=0)
    nvml.set(1, recovery_action=None)
    nvml.set(2, recovery_action=0)
    assert (await found(node), len(before), node.hardware.unlatched_at) == (before, 3, None)


async def test_what_was_read_before_a_clear_is_not_latched_after_it(node, nvml, monkeypatch):
    node.start()
    prober = node.hardware.checks[0]._prober
    survey = prober.survey

    async def mended_meanwhile(*arguments, **options):
        monkeypatch.setattr(prober, "survey", survey)
        stale = await survey(*arguments, **options)
        nvml.set(0, handle=None)
        await node.hardware.clear()
        return stale

    nvml.set(0, handle=stand_in.LOST)
    monkeypatch.setattr(prober, "survey", mended_meanwhile)
    assert await found(node) == []


async def test_a_kernel_finding_names_its_gpu_and_brings_the_next_probe_forward(node, nvml):
    node.gpu_table = {"interval": 3600}
    await node.gpu()
    await node.kernel()
    node.write(xid(3, 79))
    await asyncio.wait_for(node.hardware.checks[0].rest(), 30)
    (finding,) = (await node.kernel()).findings
    assert (finding.gpu_index, finding.gpu_uuid, finding.gpu_serial) == (3, uuid(3), serial(3))
    assert finding.message.startswith("GPU 3 (0000:4a:00): Xid 79")


async def test_the_count_defaults_to_the_most_ever_seen_and_the_absentee_is_named(node, nvml):
    await node.gpu()
    nvml.remove(1)
    node.reboot()
    result = await node.gpu()
    assert (result.status, result.fatal) == ("fail", False)
    assert [(one.kind, one.gpu_serial) for one in result.findings] == [("count", None), ("missing", serial(1))]
    node.gpu_table = {"expected": 3}
    node.reload()
    assert await found(node) == []


async def test_a_gpu_on_the_bus_that_nvml_does_not_list_fails_unless_a_guest_has_it(node, nvml):
    for index in range(5):
        node.plug(f"{pci(index)}.0")
    node.plug(f"{pci(0)}.1", kind="0x040300", driver="snd_hda_intel")
    (node.plug(f"{pci(0)}.4") / "physfn").mkdir()
    node.plug("0000:03:00.0", kind="0x030000", driver="nouveau")
    node.plug("0000:04:00.0", vendor="0x1002", kind="0x030000", driver="amdgpu")
    assert_result(await node.gpu(), "fail: count, missing", "4", "5", "checks.gpu.expected", "0000:5a:00.0", "PCI bus")
    nvml.remove(3)
    for index in (3, 4):
        node.plug(f"{pci(index)}.0", driver="vfio-pci")
    assert await found(node) == []


async def test_heat_fails_until_the_gpu_has_cooled_and_its_message_sits_still(node, nvml):
    node.gpu_table = {"max_temperature": 80}
    results = []
    for degrees in (81, 79, 76):
        nvml.set(0, temperature=degrees)
        results.append(await node.gpu())
    assert results[0] == results[1]
    assert [(result.status, result.fatal) for result in results[1:]] == [("fail", False), ("ok", False)]


async def test_a_slowdown_counts_only_once_it_has_lasted(node, nvml):
    nvml.set(0, clock_events=0x48)
    nvml.set(1, clock_events=None, throttle_reasons=0x20)
    nvml.set(2, clock_events=0x4)
    for events in (0x8, BUSY):
        nvml.set(3, clock_events=events)
        assert await found(node) == []
        node.uptime += 30
    nvml.set(3, clock_events=0x8)
    assert await found(node) == [(0, "slowdown", "fail"), (1, "thermal_slowdown", "warn")]


async def test_error_counters_are_judged_by_their_rise_in_ten_minutes(node, nvml):
    nvml.set(3, nvlink_errors=None, nvlink_errors_before_hopper=0)
    await node.gpu()
    nvml.set(0, ecc_corrected=10_000, pcie_replays=310, nvlink_errors=1000)
    nvml.set(1, ecc_corrected=10_001, pcie_replays=311)
    nvml.set(2, nvlink_errors=60_001, nvlink_recoveries=1)
    nvml.set(3, nvlink_errors_before_hopper=1001)
    assert await found(node) == [
        (2, "nvlink_errors", "fail"),
        (1, "ecc_rate", "warn"),
        (1, "pcie_replays", "warn"),
        (2, "nvlink_recovery", "warn"),
        (3, "nvlink_errors", "warn"),
    ]
    node.uptime += 601
    assert await found(node) == []


async def test_links_that_were_up_before_must_come_up_again_once_the_boot_grace_is_over(node, nvml):
    await node.gpu()
    nvml.set(0, nvlinks_up=12)
    nvml.set(1, fabric_state=2)
    node.plug("0000:05:00.0", kind="0x068000", driver="nvidia-nvswitch")
    node.uptime = 30
    node.reboot()
    assert await found(node) == [(0, "links_training", "warn"), (1, "links_training", "warn")]
    node.uptime = 600
    assert await found(node) == [(0, "nvlink_down", "fail"), (1, "fabric", "fail")]


async def test_the_fabric_manager_is_required_only_beside_switches_and_where_it_could_be_seen(node, nvml):
    def run(pid, name):
        (node.folder / f"proc/{pid}").mkdir(parents=True, exist_ok=True)
        (node.folder / f"proc/{pid}/comm").write_text(f"{name[:15]}\n")

    for index in range(4):
        node.plug(f"{pci(index)}.0")
    run(2, "kthreadd")
    assert await found(node) == []
    node.plug("0000:05:00.0", kind="0x068000", driver="nvidia-nvswitch")
    assert await found(node) == [(None, "fabric_manager", "fail")]
    run(2, "a container's own")
    assert await found(node) == []
    run(2, "kthreadd")
    run(977, "nv-fabricmanager")
    assert await found(node) == []


async def test_readings_that_wobble_change_the_report_only_every_ten_minutes(node, nvml):
    before = await node.gpu(), node.hardware.gpus()
    nvml.set(0, temperature=70, power_milliwatts=650_000, ecc_corrected=3, clock_events=0x4)
    node.uptime += 599
    assert (await node.gpu(), node.hardware.gpus()) == before
    node.uptime += 1
    await node.gpu()
    assert node.hardware.gpus()[0].readings["temperature"] == 70


async def test_without_persistence_the_probe_backs_off_except_to_follow_a_failure(node, nvml):
    nvml.set(0, persistence=0)
    await node.gpu()
    assert node.hardware.checks[0].interval == 300
    nvml.set(0, temperature=99)
    await node.gpu()
    assert node.hardware.checks[0].interval == 15


async def test_a_second_prober_waits_for_the_first_ones_child(node, nvml):
    nvml.set(init=stand_in.HANG)
    first = asyncio.create_task(node.gpu())
    await eventually_async(nvml.sessions)
    node.gpu_table = {"timeout": 0.5}
    node.start(one_off=True)
    assert_result(await node.gpu(), "fail: hang")
    assert len(nvml.sessions()) == 1
    first.cancel()
    await eventually_async(lambda: not psutil.pid_exists(*nvml.sessions()))


async def test_amd_gpus_are_read_from_sysfs(node, make_nvml):
    make_nvml(0).set(init="!12")
    healthy = {
        "product_name": "AMD Instinct MI300X",
        "serial_number": "692300000001",
        "ras/umc_err_count": "ue: 0\nce: 4\nde: 7",
        "ras/gfx_err_count": "Query currently inaccessible",
        "ras/gpu_vram_bad_pages": "0x00000001 : 0x00001000 : R",
        "hwmon/hwmon3/temp2_label": "junction",
        "hwmon/hwmon3/temp2_input": "48000",
        "hwmon/hwmon3/temp2_crit": "100000",
        "hwmon/hwmon3/temp3_label": "mem",
        "hwmon/hwmon3/temp3_input": "39000",
    }
    changes = [
        {},
        {"ras/aca_umc": "ue: 2\nce: 0"},
        {"ras/gpu_vram_bad_pages": "0x00000001 : 0x00001000 : F"},
        {"hwmon/hwmon3/temp2_input": "101000"},
        {"ras/gpu_vram_bad_pages": "0x00000001 : 0x00001000 : P"},
    ]
    for index, change in enumerate(changes):
        device = node.plug(f"{pci(index)}.0", vendor="0x1002", kind="0x120000", driver="amdgpu")
        for name, content in (healthy | change).items():
            (device / name).parent.mkdir(parents=True, exist_ok=True)
            (device / name).write_text(f"{content}\n")
    node.plug(f"{pci(5)}.0", vendor="0x1002", kind="0x120000", driver="")
    assert await found(node) == [
        (1, "ecc_uncorrected", "fatal"),
        (2, "unrepairable_memory", "fatal"),
        (None, "count", "fail"),
        (None, "missing", "fail"),
        (3, "temperature", "fail"),
        (4, "retirement_pending", "warn"),
    ]
    gpu = node.hardware.gpus()[0]
    assert (gpu.model, gpu.serial) == ("AMD Instinct MI300X", "692300000001")
    assert gpu.readings.items() >= {"temperature": 48, "memory_temperature": 39, "ecc_corrected": 4}.items()
