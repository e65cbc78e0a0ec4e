"""A long history as the first release stored it: its tables, and its shapes of events, operations and samples."""

import asyncio
import contextlib
import heapq
import itertools
import json
import math
import random
import sqlite3
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import asyncpg

from tests.rigs.controller import CLUSTER
from tests.upgrade.scene import DATA

DAY = 86400
POOLS = ("a100", "b200", "batch", "cpu", "h100", "h200")
RARE_ACTOR, RARE_KIND = "carol", "automation.mode"
"""Each has a few events, all on the first day."""

_COLUMNS = {
    "events": ("cluster", "node", "kind", "document", "time", "actor"),
    "operations": ("id", "cluster", "finished", "document", "finished_at"),
    "samples": ("cluster", "pool", "time", "seconds", "provisioning", "running", "not_ready", "cordoned", "deleting"),
}
_XID = "GPU 1 (0000:2a:00): Xid 48 (double-bit ECC error); latched until a reboot or a reset of the GPU"


@dataclass(frozen=True)
class History:
    """It ends at `until`. The same arguments give the same rows."""

    until: float
    events: int = 1_000_000
    nodes: int = 4000
    days: float = 89.9

    @property
    def since(self) -> float:
        return self.until - self.days * DAY

    def to_sqlite(self, file: Path) -> None:
        lines = (DATA / "database.sql").read_text().splitlines()
        tables = [line for line in lines if not line.startswith("INSERT") or "alembic_version" in line]
        with contextlib.closing(sqlite3.connect(file)) as database:
            database.executescript("PRAGMA cache_size = -200000;" + "\n".join(tables))
            with database:
                for table, rows in self._tables():
                    columns = _COLUMNS[table]
                    marks = ", ".join("?" * len(columns))
                    database.executemany(f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks})", rows)

    def to_postgres(self, url: str) -> None:
        async def fill() -> None:
            connection = await asyncpg.connect(url)
            await connection.execute((DATA / "postgres.sql").read_text())
            await connection.execute("DELETE FROM leases; INSERT INTO alembic_version VALUES ('0004')")
            for table, rows in self._tables():
                await connection.copy_records_to_table(table, records=rows, columns=_COLUMNS[table])
            await connection.execute("VACUUM ANALYZE events, operations, samples")  # as autovacuum would have
            await connection.close()

        asyncio.run(fill())

    def _tables(self) -> Iterator[tuple[str, Iterator[tuple]]]:
        ended: list[tuple] = []
        yield "events", self._event_rows(ended)
        yield "operations", itertools.starmap(_operation_row, ended)
        yield "samples", self._sample_rows()

    def _event_rows(self, ended: list[tuple]) -> Iterator[tuple]:
        """Stories begin at an even pace, and overlap. A few events are stored late, as those of a flapping node are."""
        chance, pending, order = random.Random(15), [], itertools.count()
        for begun in itertools.count():
            if (made := next(order)) >= self.events:
                break
            now = self.since + self.days * DAY * made / self.events
            while pending and pending[0][0] <= now:
                yield heapq.heappop(pending)[-1]
            number = chance.randrange(self.nodes)
            node, pool, time = f"node{number:04}", POOLS[number % len(POOLS)], now
            story = _rarity(node) if begun < 3 else chance.choices(_STORIES, (6, 2, 1.5, 0.5))[0](node, pool, chance)
            for step, (pause, actor, kind, message, data) in enumerate(story):
                time = round(min(time + pause * chance.uniform(0.5, 1.5), self.until), 6)
                if kind == "operation.succeeded":
                    ended.append((f"{len(ended):012x}", message.split()[0], node, actor, now, time))
                event = {"cluster": CLUSTER, "time": _wall(time), "actor": actor, "kind": kind, "message": message}
                row = (CLUSTER, node, kind, _json(event | {"node": node, "data": data}), time, actor)
                stored_at = time + 300 * (chance.random() < 0.01)
                heapq.heappush(pending, (stored_at, next(order) if step else made, row))
        yield from (row for *_, row in sorted(pending))

    def _sample_rows(self) -> Iterator[tuple]:
        chance, size = random.Random(15), self.nodes // len(POOLS)
        for minute in range(int(self.since) // 60 * 60, int(self.until) - 60, 60):
            out = [chance.randrange(size // 50 + 2) for _ in POOLS]
            for pool, nodes, sick in (*zip(POOLS, itertools.repeat(size), out), ("", size * len(POOLS), sum(out))):
                yield CLUSTER, pool, minute, 60.0, 0.0, 60.0 * (nodes - sick), 45.0 * sick, 15.0 * sick, 0.0


def _plain_faults(events: Iterable[dict]) -> list[dict]:
    faults, unended, last_end, failed_at = [], {}, {}, {}
    for event in events:
        node, kind, time = event["node"], event["kind"], datetime.fromisoformat(event["time"]).timestamp()
        is_back = kind == "machine.gone" or (kind == "node.status" and event["data"]["status"] == "running")
        if node in unended and (is_back or kind in ("fault.confirmed", "node.retired")):
            fault, last_end[node], failed_at[node] = unended.pop(node), time, []
            fault.update(ended=max(time, fault["began"]), repaired=is_back)
        if kind == "fault.confirmed":
            unended[node] = fault = event["data"] | {"node": node, "began": time, "ended": math.inf}
            if time - fault["detected_in"] < last_end.get(node, 0):  # the release counted from the fault before
                fault["detected_in"] = max(0, time - [*failed_at[node], time][0])
            faults.append(fault)
        elif kind == "repair.needs_person" and node in unended:
            unended[node]["needed_person"] = True
        elif kind == "check.failed" and node in failed_at:
            failed_at[node].append(time)
    return faults


def plain_figures(
    events: Iterable[dict], samples: Iterable[tuple], since: float, until: float
) -> dict[str | None, dict]:
    """The report by pool, worked out the slow way from each event's document and each (pool, running, billed)."""
    faults = [
        each for each in _plain_faults(events) if each["ended"] > since and each["began"] - each["detected_in"] < until
    ]
    running, billed = Counter(), Counter()
    for pool, *seconds in samples:
        for tally, amount in zip((running, billed), seconds, strict=True):
            tally[pool] += amount
            tally[None] += amount
    figures = {}
    for pool in billed:
        own, times, out = [each for each in faults if pool in (None, each["pool"])], Counter(), Counter()
        repairs = [each["ended"] - each["began"] for each in own if each.get("repaired") and each["ended"] <= until]
        for each in own:
            times[each["node"]] += 1
            out[each["node"]] += max(0, min(each["ended"], until) - max(each["began"], since))
        worst = sorted(times, key=lambda node: (-times[node], -round(out[node], 1), node))[:10]
        figures[pool] = {
            "node_days": round(billed[pool] / DAY, 4),
            "availability": round(running[pool] / billed[pool], 6),
            "faults": len(own),
            "needed_person": sum("needed_person" in each for each in own),
            "detected_in": round(statistics.fmean(it["detected_in"] for it in own if since <= it["began"] <= until), 1),
            "repairs": (len(repairs), round(statistics.fmean(repairs), 1)),
            "worst_nodes": [(node, times[node], round(out[node], 1)) for node in worst],
        }
    return figures


def figures_of(report: dict) -> dict[str | None, dict]:
    """The API's report, in the shape of `plain_figures`. A pool with no samples is left out."""
    return {
        each["pool"]: {name: each[name] for name in ("node_days", "availability", "faults", "needed_person")}
        | {
            "detected_in": each["time_to_detect"]["mean"],
            "repairs": (each["time_to_repair"]["count"], each["time_to_repair"]["mean"]),
            "worst_nodes": [(node["node"], node["faults"], node["out_seconds"]) for node in each["worst_nodes"]],
        }
        for each in (report["total"], *report["pools"])
        if each["node_days"]
    }


def read_plainly(database: Path | str, since: float, until: float) -> dict[str | None, dict]:
    """`plain_figures` of a SQLite file or a PostgreSQL URL, from the rows that the first release stored."""
    kinds = "'fault.confirmed', 'repair.needs_person', 'node.status', 'machine.gone', 'node.retired', 'check.failed'"
    events = f"SELECT document FROM events WHERE kind IN ({kinds}) ORDER BY number"
    samples = "SELECT pool, running, provisioning + running + not_ready + cordoned + deleting FROM samples"
    samples += f" WHERE pool != '' AND time > {int(since) - 60} AND time < {until}"
    return plain_figures(
        (json.loads(row[0]) for row in query(database, events)), query(database, samples), since, until
    )


def query(database: Path | str, statement: str) -> list[tuple]:
    async def on_postgres() -> list[tuple]:
        connection = await asyncpg.connect(database)
        rows = await connection.fetch(statement)
        await connection.close()
        return [tuple(row) for row in rows]

    if isinstance(database, str):
        return asyncio.run(on_postgres())
    with contextlib.closing(sqlite3.connect(database)) as connection, connection:
        return connection.execute(statement).fetchall()


def _status(pause, node, pool, status, why):
    return pause, "nodeward", "node.status", f"{node} is {status}: {why}", {"status": status, "pool": pool}


def _blip(node, pool, _chance):
    yield 0, "nodeward", "check.failed", f"{node} fails host: slow", {"check": "host", "fatal": False, "pool": pool}
    yield _status(0, node, pool, "not_ready", "host: slow")
    yield 20, "nodeward", "check.recovered", f"{node} no longer fails host", {"check": "host", "pool": pool}
    yield _status(0, node, pool, "running", "all checks pass")


def _silence(node, _pool, _chance):
    yield 0, "nodeward", "agent.silent", f"the agent of {node} has gone silent", {}
    yield 90, "nodeward", "agent.returned", f"the agent of {node} reports again", {}


def _fault(node, pool, chance):
    check, fate = chance.choice(("kernel", "gpu", "kubelet")), chance.random()
    confirmed = {"pool": pool, "checks": [check], "detected_in": round(chance.uniform(0, 60), 3)}
    yield 0, "nodeward", "check.failed", f"{node} fails {check}: {_XID}", {"check": check, "fatal": True, "pool": pool}
    yield _status(0, node, pool, "not_ready", f"{check}: {_XID}")
    yield 5, "automation", "fault.confirmed", f"{node} has a confirmed fault: {check}: {_XID}", confirmed
    yield 0, "automation", "hold.placed", f"placed the hold auto on {node}: {check}: {_XID}", {}
    yield 0.1, "automation", "write.cordoned", f"cordoned {node} in Kubernetes", {}
    for pod in range(3):
        yield 1, "automation", "write.evicted", f"evicted pod train/worker-{pod} from {node}", {}
    yield 30, "automation", "operation.succeeded", f"drain succeeded: {node} is drained", {}
    yield 1, "automation", "repair.attempt", f"trying reboot on {node}: {check}: {_XID}", {}
    if fate < 0.1:
        yield 600, "automation", "repair.needs_person", f"{node} needs a person: {check}: {_XID}", {}
    if fate < 0.02:
        yield 7200, "nodeward", "node.retired" if fate < 0.01 else "machine.gone", f"{node} is gone", {}
        return
    yield 600, "nodeward", "check.recovered", f"{node} no longer fails {check}", {"check": check, "pool": pool}
    yield _status(0, node, pool, "cordoned", "hold auto by automation")
    yield 600, "automation", "hold.released", f"released the hold auto on {node}", {}
    yield 0.1, "automation", "write.uncordoned", f"uncordoned {node} in Kubernetes", {}
    yield 0, "automation", "operation.succeeded", f"repair succeeded: {node} is back in service", {}
    yield _status(0, node, pool, "running", "all checks pass")


def _maintenance(node, pool, chance):
    person = chance.choice(("alice", "bob"))
    yield 0, person, "hold.placed", f"placed the hold manual on {node}: new fans", {}
    yield 0.1, person, "write.cordoned", f"cordoned {node} in Kubernetes", {}
    yield _status(0, node, pool, "cordoned", f"hold manual by {person} (new fans)")
    yield 0, person, "operation.succeeded", f"cordon succeeded: {node} is cordoned", {}
    yield 3600, person, "hold.released", f"released the hold manual on {node}", {}
    yield 0.1, person, "write.uncordoned", f"uncordoned {node} in Kubernetes", {}
    yield 0, person, "operation.succeeded", f"uncordon succeeded: {node} is open", {}
    yield _status(0, node, pool, "running", "all checks pass")


def _rarity(node):
    yield 0, RARE_ACTOR, RARE_KIND, "set automation to repair", {}
    yield 1, RARE_ACTOR, "hold.placed", f"placed the hold rma on {node}: ticket 7", {}


_STORIES = (_blip, _silence, _fault, _maintenance)


def _operation_row(name: str, kind: str, node: str, actor: str, began: float, ended: float) -> tuple:
    operation = {"id": name, "kind": kind, "cluster": CLUSTER, "nodes": [node], "actor": actor}
    operation |= {"order": {"reason": "", "hold": "manual", "expires_in": None}, "pool": None, "parent": None}
    operation |= {"accepted": {"clock": 1.0, "wall": _wall(began)}, "finished": {"clock": 2.0, "wall": _wall(ended)}}
    operation |= {"fingerprint": None if actor == "automation" else name * 5, "stopping": "at_once", "ending": None}
    operation |= {"deadline": 3601.0, "steps_done": [], "state": "succeeded", "message": f"{node} is done"}
    operation |= {"progress": {"done": 1, "total": 1}, "waiting_for": [], "still_held": {}}
    return name, CLUSTER, True, _json(operation | {"errand": None, "work_done": None}), ended


def _wall(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat().replace("+00:00", "Z")


_json = json.JSONEncoder(separators=(",", ":")).encode
