"""How fast `nodeward-agent scan` reads a log and in how much memory, beside grep for the same texts in the same run.

    python bench/scan_speed.py [--megabytes 1000] [--only NAME]

Speeds are megabytes of text for each second of CPU, start-up included, so that other work matters less.
"""

import argparse
import gzip
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from nodeward_agent.checks.kernel.config import KernelConfig

TARGET = 100  # MB/s

Messages = Callable[[random.Random], Iterator[str]]


def ordinary(dice: random.Random) -> Iterator[str]:
    while True:
        number = dice.getrandbits(24)
        yield f"IPv6: ADDRCONF(NETDEV_CHANGE): cali{number:x}: link becomes ready"
        yield f"cni0: port {number % 99}(veth{number:x}) entered forwarding state"
        yield f'audit: type=1400 audit({number}.123:45): apparmor="STATUS" operation="profile_load" pid={number}'
        yield f"mlx5_core 0000:{number % 256:02x}:00.0: Port module event: module 0, Cable plugged"
        yield f"[UFW BLOCK] IN=eth0 OUT= SRC=192.0.2.{number % 256} DST=192.0.2.1 LEN=40 TTL=243 PROTO=TCP DPT=23"


def xid_storm(dice: random.Random) -> Iterator[str]:
    while True:
        where = f"NVRM: Xid (PCI:0000:{0x1A + 0x10 * dice.randrange(8):02x}:00)"
        yield f"{where}: 95, pid={dice.getrandbits(22)}, name=python, Uncontained: FBHUB. RST: Yes, D-RST: No"
        yield f"{where}: 45, pid={dice.getrandbits(22)}, name=python, Ch {dice.getrandbits(8):08x}"


def pcie_storm(dice: random.Random) -> Iterator[str]:
    while True:
        port = f"0000:00:{dice.randrange(4):02x}.1"
        yield f"pcieport {port}: AER: Correctable error message received from {port}"
        yield f"pcieport {port}: PCIe Bus Error: severity=Correctable, type=Data Link Layer, (Receiver ID)"
        yield f"pcieport {port}:   device [1022:1453] error status/mask=00000040/00006000"


def driver_chatter(dice: random.Random) -> Iterator[str]:
    """Every line has a rule's text, and none matches."""
    while True:
        yield f"NVRM: nvAssertFailedNoLog: Assertion failed: status == NV_OK @ mem_desc.c:{dice.getrandbits(12)}"


def some_faults(dice: random.Random) -> Iterator[str]:
    plain, faults = ordinary(dice), xid_storm(dice)
    while True:
        yield from itertools.islice(plain, 999)
        yield next(faults)


