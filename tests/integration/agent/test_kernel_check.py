"""The `kernel` check on real files and FIFOs. The real kernel log is only ever read."""

import asyncio
import gzip
import os
import socket
import threading
from pathlib import Path

import pytest

from nodeward_agent import state
from nodeward_agent.checks.kernel import sources
from nodeward_agent.checks.kernel.config import KernelConfig
from nodeward_common.protocol.messages import MAX_MESSAGE_BYTES, encode
from tests.rigs.nvml import xid
from tests.rigs.nvml_node import Node
from tests.rigs.results import assert_result
from tests.rigs.tools import missing
from tests.rigs.waiting import eventually_async

BANNER = "[    0.000000] Linux version 6.8.0-52-generic (buildd@example) #53 SMP\n"
NOISE = "[    5.000000] eth0: link is up\n"
READ_ONLY = "EXT4-fs (zz9): Remounting filesystem read-only\n"


def recovery(gpu, old, new):
    return xid(gpu, 154, f"GPU recovery action changed from 0x{old} (Old) to 0x{new} (New)")


@pytest.fixture
async def node(tmp_path):
    node = Node(tmp_path)
    node.gpu_table = {"enabled": False}
    yield node
    node.stop()


@pytest.fixture
async def watching(node):
    assert (await node.kernel()).status == "ok"
    return node


@pytest.fixture
async def fifo(node):
    node.log.unlink()
    os.mkfifo(node.log)
    assert (await node.kernel()).status == "ok"
    return node


@pytest.fixture(params=["file", "FIFO"])
def either(request):
    return request.getfixturevalue("watching" if request.param == "file" else "fifo")


@pytest.fixture
def kmsg(node, monkeypatch):
    """A ring of records behind a socket that, like /dev/kmsg, gives one a read and starts again for each reader."""
    ring, ends = [], []

    def open_ring(_path):
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        ends.append(ours)
        for record in ring:
            ours.send(record)
        return theirs.detach()

    def log(sequence, text):
        ring.append(f"4,{sequence},5140900,-;{text} SUBSYSTEM=pci\n".encode())
        for end in ends[-1:]:
            end.send(ring[-1])

    log.ring = ring
    monkeypatch.setattr(sources, "_open", open_ring)
    monkeypatch.setattr(sources, "_KMSG_DEVICE", Path("/dev/null").stat().st_rdev)
    node.kernel_table = {"source": "/dev/null"}
    yield log
    node.stop()
    for end in ends:
        end.close()


async def seen(node):
    return [(found.code, found.status, found.count) for found in (await node.kernel()).findings]


async def until_seen(node, *expected):
    async def probe():
        assert await seen(node) == list(expected)
        return True

    await eventually_async(probe)


async def test_a_fatal_line_ends_the_rest_at_once(either):
    check = either.hardware.checks[1]
    check.interval = 3600
    resting = asyncio.create_task(check.rest())
    await asyncio.sleep(0)
    either.write(xid(2, 79))
    await asyncio.wait_for(resting, 30)
    result = await either.kernel()
    assert (result.status, result.fatal) == ("fail", True)
    assert result.message == (
        "GPU 0000:3a:00: Xid 79 (fell off the bus); "
        "latched until a reboot, a reset of the GPU or `nodeward check clear`"
    )


async def test_a_storm_is_counted_exactly_with_no_wake_and_no_write_for_its_repeats(either, monkeypatch):
    either.write(xid(0, 95))
    await until_seen(either, (95, "fail", 1))
    writes = []
    monkeypatch.setattr(state, "write_atomically", lambda *arguments, **_: writes.append(arguments))
    check = either.hardware.checks[1]
    check.interval = 3600
    resting = asyncio.create_task(check.rest())
    storm = threading.Thread(target=either.write, args=[xid(0, 95) * 99_999], daemon=True)
    storm.start()
    await until_seen(either, (95, "fail", 100_000))
    assert (resting.done(), writes) == (False, [])
    resting.cancel()


@pytest.mark.parametrize("again", [Node.start, Node.reload])
async def test_a_latch_outlives_a_crash_and_a_reload_and_is_not_counted_twice(either, again):
    either.write(xid(0, 48))
    await until_seen(either, (48, "fail", 1))
    either.uptime += 30 * 86400
    again(either)
    either.write(NOISE)
    assert await seen(either) == [(48, "fail", 1)]


async def test_a_line_read_by_the_old_check_during_a_reload_is_not_lost(fifo):
    old, fifo.hardware = fifo.hardware, None
    fifo.reload()
    fifo.write(xid(0, 48))
    await old.checks[1].measure()
    old.checks[1].close()
    assert await seen(fifo) == [(48, "fail", 1)]


