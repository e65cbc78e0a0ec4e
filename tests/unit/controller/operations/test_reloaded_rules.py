"""What work under way does when a reload changes its rules."""

import pytest

from tests.rigs.virtual.active_tests import FleetWithTests
from tests.rigs.virtual.fleet import VirtualFleet

pytestmark = pytest.mark.looptime


async def test_a_fault_that_was_only_observed_is_closed_once_a_reload_allows_it():
    async with VirtualFleet(mode="observe") as fleet:
        fleet.agents["n0"].break_down("gpu", xid=48)
        await fleet.until_event("automation.observed")
        fleet.reload(mode="cordon")
        await fleet.until(lambda: fleet.scheduler().closed() == {"n0"}, timeout=5)


@pytest.mark.parametrize("change", [{"mode": "cordon"}, {"repair": {"ladders": {"kernel": [], "gpu-lost": []}}}])
async def test_a_repair_that_is_draining_does_not_reboot_once_a_reload_forbids_it(change):
    async with VirtualFleet() as fleet:
        fleet.add_job("n0")
        fleet.agents["n0"].break_down("kernel", "reboot", xid=79)
        await fleet.until(lambda: len(fleet.pods("n0")) == 1)
        fleet.reload(**change)
        fleet.scheduler().empty("n0")
        await fleet.wait(120)
        assert (fleet.actions(), fleet.holds()) == ([], ["auto"])


async def test_a_reload_begins_and_ends_the_regular_testing_of_idle_nodes():
    async with FleetWithTests(1, idle=True, mode="cordon") as fleet:
        fleet.reload(tests={"burn": {"every": 20}})
        await fleet.until(lambda: len(fleet.runs) == 2)
        fleet.reload(tests={"burn": {}})
        await fleet.wait(80)
        assert len(fleet.runs) == 2
