"""How long a fatal fault waits for its cordon at each stage of a large order, beside its time in a quiet fleet.

    PYTHONPATH=. python bench/urgent_holds.py

Each order cordons or uncordons a pool, and one other node fails during it. It exits 1 if a target is missed.
"""

import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path

from bench._in_process import Api, Fleet, controller
from bench._measuring import verdict
from nodeward_controller.garbage_collection import freeze_program
from nodeward_controller.turns import in_turns
from tests.rigs.mosquitto import Mosquitto

SIZES = (1000, 10_000)
STAGES = [number / 8 for number in range(12)]
"""When the fault comes, as a share of the time that an order takes to be answered. The writes go on after that."""
LIMIT = 1.0


async def seconds_until_cordoned(fleet: Fleet, name: str, after: float = 0.0) -> float:
    """From when the fault is due, so that a busy event loop counts."""
    due, node, closed = time.perf_counter() + after, fleet.cluster.nodes[name], asyncio.Event()

    def look(changed: object) -> None:
        if changed is node and all(listing.closed for listing in node.listings.values()):
            closed.set()

    fleet.cluster.listeners.append(look)
    await asyncio.sleep(after)
    fleet.fail(name)
    await closed.wait()
    fleet.cluster.listeners.remove(look)
    return time.perf_counter() - due


async def measure(size: int, fleet: Fleet, api: Api) -> bool:
    spares = [f"spare{number}" for number in range(5 + len(STAGES))]
    async for name in in_turns([*spares, *(f"gpu{number:05}" for number in range(size))]):
        fleet.join(name, name.rstrip("0123456789"))
    await asyncio.sleep(5)
    quiet = statistics.median([await seconds_until_cordoned(fleet, spares.pop(), 0.5) for _ in range(5)])
    began = time.perf_counter()
    order = await api.begin("cordon", pool="gpu")
    answered_in, busy = time.perf_counter() - began, []
    await api.wait_for(order)
    for stage, verb in zip(STAGES, ("uncordon", "cordon") * (len(STAGES) // 2), strict=True):
        await asyncio.sleep(2)
        failing = seconds_until_cordoned(fleet, spares.pop(), stage * answered_in)
        busy.append((await asyncio.gather(failing, api.do(verb, pool="gpu")))[0])
    print(f"an order for {size:,} nodes, answered in {answered_in:.2f} s: at worst {max(busy):.2f} s", end=", ")
    print(f"quiet {quiet:.3f} s (limit {LIMIT} s)\n  each: {[round(each, 2) for each in busy]}")
    return max(busy) <= LIMIT


async def run(size: int) -> bool:
    with tempfile.TemporaryDirectory(prefix="nodeward-bench-") as folder, Mosquitto(Path(folder)) as broker:
        async with controller(Path(folder), broker.url, fleet := Fleet()) as api:
            return await measure(size, fleet, api)


def main() -> int:
    freeze_program()
    return verdict([asyncio.run(run(size)) for size in SIZES])


if __name__ == "__main__":
    sys.exit(main())
