"""Retired nodes: out of memory, back with what was theirs, forgotten, and expired."""

import asyncio
import gc
from datetime import timedelta

import pytest

from nodeward_common.api import orders
from nodeward_controller.manager.retention import expire_nodes
from nodeward_controller.model.errors import NotFound
from nodeward_controller.model.nodes.identity import MachineIdentity
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.observations import Listing
from nodeward_controller.operations.workflows import forget
from tests.rigs.virtual.controller import NAME
from tests.rigs.virtual.fleet import VirtualFleet

pytestmark = pytest.mark.looptime

KEEP = timedelta(days=90)


async def retire(fleet, *nodes):
    """And wait until those that need not stay in memory have left it."""
    for node in nodes:
        fleet.agents[node].running = False
        await fleet.scheduler().removal(node).perform()
    await fleet.until(lambda: fleet.manager.cluster.nodes.keys().isdisjoint(nodes), timeout=700)
    await fleet.wait(35)


def relist(fleet, node, machine=None):
    fleet.scheduler().add(
        node, Listing(pool="gpu", identity=MachineIdentity(machine_id=machine or fleet.made[node].id))
    )


async def stored(fleet):
    return await fleet.store.sightings(NAME, fleet.nodes)


async def nodes_of(fleet, kind):
    return [event["node"] for event in await fleet.events(kind)]


async def restart(fleet):
    fleet.crash()
    await fleet.wait(3)


async def test_a_retired_node_leaves_memory_and_its_report_the_database():
    async with VirtualFleet(1) as fleet:
        fleet.bear("passing", "gpu")
        await fleet.wait(2)
        assert (await stored(fleet))["passing"][1]
        await retire(fleet, "passing")
        gc.collect()
        assert not [each for each in gc.get_objects() if isinstance(each, Node) and each.name == "passing"]
        assert (await stored(fleet))["passing"][1] == b""


async def test_a_node_that_retires_before_its_gpus_are_recorded_does_not_stay_in_that_queue(monkeypatch):
    async with VirtualFleet(1) as fleet:
        await fleet.wait(2)
        standing_in, caught_up, asked = fleet.store.incidents.standing_in, asyncio.Event(), []

        async def behind(cluster, nodes):
            asked.extend(nodes)
            await caught_up.wait()
            return await standing_in(cluster, nodes)

        monkeypatch.setattr(fleet.store.incidents, "standing_in", behind)
        for name in ("first", "passing", "staying"):
            fleet.bear(name, "gpu")
            await fleet.wait(2)
        await retire(fleet, "n0", "first", "passing")
        caught_up.set()
        await fleet.wait(2)
        assert sorted(asked) == ["first", "first", "n0", "staying"]


@pytest.mark.parametrize("restarts", [False, True])
async def test_a_node_returns_from_the_database_as_the_machine_that_it_was(restarts):
    async with VirtualFleet(4) as fleet:
        await retire(fleet, "n0", "n1", "n2", "n3")
        if restarts:
            await restart(fleet)
        relist(fleet, "n0")
        relist(fleet, "n1", "another")
        relist(fleet, "n2")
        fleet.swap_gpu("n2")
        fleet.agents["n2"].running = fleet.agents["n3"].running = True
        await fleet.wait(12)
        assert sorted(await nodes_of(fleet, "node.returned")) == ["n0", "n1", "n2", "n3"]
        assert (await nodes_of(fleet, "node.succeeded"), await nodes_of(fleet, "gpu.replaced")) == (["n1"], ["n2"])
        assert (fleet.node("n0").agent.state, fleet.node("n3").pool) == ("silent", "gpu")
        assert fleet.manager.cluster.nodes["n3"].identity.machine_id == fleet.made["n3"].id
        assert not any(seen.retired for seen, _ in (await stored(fleet)).values())


async def test_a_retired_node_expires_with_the_history_unless_it_has_a_hold_and_can_be_forgotten_with_one():
    async with VirtualFleet(5) as fleet:
        await fleet.hold("n0")
        await fleet.hold("n1")
        await fleet.release("n1")
        await retire(fleet, "n0", "n1", "n2")
        fleet.wall_offset = KEEP - timedelta(days=1)
        await retire(fleet, "n3")
        await restart(fleet)
        fleet.wall_offset = KEEP
        await expire_nodes(fleet.manager, fleet.store, KEEP.total_seconds())
        assert (sorted(await stored(fleet)), list((await fleet.store.cluster(NAME)).node_intents)) == (
            ["n0", "n3", "n4"],
            ["n0"],
        )

        with pytest.raises(NotFound, match="n2"):
            await fleet.command(forget.submit, orders.NodeOrder(nodes=["n[2-3]"]))
        with pytest.raises(NotFound, match="n3"):
            await fleet.hold("n3")
        await fleet.succeeds(fleet.command(forget.submit, orders.NodeOrder(nodes=["n[0,3]"])))
        assert (list(await stored(fleet)), (await fleet.store.cluster(NAME)).node_intents) == (["n4"], {})
        for node in ("n0", "n1", "n2", "n3"):
            relist(fleet, node)
        await fleet.wait(2)
        assert (await nodes_of(fleet, "node.returned"), fleet.holds("n0")) == ([], [])


async def test_a_node_that_returns_while_it_expires_stays(monkeypatch):
    async with VirtualFleet(1) as fleet:
        await retire(fleet, "n0")
        fleet.wall_offset, commit = KEEP, fleet.store.commit

        async def returning(changes, **options):
            if changes.expired_nodes:
                relist(fleet, "n0")
                await asyncio.sleep(0.01)
            await commit(changes, **options)

        monkeypatch.setattr(fleet.store, "commit", returning)
        await expire_nodes(fleet.manager, fleet.store, KEEP.total_seconds())
        await fleet.wait(2)
        assert (list(fleet.manager.cluster.nodes), list(await stored(fleet))) == (["n0"], ["n0"])
