"""Each kind of fault in the wordings that kernels 4.18 to 6.12 and the vendors' drivers have for it."""

import collections
import tomllib
from pathlib import Path

import pytest

from nodeward_agent.checks.kernel import rules
from nodeward_agent.checks.kernel.config import KernelConfig
from nodeward_agent.scan import Scan

AMD = "amdgpu 0000:2f:00.0: "
MLX = "mlx5_core 0000:9b:00.1: "
MLX_AT = MLX + "some_function:717:(pid 31): "
ENA = "ena 0000:00:06.0 ens6: "
EFA = "efa 0000:10:1b.0 rdmap16s27: "
PORT = "pcieport 0000:40:01.1: "
READ = "sector 80 op 0x0:(READ) flags 0x0 phys_seg 1 prio class 0"

FAULTS = {
    ("uvm_fatal", "fatal"): [
        "NVRM: nvGpuOpsReportFatalError: uvm encountered global fatal error 0x2b, requiring os reboot to recover.",
        "NVRM: GPU3 nvGpuOpsReportFatalError: uvm encountered global fatal error 0x2b, requiring os reboot",
        "nvidia-uvm: uvm_global.c:425 uvm_global_set_fatal_error_impl[pid:77] Encountered a global fatal error: x",
    ],
    ("fallen_off_bus", "fatal"): [
        AMD + "amdgpu: device lost from bus!",
        "NVRM: nvCheckOkFailedNoLog: Check failed: GPU lost from the bus [NV_ERR_GPU_IS_LOST] (0x0000000F)",
    ],
    ("nvidia_probe_failed", "warn"): ["NVRM: The NVIDIA probe routine failed for 2 device(s)."],
    ("gpu_locked", "warn"): ["NVRM: krcWatchdog_IMPL: RC watchdog: GPU is probably locked!  Notify Timeout Seconds: 7"],
    ("nvlink_not_trained", "warn"): [
        "NVRM: knvlinkUpdatePostRxDetectLinkMask_IMPL: Failed to update Rx Detect Link mask!",
        "NVRM: knvlinkDiscoverPostRxDetLinks_GH100: Getting peer3's postRxDetLinkMask failed!",
    ],
    ("amdgpu_uncorrectable", "fatal"): [
        AMD + "4 uncorrectable hardware errors detected in umc block",
        AMD + "amdgpu: socket: 1, die: 2 4 uncorrectable hardware errors detected in gfx block",
        AMD + "amdgpu: {7}socket: 1, die: 2, 4 new uncorrectable hardware errors detected in umc block",
    ],
    ("amdgpu_unusable", "fatal"): [
        AMD + "amdgpu: GPU reset end with ret = -110",
        "[drm:amdgpu_job_timedout [amdgpu]] *ERROR* GPU Recovery Failed: -110",
    ],
    ("amdgpu_bad_pages", "fatal"): [
        AMD + "amdgpu: Saved bad pages(130) reaches threshold value(128).",
        AMD + "amdgpu: Saved bad pages 130 reaches threshold value 128",
        AMD + "amdgpu: RAS records:130 exceed threshold:128",
    ],
    ("amdgpu_many_bad_pages", "warn"): [AMD + "amdgpu: RAS records:120 exceeds 90% of threshold:128"],
    ("amdgpu_poison", "warn"): [
        AMD + "amdgpu: {3}Poison is created",
        AMD + "amdgpu: GPU reset for gfx RAS poison consumption is issued!",
        AMD + "amdgpu: {3}socket: 0, die: 1, 2 new deferred hardware errors detected in umc block",
    ],
    ("amdgpu_overheated", "fatal"): [AMD + "amdgpu: ERROR: GPU over temperature range(SW CTF) detected!"],
    ("amdgpu_throttled", "warn"): [AMD + "amdgpu: WARN: GPU is throttled, expect performance decrease. HBM."],
    ("amdgpu_firmware_timeout", "warn"): [
        AMD + "amdgpu: SMU: I'm not done with your previous command: SMN_C2PMSG_66:0x00000009",
        AMD + "amdgpu: MES failed to respond to msg=SUSPEND",
    ],
    ("amdgpu_resetting", "warn"): [AMD + "GPU reset begin!", AMD + "amdgpu: GPU reset succeeded, trying to resume"],
    ("amdgpu_queue_hang", "warn"): [
        "amdgpu: The cp might be in an unrecoverable state due to an unsuccessful queues preemption",
        AMD + "amdgpu: MES might be in unrecoverable state, issue a GPU reset",
    ],
    ("mlx5_firmware_dead", "fatal"): [
        prefix + "device's health compromised - reached miss count" for prefix in (MLX, MLX_AT)
    ],
    ("mlx5_unrecoverable", "fatal"): [
        MLX + "health recovery flow aborted, PCI reads still not working",
        MLX_AT + "health recovery failed",
        MLX_AT + "synd 0x8: unrecoverable hardware error",
        MLX + "synd 0xb: HW fatal error",
    ],
    ("mlx5_firmware_not_started", "fail"): [MLX_AT + "Firmware over 120000 MS in pre-initializing state, aborting"],
    ("mlx5_firmware_error", "warn"): [
        MLX_AT + "Fatal error 3 detected",
        MLX_AT + "Fatal error detected",
        MLX_AT + "Health issue observed, firmware internal error, severity(3) ERROR:",
        MLX + "synd 0x10: High temperature",
    ],
    ("mlx5_command_timeout", "warn"): [MLX_AT + "CREATE_QP(0x500) timeout. Will cause a leak of a command resource"],
    ("mlx5_probe_failed", "warn"): [
        MLX + "mlx5_load_one failed with error code -5",
        MLX_AT + "mlx5_init_one failed with error code -110",
    ],
    ("mlx5_hot", "warn"): [MLX_AT + "High temperature on sensors with bit set 0 1"],
    ("mlx5_power", "warn"): [MLX_AT + "Detected insufficient power on the PCIe slot (25W)."],
    ("transceiver_hot", "warn"): [MLX + "Port module event[error]: module 1, Cable error, High Temperature"],
    ("transceiver_error", "warn"): [MLX_AT + "Port module event[error]: module 1, Cable error, Power budget exceeded"],
    ("transmit_timeout", "warn"): [
        "NETDEV WATCHDOG: ens6 (ena): transmit queue 3 timed out",
        ENA + "NETDEV WATCHDOG: CPU: 7: transmit queue 3 timed out 5120 ms",
        "mlx5_core 0000:9b:00.1 ib0: TX timeout detected",
    ],
    ("ena_timeout", "warn"): [
        ENA + "Keep alive watchdog timeout.",
        ENA + "The number of lost tx completions is above the threshold (200 > 128). Reset the device",
        ENA + "Lost TX completions are above the threshold (200 > 128). Completion transmission timeout: 5000.",
    ],
    ("ena_reset", "warn"): [ENA + "Trigger reset is on", "ena 0000:00:06.0: Device reset completed successfully"],
    ("ena_reset_failed", "warn"): ["ena 0000:00:06.0: Reset attempt failed. Can not reset the device"],
    ("efa_dead", "fail"): [
        EFA + "Admin queue is closed",
        EFA + "The device didn't send any completion for admin cmd CREATE_QP(1) status 0",
    ],
    ("efa_reset_failed", "warn"): [EFA + "Reset indication didn't turn off"],
    ("mce", "warn"): [
        "mce: [Hardware Error]: CPU 4: Machine Check: 0 Bank 7: be00000000800400",
        "[Hardware Error]: Deferred error, no action required.",
    ],
    ("cache_uncorrected", "warn"): ["EDAC DEVICE0: UE: cpu instance: cpu0 block: L2 count: 1 'x'"],
    ("memory_uncorrected", "fatal"): [
        "Memory failure: 0x1f00a: Killing python:99 due to hardware memory corruption",
        "Memory failure: 0x1f00a: Sending SIGBUS to python:99 due to hardware memory corruption",
        "Memory failure: 0x1f00a: recovery action for reserved kernel page: Ignored",
    ],
    ("memory_failure", "warn"): ["Memory failure: 0x1f00a: recovery action for free buddy page: Recovered"],
    ("poisoned_page_touched", "warn"): ["MCE: Killing python:99 due to hardware memory corruption fault at 7f00"],
    ("cpu_throttled", "warn"): [
        "CPU9: Core temperature above threshold, cpu clock throttled (total events = 2)",
        "mce: CPU9: Package temperature is above threshold, cpu clock is throttled (total events = 2)",
    ],
    ("pcie_fatal_received", "fatal"): [
        PORT + "AER: Multiple Uncorrected (Fatal) error received: 0000:41:00.0",
        PORT + "AER: Uncorrectable (Fatal) error message received from 0000:41:00.0",
    ],
    ("pcie_contained", "warn"): [
        PORT + "DPC: containment event, status:0x1f01 source:0x0000",
        "dpc 0000:40:01.1:pcie008: DPC containment event, status:0x1f01 source:0x0000",
    ],
    ("pcie_inaccessible", "warn"): [
        "nvidia 0000:41:00.0: Unable to change power state from D3cold to D0, device inaccessible",
        "nvme 0000:41:00.0: can't change power state from D3hot to D0 (config space inaccessible)",
    ],
    ("pcie_system_error", "warn"): ["NMI: PCI system error (SERR) for reason b1 on CPU 0."],
    ("nvme_probe_busy", "warn"): [
        "nvme nvme2: Removing after probe failure status: -16",
        "nvme nvme2: Disabling device after reset failure: -16",
    ],
    ("nvme_lost", "fatal"): ["nvme nvme2: Removing after probe failure status: -165"],
    ("nvme_timeout", "warn"): ["nvme nvme2: Device not ready; aborting reset, CSTS=0x1"],
    ("medium_error", "warn"): [
        f"{caller}critical medium error, dev nvme2n1, {READ}"
        for caller in ("print_req_error: ", "blk_update_request: ", "")
    ],
    ("io_error", "warn"): [
        *(f"{why} error, dev sdb, {READ}" for why in ("I/O", "critical target", "timeout", "device offline")),
        "md/raid1:md0: sdb1: unrecoverable I/O read error for block 80",
        "md/raid:md0: read error not correctable (sector 80 on sdb1).",
    ],
    ("disk_error", "warn"): ["sd 2:0:0:0: [sdb] tag#4 Sense Key : Hardware Error [current]"],
    ("raid_failed", "fail"): [
        "md/raid0md127: Disk failure on nvme2n1 detected, failing array.",
        "md/linearmd127: Disk failure on nvme2n1 detected, failing array.",
        "md/raid:md127: Cannot continue operation (2/4 failed).",
    ],
    ("raid_degraded", "warn"): [
        "md/raid1:md0: Disk failure on sdb1, disabling device.\\x0amd/raid1:md0: Operation continuing on 1 devices.",
        "md/raid10:md0: not enough operational mirrors.",
    ],
    ("filesystem_error", "warn"): [
        "Aborting journal on device dm-3-8.",
        "XFS (sdb): Metadata CRC error detected at xfs_agf_read_verify+0x9f/0x110, xfs_agf block 0x1",
        "BTRFS error (device sdb: state A): bdev /dev/sdb errs: wr 1, rd 0, flush 0, corrupt 0, gen 0",
    ],
    ("lustre_bug", "warn"): [
        "LustreError: 812:0:(file.c:90:ll_close()) ASSERTION( fd != NULL ) failed:",
        "LustreError: 812:0:(file.c:90:ll_close()) LBUG",
        "LNetError: 812:0:(peer.c:90:lnet_peer_put()) LBUG",
    ],
    ("lustre_eviction", "warn"): [
        f"LustreError: {number}fs-OST0002-osc-ffff: This client was evicted by fs-OST0002; in progress operations"
        for number in ("167-0: ", "")
    ],
    ("hung_task", "warn"): ["INFO: task python:99 blocked in I/O wait for more than 122 seconds."],
    ("hard_lockup", "warn"): [
        f"{prefix}Watchdog detected hard LOCKUP on cpu 9" for prefix in ("", "NMI watchdog: ", "watchdog: CPU9: ")
    ],
    ("rcu_stall", "warn"): [
        "INFO: rcu_sched detected stalls on CPUs/tasks:",
        "rcu: INFO: rcu_preempt self-detected stall on CPU",
    ],
    ("workqueue_lockup", "warn"): ["BUG: workqueue lockup - pool cpus=9 node=0 flags=0x0 nice=0 stuck for 40s!"],
    ("kernel_bug", "warn"): [
        "BUG: unable to handle kernel NULL pointer dereference at 0000000000000008",
        "BUG: kernel NULL pointer dereference, address: 0000000000000008",
        "BUG: Bad page state in process python  pfn:1f00a",
        "kernel BUG at mm/slub.c:379!",
        "Unable to handle kernel paging request at virtual address ffff800012340000",
    ],
    ("kernel_oops", "warn"): [
        "Oops: 0002 [#1] SMP NOPTI",
        "general protection fault, probably for non-canonical address 0xdead000000000122: 0000 [#2] SMP",
        "Oops: invalid opcode: 0000 [#1] PREEMPT SMP NOPTI",
        "Internal error: Oops - BUG: 00000000f2000800 [#1] SMP",
    ],
    ("kernel_panic", "fatal"): ["Kernel panic - not syncing: Fatal exception"],
}

