"""The reader of iperf3's output, against the real program on loopback, at a rate that it is told to keep."""

import subprocess

import pytest

from nodeward_common.active_tests.formats import detect, parse
from tests.rigs.processes import Daemon, free_port
from tests.rigs.tools import need
from tests.rigs.waiting import eventually


def client(port, *options):
    command = [
        need("iperf3"),
        "--client",
        "127.0.0.1",
        "--port",
        str(port),
        "--time",
        "1",
        "--bitrate",
        "20M",
        *options,
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    output = done.stdout + done.stderr
    assert detect(output) == "iperf3"
    (found,) = parse("iperf3", output, done.returncode)
    return found


@pytest.mark.parametrize(
    ("options", "series", "gigabits"),
    [
        ("--json", "iperf3, TCP, 1 stream", 0.02),
        ("--json --udp --reverse", "iperf3, UDP, 1 stream, reverse", 0.02),
        ("--json --bidir", "iperf3, TCP, 1 stream, both ways", 0.02),
        ("--parallel 8 --format K", "iperf3, TCP, 8 streams", 0.16),
        ("--bidir --parallel 2", "iperf3, TCP, 2 streams, both ways", 0.04),
    ],
)
def test_each_kind_of_run_is_read(tmp_path, options, series, gigabits):
    port = free_port()
    command = [need("iperf3"), "--server", "--one-off", "--forceflush", "--bind", "127.0.0.1", "--port", str(port)]
    with Daemon(command, tmp_path / "server.log") as server:
        eventually(lambda: "listening" in server.output())
        found = client(port, *options.split())
    assert (found.status, found.series) == ("ok", series)
    assert gigabits / 5 < found.value < gigabits * 1.5  # a busy machine falls short, and a wrong unit is further off


@pytest.mark.parametrize("options", [(), ("--json",)])
def test_with_no_server_it_could_not_run(options):
    assert client(free_port(), *options).status == "unknown"
