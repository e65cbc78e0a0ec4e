"""What a pool's token sees of a cluster in trouble, on a virtual clock."""

import pytest
import sqlalchemy

from nodeward_common.api import orders
from nodeward_controller.fleet.view import ClusterView
from nodeward_controller.model.errors import Forbidden, NotFound
from nodeward_controller.operations import pool_limits
from nodeward_controller.operations.workflows import drain, uncordon
from nodeward_controller.store import history_queries, schema
from nodeward_controller.web import views
from tests.rigs.virtual.controller import NAME
from tests.rigs.virtual.fleet import VirtualFleet

pytestmark = pytest.mark.looptime


async def add_aliens(fleet, count):
    for number in range(count):
        fleet.bear(f"alien{number}", "aliens")
    await fleet.wait(5)


async def feed(fleet, pool):
    rows = await fleet.store.events(before=None, limit=1000, cluster=NAME, pool=pool)
    return [event for _, event in rows]


async def test_a_trip_and_an_outage_are_told_without_their_causes():
    async with VirtualFleet(1, max_new=1, max_held="100%", mode="cordon") as fleet:
        await add_aliens(fleet, 3)
        for number in range(3):
            fleet.agents[f"alien{number}"].break_down("gpu", xid=48)
        await fleet.until_event("automation.tripped")
        fleet.manager.cluster.lost(fleet.scheduler().name, "alien0 is unreadable")
        whole, own = [await views.cluster(fleet.manager, fleet.store, pool) for pool in (None, "gpu")]
        assert all("alien" in whole.warnings[key] for key in ("tripped", fleet.scheduler().name))
        assert set(own.warnings) == {"tripped", fleet.scheduler().name}
        automation = await views.automation(ClusterView(fleet.manager.cluster, "gpu"))
        assert automation.tripped
        assert "alien" not in str([own, automation, await feed(fleet, "gpu")])


async def test_an_operation_that_spans_pools_is_in_neither_but_its_parts_are():
    async with VirtualFleet(1) as fleet:
        await add_aliens(fleet, 1)
        whole = await fleet.succeeds(fleet.command(drain.submit, orders.Drain(nodes=["n0", "alien0"])))
        parts = await fleet.store.operations(before=None, limit=9, parent=whole.id, in_pool="gpu")
        assert [part.nodes for _, part in parts] == [("n0",)]
        assert await fleet.store.operations(before=None, limit=9, parent=None, in_pool="gpu") == []
        assert {"hold.placed", "operation.succeeded"} <= {event.kind for event in await feed(fleet, "gpu")}
        assert "alien" not in str(await feed(fleet, "gpu"))


async def test_a_node_that_moves_leaves_its_history_with_the_pool_that_it_was_in():
    async with VirtualFleet(2) as fleet:
        await fleet.succeeds(fleet.hold(reason="before"))
        fleet.scheduler().change("n0", pool="aliens")
        await fleet.succeeds(fleet.release(reason="after"))
        with pytest.raises(NotFound):
            ClusterView(fleet.manager.cluster, "gpu").node("n0")
        holds = {pool: [it.kind for it in await feed(fleet, pool) if "hold." in it.kind] for pool in ("gpu", "aliens")}
        assert holds == {"gpu": ["hold.placed"], "aliens": ["hold.released"]}


async def test_a_drain_is_ended_by_the_pool_that_its_node_is_in_now():
    def release_as(pool):
        async def command(draft, order, actor):
            operation = await uncordon.submit(draft, order, actor)
            await pool_limits.require_within(draft, pool)
            return operation

        return fleet.command(command, orders.Uncordon(nodes=["n0"]))

    async with VirtualFleet(2) as fleet:
        fleet.add_job("n0")
        draining = await fleet.command(drain.submit, orders.Drain(nodes=["n0"]))
        fleet.scheduler().change("n0", pool="aliens")
        with pytest.raises(Forbidden):
            await release_as("gpu")
        assert fleet.holds() == ["manual"]
        await fleet.succeeds(release_as("aliens"))
        assert (await fleet.outcome(draining)).state == "cancelled"


@pytest.mark.parametrize("telling", ["pool", "node", "kind", "actor"])
async def test_a_pools_events_are_found_in_order_by_an_index(telling):
    schema.metadata.create_all(engine := sqlalchemy.create_engine("sqlite://"))
    query = history_queries.events({"cluster": "c", "pool": "p", telling: "x"}, None, 10, newest_first=True)
    text = query.compile(engine, compile_kwargs={"literal_binds": True})
    with engine.connect() as database:
        (step,) = database.exec_driver_sql(f"EXPLAIN QUERY PLAN {text}")
    assert f"INDEX events_by_{telling} " in step.detail


@pytest.mark.parametrize(("nodes", "index"), [(2, "node"), (1000, "kind")])
async def test_the_notes_on_a_hostlist_are_found_without_a_walk_through_all_events(nodes, index):
    schema.metadata.create_all(engine := sqlalchemy.create_engine("sqlite://"))
    filters = {"cluster": "c", "kind": "note.added", "node": frozenset(f"n{each}" for each in range(nodes))}
    text = history_queries.events(filters, None, 10, newest_first=True).compile(
        engine, compile_kwargs={"literal_binds": True}
    )
    with engine.connect() as database:
        search, *_ = database.exec_driver_sql(f"EXPLAIN QUERY PLAN {text}")
    assert f"INDEX events_by_{index} " in search.detail
