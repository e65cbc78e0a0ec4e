"""Fault 22, for Slurm's part: a slurmctld that is killed comes back with what it last saved, seconds before."""

from tests.rigs.waiting import eventually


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