HARMLESS = [
    AMD + "amdgpu: GPU reset end with ret = 0",
    AMD + "amdgpu: {3}socket: 0, die: 1, 0 new uncorrectable hardware errors detected in umc block",
    AMD + "amdgpu: 12 correctable hardware errors detected in umc block, no user action is needed.",
    MLX + "Port module event: module 1, Cable unplugged",
    MLX_AT + "health recovery succeeded",
    MLX_AT + "cmd[0]: ACCESS_REG(0x805) recovered after timeout",
    MLX_AT + "CREATE_MKEY(0x200) op_mod(0x0) failed, status limits exceeded(0x8), syndrome (0x59c8a4), err(-12)",
    EFA + "Failed to process command REG_MR (opcode 7) comp_status 7 err -22",
    "ena 0000:00:06.0: ENA device version: 0.10",
    "mce: [Hardware Error]: CPU 4: Machine Check: 0 Bank 7: 8c00004000010090",
    PORT + "DPC: error containment capabilities: Int Msg #0, RPExt+ PoisonedTLP+",
    "critical target error, dev sdb, sector 0 op 0x3:(DISCARD) flags 0x0 phys_seg 1 prio class 0",
    "operation not supported error, dev nvme2n1, sector 0 op 0x9:(WRITE_ZEROES) flags 0x800",
    f"critical medium error, dev sr0, {READ}",
    "sd 2:0:0:0: [sdb] tag#4 Sense Key : Illegal Request [current]",
    "md/raid1:md0: active with 2 out of 2 mirrors",
    "XFS (sdb): Ending clean mount",
    "XFS (sdb): Log I/O Error (0x6) detected at xfs_fs_goingdown+0x51/0xb0.  Shutting down filesystem.",
    "Lustre: fs-OST0002-osc-ffff: Connection to fs-OST0002 (at 192.0.2.7@o2ib) was lost; in progress operations",
    "NMI watchdog: Enabled. Permanently consumes one hw-PMU counter.",
    "traps: python[99] general protection fault ip:7f00 sp:7ffc error:0 in libcuda.so.1[7f00+1000]",
    "python[99]: segfault at 0 ip 00007f00 sp 00007ffc error 4 in libnccl.so.2[7f00+1000]",
]


