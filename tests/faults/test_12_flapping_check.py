"""A check flaps for an hour. The policy is the default one, on a virtual clock."""

import pytest

from tests.rigs.virtual.cluster import VirtualCluster

pytestmark = pytest.mark.looptime

HOUR = 3600


@pytest.mark.parametrize(
    ("failing", "healthy"),
    [
        pytest.param(5, 55, id="never failing for long enough at one time"),
        pytest.param(35, 590, id="all but passing probation"),
    ],
)
async def test_there_is_one_cordon_and_no_release_until_the_flapping_ends(failing, healthy):
    async with VirtualCluster({"a": 2}) as rig:
        agent, restarted = rig.agents["a0"], False
        while rig.clock.now() < HOUR:
            agent.fail()
            await rig.wait(failing)
            agent.heal()
            await rig.wait(healthy)
            if rig.clock.now() > HOUR / 2 and not restarted:
                await rig.restart()
                restarted = True
        assert [write[:2] for write in rig.scheduler.writes] == [("cordon", "a0")]
        assert len(rig.events("hold.placed")) == 1

        await rig.wait(602 - healthy)  # the whole hour was one fault, so probation is the shortest
        assert [write[:2] for write in rig.scheduler.writes] == [("cordon", "a0"), ("uncordon", "a0")]
