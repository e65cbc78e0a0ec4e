"""`nodeward-agent scan` on logs as people have them."""

import bz2
import gzip
import itertools
import json
import lzma
import subprocess
import tracemalloc

import pytest

from nodeward_agent.checks.kernel.config import KernelConfig
from nodeward_agent.scan import Scan, scan_command
from tests.rigs.nvml import xid
from tests.rigs.tools import need

LOG = f"[    1.000000] {xid(0, 79)}[    2.000000] usb 1-1: Café\n[    3.000000] {xid(1, 13)}[    4.000000] {xid(1, 13)}"
SAVED = {
    "plain": LOG.encode(),
    "no last newline": LOG.strip().encode(),
    "CRLF": LOG.replace("\n", "\r\n").encode(),
    "CR": LOG.replace("\n", "\r").encode(),
    "byte order mark": LOG.encode("utf-8-sig"),
    "no-break spaces": LOG.replace(" ", "\N{NO-BREAK SPACE}").encode(),
    "invalid UTF-8": LOG.encode("latin-1").replace(b"python", b"py\xff\xfe"),
    "UTF-16": LOG.encode("utf-16"),
    "UTF-16 big-endian": b"\xfe\xff" + LOG.encode("utf-16-be"),
    "UTF-16 with no mark": LOG.encode("utf-16-le"),
    "UTF-16 big-endian with no mark": LOG.encode("utf-16-be"),
    "UTF-32": LOG.encode("utf-32"),
    "gzip": gzip.compress(LOG.encode()),
    "joined gzips": gzip.compress(LOG[:30].encode()) + gzip.compress(LOG[30:].encode()) + bytes(9),
    "gzip of UTF-16": gzip.compress(LOG.encode("utf-16")),
    "after a run of zeros": bytes(200_000) + LOG.encode(),
    "after one zero": bytes(1) + LOG.encode(),
    "after a letter and zeros": b"A" + bytes(99) + LOG.encode(),
    "after an overlong line": b"x" * 200_000 + b"\n" + LOG.encode(),
}


@pytest.fixture
def scan(tmp_path, capsys):
    def scan(content, *, as_json=True):
        (tmp_path / "log").write_bytes(content)
        code = scan_command(str(tmp_path / "log"), None, as_json=as_json)
        return code, *capsys.readouterr()

    return scan


@pytest.mark.parametrize("form", SAVED)
def test_a_log_is_read_however_it_was_saved_and_wherever_it_is_cut_into_chunks(form):
    raw = SAVED[form]
    for size in (len(raw), 1 if len(raw) < 9999 else 4093):
        scan = Scan(KernelConfig())
        scan.read(raw[start : start + size] for start in range(0, len(raw), size))
        assert [(found.code, found.count) for found in scan.findings()] == [(79, 1), (13, 2)]


def test_the_command_reads_standard_input_and_prints_the_contracts_json():
    done = subprocess.run([need("nodeward-agent"), "scan", "-", "--json"], input=SAVED["gzip"], capture_output=True)
    printed = json.loads(done.stdout)
    assert (done.returncode, printed["verdict"], done.stderr) == (1, "fail", b"")
    contract = {key: printed["findings"][0][key] for key in ("kind", "code", "pci", "status", "count")}
    assert contract == {"kind": "xid", "code": 79, "pci": "0000:1a:00", "status": "fail", "count": 1}


@pytest.mark.parametrize(("content", "verdict"), [(b"all is well\n", "ok"), (xid(0, 13).encode(), "warn")])
def test_only_a_failure_exits_1(scan, content, verdict):
    code, out, err = scan(content)
    assert (code, json.loads(out)["verdict"], err) == (0, verdict, "")


def test_a_finding_with_no_code_or_address_says_null(scan):
    (found,) = json.loads(scan(b"Out of memory: Killed process 9 (a)\n")[1])["findings"]
    assert (found["code"], found["pci"]) == (None, None)


def test_a_reset_or_a_reboot_later_in_the_log_takes_nothing_back(scan):
    later = xid(0, 154, "GPU recovery action changed from 0x1 (x) to 0x0 (None)") + "Linux version 6.8.0 (gcc)\n"
    assert scan((xid(0, 119) + later).encode())[0] == 1


