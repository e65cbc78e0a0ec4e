"""Fault 22: `kill -9` before and after every outside call of a repair ends as the uninterrupted run does.

The sweeps crash the real wiring and store on a virtual clock. The last test kills a real controller.
"""

import math

import pytest

from tests.rigs.causes import has
from tests.rigs.repairable_node import XID_79, Machine
from tests.rigs.virtual.fleet import VirtualFleet
from tests.rigs.waiting import eventually


async def reset_then_reboot(fleet):
    fleet.agents["n0"].break_down("kernel", "reboot", xid=48)


async def power_cycle(fleet):
    fleet.can_reboot = True
    fleet.cut_power("n0")


async def replacement(fleet):
    await fleet.succeeds(fleet.add_pool("ours", 1))
    fleet.agents[fleet.nodes[-1]].offers = ()
    fleet.agents[fleet.nodes[-1]].break_down("kernel", xid=79)


async def roll(fleet):
    await fleet.roll(action="reboot")


async def ending(begin, crash_in):
    """What was done to the machines and what is left, and whether the crash came."""
    async with VirtualFleet(1, probation=1) as fleet:
        await begin(fleet)
        fleet.crash_in = crash_in
        await fleet.until(fleet.scheduler().closed)
        await fleet.until(lambda: not fleet.scheduler().closed() and not fleet.manager.cluster.operations)
        statuses = [fleet.node(name).status for name in fleet.nodes]
        return (fleet.done, fleet.log, statuses), fleet.crashes


@pytest.mark.looptime
@pytest.mark.parametrize(
    ("begin", "actions"),
    [
        (reset_then_reboot, ["reset-gpu", "reboot", "validate"]),
        pytest.param(power_cycle, ["power-cycle", "validate"], marks=pytest.mark.slow),
        pytest.param(replacement, [], marks=pytest.mark.slow),
        (roll, ["reboot", "validate"]),
    ],
)
async def test_a_crash_at_any_outside_call_changes_nothing(begin, actions):
    expected, _ = await ending(begin, math.inf)
    assert (expected[0], set(expected[2])) == ([("n0", action, 0) for action in actions], {"running"})
    for point in range(1, 200):
        outcome, crashes = await ending(begin, point)
        assert outcome == expected, f"after a crash at point {point}"
        if not crashes:
            break
    assert 10 < point < 199


@pytest.mark.slow
def test_a_controller_that_is_killed_around_each_action_asks_for_none_twice(
    cluster, broker, launch, slurm_commands, start_controller, tmp_path
):
    machine = Machine(cluster, "n1", tmp_path, broker.url, launch)
    controller = start_controller(automation={"mode": "repair", "probation": "1s"})
    controller.node_shows("n1", health="ok")

    machine.log(XID_79)
    eventually(lambda: machine.actions, 90)
    controller.kill()  # the command has run, and the node has yet to go down
    controller.start()
    controller.node_shows("n1", timeout=90, health="fail")
    eventually(lambda: has(controller.node("n1")["automation_cause"], "awaiting_boot"), 90)
    machine.until(lambda: "validate" in machine.actions)
    controller.kill()
    controller.start()

    machine.until(lambda: not cluster.kubernetes.cordoned("n1") and cluster.slurm.state("n1") == {"IDLE"})
    assert machine.actions == ["reboot", "validate"]