async def test_a_writer_keeps_its_fifo_across_a_reload(fifo):
    with fifo.log.open("w", buffering=1) as writer:
        fifo.reload()
        writer.write(xid(0, 48))
        assert await seen(fifo) == [(48, "fail", 1)]


async def test_a_crash_before_the_latch_reached_the_disk_reads_the_line_again(watching, monkeypatch):
    with monkeypatch.context() as crash:
        crash.setattr(state, "write_atomically", lambda *_, **__: None)
        watching.write(xid(0, 48))
        await watching.kernel()
    watching.start()
    assert await seen(watching) == [(48, "fail", 1)]


async def test_a_fault_logged_while_the_agent_was_down_is_fatal(watching):
    watching.stop()
    watching.write(xid(0, 79))
    watching.start()
    assert (await watching.kernel()).fatal


async def test_clear_lifts_latches_for_good_and_a_new_line_latches_again(watching):
    watching.write(xid(0, 79) * 3, READ_ONLY)
    await watching.kernel()
    watching.write(xid(0, 79))
    await watching.kernel()
    await watching.hardware.clear()
    watching.start()
    assert (await seen(watching), watching.hardware.unlatched_at) == ([], 3600)
    watching.write(xid(0, 79))
    assert await seen(watching) == [(79, "fail", 1)]


async def test_a_programs_copies_of_a_storm_do_not_bring_back_what_was_cleared(watching):
    watching.write(f"Apr  7 11:28:11 gpu1 kernel: {xid(0, 79)}" * 50)
    await until_seen(watching, (79, "fail", 50))
    await watching.hardware.clear()
    watching.write(f"Apr  7 11:28:12 gpu1 alice: {xid(0, 79)}" * 50)
    assert await seen(watching) == []


async def test_every_clear_changes_unlatched_at_and_a_reboot_forgets_it(watching):
    stamps = [watching.hardware.unlatched_at]
    for _ in range(2):
        await watching.hardware.clear()
        stamps.append(watching.hardware.unlatched_at)
    assert stamps[0] is None
    assert stamps[1] < stamps[2]
    watching.reboot()
    assert watching.hardware.unlatched_at is None


async def test_a_reset_lifts_that_gpus_latches_and_no_others(watching):
    nameless = "NVRM: check failed: Reset required [NV_ERR_RESET_REQUIRED] (0x00000062)\n"
    watching.write(xid(0, 119), recovery(0, 0, 1), xid(1, 120), nameless, READ_ONLY, recovery(0, 1, 0))
    assert [found.kind for found in (await watching.kernel()).findings] == ["xid", "reset_required", "read_only"]
    assert watching.hardware.unlatched_at == 3600
    watching.write(recovery(1, 4, 0))
    assert [found.kind for found in (await watching.kernel()).findings] == ["read_only"]
    assert watching.hardware.unlatched_at > 3600


@pytest.mark.parametrize("line", [recovery(0, 3, 0), recovery(1, 1, 0), BANNER, "NVRM: loading NVIDIA UNIX\n"])
async def test_what_is_no_reset_of_that_gpu_lifts_nothing(watching, line):
    watching.write(xid(0, 119), line)
    assert (await seen(watching), watching.hardware.unlatched_at) == ([(119, "fail", 1)], None)


async def test_a_storm_that_goes_on_after_a_reset_is_still_fatal(watching):
    watching.write(xid(0, 119) * 100, recovery(0, 1, 0), xid(0, 119) * 7)
    assert await seen(watching) == [(119, "fail", 7)]


async def test_an_amd_gpus_own_reset_lifts_its_latch_and_leaves_a_warning(watching):
    watching.write("amdgpu 0000:2f:00.0: amdgpu: uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!\n")
    assert (await watching.kernel()).fatal
    watching.write("amdgpu 0000:2f:00.0: amdgpu: GPU reset(1) succeeded!\n")
    assert_result(await watching.kernel(), "warn: amdgpu_reset", "0000:2f:00.0")


async def test_warnings_and_a_failure_that_can_pass_expire_and_a_read_only_filesystem_does_not(watching):
    watching.write(xid(0, 13), xid(0, 94), "NVRM: GPU 0000:1a:00.0: RmInitAdapter failed! (0x26)\n", READ_ONLY)
    kinds = []
    for _ in range(3):
        result = await watching.kernel()
        assert (result.status, result.fatal) == ("fail", False)
        kinds.append([found.code or found.kind for found in result.findings])
        watching.uptime += 1800
    assert kinds == [["init_failed", "read_only", 13, 94], ["read_only", 94], ["read_only"]]


