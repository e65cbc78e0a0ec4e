"""Which kernel lines mean what. The lines are written from the drivers' and the kernel's formats."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeward_agent.checks.kernel.config import KernelConfig
from nodeward_agent.scan import Scan
from nodeward_common.config import ConfigError, load_config
from tests.rigs.fuzzing import fuzz
from tests.rigs.nvml import pci, serial, uuid, xid

LOST = xid(0, 79, "GPU has fallen off the bus.").strip()
NVLINK = "NETIR_LINK_EVT {}   XC0 i0 Link 07 (0x02a1 0x0 0x0 0x0 0x0 0x0)"
RECOVERY = "GPU recovery action changed from 0x{} (Old words) to 0x{} (New words)"
SWITCH = "nvidia-nvswitch2: SXid (PCI:0000:c4:00.0): "
AMD = "amdgpu 0000:2f:00.0: "
PORT = "pcieport 0000:40:01.1: "


def findings(text, chunk=None, **table):
    scan, raw = Scan(KernelConfig(**table)), text.encode()
    chunk = chunk or len(raw) + 1
    scan.read(raw[start : start + chunk] for start in range(0, len(raw), chunk))
    return scan.findings()


def verdicts(text, **table):
    return [(found.kind, "fatal" if found.fatal else found.status) for found in findings(text, **table)]


@pytest.mark.parametrize("code", [46, 48, 62, 64, 74, 79, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158])
def test_an_xid_for_which_the_catalogue_asks_a_reset_is_fatal(code):
    assert verdicts(xid(0, code)) == [("xid", "fatal")]


@pytest.mark.parametrize("code", [13, 31, 43, 45, 63, 94, 7, 790, 999, 1490, 1540])
def test_an_applications_xid_or_an_unknown_one_only_warns_however_often(code):
    (found,) = findings(xid(0, code) * 2000)
    assert (found.code, found.status, found.count) == (code, "warn", 2000)


@pytest.mark.parametrize(
    ("line", "address"),
    [
        ("NVRM: Xid (0000:02:00): 48, old driver", "0000:02:00"),
        ("NVRM: Xid (PCI:0000:2a:00): 48, pid=77, details", "0000:2a:00"),
        ("NVRM: Xid (PCI:0008:01:00): 48, pid='<unknown>', name=<unknown>, details", "0008:01:00"),
        ("NVRM: Xid (PCI:0000:2a:00 GPU-I:03): 48, pid=1, name=a, details", "0000:2a:00"),
        ("NVRM: Xid (PCI:0000:2a:00 GPU-I:03 GPU-CI:01): 48, details", "0000:2a:00"),
        ("NVRM: Xid (PCI:10000:2A:00.0): 48, pid=1, name=x): 13, (y, details", "10000:2a:00.0"),
    ],
)
def test_an_xid_is_read_in_every_spelling(line, address):
    assert [(found.code, found.pci, found.fatal) for found in findings(line)] == [(48, address, True)]


@pytest.mark.parametrize(
    ("line", "kind", "verdict"),
    [
        (xid(0, 149, NVLINK.format("Fatal")), "xid", "fatal"),
        (xid(0, 144, "pid=9, name=python, " + NVLINK.format("Fatal")), "xid", "fatal"),
        (xid(0, 145, NVLINK.format("Nonfatal")), "xid", "warn"),
        (xid(0, 145, "pid=9, name=a Fatal XC0 i0, " + NVLINK.format("Nonfatal")), "xid", "warn"),
        (xid(0, 45, "pid=9, name=python, Ch 00000001 caused by previous Xid 79"), "xid", "warn"),
        *((xid(0, 154, RECOVERY.format(0, action)), "xid", "fatal") for action in (1, 2, 4, 6, 7)),
        *((xid(0, 154, RECOVERY.format(1, action)), "xid", "warn") for action in (3, 5, 10)),
        *((xid(0, 154, RECOVERY.format(action, 0)), "xid", "ok") for action in (1, 3)),
        (SWITCH + "20034, Fatal, Link 30 LTSSM Fault Up", "sxid", "fatal"),
        (SWITCH + "12028, Non-fatal, Link 46 egress non-posted PRIV error (First)", "sxid", "warn"),
        (SWITCH + "23003, Severity 1 Engine instance 02 Sub-engine instance 00", "sxid", "fatal"),
        (SWITCH + "99999, Data {0x00000001, 0x00000000}", "sxid", "warn"),
        ("NVRM: GPU at 0000:2a:00.0 has fallen off the bus.", "fallen_off_bus", "fatal"),
        ("NVRM: GPU 0000:2a:00.0: GPU has fallen off the bus.", "fallen_off_bus", "fatal"),
        ("NVRM: GPU 0000:2a:00.0: RmInitAdapter failed! (0x26:0x56:1474)", "init_failed", "fail"),
        ("NVRM: RmInitAdapter failed! (0x26:0xffff:1227)", "init_failed", "fail"),
        ("NVRM: GPU2 nvCheckOk: Reset required [NV_ERR_RESET_REQUIRED] (0x00000062)", "reset_required", "fatal"),
        ("NVRM: API mismatch: the client 'python' (pid 5)", "driver_mismatch", "warn"),
        ("NVRM: Attempting to remove device 0000:2a:00.0 with non-zero usage count!", "removed_in_use", "warn"),
        (AMD + "amdgpu: uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT)", "amdgpu_uncorrectable", "fatal"),
        (AMD + "amdgpu: GPU reset(3) failed", "amdgpu_unusable", "fatal"),
        (AMD + "Fatal error during GPU init", "amdgpu_unusable", "fatal"),
        (AMD + "amdgpu: GPU reset(3) succeeded!", "amdgpu_reset", "warn"),
        (AMD + "ring sdma0 timeout, signaled seq=1, emitted seq=2", "amdgpu_timeout", "warn"),
        ("[drm:amdgpu_job_timedout [amdgpu]] *ERROR* ring gfx timeout, signaled seq=1", "amdgpu_timeout", "warn"),
        (AMD + "amdgpu: [gfxhub0] retry page fault (src_id:0 ring:0)", "amdgpu_page_fault", "warn"),
        ("mce: [Hardware Error]: Machine check events logged\n" * 10, "mce_logged", "warn"),
        ("mce: [Hardware Error]: CPU 9: Machine Check Exception: 5 Bank 1: bd80000000100134", "mce", "warn"),
        ("mce: [Hardware Error]: Machine check: Processor context corrupt", "mce", "fatal"),
        ("mce: Uncorrected hardware memory error in user-access at 3f1200", "memory_uncorrected", "fatal"),
        ("{2}[Hardware Error]: event severity: fatal", "firmware_fatal", "fatal"),
        ("[    1.2345] [Hardware Error]: event severity: fatal", "firmware_error", "warn"),
        ("{2}[Hardware Error]: event severity: recoverable", "firmware_error", "warn"),
        ("{2}[Hardware Error]: event severity: corrected\n" * 100, "firmware_corrected", "warn"),
        ("EDAC MC0: 1 UE memory read error on CPU_SrcID#1_MC#0_Chan#0_DIMM#0", "memory_uncorrected", "fatal"),
        ("EDAC MC0: 50 CE memory read error on DIMM#0\n" * 2, "memory_corrected", "warn"),
        (PORT + "PCIe Bus Error: severity=Uncorrectable (Fatal), type=Data Link Layer", "pcie_fatal", "fatal"),
        (PORT + "AER: PCIe Bus Error: severity=Uncorrected (Fatal), type=Inaccessible", "pcie_fatal", "fatal"),
        (PORT + "PCIe Bus Error: severity=Uncorrected (Non-Fatal), type=Physical", "pcie_uncorrected", "warn"),
        ((PORT + "PCIe Bus Error: severity=Corrected, type=Physical\n") * 100, "pcie_corrected", "warn"),
        (PORT + "AER: device recovery failed", "pcie_not_recovered", "warn"),
        ("nvme nvme3: Disabling device after reset failure: -19", "nvme_lost", "fatal"),
        ("nvme nvme3: I/O tag 9 (b009) opcode 0x2 (Read) QID 4 timeout, aborting req_op:READ", "nvme_timeout", "warn"),
        ("nvme nvme3: controller is down; will reset: CSTS=0xffffffff", "nvme_timeout", "warn"),
        ("block nvme3n1: no available path - failing I/O", "nvme_no_path", "warn"),
        ("blk_update_request: I/O error, dev sdb, sector 2048 op 0x0:(READ)", "io_error", "warn"),
        ("Buffer I/O error on dev dm-2, logical block 0, lost async page write", "io_error", "warn"),
        ("EXT4-fs error (device md0): ext4_find_entry:1455: inode #2", "filesystem_error", "warn"),
        ("EXT4-fs (nvme0n1p2): Remounting filesystem read-only", "read_only", "fail"),
        ("EXT4-fs (rbd3): Remounting filesystem read-only", "read_only", "warn"),
        ("EXT4-fs (loop12): Remounting filesystem read-only", "read_only", "warn"),
        ("BTRFS info (device sda3: state EA): forced readonly", "read_only", "fail"),
        ("XFS (dm-0): Log I/O Error Detected.  Shutting down filesystem", "xfs_shut_down", "fail"),
        ("XFS (sdc): Filesystem has been shut down due to log error (0x2).", "xfs_shut_down", "fail"),
        ("INFO: task CPU 2/KVM:812 blocked for more than 122 seconds.", "hung_task", "warn"),
        ("watchdog: BUG: soft lockup - CPU#40 stuck for 26s! [python:99]", "soft_lockup", "warn"),
        ("Out of memory: Killed process 99 (python) total-vm:1kB", "oom", "warn"),
        ("Out of memory: Kill process 99 (python) score 900 or sacrifice child", "oom", "warn"),
    ],
)
def test_each_line_gets_its_verdict(line, kind, verdict):
    assert verdicts(line) == [(kind, verdict)]
    assert verdicts("".join(f"[    7.000001] {one}\n" for one in line.splitlines())) == [(kind, verdict)]


@pytest.mark.parametrize(
    "line",
    [
        "NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  570.86.15",
        "NVRM: The NVIDIA GPU 0000:2a:00.0 (PCI ID: 10de:2330)\nNVRM: installed in this system is not supported",
        "r8169 0000:03:00.0 eth0: RTL8125B, XID 79, IRQ 33",
        "Memory cgroup out of memory: Killed process 99 (python) total-vm:1kB",
        PORT + "PCIe Bus Error: severity=Correctable, type=Physical Layer",
        "mce: [Hardware Error]: Machine check events logged",
        "EDAC MC0: 1 CE memory scrubbing error on DIMM#0",
        "EDAC MC0: Giving out device to module skx_edac",
        "blk_update_request: I/O error, dev fd0, sector 0",
        "XFS (sdc): User initiated shutdown (0x4) detected. Shutting down filesystem",
        AMD + "amdgpu: 0 uncorrectable hardware errors detected in umc block",
        "EDAC MC0: 1 UE [4242]: segfault at 0 ip 00005 sp 00007 error 4 in a.out",
    ],
)
def test_a_harmless_line_is_no_finding(line):
    assert findings(line) == []


@pytest.mark.parametrize(
    "prefix",
    [
        "[  903.609564] ",
        "[12345678.000001] [  T4242] ",
        "[Tue Apr  7 04:44:24 2026] ",
        "[  +0.000844] ",
        "[Apr 7 04:44] ",
        "[  903.609564 <    0.000120>] ",
        "2026-04-07T10:34:54,859532+00:00 ",
        "kern  :warn  : 2026-04-07T10:34:54,859532-07:00 ",
        "kern  :warn  : [  903.609564] ",
        "<4>[  903.609564] ",
        "4,339,5140900,-;",
        "4,339,5140900,-,caller=T42;",
        "kernel: ",
        "Apr 07 11:28:11 gpu1 kernel: ",
        "апр 07 11:28:11 gpu1.example.com kernel: ",
        "Apr  7 11:28:11 gpu1 kernel: [  219.470994] ",
        "Apr  7 11:28:11 gpu1 kern.warn kernel: ",
        "2026-04-07T11:02:43.123456+02:00 gpu1 kernel: ",
        "Tue 2026-04-07 11:02:43 UTC gpu1 kernel: ",
        "[  903.609564] gpu1 kernel: ",
        "[Tue Apr  7 04:44:24 2026] kernel: ",
        "Apr  7 11:28:11 gpu1 kernel: <4>[  219.470994] ",
        "1775559763.123456 gpu1 kernel: ",
        "<4>1 2026-04-07T11:02:43Z gpu1 kernel - - - [  9.470994] ",
        "gpu1: [  903.609564] ",
        "/var/log/kern.log.1:Apr  7 11:28:11 gpu1 kernel: ",
        '{"_TRANSPORT":"kernel","MESSAGE":"',
        "> ",
        "\x1b[32m[  903.609564] \x1b[0m\x1b[33m",
        "\0\0\0\0[    0.609564] ",
    ],
)
def test_a_fault_is_found_behind_any_tools_prefix(prefix):
    messages = [LOST, PORT + "PCIe Bus Error: severity=Uncorrected (Fatal)", "watchdog: BUG: soft lockup - CPU#1 stuck"]
    log = "".join(f"{prefix}{message}\n" for message in messages)
    assert verdicts(log) == [("xid", "fatal"), ("pcie_fatal", "fatal"), ("soft_lockup", "warn")]


@pytest.mark.parametrize(
    "prefix",
    [
        "Apr  7 11:28:11 gpu1 sshd[991]: Invalid user ",
        "Apr  7 11:28:11 gpu1 sshd[991]: Invalid user kernel: [ 1.000000] ",
        "Apr  7 11:28:11 gpu1 alice: ",
        "Apr  7 11:28:11 gpu1 alice: hello#012",
        "Apr  7 11:28:11 gpu1 alice: " + "x" * 9000 + " kernel: ",
        "2026-04-07T11:02:43+02:00 gpu1 nodeward-agent[5]: kernel is fail: ",
        "<14>1 2026-04-07T11:02:43Z gpu1 app - - - ",
        "[  903.609564] gpu1 python[77]: ",
        '[  903.609564] audit: type=1400 apparmor="DENIED" name="/tmp/',
        "6,339,5140900,-;usb 1-1: Product: ",
        "12,339,5140900,-;",
        "<12>[  903.609564] ",
        '{"_TRANSPORT":"stdout","MESSAGE":"',
    ],
)
def test_a_fault_that_is_only_quoted_or_that_a_program_wrote_is_none(prefix):
    assert findings(f"{prefix}{LOST}\n" * 50) == []


def test_a_real_line_is_found_behind_any_number_of_quoted_ones():
    (found,) = findings(f"Apr  7 11:28:11 gpu1 alice: {LOST}\n" * 500 + f"Apr  7 11:28:12 gpu1 kernel: {LOST}\n")
    assert (found.fatal, found.count) == (True, 1)


def test_lines_written_to_the_kernel_log_by_a_program_count_when_the_site_says_so():
    assert verdicts(f"12,339,5140900,-;{LOST}", accept_injected=True) == [("xid", "fatal")]


@pytest.mark.parametrize("newline", ["\n               ", "#012", "\\x0a", "\nApr  7 11:28:11 gpu1 kernel: "])
@pytest.mark.parametrize("chunk", [None, 7])
def test_a_message_of_several_lines_is_tied_to_the_address_on_its_first(newline, chunk):
    lines = ["NVRM: The NVIDIA GPU {}.0", "NVRM: (PCI ID: 10de:2330) installed in this system has"]
    message = newline.join([*lines, "NVRM: fallen off the bus and is not responding to commands."])
    log = "".join(f"Apr  7 11:28:11 gpu1 kernel: {message.format(pci(index))}\n" for index in range(8))
    assert [(found.pci, found.fatal) for found in findings(log, chunk)] == [(f"{pci(n)}.0", True) for n in range(8)]


def test_a_finding_has_the_uuid_and_serial_that_the_driver_logged_for_its_gpu():
    intro = "NVRM: GPU at PCI:{}: {}\nNVRM: GPU Board Serial Number: {}\n"
    log = "".join(intro.format(pci(n), uuid(n), serial(n)) + xid(n, 48) for n in range(8))
    assert [(found.gpu_uuid, found.gpu_serial) for found in findings(log)] == [(uuid(n), serial(n)) for n in range(8)]


LINES = [
    *(xid(gpu, code) for gpu, code in itertools.product((0, 1), (7, 13, 79))),
    *(xid(0, 149, NVLINK.format(word)) for word in ("Fatal", "Nonfatal")),
    *(f"pcieport 0000:4{n}:01.1: PCIe Bus Error: severity=Uncorrected (Fatal)\n" for n in (0, 1)),
    *(f"XFS (sd{letter}): Log I/O Error Detected.  Shutting down filesystem\n" for letter in "ab"),
    *(f"I/O error, dev {name}, sector 8\n" for name in ("sda", "sdab")),
    *(xid(0, 154, f"pid={pid}, " + RECOVERY.format(1, action)) for pid, action in ((1, 0), (2, 2), (3, 2), (4, 3))),
    *(f"EXT4-fs ({name}): Remounting filesystem read-only\n" for name in ("sda", "nvme0n1", "nvme1n1")),
    *(f"nvme nvme0: {words}\n" for words in ("I/O 1 QID 2 timeout, aborting", "Removing after probe failure", "up")),
    *(f"{tag}[Hardware Error]: event severity: fatal\n" for tag in ("", "{1}")),
    "EDAC MC0: 70 CE memory read error\n",
    "NVRM: nothing that matters\n",
]
# Hits that are far apart are searched for in another way than those of a storm.
spacings = pytest.mark.parametrize("between", ["", "usb 1-1: all is well\n" * 40], ids=["dense", "sparse"])


@spacings
@fuzz(40)
@given(st.lists(st.tuples(st.sampled_from(LINES), st.integers(1, 12)), max_size=20))
def test_counting_in_bulk_gives_what_reading_line_by_line_gives(between, runs):
    lines = [f"[    7.000001] {line}{between}".encode() for line, times in runs for _ in range(times)]
    in_bulk, line_by_line = Scan(KernelConfig()), Scan(KernelConfig())
    in_bulk.read(iter([b"".join(lines)]))
    line_by_line.read(iter(lines))
    assert in_bulk.findings() == line_by_line.findings()


def test_a_storm_is_counted_exactly_from_block_to_block():
    found = findings((xid(0, 79) + xid(1, 13) * 2) * 300 + xid(2, 48), chunk=4000)
    assert [(one.code, one.count) for one in found] == [(79, 300), (48, 1), (13, 600)]


def test_a_fatal_line_is_not_counted_as_one_more_of_the_warnings_that_look_like_it():
    warning, fatal = (f"[    7.000001] {tag}[Hardware Error]: event severity: fatal\n" for tag in ("", "{1}"))
    assert verdicts(warning * 50 + fatal) == [("firmware_fatal", "fatal"), ("firmware_error", "warn")]
    assert [found.count for found in findings(fatal * 50 + warning)] == [50, 1]


def test_a_site_can_change_the_verdict_of_a_code():
    log = xid(0, 109) + xid(0, 94) + xid(0, 13) + xid(0, 149, NVLINK.format("Fatal")) + SWITCH + "12028, Non-fatal"
    found = findings(log, xids={109: "warn", 94: "fatal", 13: "ok", 149: "warn"}, sxids={12028: "fail"})
    assert {one.code: one.status for one in found} == {109: "warn", 94: "fail", 13: "ok", 149: "warn", 12028: "fail"}


def test_a_site_can_change_turn_off_and_add_rules():
    rules = {
        "hung_task": {"verdict": "fail"},
        "oom": {"enabled": False},
        "evicted": {"text": "LustreError: ", "after": r".*(was|is) evicted by (?P<device>\S+);", "verdict": "fail"},
    }
    log = (
        "INFO: task a:1 blocked for more than 120 seconds.\nOut of memory: Killed process 1 (a)\n"
        + "LustreError: 167-0: This client was evicted by fs-OST0004; in progress operations will fail.\n" * 30
    )
    assert verdicts(log, rules=rules) == [("hung_task", "fail"), ("evicted", "fail")]
    assert findings(log, rules=rules)[1].count == 30


@pytest.mark.parametrize("text", ["bad face 0:1", "0x7f: dead", "fan\t#2 [off]", "Lüfter", " on fire "])
@pytest.mark.parametrize("others", ["", "eth0: link is up\n"], ids=["alone", "among other lines"])
def test_a_sites_rule_is_found_whatever_its_text_is_made_of(text, others):
    rules = {"mine": {"before": ".*", "text": text}}
    assert verdicts(f"{others}12{text}34\n{others}", rules=rules) == [("mine", "warn")]


def test_a_sites_rule_that_looks_ahead_is_not_lost_in_a_storm():
    rules = {
        "bad": {"text": "widget: ", "after": "(?=.*burning)", "verdict": "fail"},
        "any": {"text": "widget: "},
    }
    assert verdicts("widget: warm\n" * 50 + "widget: burning\n", rules=rules) == [("bad", "fail"), ("any", "warn")]


@spacings
@pytest.mark.parametrize(
    ("keys", "line", "names"),
    [
        ({"before": "{device}: "}, "{}: on fire", ("eth0", "veth0")),
        ({"before": "{pci}: .*"}, "{}: the card that is in this slot is on fire", ("0000:1a:00.0", "0000:2a:00.0")),
        ({"after": "(?=.* at {device})"}, "on fire at {}", ("sda", "sdb")),
        ({"after": " at {device}$"}, "on fire at {}", ("sda", "sdb")),
        ({"after": r" at {device}\Z"}, "on fire at {}", ("sda", "sdb")),
    ],
)
def test_a_sites_rule_counts_a_storm_by_device_wherever_the_line_names_it(between, keys, line, names):
    log = "".join(f"[    7.000001] {line.format(name)}\n{between}" * 30 for name in names)
    found = findings(log, rules={"fire": {"text": "on fire", **keys}})
    assert [(one.message.partition(": ")[0], one.count) for one in found] == [(name, 30) for name in names]


@pytest.mark.parametrize(
    ("table", "error"),
    [
        ('[rules.mine]\ntext = "abc"\nafter = "(unclosed"', "rules.mine: after is not a regular expression"),
        ('[rules.mine]\ntext = "abc"\nafter = "(?i)abc"', "rules.mine: after is not a regular expression"),
        ("[rules.mine]\ntext = 'abc'\nafter = '(a)\\1'", "rules.mine: after must not refer back to a group"),
        ("[rules.mine]\ntext = 'abc'\nafter = '(a)?(?(1)b)'", "rules.mine: after must not refer back to a group"),
        ('[rules.hung_tusk]\nverdict = "fail"', "rules.hung_tusk.text: is required"),
        ('[rules.oom]\nverdcit = "fail"', "rules.oom.verdcit: unknown key; did you mean verdict?"),
        ('[rules.mce_logged]\nverdict = "fail"', "threshold is only for a rule that warns"),
        ('[xids]\n79 = "bad"', "xids.79: must be 'ok', 'warn', 'fail' or 'fatal'"),
        ('[xids]\nxid79 = "warn"', "xids.xid79: must be a valid integer"),
    ],
)
def test_a_mistake_in_an_override_is_named(tmp_path, table, error):
    (tmp_path / "kernel.toml").write_text(table)
    with pytest.raises(ConfigError) as raised:
        load_config(tmp_path / "kernel.toml", KernelConfig)
    assert error in str(raised.value)
