"""Making incidents of a history in which some rows are damaged."""

import contextlib
import sqlite3
import time

import pytest

from nodeward_controller.store.incident_store import IncidentFilter
from tests.rigs.history import History
from tests.rigs.store import opened

FIRST = "number = (SELECT min(number) FROM events WHERE kind = 'fault.confirmed')"


@pytest.mark.parametrize(
    ("document", "rows", "faults_lost"),
    [
        ("'{}'", FIRST, 1),
        ("json_set(document, '$.data.detected_in', 1e300)", FIRST, 1),
        ("json_remove(document, '$.message')", "kind = 'hold.placed'", 0),
        ("json_set(document, '$.time', 'noon')", "kind = 'hold.placed'", 0),
        ("json_set(document, '$.message', '')", "kind IN ('write.evicted', 'write.requested', 'repair.attempt')", 0),
    ],
)
async def test_a_damaged_event_costs_only_what_it_said(tmp_path, document, rows, faults_lost):
    History(time.time(), events=400, nodes=20, days=0.1).to_sqlite(file := tmp_path / "state.db")
    with contextlib.closing(sqlite3.connect(file)) as database, database:
        ((faults,),) = database.execute("SELECT count(*) FROM events WHERE kind = 'fault.confirmed'")
        assert database.execute(f"UPDATE events SET document = {document} WHERE {rows}").rowcount
    async with opened(file) as store:
        assert len(await store.incidents.find("prod", IncidentFilter(), None, 1000)) == faults - faults_lost > 0
