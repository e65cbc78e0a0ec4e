"""Ten rounds of 20,000 new nodes that come and go, beside what the first rounds left in memory and on disk.

    PYTHONPATH=. python bench/node_churn.py [expiring] [keeping]

The cluster, its manager and the SQLite store are real, and run in a process of their own. The scheduler is the demo's,
the reports are those of `nodeward simulate` without a broker, and the waits are skipped. In `expiring`, more than
`keep_history` passes in each round. In `keeping` nothing is old enough to expire, so the database grows by the nodes'
history, and only memory has a target. It exits 1 if a target is missed.
"""

import asyncio
import contextlib
import json
import multiprocessing
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil

from bench._measuring import chosen, verdict
from nodeward.demo.scheduler import SimulatedScheduler
from nodeward.load.nodes import LoadNode
from nodeward_common.protocol.messages import decode_from_agent
from nodeward_controller.clock import Clock
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.garbage_collection import keep_collections_short
from nodeward_controller.manager.cluster_manager import ClusterManager
from nodeward_controller.manager.retention import expire_nodes
from nodeward_controller.model.nodes.identity import MachineIdentity
from nodeward_controller.model.nodes.observations import FeedState, Listing
from nodeward_controller.model.nodes.presence import Presence
from nodeward_controller.model.policy.rules import Rules
from nodeward_controller.store.changes import Changes
from nodeward_controller.store.database import open_database
from nodeward_controller.store.store import Store
from nodeward_controller.turns import in_turns
from tests.rigs.history import query
from tests.rigs.store import running
from tests.rigs.waiting import eventually_async

NODES, ROUNDS, BASELINE_ROUND = 20_000, 10, 2
MAX_GROWTH = 1.1
KEEP = timedelta(days=90)
HEARTBEAT = 3600  # so that none falls silent while the others are still coming


class SkippingClock(Clock):
    skipped = timedelta()

    def wall(self) -> datetime:
        return datetime.now(UTC) + self.skipped


async def come_and_go(cluster: Cluster, scheduler: SimulatedScheduler, prefix: str) -> None:
    clock, names = cluster.clock, [f"{prefix}-{number:05}" for number in range(NODES)]
    async for name in in_turns(names):
        scheduler.add(name, Listing(pool="gpu", identity=MachineIdentity(provider_id=f"cloud:///zone-a/{name}")))
        presence, now = cluster.presence(name) or Presence(), clock.now()
        payload = LoadNode(cluster.name, name, HEARTBEAT).report(now, json.dumps(presence.challenge(name, now)))
        presence.hear(decode_from_agent(payload), now, payload)
        cluster.heard(name, presence)
    assert cluster.pools["gpu"].counts["running"] == NODES
    async for name in in_turns(names):
        await scheduler.removal(name).perform()

    async def all_have_retired() -> bool:
        clock.catch_up(clock.now() + HEARTBEAT)
        cluster.feed_changed(FeedState(0.0, clock.now()), None)
        return not cluster.nodes

    async def all_have_left_memory() -> bool:
        clock.catch_up(clock.now() + 60)
        return cluster.record_of(names[-1]) is not cluster.record_of(names[-1])

    await eventually_async(all_have_retired, 900)
    await eventually_async(all_have_left_memory, 900)


async def churn(file: Path, expiring: bool) -> list[tuple[float, float]]:
    """After each round, the MiB in memory and in the database."""
    clock, scheduler, sizes = SkippingClock(), SimulatedScheduler({}), []
    async with contextlib.AsyncExitStack() as stack:
        store = Store(await stack.enter_async_context(open_database(file)), clock)
        await stack.enter_async_context(running(store.run()))
        await stack.enter_async_context(running(keep_collections_short()))
        manager = ClusterManager(cluster := Cluster("prod", [scheduler], Rules(), {}, store, clock), store, send=None)
        await manager.restore()
        await stack.enter_async_context(running(manager.run()))
        await cluster.all_read.wait()
        cluster.feed_changed(FeedState(0.0, clock.now()), None)
        for number in range(1, ROUNDS + 1):
            await come_and_go(cluster, scheduler, f"gke-prod-gpu-pool-{number:08x}")
            await store.commit(Changes())
            clock.skipped += (KEEP + timedelta(days=1)) * expiring
            await store.expire(KEEP.total_seconds())
            await expire_nodes(manager, store, KEEP.total_seconds())
            ((pages, size),) = query(file, "SELECT * FROM pragma_page_count, pragma_page_size")
            sizes.append((psutil.Process().memory_info().rss / 2**20, pages * size / 2**20))
            print("  round {:2}: {:4.0f} MiB in memory, {:4.0f} MiB on disk".format(number, *sizes[-1]), flush=True)
    return sizes


def measure(expiring: bool) -> bool:
    print("history expires in each round" if expiring else "no history is old enough to expire", flush=True)
    with tempfile.TemporaryDirectory(prefix="nodeward-bench-") as folder:
        sizes = asyncio.run(churn(Path(folder, "state.db"), expiring))
    (memory, disk), (early_memory, early_disk) = sizes[-1], sizes[BASELINE_ROUND - 1]
    print(f"  memory    {memory / early_memory:.2f}x that of round {BASELINE_ROUND} (limit {MAX_GROWTH})")
    each = (disk - early_disk) * 2**10 / NODES / (ROUNDS - BASELINE_ROUND)
    print(f"  database  {disk / early_disk:.2f}x", f"(limit {MAX_GROWTH})" if expiring else f"or {each:.1f} KiB a node")
    return memory <= MAX_GROWTH * early_memory and (disk <= MAX_GROWTH * early_disk or not expiring)


def main() -> int:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
        return verdict(fresh.map(measure, chosen({"expiring": True, "keeping": False}, __doc__), chunksize=1))


if __name__ == "__main__":
    sys.exit(main())
