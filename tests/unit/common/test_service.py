"""What both daemons need to run as a service: signals, systemd's notify socket, and logs."""

import asyncio
import os
import signal
import socket
import subprocess
import sys

import pytest

from nodeward_common.runtime.service import until_signalled
from nodeward_common.runtime.systemd import Notifier


async def test_a_second_signal_does_not_cut_the_clean_up_short():
    steps = []

    async def work():
        try:
            signal.raise_signal(signal.SIGTERM)
            await asyncio.Event().wait()
        finally:
            signal.raise_signal(signal.SIGINT)
            await asyncio.sleep(0.05)
            steps.append("cleaned up")

    await until_signalled(work())
    assert steps == ["cleaned up"]


async def test_an_error_in_the_work_is_raised():
    async def work():
        raise KeyError

    with pytest.raises(KeyError):
        await until_signalled(work())


async def test_systemd_hears_ready_then_the_watchdog_then_stopping(monkeypatch):
    name = f"nodeward-test-{os.getpid()}"
    monkeypatch.setenv("NOTIFY_SOCKET", f"@{name}")
    monkeypatch.setenv("WATCHDOG_USEC", "150000")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as systemd:
        systemd.bind(f"\0{name}")
        task = asyncio.create_task(Notifier().keep_alive(lambda: "fine\nREADY=0"))
        assert "NOTIFY_SOCKET" not in os.environ

        def hear():
            return asyncio.get_running_loop().sock_recv(systemd, 1000)

        assert [await hear() for _ in range(3)] == [b"READY=1", *[b"WATCHDOG=1\nSTATUS=fine\\nREADY=0"] * 2]
        task.cancel()
        while (heard := await hear()).startswith(b"WATCHDOG"):
            pass
        assert heard == b"STOPPING=1"


@pytest.mark.parametrize(("journal", "start"), [(True, "<4>two"), (False, "20")])
def test_a_record_is_one_line_with_a_priority_under_journald_and_a_time_elsewhere(tmp_path, journal, start):
    code = (
        "import logging, nodeward_common.runtime.logs as logs; logs._LAST_LINES_WITHIN = 60; logs.set_up_logging();"
        "logging.getLogger('nodeward_agent').warning('two\\n<0>lines'); logging.getLogger('library').warning('noise')"
    )
    with (tmp_path / "log").open("w") as log:
        stream = os.fstat(log.fileno())
        env = os.environ | {"JOURNAL_STREAM": f"{stream.st_dev}:{stream.st_ino if journal else 0}"}
        subprocess.run([sys.executable, "-c", code], stderr=log, env=env, check=True)
    (line,) = (tmp_path / "log").read_text().splitlines()
    assert line.startswith(start)
    assert line.endswith("two\\n<0>lines")


def test_a_reader_that_stalls_costs_only_lines_and_the_gap_is_named():
    program = """
import logging, select, sys, time
from nodeward_common.runtime.logs import set_up_logging
set_up_logging()
log = logging.getLogger("nodeward")
log.info("more than a pipe holds " * 100_000)
while select.select([], [sys.stderr], [], 0)[1]:  # until the writer is stuck, so that there is only one gap
    time.sleep(0.01)
for number in range(1, 40_000):
    log.info("line %d", number)
print("went on", flush=True)
for line in sys.stdin:
    log.info("after the gap")
"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", program], text=True, **pipes) as stalled:
        assert stalled.stdout.readline() == "went on\n"
        stalled.stdin.close()
        assert stalled.wait(30) == 0

    with subprocess.Popen([sys.executable, "-c", program], text=True, **pipes) as resumed:
        assert resumed.stdout.readline() == "went on\n"
        lines = [resumed.stderr.readline() for _ in range(15_000)]
        print(file=resumed.stdin, flush=True)
        while "after the gap" not in lines[-1]:
            lines.append(resumed.stderr.readline())
        resumed.stdin.close()
    assert f" {40_000 - len(lines) + 2:,} lines were dropped here" in lines[-2]
