"""A damaged database: what was only observed is passed over, and all else is named in one line."""

import contextlib
from datetime import UTC, datetime

import pytest

from nodeward_controller.model.history.events import Event
from nodeward_controller.model.intent import Hold, Moment, NodeIntent
from nodeward_controller.model.nodes.presence import Summary
from nodeward_controller.model.nodes.snapshots import NodeSnapshot
from nodeward_controller.store.changes import Changes
from nodeward_controller.store.database import StoreError, open_database
from tests.rigs.controller import Controller
from tests.rigs.history import query
from tests.rigs.store import opened
from tests.upgrade.scene import DATA
from tests.upgrade.upgraded import fill_sqlite

NOW = datetime.now(UTC)
SEEN = NodeSnapshot("gpu", True, False, {}, Summary((), 10, "1", 8, "boot"), silent=False, conflict=False)


@pytest.fixture
async def controller(broker, tmp_path):
    """Not started yet."""
    controller = Controller(tmp_path, broker.url)
    changes = Changes(
        node_intents={("prod", "n1"): NodeIntent(holds=(Hold("rma", "", "alice", Moment(1, NOW)),))},
        sightings={("prod", node): (SEEN, b"") for node in ("n1", "n2", "n3", "n4")},
        events=[Event("prod", NOW, "alice", "note", f"note {number}") for number in range(1, 3001)],
    )
    async with opened(controller.database) as store:
        await store.commit(changes)
    return controller


def spoil(database, table, where, byte="X'FF'"):
    query(database, f"UPDATE {table} SET document = CAST({byte} AS TEXT) || substr(document, 2) WHERE {where}")


def diagnosis(controller):
    (found,) = (each for each in controller.get("doctor")["items"] if each["area"] == "database")
    return found


def test_damaged_sightings_and_events_are_passed_over_with_a_warning(controller):
    spoil(controller.database, "sightings", "node = 'n1'")
    spoil(controller.database, "sightings", "node = 'n2'", "'x'")
    query(controller.database, "UPDATE sightings SET report = X'789c00' WHERE node = 'n3'")
    spoil(controller.database, "events", "number = 2999")
    with controller:
        assert [node["name"] for node in controller.get("clusters/prod/nodes")["items"]] == ["n1", "n3", "n4"]
        assert [hold["name"] for hold in controller.node("n1")["holds"]] == ["rma"]
        assert controller.node("n3")["pool"] == "gpu"
        messages = [event["message"] for event in controller.events("note")[-3:]]
        assert messages == ["note 2998", "the database has a damaged record of event 2999", "note 3000"]
    warnings = [line for line in controller.output().splitlines() if "damaged" in line]
    assert all(name in line for name, line in zip(("n1", "n2", "n3", "2999"), warnings, strict=True))


def test_damaged_holds_stop_the_start_and_are_named(controller):
    spoil(controller.database, "node_intents", "node = 'n1'")
    assert controller.start(wait=False).wait(90) == 1
    assert "Traceback" not in controller.output()
    assert controller.output().splitlines()[-1].startswith("the database has a damaged record of the holds of n1 in")


def test_doctor_and_the_log_tell_of_a_page_that_cannot_be_read(controller):
    content = controller.database.read_bytes()
    page = content.index(b'"note 1000"') // 4096 * 4096
    controller.database.write_bytes(content[:page] + bytes(4096) + content[page + 4096 :])
    with controller:
        cursor = controller.get("clusters/prod/events?kind=note&limit=1000")["next"]
        for _ in range(2):
            assert controller.request("GET", f"clusters/prod/events?kind=note&cursor={cursor}")[0] == 503
        assert (diagnosis(controller)["status"], "malformed" in diagnosis(controller)["message"]) == ("fail", True)
    assert controller.output().count("cannot read the database: database disk image is malformed") == 1


async def test_a_read_that_works_again_is_no_longer_held_against_the_database(controller):
    async with opened(controller.database) as store:
        query(controller.database, "ALTER TABLE tokens RENAME TO aside")
        for read in (store.tokens, store.check):
            with pytest.raises(StoreError, match="no such table"):
                await read()
        query(controller.database, "ALTER TABLE aside RENAME TO tokens")
        await store.check()


@pytest.mark.parametrize(("table", "opens"), [("sightings", True), ("node_intents", False)])
async def test_a_migration_passes_over_a_damaged_sighting_and_stops_whole_at_other_damage(tmp_path, table, opens):
    fill_sqlite(file := tmp_path / "state.db", (DATA / "database.sql").read_text())
    spoil(file, table, "true")
    with contextlib.nullcontext() if opens else pytest.raises(StoreError, match="has a damaged record"):
        async with open_database(file):
            pass
    assert (query(file, "SELECT * FROM alembic_version") != [("0004",)]) == opens


def test_a_start_on_a_full_disk_says_so(request, sandbox, controller, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    sandbox.run("mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk)
    request.addfinalizer(lambda: sandbox.run("umount", "--lazy", disk))
    sandbox.run("cp", controller.database, disk)
    sandbox.run("dd", "if=/dev/zero", f"of={disk}/filler", "bs=4k", check=False)
    controller.database = disk / "state.db"
    controller.configure("[clusters.prod]")
    start = sandbox.run(*controller.command, check=False)
    (line,) = start.stderr.splitlines()
    assert (start.returncode, line.endswith(f"the disk that holds {disk} is full")) == (1, True), line