async def test_a_trickle_of_corrected_errors_never_adds_up_to_a_warning(watching):
    for _ in range(10):
        watching.write("EDAC MC0: 30 CE memory read error on DIMM#0\n")
        assert await seen(watching) == []
        watching.uptime += 2000


@pytest.mark.parametrize("one_off", [False, True])
async def test_with_no_gpu_check_to_ask_a_first_look_fails_on_this_boots_old_faults(node, one_off):
    node.write(xid(1, 48), BANNER, xid(0, 79), "EDAC MC0: 1 UE memory read error on DIMM#0\n")
    node.start(one_off=one_off)
    assert {(found.code, found.fatal) for found in (await node.kernel()).findings} == {(79, True), (None, True)}


async def test_after_a_reboot_a_file_counts_from_the_kernels_banner(watching):
    watching.write(xid(0, 79))
    await watching.kernel()
    watching.stop()
    watching.write(xid(1, 48), BANNER, xid(2, 120))
    watching.reboot()
    assert await seen(watching) == [(120, "fail", 1)]


async def test_after_a_reboot_unread_lines_with_no_banner_only_warn(watching):
    watching.stop()
    watching.write(xid(1, 48))
    watching.reboot()
    assert await seen(watching) == [(48, "warn", 1)]


async def test_a_file_that_is_new_in_this_boot_counts_from_its_start(watching):
    watching.write(NOISE)
    await watching.kernel()
    watching.stop()
    watching.log.write_text(xid(1, 48))
    watching.reboot()
    assert await seen(watching) == [(48, "fail", 1)]


async def test_a_rotated_file_is_read_to_its_end_before_the_new_one(watching):
    with watching.log.open("a", buffering=1) as old:
        watching.log.rename(watching.log.with_suffix(".log.1"))
        assert await seen(watching) == []
        watching.log.touch()
        assert await seen(watching) == []
        old.write(xid(0, 48))
    watching.write(xid(1, 79))
    await until_seen(watching, (48, "fail", 1), (79, "fail", 1))
    watching.hardware.checks[1].interval = 3600
    watching.write(xid(2, 120))
    await asyncio.wait_for(watching.hardware.checks[1].rest(), 30)


async def test_a_rotation_while_the_agent_was_down_loses_nothing(watching):
    watching.stop()
    watching.write(xid(0, 48))
    watching.log.rename(watching.log.with_suffix(".log.1"))
    watching.write(xid(1, 79))
    watching.start()
    assert await seen(watching) == [(48, "fail", 1), (79, "fail", 1)]


@pytest.mark.parametrize("padding", [0, 50])
async def test_a_truncated_file_is_read_from_its_start_even_if_it_has_grown_again(watching, padding):
    watching.write(NOISE * 20)
    await watching.kernel()
    watching.log.write_text(xid(0, 79) + NOISE * padding)
    assert await seen(watching) == [(79, "fail", 1)]


@pytest.mark.parametrize(
    "saved",
    [lambda text: text.encode("utf-16-le"), lambda text: gzip.compress(text.encode()), lambda t: t.encode() + b"\r"],
    ids=["UTF-16", "gzip", "CR"],
)
async def test_a_followed_file_may_be_in_any_form_that_scan_reads(watching, saved):
    for times in (1, 2):
        with watching.log.open("ab") as log:
            log.write(saved(NOISE + xid(0, 79)))
        await until_seen(watching, (79, "fail", times))
        watching.stop()
        watching.start()
        assert await seen(watching) == [(79, "fail", times)]


async def test_a_followed_gzip_stream_may_pause_at_any_byte(either):
    with either.log.open("ab", buffering=0) as writer:
        for byte in gzip.compress(xid(0, 13).encode()) * 2:
            writer.write(bytes([byte]))
            assert (await either.kernel()).status != "unknown"
        await until_seen(either, (13, "warn", 2))


async def test_half_a_line_waits_for_its_other_half(either):
    with either.log.open("ab", buffering=0) as writer:
        writer.write(b"NVRM: Xid (PCI:0000:1a:00): 7")
        assert await seen(either) == await seen(either) == []
        writer.write(b"9, GPU has fallen off the bus.\n")
        assert await seen(either) == [(79, "fail", 1)]


async def test_a_last_line_that_never_gets_its_newline_counts_in_the_end(watching, monkeypatch):
    monkeypatch.setattr(sources, "_NEWLINE_OVERDUE", 0)
    watching.write(xid(0, 79).strip())
    assert await seen(watching) == [(79, "fail", 1)]


