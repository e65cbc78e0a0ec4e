"""Fault 22: `kill -9` before and after every outside call of a repair ends as the uninterrupted run does.

The sweeps crash the real wiring and store on a virtual clock. The last test kills a real controller.
"""

import math

import pytest

from tests.rigs.garage import Garage
from tests.rigs.mending import XID_79, Machine
from tests.rigs.waiting import eventually


async def reset_then_reboot(garage):
    garage.agents["n0"].break_down("kernel", "reboot", xid=48)


async def power_cycle(garage):
    garage.can_reboot = True
    garage.cut_power("n0")


async def replacement(garage):
    await garage.succeeds(garage.add_pool("ours", 1))
    garage.agents[garage.nodes[-1]].offers = ()
    garage.agents[garage.nodes[-1]].break_down("kernel", xid=79)


async def roll(garage):
    await garage.roll(action="reboot")


async def ending(begin, crash_in):
    """What was done to the machines and what is left, and whether the crash came."""
    async with Garage(1, probation=1) as garage:
        await begin(garage)
        garage.crash_in = crash_in
        await garage.until(garage.scheduler().closed)
        await garage.until(lambda: not garage.scheduler().closed() and not garage.steward.cluster.operations)
        statuses = [garage.node(name).status for name in garage.nodes]
        return (garage.done, garage.log, statuses), garage.crashes


@pytest.mark.looptime
@pytest.mark.parametrize(
    ("begin", "actions"),
    [
        (reset_then_reboot, ["reset-gpu", "reboot", "validate"]),
        pytest.param(power_cycle, ["power-cycle", "validate"], marks=pytest.mark.slow),
        pytest.param(replacement, [], marks=pytest.mark.slow),
        (roll, ["reboot"]),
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
    eventually(lambda: "new boot id" in (controller.node("n1")["automation"] or ""), 90)
    machine.until(lambda: "validate" in machine.actions)
    controller.kill()
    controller.start()

    machine.until(lambda: not cluster.kubernetes.cordoned("n1") and cluster.slurm.state("n1") == {"IDLE"})
    assert machine.actions == ["reboot", "validate"]
