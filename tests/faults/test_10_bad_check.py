"""A bad check fails everywhere, at once or one node a minute."""

import json

import pytest

from tests.rigs.causes import has
from tests.rigs.fleet import Fleet
from tests.rigs.virtual.cluster import VirtualCluster
from tests.rigs.waiting import eventually


def cordoned(kubernetes):
    return {node for node in kubernetes.workers if kubernetes.cordoned(node)}


def test_a_trip_outlasts_a_crash_stops_no_release_and_leaves_no_backlog(kubernetes, broker, start_controller):
    controller = start_controller(automation={"mode": "cordon", "probation": "1s", "max_held": "100%"})
    with Fleet(broker.url, kubernetes.workers) as fleet:
        fleet.fail(*fleet.names, fatal=True)
        controller.cluster_shows("tripped", quoting="nodeward automation reset", status="warning")
        eventually(lambda: len(cordoned(kubernetes)) == 2)
        first, second = held = sorted(cordoned(kubernetes))
        (spared,) = set(fleet.names) - set(held)

        controller.kill()
        controller.start()
        controller.cluster_shows("tripped", status="warning")
        fleet.reboot(first)
        eventually(lambda: cordoned(kubernetes) == {second})
        eventually(lambda: has(controller.node(spared)["automation_cause"], "tripped"))

        fleet.reboot(spared)
        controller.node_shows(spared, health="ok")
        reset = controller.cli("automation", "reset", "--json")
        assert json.loads(reset.stdout)["tripped"] is False
        controller.cluster_shows(status="running")
        fleet.reboot(second)
        eventually(lambda: not cordoned(kubernetes))

    assert {call.name for call in kubernetes.audit.writes() if call.resource == "nodes"} == set(held)


@pytest.mark.looptime
@pytest.mark.parametrize("seconds_apart", [0, 60])
async def test_five_percent_are_held_and_then_it_trips_for_good(seconds_apart):
    async with VirtualCluster({"a": 79}) as rig:
        for agent in list(rig.agents.values())[: 15 if seconds_apart else None]:
            agent.fail()
            await rig.wait(seconds_apart)
        await rig.wait(35)
        assert len(rig.scheduler.writes) == 3  # 3.95, rounded down
        assert len(rig.events("automation.tripped")) == 1


@pytest.mark.looptime
async def test_a_spread_too_slow_to_trip_it_stops_at_a_tenth_of_each_pool():
    async with VirtualCluster({"a": 29, "b": 10}, max_new=20) as rig:
        for node in ("a0", "b0", "a1", "b1", "a2", "b2", "a3"):
            rig.agents[node].fail()
            await rig.wait(60)
        assert rig.scheduler.closed() == {"a0", "a1", "b0"}
        assert (len(rig.cluster.pools.waiting_for_budget), "waiting" in rig.cluster.verdict().warnings) == (4, True)


@pytest.mark.looptime
async def test_neither_time_nor_a_restart_ends_a_trip_and_after_a_reset_failures_must_confirm_again():
    async with VirtualCluster({"a": 5}, max_held="100%", window=60) as rig:
        for agent in rig.agents.values():
            agent.fail()
        await rig.wait(100)
        await rig.restart()
        await rig.wait(100)
        assert rig.scheduler.closed() == {"a0", "a1"}

        await rig.reset()
        await rig.wait(25)
        assert rig.scheduler.closed() == {"a0", "a1"}
        rig.agents["a2"].heal()
        rig.agents["a3"].heal()
        await rig.wait(60)
        assert rig.scheduler.closed() == {"a0", "a1", "a4"}