def any_fault(dice: random.Random) -> str:
    """One line of a node that has eight GPUs, four switches, sixteen ports and eight disks, and trouble with all."""
    gpu, pid, bits = f"0000:{0x1A + 0x10 * dice.randrange(8):02x}:00", dice.getrandbits(22), dice.getrandbits(32)
    unit, disk, program = dice.randrange(4), dice.randrange(8), dice.choice(["python", "pt_main_thread", "vllm"])
    xid, process = f"NVRM: Xid (PCI:{gpu}):", f"pid={pid}, name={program},"
    link = f"XC0 i0 Link {bits % 18:02} (0x{bits:08x} 0x00000008 0x00000000 0x00000000 0x00000000 0x00000000)"
    sxid, amd = f"nvidia-nvswitch{unit}: SXid (PCI:0000:c{unit}:00.0):", f"amdgpu {gpu}.0: amdgpu:"
    port = f"pcieport 0000:{0x40 * unit:02x}:0{dice.randrange(4)}.1:"
    return dice.choice(
        [
            f"{xid} 13, {process} Graphics SM Warp Exception on (GPC {unit}, TPC {disk}, SM 0): Out Of Range Address",
            f"{xid} 31, {process} Ch {bits % 256:08x}, intr 00000000. MMU Fault: ENGINE GRAPHICS @ 0x7f_{bits:08x}",
            f"{xid} {dice.choice([43, 45])}, {process} Ch {bits % 256:08x}",
            f"{xid} 48, {process} An uncorrectable double bit error (DBE) has been detected on GPU at partition {unit}",
            f"{xid} 63, {process} Row Remapper: New row (0x{bits:016x}) marked for remapping, reset gpu to activate.",
            f"{xid} 74, {process} NVLink: fatal error detected on link {bits % 18}(0x{bits:x}, 0x0, 0x0, 0x0, 0x0)",
            f"{xid} 79, {process} GPU has fallen off the bus.",
            f"{xid} 94, {process} Contained: SM (0x1). RST: No, D-RST: No",
            f"{xid} 95, {process} Uncontained: FBHUB. RST: Yes, D-RST: No",
            f"{xid} 119, {process} Timeout after 6s of waiting for RPC response from GPU{disk} GSP! (0x{bits:x} 0x4).",
            f"{xid} 145, RLW_SRC_TRACK Nonfatal {link}",
            f"{xid} 149, NETIR_LINK_EVT Fatal   {link}",
            f"{xid} 154, GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)",
            f"NVRM: GPU {gpu}.0: GPU has fallen off the bus.",
            f"NVRM: GPU {gpu}.0: RmInitAdapter failed! (0x62:0x{bits % 256:x}:{pid % 3000})",
            f"NVRM: nvCheckOkFailedNoLog: Check failed: Reset required [NV_ERR_RESET_REQUIRED] @ mem.c:{pid % 3000}",
            f"{sxid} 12028, Non-fatal, Link {bits % 64} egress non-posted PRIV error (First)",
            f"{sxid} 20034, Fatal, Link {bits % 64} LTSSM Fault Up",
            f"{amd} ring sdma{unit} timeout, signaled seq={pid}, emitted seq={pid + 2}",
            f"{amd} [gfxhub0] retry page fault (src_id:0 ring:0 vmid:{disk} pasid:{bits % 65536}, pid {pid})",
            "mce: [Hardware Error]: Machine check events logged",
            f"mce: [Hardware Error]: CPU {bits % 128}: Machine Check Exception: 5 Bank {disk}: bd800000{bits:08x}",
            f"mce: Uncorrected hardware memory error in user-access at {bits:x}00",
            f"{{{pid}}}[Hardware Error]: event severity: corrected",
            f"EDAC MC{unit}: {1 + bits % 3} CE memory read error on DIMM#{disk} (page:0x{pid:x} offset:0x40 grain:32)",
            f"EDAC MC{unit}: 1 UE memory read error on DIMM#{disk} (page:0x{pid:x} offset:0x40 grain:32)",
            f"{port} PCIe Bus Error: severity=Correctable, type=Physical Layer, (Receiver ID)",
            f"{port} PCIe Bus Error: severity=Uncorrectable (Non-Fatal), type=Transaction Layer, (Requester ID)",
            f"{port} AER: device recovery failed",
            f"nvme nvme{disk}: I/O {bits % 1024} (Read) QID {pid % 128} timeout, aborting",
            f"block nvme{disk}n1: no available path - failing I/O",
            f"I/O error, dev nvme{disk}n1, sector {bits} op 0x0:(READ) flags 0x80700 phys_seg {unit} prio class 2",
            f"EXT4-fs error (device nvme{disk}n1): ext4_find_entry:1663: inode #{bits}: comm {program}: reading block",
            f"EXT4-fs (nvme{disk}n1): Remounting filesystem read-only",
            f"XFS (dm-{disk}): Log I/O Error (0x2) detected at xlog_ioend_work+0x6e/0x70.  Shutting down filesystem.",
            f"INFO: task {program}:{pid} blocked for more than {120 + bits % 900} seconds.",
            f"watchdog: BUG: soft lockup - CPU#{bits % 128} stuck for {22 + pid % 60}s! [{program}:{pid}]",
            f"Out of memory: Killed process {pid} ({program}) total-vm:{bits}kB, anon-rss:{bits // 2}kB, UID:1000",
        ]
    )


