"""A history that the first release stored, migrated and read through the API, on SQLite and on PostgreSQL."""

import asyncio
import itertools
import os
import socket
import time
from collections import Counter
from datetime import UTC, datetime
from urllib.parse import urlencode

import pytest
import sqlalchemy

from nodeward_common.api.incidents import Outcome
from nodeward_common.api.resources import NodeStatus
from nodeward_controller.model.history import reliability
from nodeward_controller.model.history.events import Event
from nodeward_controller.model.history.usage import Sample, samples
from nodeward_controller.model.incidents.incident import Incident
from nodeward_controller.store import database as databases
from nodeward_controller.store.changes import Changes
from nodeward_controller.store.database import open_database
from tests.rigs.controller import Controller
from tests.rigs.history import DAY, RARE_ACTOR, RARE_KIND, History, figures_of, query, read_plainly
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.postgres import Postgres
from tests.rigs.store import opened

HISTORY = History(time.time(), events=6000, nodes=60, days=2)


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def upgraded(request, tmp_path_factory):
    """The controller, its database, and what it told systemd first."""
    folder = tmp_path_factory.mktemp(request.param)
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None
    with Mosquitto(folder) as broker, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0nodeward-test-{os.getpid()}")
        controller = Controller(
            folder, broker.url, env={"NOTIFY_SOCKET": f"@nodeward-test-{os.getpid()}"}, postgres=url
        )
        HISTORY.to_postgres(url) if url else HISTORY.to_sqlite(controller.database)
        with controller:
            yield controller, url or controller.database, systemd.recv(1000, socket.MSG_DONTWAIT).decode()


def test_the_migration_shows_its_progress_and_asks_systemd_for_time(upgraded):
    controller, _, told = upgraded
    steps = [
        line.partition("migrating the database from revision 0004: ")[2] for line in controller.output().split("\n")
    ]
    steps = list(filter(None, steps))
    assert [steps[0].split(":")[0], steps[-1].split(" in ")[0]] == ["rewriting the operations", "done"]
    assert told.startswith("EXTEND_TIMEOUT_USEC=")


@pytest.mark.parametrize(("days", "days_left_out"), [(90, 0), (1.23, 0), (1.71, 0.64)])
def test_the_report_has_the_figures_that_all_the_rows_give(upgraded, days, days_left_out):
    controller, database, _ = upgraded
    period = {"since": days * DAY, "until": at(HISTORY.until - days_left_out * DAY)}
    report = controller.get(f"clusters/prod/report?{urlencode(period)}")
    since, until = (datetime.fromisoformat(report[name]).timestamp() for name in ("since", "until"))
    assert report["total"]["faults"] > 50
    assert figures_of(report) == read_plainly(database, since, until)


def test_each_fault_of_the_release_is_an_incident_with_what_it_evicted(upgraded):
    controller, database, _ = upgraded
    confirmed = query(database, "SELECT node FROM events WHERE kind = 'fault.confirmed' ORDER BY number")
    found, cursor = [], {}
    while cursor is not None:
        page = controller.get(f"clusters/prod/incidents?{urlencode({'limit': 70} | cursor)}")
        found, cursor = found + page["items"], page["next"] and {"cursor": page["next"]}
    assert [(each["node"],) for each in reversed(found)] == confirmed
    by_pod = controller.get("clusters/prod/incidents?job=worker-2&user=train&nodes=node00[07-09]")["items"]
    hit = [each for each in found if "train/worker-2" in (job["id"] for job in each["workloads"])]
    assert by_pod == [each for each in hit if each["node"] in ("node0007", "node0008", "node0009")] != []
    assert "Xid 48" in by_pod[0]["cause"]
    assert {"rung": "reboot"} in [action["data"] for each in by_pod for action in each["actions"]]


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("incidents/999999", 404, "no incident 999999"),
        ("incidents/" + "9" * 30, 404, "no incident"),
        ("incidents?nodes=n[1-", 400, "nodes"),
        ("incidents?since=2030-01-02T00:00:00Z&until=2030-01-01T00:00:00Z", 400, "before"),
        ("gpus/none", 404, "no GPU"),
        ("report?since=60&until=2001-01-01T00:00:00Z", 400, "before it ends"),
        ("report?start=2001-01-01T00:00:00Z", 400, "400 days"),
    ],
)
def test_a_bad_question_about_incidents_names_its_cause(upgraded, path, status, cause):
    got, problem = upgraded[0].request("GET", f"clusters/prod/{path}")
    assert (got, cause in problem["detail"]) == (status, True), problem


