"""Fault 22, for Slurm's part: a slurmctld that is killed comes back with what it last saved, seconds before."""

import pytest

from tests.rigs.slurm_releases import on_each_slurm
from tests.rigs.virtual.cluster import VirtualCluster
from tests.rigs.waiting import eventually


@on_each_slurm
def test_a_release_that_slurmctld_forgets_is_made_again_and_no_hold_is_rebuilt(slurm, slurm_commands, start_controller):
    slurmctld, saved = slurm.daemons["slurmctld"], slurm.conf.with_name("state") / "node_state"
    controller = start_controller()
    controller.do("cordon", "n1")
    slurmctld.stop()
    while_held = saved.read_bytes()
    slurmctld.start()

    controller.do("uncordon", "n1")
    slurmctld.kill()
    saved.write_bytes(while_held)  # whether or not it had saved since
    slurmctld.start()

    eventually(lambda: "DRAIN" not in slurm.state("n1") or controller.holds("n1"))
    assert (controller.holds("n1"), controller.events("hold.recovered")) == ([], [])
    assert slurm_commands.updates()[-2:] == [("n1", "UNDRAIN"), ("n1", "UNDRAIN")]


@pytest.mark.looptime
async def test_a_release_is_remembered_until_it_has_been_shown_for_long_enough_without_a_break():
    async with VirtualCluster({"a": 1}) as rig:
        rig.scheduler.saves_within = 15
        await rig.cordon("a0")
        await rig.uncordon("a0")
        await rig.wait(10)
        rig.cluster.lost(rig.scheduler.name, "it is down")
        await rig.wait(60)
        await rig.cluster.listed(rig.scheduler.name, ["a0"], rig.scheduler._listing_of)
        await rig.wait(10)
        assert rig.cluster.node("a0").intent.releasing == {"manual"}
        await rig.wait(10)
        assert rig.cluster.node("a0").intent.releasing == set()
