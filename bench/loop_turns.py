"""The longest turn of the controller's event loop during each kind of work, in a fleet and in one ten times as large.

    PYTHONPATH=. python bench/loop_turns.py

A tenth of the fleet is in the pool that the orders and the faults are about, and another tenth in one that the
provider makes. It exits 1 if a target is missed.
"""

import asyncio
import gc
import json
import multiprocessing
import selectors
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from bench._in_process import PROD, Api, Fleet, controller, until
from bench._measuring import verdict
from nodeward_controller.garbage_collection import collect_all, freeze_program
from nodeward_controller.turns import in_turns
from tests.rigs.mosquitto import Mosquitto

SMALL, LARGE = 10_000, 100_000
MAX_RATIO = 3
SHORT_ANYWAY = 0.1
COLLECTING = "collecting garbage"


class TimingSelector(selectors.DefaultSelector):
    """A turn is the CPU time between two waits for I/O. The garbage collector's is kept apart."""

    def __init__(self) -> None:
        super().__init__()
        self.longest: dict[str, float] = {}
        self.work = "nothing"
        self._began = self._collecting_since = time.thread_time()
        gc.callbacks.append(self.collecting)

    def select(self, timeout=None):
        self._note(self.work, time.thread_time() - self._began)
        ready = super().select(timeout)
        self._began = time.thread_time()
        return ready

    def collecting(self, phase: str, _details: dict) -> None:
        if phase == "start":
            self._collecting_since = time.thread_time()
        else:
            self._note(COLLECTING, took := time.thread_time() - self._collecting_since)
            self._began += took

    def _note(self, work: str, seconds: float) -> None:
        self.longest[work] = max(self.longest.get(work, 0.0), seconds)


async def exercise(size: int, fleet: Fleet, api: Api, begin: Callable[[str], None]) -> None:
    tenth, cluster = size // 10, fleet.cluster
    begin("a fleet joins")
    async for number in in_turns(range(size - tenth)):
        fleet.join(f"gpu{number:06}", "tenth" if number < tenth else "rest")
    begin("a pool is made")
    await api.do("pools", name="made", instance_type="h100", count=tenth)
    begin("pages of a healthy fleet")
    await api.read_everything()
    begin("orders for one rack")
    await api.do("cordon", rack="r0")
    await api.do("uncordon", selector="rack=r0")
    begin("a pool's token")
    token = {"name": "team", "role": "operator", "only_cluster": "prod", "only_pool": "rest"}
    secret = json.loads(await api.send("/api/v1/tokens", token))["secret"]
    await api.send(f"{PROD}/notes", {"nodes": [f"gpu{tenth:06}"], "text": "a note"}, secret)
    await api.send(f"{PROD}/events?node=nobody", token=secret, status=404)
    begin("dry runs for a pool")
    for verb, order in {"drain": {}, "repair": {}, "roll": {"action": "measure"}}.items():
        await api.send(f"{PROD}/{verb}", {"pool": "tenth", "dry_run": True} | order)
    begin("a pool is cordoned")
    await api.do("cordon", pool="tenth")
    begin("a pool is uncordoned")
    await api.do("uncordon", pool="tenth")
    begin("a pool's drain is planned")
    plan = await api.begin("drain", pool="tenth", at="24h")
    await api.do("cordon", nodes=[f"gpu{tenth:06}"])
    await asyncio.sleep(5)
    begin("that plan is cancelled")
    await api.cancel(plan)
    begin("a pool's roll is planned, cancelled")
    await api.cancel(await api.begin("roll", pool="tenth", command="true", at="24h"))
    begin("a pool grows by one, and shrinks")
    await api.do("pools/made/scale", count=tenth + 1)
    await api.do("pools/made/scale", count=tenth)
    begin("that pool is deleted")
    await api.do("pools/made/delete")
    begin("a pool fails")
    async for number in in_turns(range(tenth)):
        fleet.fail(f"gpu{number:06}")
    await until(lambda: len(cluster.pools["tenth"].held_automatically) == tenth and len(cluster.incidents) == tenth)
    begin("pages of that storm")
    await api.read_everything()
    await api.send(PROD, token=secret)
    begin("a check is muted")
    await api.send(f"{PROD}/checks/host/mute", {"duration": 3600})
    await asyncio.sleep(5)


async def go_through(size: int, folder: Path, broker: str, timer: TimingSelector) -> None:
    def begin(work: str) -> None:
        timer.work = work

    async with controller(folder, broker, fleet := Fleet()) as api:
        await exercise(size, fleet, api, begin)
        begin("nothing")
        gc.callbacks.remove(timer.collecting)
        gc.collect()
        print(f"{size:,} nodes: {collect_all():,} frozen objects are garbage, in {sys.getallocatedblocks():,} blocks")
        gc.callbacks.append(timer.collecting)
        await asyncio.sleep(0.1)
    begin("a restart")
    async with controller(folder, broker, fleet):
        await asyncio.sleep(5)
        begin("nothing")


def longest_turns(size: int) -> dict[str, float]:
    freeze_program()
    timer = TimingSelector()
    with (
        tempfile.TemporaryDirectory(prefix="nodeward-bench-") as folder,
        Mosquitto(Path(folder)) as broker,
        asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(timer)) as runner,
    ):
        runner.run(go_through(size, Path(folder), broker.url, timer))
    return timer.longest


def main() -> int:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
        small, large = fresh.map(longest_turns, (SMALL, LARGE), chunksize=1)
    print(f"{'The longest turn, in ms':36}{SMALL:>9,}{LARGE:>9,}    (limit {MAX_RATIO}x, or {SHORT_ANYWAY} s)")
    works = [*(work for work in small if work not in ("nothing", COLLECTING)), COLLECTING]
    for work in works:
        print(f"{work:36}{1000 * small[work]:9.0f}{1000 * large[work]:9.0f}{large[work] / small[work]:7.1f}x")
    return verdict(large[work] <= max(MAX_RATIO * small[work], SHORT_ANYWAY) for work in works)


if __name__ == "__main__":
    sys.exit(main())
