"""What 30 stream readers add to the cost of a storm, beside the same storm with none.

    PYTHONPATH=. python bench/event_streams.py

All 5,000 nodes of `nodeward simulate` get a fatal Xid at once. The controller's CPU time is counted until the feed has
each confirmed fault, and every reader has had them too. It exits 1 if the target is missed.
"""

import contextlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from bench._measuring import verdict
from bench._readers import StreamReader, simulated_fleet
from tests.rigs.controller import Controller
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.waiting import eventually

NODES, READERS, ROUNDS = 5000, 30, 3
MAX_RATIO = 1.5


def storm(readers: int) -> tuple[float, float]:
    """The controller's CPU seconds, and the seconds that passed."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nodeward-bench-")))
        broker = stack.enter_context(Mosquitto(folder))
        controller = Controller(folder, broker.url)
        stack.callback(controller.kill)
        controller.start()
        order = stack.enter_context(simulated_fleet(broker, NODES, folder))
        eventually(lambda: controller.cluster()["counts"]["running"] == NODES, timeout=120)
        controller.events("node.retired")  # a read waits until what is noted is stored
        streams = [stack.enter_context(StreamReader(controller, b'"fault.confirmed"')) for _ in range(readers)]
        process = psutil.Process(controller.pid)
        began, before = time.monotonic(), sum(process.cpu_times()[:2])
        order(f"fault sim[0001-{NODES}] xid")
        while controller.output().count("has a confirmed fault") < NODES or any(it.seen < NODES for it in streams):
            assert time.monotonic() - began < 300, "the storm has not ended"
            time.sleep(0.1)
        controller.events("node.retired")
        return sum(process.cpu_times()[:2]) - before, time.monotonic() - began


def main() -> int:
    rounds = [(*storm(0), *storm(READERS)) for _ in range(ROUNDS)]
    alone, alone_for, read, read_for = map(statistics.median, zip(*rounds, strict=True))
    print(f"a fault on {NODES:,} nodes, the median of {ROUNDS}")
    print(f"  no reader   {alone:.2f} s of CPU, over {alone_for:.1f} s")
    print(f"  {READERS} readers  {read:.2f} s of CPU, over {read_for:.1f} s: {read / alone:.2f}x (limit {MAX_RATIO})")
    return verdict([read <= MAX_RATIO * alone])


if __name__ == "__main__":
    sys.exit(main())
