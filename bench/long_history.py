"""A million events that the first release stored: migrating them, reading them, and cordoning while they are read.

    sudo PYTHONPATH=. python bench/long_history.py [sqlite] [postgresql]

Targets are on the time that passes. The CPU time beside it is the controller's, and the database server's. The
cordons go to a real API server. It exits 1 if a target is missed.
"""

import contextlib
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from multiprocessing.synchronize import Event
from pathlib import Path
from urllib.parse import urlencode

import psutil

from bench._kubernetes import NODES, plain_node
from bench._measuring import chosen, peak_mib, verdict
from bench._readers import StreamReader
from tests.rigs.controller import CLUSTER
from tests.rigs.history import DAY, RARE_ACTOR, RARE_KIND, History, figures_of, query, read_plainly
from tests.rigs.kubernetes import Kubernetes
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.postgres import Postgres
from tests.rigs.processes import Daemon, listening
from tests.rigs.sandbox import Sandbox
from tests.rigs.site import Site, apply_rbac, cluster_table
from tests.rigs.waiting import eventually

MAX_MIGRATION, MAX_REPORT, MAX_PAGE, MAX_DELAY = 120, 2, 0.2, 1
REPORT = f"clusters/{CLUSTER}/report?since={90 * DAY}"
REPORTERS, PAGERS, STREAMS, CORDONS = 4, 16, 30, 21

# Times are in days ago.
SEARCHES = [
    {},
    *({"since": since} for since in (0.04, 90)),
    *({"until": until} for until in (60, 89, 95)),
    *({"since": 80, "until": until} for until in (79.99, 50)),
    *({"kind": kind} for kind in ("node.status", RARE_KIND, "sunk.mode")),
    *({"actor": actor} for actor in ("nodeward", "alice", RARE_ACTOR)),
    {"kind": "node.status", "actor": "automation"},
    {"kind": "write.evicted", "actor": "nodeward"},
    {"kind": "hold.placed", "actor": RARE_ACTOR},
    {"kind": "node.status", "until": 85},
    {"actor": "nodeward", "until": 60},
    {"kind": "node.status", "actor": "nodeward", "since": 80, "until": 70},
    {"node": "node0007", "kind": "node.status", "actor": "nodeward"},
]


@dataclass
class Stage:
    controller: Site
    kubernetes: Kubernetes
    history: History
    database: Path | str
    server: Daemon | None

    def cpu_seconds(self) -> float:
        total = 0.0
        for daemon in filter(lambda each: each and each.running, (self.controller, self.server)):
            for process in (parent := psutil.Process(daemon.pid), *parent.children()):
                with contextlib.suppress(psutil.NoSuchProcess):
                    total += sum(process.cpu_times()[:4])
        return total

    def timed(self, work: Callable[[], object], times: int = 1) -> tuple[float, float]:
        """The median of the seconds that passed, and the mean of the CPU's."""
        before, seconds = self.cpu_seconds(), []
        for _ in range(times):
            began = time.perf_counter()
            work()
            seconds.append(time.perf_counter() - began)
        return statistics.median(seconds), (self.cpu_seconds() - before) / times

    def events_path(self, search: dict) -> str:
        times = {name: search[name] for name in ("since", "until") if name in search}
        times = {name: datetime.fromtimestamp(self.history.until - days * DAY, UTC) for name, days in times.items()}
        return f"clusters/{CLUSTER}/events?{urlencode(search | times)}"


def compare(work: str, ours: tuple[float, float], limit: float, baseline: str, theirs: tuple[float, float]) -> bool:
    print(f"  {work:13}{ours[0]:7.3f} s, {ours[1]:.3f} s of CPU (limit {limit} s)")
    print(f"  {'':13}{theirs[0]:7.3f} s: {baseline}; {ours[0] / theirs[0]:.2f}x", flush=True)
    return ours[0] <= limit


def migration(stage: Stage) -> bool:
    def start() -> None:
        stage.controller.start(wait=False)
        eventually(lambda: listening(stage.controller.port) or not stage.controller.running, timeout=900)

    indexing = stage.timed(partial(query, stage.database, "CREATE INDEX baseline ON events (kind, number)"))
    query(stage.database, "DROP INDEX baseline")
    met = compare("first start", stage.timed(start), MAX_MIGRATION, "one bare index", indexing)
    print(f"  {'':13}{stage.controller.output().count('migrating the database')} lines of progress in the log")
    return met


def report(stage: Stage) -> bool:
    reports, plain = [], []
    ours = stage.timed(lambda: reports.append(stage.controller.get(REPORT)), 3)
    since, until = (datetime.fromisoformat(reports[0][name]).timestamp() for name in ("since", "until"))
    theirs = stage.timed(lambda: plain.append(read_plainly(stage.database, since, until)))
    met, same = compare("report", ours, MAX_REPORT, "parsing every row", theirs), figures_of(reports[0]) == plain[0]
    print(f"  {'':13}{reports[0]['total']['faults']:,} faults; the figures {'are the same' if same else 'DIFFER'}")
    return met and same