def verdicts(log):
    scan = Scan(KernelConfig())
    scan.read(iter([log.encode()]))
    return [(found.kind, "fatal" if found.fatal else found.status) for found in scan.findings()]


@pytest.mark.parametrize(("kind", "verdict"), FAULTS)
def test_every_wording_of_a_fault_gets_its_verdict(kind, verdict):
    for line in FAULTS[kind, verdict]:
        for log in (line, f"3,77,5140900,-;{line}\n" * 20):
            assert verdicts(log) == [(kind, verdict)], line


def test_no_real_line_is_reported_as_left_out():
    scan = Scan(KernelConfig())
    scan.read(f"[    7.000001] {line}\n".encode() for lines in FAULTS.values() for line in lines)
    assert list(scan.caveats()) == []


@pytest.mark.parametrize("line", HARMLESS)
def test_a_line_that_only_resembles_a_fault_is_no_finding(line):
    assert verdicts(line) == []


@pytest.mark.parametrize(
    ("process", "file"),
    [
        ("XFS (sda): ", "Shutting down filesystem"),
        ("NVRM: ", "[NV_ERR_RESET_REQUIRED]"),
        ("NVRM: ", r"\x0aNVRM: Xid (PCI:0000:1a:00): 79, "),
        (r"NVRM: \x01\x01\x01\x01", "[NV_ERR_GPU_IS_LOST]"),
        ("EDAC MC0: 1 UE ", "on "),
    ],
)
def test_a_program_cannot_spell_a_fault_with_its_name_and_its_files(process, file):
    assert verdicts(f"6,77,5140900,-;{process}[99]: segfault at 0 ip 7f00 sp 7ffc error 4 in {file}[7f00+1000]") == []


@pytest.mark.parametrize("version", ["[NV_ERR_RESET_REQUIRED]", r"\x0aNVRM: Xid (PCI:0000:1a:00): 79, "])
def test_a_program_cannot_spell_a_fault_with_the_version_that_it_tells_the_driver(version):
    log = f"4,77,5140900,-;NVRM: API mismatch: the client has the version {version}, but"
    assert verdicts(log) == [("driver_mismatch", "warn")]


def test_no_name_and_no_text_of_a_rule_is_in_two_files():
    files = [tomllib.loads(file.read_text()) for file in Path(rules.__file__).parent.glob("*.toml")]
    uses = collections.Counter(word for file in files for word in {*file, *(rule["text"] for rule in file.values())})
    assert set(uses.values()) == {1}