def mixed(one_in: int) -> Messages:
    """Faults of every kind in no order, among ordinary lines."""

    def messages(dice: random.Random) -> Iterator[str]:
        plain = ordinary(dice)
        while True:
            yield next(plain) if dice.randrange(one_in) else any_fault(dice)

    return messages


def syslog(messages: Messages) -> bytes:
    """About 4 MB, to be repeated: more than scan reads at once, so that the repeats are of no help to it."""
    lines = zip(range(30_000), messages(random.Random(1)), strict=False)
    return "".join(
        f"Dec  2 11:38:{n % 60:02} gpu0042 kernel: [{n * 0.37:12.6f}] {text}\n" for n, text in lines
    ).encode()


@dataclass(frozen=True)
class Log:
    text: Callable[[], bytes]
    verdict: str
    saved_as: Callable[[bytes], bytes] = bytes
    grep: str | None = "grep"


LOGS = {
    "ordinary lines": Log(lambda: syslog(ordinary), "ok"),
    "a fault in 1,000 lines": Log(lambda: syslog(some_faults), "fail"),
    "every line an Xid": Log(lambda: syslog(xid_storm), "fail"),
    "a storm of PCIe errors": Log(lambda: syslog(pcie_storm), "warn"),
    "any fault in 10 lines": Log(lambda: syslog(mixed(10)), "fail"),
    "any fault in every line": Log(lambda: syslog(mixed(1)), "fail"),
    "driver chatter": Log(lambda: syslog(driver_chatter), "ok"),
    "one endless line": Log(lambda: syslog(ordinary).replace(b"\n", b" "), "ok", grep=None),  # grep would hold it all
    "gzip": Log(lambda: syslog(some_faults), "fail", gzip.compress, grep="zgrep"),
    "UTF-16": Log(lambda: syslog(some_faults), "fail", lambda text: text.decode().encode("utf-16-le"), grep=None),
}


def run(command: Sequence[str | Path]) -> tuple[float, float, bytes]:
    """CPU seconds, peak MiB and output."""
    before = os.times()
    peak = 0
    with tempfile.TemporaryFile() as printed:  # a pipe would fill up while we sample
        with psutil.Popen(command, stdout=printed, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None:  # sampled, since the kernel's own peak starts from that of the parent
                peak = max(peak, process.memory_info().rss)
                time.sleep(0.02)
        printed.seek(0)
        output = printed.read()
    after = os.times()
    seconds = after.children_user + after.children_system - before.children_user - before.children_system
    return seconds, peak / 2**20, output


def measure(name: str, log: Log, megabytes: int, file: Path) -> float:
    text = log.text()
    copies = -(-megabytes * 10**6 // len(text))
    with file.open("wb") as output:
        output.writelines(itertools.repeat(log.saved_as(text), copies))
    size = copies * len(text) / 1e6
    seconds, memory, printed = run([sys.executable, "-m", "nodeward_agent", "scan", file, "--json"])
    if (verdict := json.loads(printed)["verdict"]) != log.verdict:
        sys.exit(f"{name}: the verdict is {verdict}, not {log.verdict}")
    row = f"{name:24} {size / seconds:9.0f} {memory:9.0f}"
    if log.grep:
        texts = {f"-e{rule.text}" for rule in KernelConfig().all_rules().values()}
        baseline, _, _ = run(["env", "LC_ALL=C", log.grep, "-acF", *sorted(texts), file])
        row += f" {size / baseline:9.0f} {seconds / baseline:11.1f}"
    print(row, flush=True)
    return size / seconds


def main() -> int:
    parser = argparse.ArgumentParser(description="Measure `nodeward-agent scan` beside grep.")
    parser.add_argument("--megabytes", type=int, default=1000, help="of text in each log")
    parser.add_argument("--only", choices=LOGS, action="append")
    options = parser.parse_args()
    print(f"{'log':24} scan MB/s  peak MiB grep MB/s scan / grep")
    with tempfile.TemporaryDirectory() as folder:
        speeds = [measure(name, LOGS[name], options.megabytes, Path(folder, "log")) for name in options.only or LOGS]
    print(f"slowest: {min(speeds):.0f} MB/s, against a target of {TARGET}")
    return int(min(speeds) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