def pages(stage: Stage) -> bool:
    times = [stage.timed(partial(stage.controller.get, stage.events_path(search)), 7) for search in SEARCHES]
    met = compare("slowest page", max(times), MAX_PAGE, "the newest page, with no filter", times[0])
    print(f"  {'':13}it is {SEARCHES[times.index(max(times))]}; the most CPU is {max(cpu for _, cpu in times):.3f} s")
    return met


def crowd(stage: Stage, reading: Event, enough: Event) -> None:
    """Each asks again as soon as it has its answer, and each stream starts from the first event."""

    def keep_reading(path: str) -> None:
        while not enough.is_set():
            stage.controller.get(path)

    paths = [REPORT] * REPORTERS + [stage.events_path(search) for search in SEARCHES[:PAGERS]]
    with contextlib.ExitStack() as stack:
        threads = stack.enter_context(ThreadPoolExecutor(len(paths)))
        for _ in range(STREAMS):
            stack.enter_context(StreamReader(stage.controller, b"data:", "after=0"))
        readers = threads.map(keep_reading, paths)
        reading.set()
        list(readers)


def cordons(stage: Stage) -> bool:
    controller, processes = stage.controller, multiprocessing.get_context("fork")

    def cordon(node: str) -> float:
        began = time.perf_counter()
        operation = controller.order("cordon", node)
        assert controller.get(f"operations/{operation['id']}?wait=60")["state"] == "succeeded"
        seconds = time.perf_counter() - began
        controller.do("uncordon", node)
        return seconds

    nodes = [f"node{number}" for number in range(CORDONS)]
    for node in nodes:  # only now, as they would add to the report's samples
        stage.kubernetes.api("POST", NODES, plain_node(node))
    eventually(lambda: controller.cluster()["counts"]["running"] == CORDONS, timeout=60)
    alone = list(map(cordon, nodes))
    reading, enough = processes.Event(), processes.Event()
    (readers := processes.Process(target=crowd, args=(stage, reading, enough), daemon=True)).start()
    assert reading.wait(60)
    crowded = list(map(cordon, nodes))
    enough.set()
    readers.join()
    assert readers.exitcode == 0, "a reader has failed"
    for node in nodes:
        stage.kubernetes.api("DELETE", f"{NODES}/{node}")
    delay = max(crowded) - statistics.median(alone)
    print(f"  cordon       median {statistics.median(crowded):.3f} s, worst {max(crowded):.3f} s, among the readers")
    print(f"  {'':13}median {statistics.median(alone):.3f} s alone; delayed by {delay:.3f} s (limit {MAX_DELAY} s)")
    print(f"  peak memory  {peak_mib(controller.pid):.0f} MiB", flush=True)
    return delay <= MAX_DELAY


def measure(kind: str, sandbox: Sandbox, kubernetes: Kubernetes, broker: Mosquitto) -> list[bool]:
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(Postgres()) if kind == "postgresql" else None
        url, history = server.new_database() if server else None, History(time.time())
        tables = cluster_table(kubernetes={"kubeconfig": kubernetes.nodeward_kubeconfig})
        controller = Site(sandbox.folder / kind, broker.url, tables, postgres=url)
        stack.callback(controller.kill)
        history.to_postgres(url) if url else history.to_sqlite(controller.database)
        stage = Stage(controller, kubernetes, history, url or controller.database, server)
        sizes = (
            query(stage.database, f"SELECT count(*) FROM {it}")[0][0] for it in ("events", "operations", "samples")
        )
        print("{}: {:,} events, {:,} operations, {:,} samples".format(kind, *sizes), flush=True)
        return [step(stage) for step in (migration, report, pages, cordons)]


def main() -> int:
    kinds = chosen({kind: kind for kind in ("sqlite", "postgresql")}, __doc__)
    with contextlib.closing(Sandbox()) as sandbox, sandbox.network(), Mosquitto(sandbox.folder) as broker:
        kubernetes = Kubernetes(sandbox, durable=True)
        kubernetes.reset()
        apply_rbac(kubernetes)
        for name in ("controller-manager", "scheduler"):  # the nodes have no kubelet
            kubernetes.daemons[name].kill()
        for node in kubernetes.api("GET", NODES)["items"]:
            kubernetes.api("DELETE", f"{NODES}/{node['metadata']['name']}")
        return verdict([met for kind in kinds for met in measure(kind, sandbox, kubernetes, broker)])


if __name__ == "__main__":
    sys.exit(main())
