"""Looking incidents up among 100,000, through the API, beside the same look-up among 1,000.

    PYTHONPATH=. python bench/incident_search.py [sqlite] [postgresql]

It exits 1 if the target is missed.
"""

import asyncio
import contextlib
import random
import statistics
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlencode

from bench._measuring import chosen, verdict
from nodeward_common.api.incidents import Action, FaultyGpu, IncidentFinding, Outcome
from nodeward_controller.model.history.events import Event, EventKind
from nodeward_controller.model.incidents.incident import AffectedJob, Incident
from nodeward_controller.store import database
from nodeward_controller.store.changes import Changes
from tests.rigs.controller import CLUSTER, Controller
from tests.rigs.history import query
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.postgres import Postgres
from tests.rigs.store import opened

MANY, FEW, LIMIT = 100_000, 1000, 0.2
BEGAN = datetime.now(UTC) - timedelta(days=1001)
LINE = "GPU 3 (0000:4a:00): Xid 79 (fell off the bus): NVRM: Xid (PCI:0000:4a:00): 79, GPU has fallen off the bus."
SEARCHES = [
    {},
    *({"job": job} for job in ("7", "train", "none")),
    *({"user": user} for user in ("user7", "ml")),
    {"serial": "serial-7"},
    {"nodes": "node0007"},
    {"nodes": "node[0000-0999]", "user": "user7"},
    {"user": "ml", "job": "train", "until": BEGAN + timedelta(days=5)},
    {"since": BEGAN + timedelta(days=999)},
    {"until": BEGAN + timedelta(days=1)},
    {"open": "true"},
]
PATHS = [*(f"incidents?{urlencode(each | {'limit': 100})}" for each in SEARCHES), "incidents/7", "gpus/serial-7"]


def incident(number: int, of: int, chance: random.Random) -> Incident:
    """Over 1,000 days. Each has a Slurm job, a pod of the same Job and namespace as all others, and twelve actions."""
    at, node = BEGAN + timedelta(days=1000 * number / of), f"node{chance.randrange(4000):04}"
    job = AffectedJob("slurm", f"{number}@0", str(number), "llama", node, user=f"user{chance.randrange(200)}")
    pod = AffectedJob(
        "kubernetes", f"pod-{number}", f"ml/train-{number}", "train", node, namespace="ml", aliases=("train",)
    )
    return Incident(
        *(CLUSTER, number, node, "h100", ("kernel",), LINE[:50], "kernel: xid 79", at, at),
        findings=(IncidentFinding(kind="xid", code=79, status="fail", message=LINE, check="kernel", seen_at=at),),
        gpus=(FaultyGpu(serial=f"serial-{number % 30_000}"),),
        jobs=(job, pod),
        actions=(Action(time=at, actor="automation", kind="repair.attempt", message=LINE[:80]),) * 12,
    ).ended(Outcome.RETURNED, at + timedelta(hours=1))


async def fill(place: database.Database, size: int) -> None:
    chance = random.Random(16)
    appeared = (
        EventKind.NODE_APPEARED(node=f"node{number:04}", status="running", pool="h100") for number in range(4000)
    )
    async with opened(place) as store:
        # A search refuses a node that is not on record.
        await store.commit(
            Changes(events=[Event.of(each, CLUSTER, datetime.now(UTC), "nodeward") for each in appeared])
        )
        for start in range(1, size, FEW):
            batch = {(CLUSTER, number): incident(number, size, chance) for number in range(start, start + FEW)}
            await store.commit(Changes(incidents=batch))


def look_ups(folder: Path, broker: Mosquitto, url: str | None, size: int) -> dict[str, float]:
    def timed(path: str) -> float:
        began = time.perf_counter()
        controller.get(f"clusters/{CLUSTER}/{path}")
        return time.perf_counter() - began

    controller = Controller(folder / str(size), broker.url, postgres=url)
    asyncio.run(fill(database.Postgres(url) if url else controller.database, size))
    if url:
        query(url, "VACUUM ANALYZE")  # as autovacuum would have
    with contextlib.ExitStack() as stack:
        stack.callback(controller.start().kill)
        controller.wait_until_ready()
        return {path: statistics.median(timed(path) for _ in range(7)) for path in PATHS}


def measure(kind: str) -> bool:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = stack.enter_context(Mosquitto(folder))
        server = stack.enter_context(Postgres()) if kind == "postgresql" else None
        few, many = (look_ups(folder, broker, server and server.new_database(), size) for size in (FEW, MANY))
    slowest = max(many, key=many.__getitem__)
    ours, baseline = many[slowest], few[slowest]
    print(f"{kind}: median {statistics.median(many.values()):.3f} s; the slowest is {slowest}")
    print(f"  {ours:.3f} s (limit {LIMIT} s); {baseline:.3f} s among {FEW:,}; {ours / baseline:.1f}x")
    return ours <= LIMIT


if __name__ == "__main__":
    sys.exit(verdict([measure(kind) for kind in chosen({kind: kind for kind in ("sqlite", "postgresql")}, __doc__)]))