def test_pages_of_events_are_what_a_plain_search_finds(upgraded):
    controller, database, _ = upgraded
    rows = query(database, f"SELECT number, time, kind, actor, node FROM events WHERE time <= {HISTORY.until}")
    assert sorted(rows) != sorted(rows, key=lambda row: (row[1], row[0])), "some should have been stored late"
    spans = [(-9, 2.0001), (0.5, 0.51), (0.3, 1.7), (-9, -8)]
    filters = [{}, {"kind": RARE_KIND}, {"actor": RARE_ACTOR}, {"kind": "hold.placed", "actor": "bob"}]
    filters.append({"node": "node0007", "kind": "node.status", "actor": "nodeward"})
    for span, equal in itertools.product(spans, filters):
        since, until = (min(HISTORY.since + days * DAY, HISTORY.until - 1) for days in span)
        times = {"since": datetime.fromtimestamp(since, UTC), "until": datetime.fromtimestamp(until, UTC)}
        since, until = (each.timestamp() for each in times.values())  # to the microsecond, as they are sent
        found, cursor = [], {}
        while cursor is not None:
            page = controller.get(f"clusters/prod/events?{urlencode(equal | times | cursor)}")
            found, cursor = found + [each["id"] for each in page["items"]], page["next"] and {"cursor": page["next"]}
        wanted = [
            number
            for number, at, kind, actor, node in sorted(rows, reverse=True)
            if since <= at < until and equal.items() <= {"kind": kind, "actor": actor, "node": node}.items()
        ]
        assert found == wanted, (span, equal)


async def test_a_migration_may_outlast_the_timeout_of_a_statement(postgres, monkeypatch):
    await asyncio.to_thread(History(time.time(), events=10, days=0.01).to_postgres, url := postgres.new_database())
    monkeypatch.setattr(databases, "_STATEMENT_TIMEOUT", 1.5)
    upgrade = databases.migrating.upgrade

    def slowly(connection, on_progress):
        connection.exec_driver_sql("SELECT pg_sleep(1.6)")
        upgrade(connection, on_progress)

    monkeypatch.setattr(databases.migrating, "upgrade", slowly)
    async with open_database(databases.Postgres(url)) as engine:
        assert await databases.is_current(engine)


def at(seconds):
    return datetime.fromtimestamp(seconds, UTC)


@pytest.mark.parametrize("on_postgres", [False, True])
async def test_events_are_found_by_time_after_the_clock_was_set_back(postgres, tmp_path, on_postgres):
    minute = [("prod", each) for each in samples({"a": Counter({NodeStatus.RUNNING: 1})}, 0, 60)]
    place = postgres.new_database() if on_postgres else tmp_path / "state.db"
    async with opened(databases.Postgres(place) if on_postgres else place) as store:
        for times in (range(5000, 6000), [*range(6000, 7000), 100], [7000, 101]):
            await store.commit(
                Changes(events=[Event("prod", at(t), "a", "note", str(t)) for t in times], samples=minute)
            )
        found = await store.events(before=None, limit=9, cluster="prod", until=at(5001))
    assert [event.message for _, event in found] == ["101", "100", "5000"]
    spans = await asyncio.to_thread(query, place, 'SELECT "first", "last", earliest FROM event_spans ORDER BY 1')
    assert spans == [(1, 1000, 5000), (1001, 2001, 100)]


async def test_readers_of_the_history_leave_connections_for_writes_and_lookups(postgres):
    database = databases.Postgres(postgres.new_database())
    async with opened(database) as store, open_database(database) as other, other.begin() as blocker:
        await blocker.execute(sqlalchemy.text("LOCK TABLE events"))
        readers = asyncio.gather(*(store.events(before=None, limit=9, cluster="prod") for _ in range(40)))
        async with asyncio.timeout(15):
            await store.commit(Changes(ledgers={"racks": "{}"}))
            assert await store.ledger("racks") == "{}"
        assert not readers.done()
        await blocker.rollback()
        assert await readers == [[]] * 40


async def test_the_report_keeps_pools_apart_and_times_only_finished_repairs(tmp_path):
    def incident(number, node, detected_in, confirmed, ended, outcome):
        times = at(confirmed - detected_in), at(confirmed)
        began = Incident("prod", number, node, node[0], ("gpu",), "", "gpu", *times, gpu_count=8)
        return began.ended(outcome, at(ended)) if ended else began

    history = [
        incident(1, "a1", 0, 1000, 1100, Outcome.RETURNED),
        incident(2, "a1", 30, 1200, 1500, Outcome.DESTROYED),
        incident(3, "b1", 60, 1600, None, None),
    ]
    async with opened(tmp_path / "state.db") as store:
        await store.commit(Changes(incidents={("prod", each.id): each for each in history}))
        faults = await store.incidents.faults("prod", 0, 2600)
    day = dict.fromkeys(NodeStatus, 0) | {NodeStatus.RUNNING: 3 * 86400, NodeStatus.CORDONED: 86400}
    period = reliability.Period(0, 2600, faults, [Sample("a", 0, 86400, day)], {("b", "hold rma"): 7200})
    a, b, both = (reliability.figures(pool, period) for pool in ("a", "b", None))
    assert (a.node_days, a.availability, a.faults_per_1000_node_days) == (4, 0.75, 500)
    assert (a.time_to_detect.mean, a.time_to_repair.median, a.time_to_repair.p95) == (15, 200, 300)
    assert (b.availability, b.time_to_repair.count, b.time_to_repair.median) == (None, 0, None)
    assert [(each.unplanned_gpu_hours, each.planned_gpu_hours) for each in (a, b)] == [(0.9556, 0), (2.3556, 2)]
    assert [(each.node, each.faults, each.out_seconds) for each in both.worst_nodes] == [
        ("a1", 2, 400),
        ("b1", 1, 1000),
    ]
