"""Many holds cost Slurm few calls."""

from nodeward_common import hostlist
from tests.rigs.slurm_releases import on_each_slurm, on_newest_slurm

MANY = hostlist.expand("far[001-150]")


@on_each_slurm
def test_holds_with_one_reason_go_out_together(slurm, slurm_commands, start_controller):
    slurm.reset(absent=MANY)
    controller = start_controller()
    for verb, state, drained in (("cordon", "DRAIN", MANY), ("uncordon", "UNDRAIN", [])):
        before = len(slurm_commands.calls("scontrol update"))
        controller.wait_for(controller.post(f"clusters/prod/{verb}", nodes=MANY, reason="rewiring"))
        assert slurm.run("sinfo", "--noheader", "--Node", "--states=drain", "--format=%N").split() == drained
        assert sorted(node for node, its in slurm_commands.updates() if its == state) == MANY
        assert len(slurm_commands.calls("scontrol update")) - before <= 6


@on_newest_slurm
def test_a_hold_rereads_only_its_own_node(slurm, slurm_commands, start_controller):
    controller = start_controller(slurm={"poll_interval": "1h"})
    before = len(slurm_commands.calls())
    controller.do("cordon", "n2")
    reads = [call for call in slurm_commands.calls()[before:] if "show nodes" in call]
    assert [call.split()[-1] for call in reads] == ["n2", "n2"]
