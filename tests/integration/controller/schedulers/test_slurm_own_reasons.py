"""Holds and releases on nodes that slurmctld has taken out by itself, or that someone set to FAIL."""

import pytest

from tests.rigs.causes import has
from tests.rigs.slurm_releases import by_commands_and_rest
from tests.rigs.waiting import eventually

LOST_GPU = "gres/gpu count reported lower than configured (1 < 2)"


@by_commands_and_rest
def test_an_invalid_registration_does_not_change_whose_drain_it_is(slurm, start_controller):
    slurm.reset(gpus=2)
    controller = start_controller()
    controller.do("cordon", "n1", reason="fan")
    slurm.drain("n2", "flashing firmware")
    controller.node_shows("n2", status="cordoned")
    for node in ("n1", "n2", "n3"):
        slurm.boot(node, lost_gpus=1)
        controller.node_shows(node, quoting="INVALID_REG", status="not_ready")
    assert has(controller.do("cordon", "n2")["cause"], "out_already")
    assert has(controller.do("cordon", "n3")["cause"], "out_already", reason=LOST_GPU)
    assert "drained in Slurm by someone else (flashing firmware)" in controller.cli("uncordon", "n2").stdout
    slurm.boot("n1", lost_gpus=1)
    slurm.wait_for_reads()
    eventually(lambda: slurm.reason("n1").startswith("nodeward: fan [manual]"))
    assert controller.events("hold.lifted") == []

    controller.kill()
    controller.start()
    controller.wait_until_ready()
    release = controller.order("uncordon", "n1")
    controller.operation_shows(release, "registration_invalid")
    for node in ("n1", "n2", "n3"):
        slurm.boot(node)
    controller.wait_for(release)
    controller.do("uncordon", "n3")
    assert ["DRAIN" in slurm.state(node) for node in ("n1", "n2", "n3")] == [False, True, True]


@pytest.mark.slow
@by_commands_and_rest
def test_a_node_that_slurm_set_down_gets_our_hold_and_comes_back_only_with_the_release(slurm, start_controller):
    slurm.reset(settings="SlurmdTimeout=10\nReturnToService=1")
    controller = start_controller()
    for node in ("n1", "n2"):
        slurm.daemons[f"slurmd-{node}"].kill()
    for node in ("n1", "n2"):
        slurm.wait_for(node, "DOWN", timeout=120)
        controller.do("cordon", node, reason="fan")
        assert ("DRAIN" in slurm.state(node), slurm.reason(node)) == (True, "nodeward: fan [manual] : Not responding")
    job = slurm.sbatch("--nodelist=n1")

    assert has(controller.do("uncordon", "n2")["cause"], "still_down")
    assert slurm.reason("n2") == "Not responding"
    for node in ("n1", "n2"):
        slurm.daemons[f"slurmd-{node}"].start()
    slurm.run_job("n2")
    eventually(lambda: "NOT_RESPONDING" not in slurm.state("n1"))
    assert slurm.job_state(job) == "PENDING"
    controller.do("uncordon", "n1")
    eventually(lambda: slurm.job_state(job) == "RUNNING")


@by_commands_and_rest
def test_an_external_uncordon_lifts_fail_and_nothing_else(slurm, start_controller):
    job = slurm.run_job("n[1-2]")
    slurm.reboot("n2")
    slurm.scontrol("update", "NodeName=n3", "State=DOWN", "Reason=smoke")
    slurm.scontrol("update", "NodeName=n[1-3]", "State=FAIL", "Reason=smoke")
    controller = start_controller()

    for node in ("n1", "n2", "n3"):
        controller.do("uncordon", node, external=True)
    left = [slurm.state(node) - {"NOT_RESPONDING"} for node in ("n1", "n2", "n3")]
    assert left == [{"MIXED"}, {"MIXED", "REBOOT_REQUESTED"}, {"DOWN"}]
    assert (slurm.job_state(job), slurm.reason("n3")) == ("RUNNING", "smoke")