def test_a_message_keeps_its_letters_and_spells_out_bytes_that_are_none(scan):
    (found,) = json.loads(scan(xid(0, 13, "name=Café").strip().encode() + b"\xff")[1])["findings"]
    assert found["message"].endswith("name=Café\\xff")


def test_text_from_the_log_cannot_act_on_a_terminal(scan):
    code, out, _ = scan(xid(0, 79, "name=\x1b]0;owned\x07\x9b" + "x" * 5000).encode(), as_json=False)
    assert code == 1
    assert all(line.isprintable() and len(line) < 400 for line in out.splitlines())
    assert out.endswith("verdict: fail (1 finding)\n")


@pytest.mark.parametrize(("name", "cause"), [("absent", "No such file"), (".", "Is a directory")])
def test_a_file_that_cannot_be_read_is_an_error(tmp_path, capsys, name, cause):
    assert scan_command(str(tmp_path / name), None, as_json=True) == 2
    out, err = capsys.readouterr()
    assert not out
    assert f"cannot read {tmp_path / name}: {cause}" in err


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lzma.compress(LOG.encode()), "pipe it through xzcat"),
        (bz2.compress(LOG.encode()), "pipe it through bzcat"),
        (b"LPKSHHRH" + bytes(99), "is a binary journal"),
        (gzip.compress(b"all is well\n" * 99)[:-9], "was cut short"),
        (gzip.compress(b"")[:10] + b"\xff" * 99, "is a damaged gzip file"),
    ],
    ids=["xz", "bzip2", "journal", "short", "damaged"],
)
def test_what_cannot_be_decoded_is_never_called_healthy(scan, content, cause):
    code, out, err = scan(content)
    assert (code, out) == (2, "")
    assert cause in err


def test_a_fault_in_the_readable_part_of_a_broken_file_is_still_shown(scan):
    code, out, err = scan(SAVED["gzip"][:-4])
    assert (code, json.loads(out)["verdict"]) == (1, "fail")
    assert "was cut short" in err


@pytest.mark.parametrize(
    ("content", "remark"),
    [
        (b"", "is empty"),
        (b"x" * 3_000_000, "has 1 line of which only the first 64 KiB were read"),
        (f"Apr  7 11:28:11 gpu1 alice: {xid(0, 79)}".encode(), "has 1 matching line left out"),
        (f"[    1.000000] usb 1-1: Product: {xid(0, 79)}".encode(), "has 1 matching line left out"),
    ],
    ids=["empty", "overlong", "program", "quoted"],
)
def test_what_was_left_out_is_said(scan, content, remark):
    code, _, err = scan(content)
    assert code == 0
    assert remark in err


def test_800_000_repeats_are_one_finding_with_their_count():
    scan = Scan(KernelConfig())
    block = "".join(f"[{n}.000000] " + xid(0, 95, f"pid={n}, name=python, Uncontained") for n in range(10_000))
    scan.read(itertools.repeat(block.encode(), 80))
    assert [(found.code, found.count) for found in scan.findings()] == [(95, 800_000)]


def test_repeats_keep_their_count_among_more_kinds_of_line_than_are_remembered():
    others = "".join(xid(0, code) for code in range(1000, 6000))
    scan = Scan(KernelConfig())
    scan.read(itertools.repeat((xid(0, 79) * 20 + others).encode(), 2))
    found = scan.findings()
    assert (found[0].code, found[0].count, sum(one.count for one in found)) == (79, 40, 10_040)


def test_warnings_without_end_neither_grow_the_list_nor_crowd_out_a_failure():
    scan = Scan(KernelConfig())
    scan.read(iter([("".join(xid(0, code) for code in range(1000, 2500)) + xid(0, 79)).encode()]))
    found = scan.findings()
    assert (len(found), found[0].code) == (1002, 79)
    assert (found[-1].kind, found[-1].count) == ("overflow", 500)


@pytest.mark.parametrize("chunk", [b"x" * 2**20, gzip.compress(b"x" * 2**24)], ids=["endless line", "gzip"])
def test_memory_does_not_follow_the_size_of_the_log(chunk):
    scan = Scan(KernelConfig())
    tracemalloc.start()
    try:
        scan.read(itertools.repeat(chunk, 48 if len(chunk) == 2**20 else 3))
        assert tracemalloc.get_traced_memory()[1] < 8 * 2**20
    finally:
        tracemalloc.stop()
