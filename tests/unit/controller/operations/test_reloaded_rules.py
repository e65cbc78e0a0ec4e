"""What work under way does when a reload changes its rules."""

import pytest

from tests.rigs.virtual.active_tests import FleetWithTests
from tests.rigs.virtual.fleet import VirtualFleet

pytestmark = pytest.mark.looptime


async def test_a_fault_that_was_only_observed_is_closed_once_a_reload_allows_it():
    async with VirtualFleet(mode="observe") as fleet:
        fleet.agents["n0"].break_down("gpu", xid=48)
        await fleet.until_event("automation.observed")
        await fleet.reload(mode="cordon")
        await fleet.until(lambda: fleet.scheduler().closed() == {"n0"}, timeout=5)


@pytest.mark.parametrize("change", [{"mode": "cordon"}, {"repair": {"ladders": {"kernel": [], "gpu-lost": []}}}])
async def test_a_repair_that_is_draining_does_not_reboot_once_a_reload_forbids_it(change):
    async with VirtualFleet() as fleet:
        fleet.add_job("n0")
        fleet.agents["n0"].break_down("kernel", "reboot", xid=79)
        await fleet.until(lambda: len(fleet.pods("n0")) == 1)
        await fleet.reload(**change)
        fleet.scheduler().empty("n0")
        await fleet.wait(120)
        assert (fleet.actions(), fleet.holds()) == ([], ["auto"])


async def test_a_reload_begins_and_ends_the_regular_testing_of_idle_nodes():
    async with FleetWithTests(1, idle=True, mode="cordon") as fleet:
        await fleet.reload(tests={"burn": {"every": 20}})
        await fleet.until(lambda: len(fleet.runs) == 2)
        await fleet.reload(tests={"burn": {}})
        await fleet.wait(80)
        assert len(fleet.runs) == 2


async def test_a_pass_over_idle_nodes_goes_on_with_the_max_nodes_of_a_reload():
    async with FleetWithTests(5, idle=True, mode="cordon", tests={"burn": {"every": 1000, "max_nodes": 1}}) as fleet:
        await fleet.until(lambda: fleet.running)
        await fleet.reload(tests={"burn": {"every": 1000, "max_nodes": 2}})
        await fleet.until(lambda: len(fleet.runs) == 5, timeout=60)
        assert fleet.most_running == 2


async def test_a_test_of_an_idle_node_still_gives_way_once_a_reload_has_removed_its_table():
    fleet = FleetWithTests(1, idle=True, mode="cordon", tests={"burn": {"every": 100}})
    fleet.takes = 3000
    async with fleet:
        await fleet.until(lambda: fleet.running)
        await fleet.reload(tests={})
        await fleet.wait(5)
        assert fleet.running == {"n0"}
        fleet.scheduler().wanted = {"n0": "job 7"}
        await fleet.until(lambda: not fleet.closed(), timeout=10)


async def test_a_reload_that_turns_join_on_closes_no_node_and_catches_one_that_joins_during_a_restart():
    async with FleetWithTests(2, idle=True, mode="cordon") as fleet:
        await fleet.reload(tests={"burn": {"on": ["join"]}})
        await fleet.wait(5)
        assert fleet.most_closed == 0
        fleet.crash()
        fleet.scheduler()._observer = None
        fleet.bear("unseen", "gpu")
        await fleet.goes_out_and_returns("unseen")
        assert fleet.runs == [("unseen",)]