async def test_writers_of_a_fifo_may_come_and_go_and_its_idle_reader_sleeps(fifo, monkeypatch):
    for times in (1, 2, 3):
        fifo.write(xid(0, 79).strip())
        await until_seen(fifo, (79, "fail", times))
    await fifo.kernel()
    monkeypatch.setattr(sources.Fifo, "read", lambda _: pytest.fail("woken with nothing to read"))
    for _ in range(20):
        await asyncio.sleep(0)
    assert not asyncio.get_running_loop()._selector.select(0)


async def test_a_one_off_check_shows_the_latches_and_leaves_a_fifos_lines_alone(fifo):
    fifo.write(xid(0, 79))
    await until_seen(fifo, (79, "fail", 1))
    fifo.start(one_off=True)
    fifo.write(xid(1, 48))
    assert await seen(fifo) == [(79, "fail", 1)]
    fifo.start()
    assert await seen(fifo) == [(79, "fail", 1), (48, "fail", 1)]


async def test_a_required_log_that_is_absent_is_unknown_until_it_appears(node):
    node.log.unlink()
    assert_result(await node.kernel(), "unknown: unreadable", str(node.log), "No such file or directory")
    node.write(xid(0, 79))
    assert (await node.kernel()).fatal
    node.log.unlink()
    node.start()
    assert (await node.kernel()).fatal
    assert node.hardware.checks[1].overdue().fatal


async def test_with_no_table_an_unreadable_log_is_skipped(node, monkeypatch):
    absent = KernelConfig(source=node.folder / "absent")
    monkeypatch.setattr("nodeward_agent.checks.kernel.check.KernelConfig", lambda: absent)
    node.kernel_table = None
    assert_result(await node.kernel(), "skipped: unmeasurable", str(absent.source))


async def test_findings_stay_few_and_short_and_no_reset_lifts_those_that_had_no_room(watching):
    watching.write(*(xid(0, code, "é" * 900) for code in range(1000, 1300)))
    watching.write(*(f"NVRM: Xid (PCI:{domain:04x}:1a:00): 79, {'é' * 900}\n" for domain in range(300)))
    await eventually_async(lambda: _counted(watching, 600))
    result = await watching.kernel()
    assert len(result.findings) == 66
    assert len(encode(result)) < MAX_MESSAGE_BYTES / 4
    watching.write(*(recovery(0, 1, 0).replace("PCI:0000", f"PCI:{domain:04x}") for domain in range(300)))
    assert [found.kind for found in (await watching.kernel()).findings if found.fatal] == ["overflow"]


async def _counted(node, lines):
    return sum(count for *_, count in await seen(node)) == lines


async def test_kmsg_resumes_at_its_sequence_number_and_starts_again_in_a_new_boot(node, kmsg):
    kmsg(0, xid(0, 48))
    assert await seen(node) == [(48, "fail", 1)]
    kmsg(1, xid(1, 79))
    assert await seen(node) == [(48, "fail", 1), (79, "fail", 1)]
    await node.hardware.clear()
    node.start()
    assert await seen(node) == []
    kmsg.ring.clear()
    kmsg(0, xid(2, 120))
    node.reboot()
    assert await seen(node) == [(120, "fail", 1)]


async def test_records_that_the_kernel_overwrote_are_a_warning(node, kmsg):
    kmsg(500, NOISE)
    assert await seen(node) == []
    kmsg(531, NOISE)
    (found,) = (await node.kernel()).findings
    assert (found.kind, found.status, found.count) == ("gap", "warn", 30)


async def test_a_damaged_state_file_is_not_taken_for_a_first_install(node, kmsg):
    await node.kernel()
    kmsg(0, xid(0, 79))
    await node.kernel()
    (node.state.folder / "latches.json").write_text("{ dama")
    node.start()
    assert await seen(node) == [(79, "fail", 1)]


async def test_the_real_kernel_log_is_read_from_its_oldest_record_and_only_once(node):
    try:
        with Path("/dev/kmsg").open("rb", buffering=0) as device:
            oldest = device.read(8192).decode().partition(";")[2]
    except OSError:
        missing("a readable /dev/kmsg", "run `sudo make test`")
    rules = {"oldest": {"text": oldest[:12]}, "boot": {"enabled": False}}
    node.kernel_table = {"source": "/dev/kmsg", "accept_injected": True, "rules": rules}
    for _ in range(2):
        node.start()
        assert "oldest" in [found.kind for found in (await node.kernel()).findings]
    await node.hardware.clear()
    node.start()
    assert "oldest" not in [found.kind for found in (await node.kernel()).findings]
