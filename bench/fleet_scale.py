"""What a large fleet costs the controller, beside what the same stream costs `mosquitto_sub`.

    PYTHONPATH=. python bench/fleet_scale.py [10000] [100000] [5000-connections]

The fleet is `nodeward simulate`, which starts once the controller runs on an empty database. The broker is
Mosquitto, and all three share this machine. It exits 1 if a target is missed.
"""

import contextlib
import math
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from bench._measuring import chosen, peak_mib, verdict
from tests.rigs.controller import CLUSTER, Controller
from tests.rigs.fleet import allow_many_files
from tests.rigs.history import query
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.processes import Daemon
from tests.rigs.tools import need

MAX_SECONDS_TO_KNOW = 60
MAX_STATUS_MILLISECONDS = 100
_RECORDED = "SELECT count(DISTINCT node) FROM placements"


@dataclass(frozen=True)
class Load:
    nodes: int
    interval: int
    connections: int
    max_percent: int
    max_mib: int
    max_ratio: float = math.inf


LOADS = {
    "10000": Load(10_000, 10, 10, max_percent=20, max_mib=200),
    "100000": Load(100_000, 30, 100, max_percent=35, max_mib=400, max_ratio=5),
    "5000-connections": Load(5_000, 10, 5_000, max_percent=20, max_mib=200),
}


def cpu_seconds(daemon: Daemon) -> float:
    return sum(psutil.Process(daemon.pid).cpu_times()[:2])


def seconds_until_all_known(controller: Controller, load: Load) -> float:
    began = time.monotonic()
    while controller.cluster()["counts"]["running"] < load.nodes and time.monotonic() - began < 300:
        time.sleep(0.5)
    return time.monotonic() - began


def seconds_until_gpus_are_recorded(controller: Controller, load: Load) -> float:
    """That happens once in a database's life, so it is no part of the steady cost."""
    began = time.monotonic()
    while query(controller.database, _RECORDED)[0][0] < load.nodes and time.monotonic() - began < 600:
        time.sleep(2)
    return time.monotonic() - began


def measure(load: Load, folder: Path) -> bool:
    with contextlib.ExitStack() as stack:
        broker = stack.enter_context(Mosquitto(folder))
        options = (
            f"--cluster {CLUSTER} --nodes {load.nodes} --interval {load.interval} --connections {load.connections}"
        )
        command = [sys.executable, "-m", "nodeward", "simulate", "--broker", broker.url, *options.split()]
        controller = Controller(folder, broker.url)
        stack.callback(controller.kill)
        controller.start().wait_until_ready()
        stack.enter_context(Daemon(command, folder / "fleet.log"))
        known = seconds_until_all_known(controller, load)
        recorded = known + seconds_until_gpus_are_recorded(controller, load)
        command = [need("mosquitto_sub"), "-p", broker.port, "-t", "nodeward/+/nodes/+/state"]
        baseline = stack.enter_context(Daemon(command, Path("/dev/null")))

        span = max(60, 4 * load.interval)  # longer than the time after which a node would count as silent
        began, before = time.monotonic(), [cpu_seconds(each) for each in (controller, baseline, broker)]
        replies = []
        while (asked := time.monotonic()) - began < span:
            controller.cluster()
            replies.append(1000 * (time.monotonic() - asked))
            time.sleep(0.5)
        ours, theirs, brokers = (
            100 * (cpu_seconds(each) - seconds) / (time.monotonic() - began)
            for each, seconds in zip((controller, baseline, broker), before, strict=True)
        )
        memory, silent = peak_mib(controller.pid), len(controller.events("agent.silent"))
        print(f"{load.nodes:,} nodes, a {load.interval} s heartbeat, {load.connections:,} connections")
        print(
            f"  CPU             {ours:.1f}% of a core (limit {load.max_percent}%), {ours / theirs:.1f}x mosquitto_sub's"
            f" (limit {load.max_ratio:g}x)"
        )
        print(f"{'':18}mosquitto_sub {theirs:.1f}%; the broker {brokers:.1f}% and {peak_mib(broker.pid):.0f} MiB")
        print(f"  peak memory     {memory:.0f} MiB (limit {load.max_mib})")
        print(
            f"  all known in    {known:.1f} s (limit {MAX_SECONDS_TO_KNOW}), their GPUs on record in {recorded:.0f} s"
        )
        print(f"  cluster status  median {statistics.median(replies):.1f} ms, worst {max(replies):.1f} ms")
        print(f"  wrongly silent  {silent}", flush=True)
    within_means = ours <= min(load.max_percent, load.max_ratio * theirs) and memory <= load.max_mib
    return within_means and known <= MAX_SECONDS_TO_KNOW and max(replies) < MAX_STATUS_MILLISECONDS and not silent


def main() -> int:
    allow_many_files()
    met = []
    for load in chosen(LOADS, __doc__):
        with tempfile.TemporaryDirectory(prefix="nodeward-bench-") as folder:
            met.append(measure(load, Path(folder)))
    return verdict(met)


if __name__ == "__main__":
    sys.exit(main())
