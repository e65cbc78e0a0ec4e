"""Holds and releases while Slurm reboots a node for someone else."""

from tests.rigs.slurm_releases import by_commands_and_rest, on_newest_slurm
from tests.rigs.waiting import eventually

OURS = "nodeward: fan [manual]"


@by_commands_and_rest
def test_a_hold_outlasts_a_reboot_that_would_open_the_node_and_no_job_slips_in(slurm, start_controller):
    controller = start_controller()
    busy = slurm.run_job("n1")
    slurm.reboot("n1", "ASAP")
    for node in ("n1", "n2"):
        controller.do("cordon", node, reason="fan")
    assert slurm.state("n1") == {"MIXED", "DRAIN", "REBOOT_REQUESTED"}
    assert slurm.reason("n1").startswith(OURS)
    waiting = [slurm.sbatch(f"--nodelist={node}") for node in ("n1", "n2")]

    slurm.run("scancel", str(busy))
    slurm.reboot("n2", "ASAP", "nextstate=RESUME")
    for node in ("n1", "n2"):
        slurm.wait_for(node, "REBOOT_ISSUED", "FAIL")
        controller.node_shows(node, status="cordoned")
    assert controller.events("hold.lifted") == []
    controller.kill()  # so that only what Slurm has been told keeps the jobs off
    for node in ("n1", "n2"):
        slurm.boot(node)
        slurm.wait_for(node, "IDLE")
    slurm.run_job("n3")  # the scheduler has had a pass
    assert [slurm.job_state(job) for job in waiting] == ["PENDING", "PENDING"]

    controller.start()
    controller.wait_until_ready()
    for node, job in zip(("n1", "n2"), waiting, strict=True):
        slurm.wait_for(node, "IDLE", "DRAIN")
        assert slurm.reason(node).startswith(OURS)
        controller.do("uncordon", node)
        eventually(lambda job=job: slurm.job_state(job) == "RUNNING")


@by_commands_and_rest
def test_a_release_leaves_the_drain_that_a_reboot_relies_on_until_that_is_issued(slurm, start_controller):
    controller = start_controller()
    busy = slurm.run_job("n[1-2]")
    controller.do("cordon", "n1")
    slurm.reboot("n[1-2]", "ASAP")
    controller.do("cordon", "n2")

    for node in ("n1", "n2"):
        released = controller.cli("uncordon", node)
        assert (released.returncode, "until its reboot" in released.stdout) == (3, True)
        assert (slurm.state(node), controller.holds(node)) == ({"MIXED", "DRAIN", "REBOOT_REQUESTED"}, [])

    slurm.run("scancel", str(busy))
    for node in ("n1", "n2"):
        eventually(lambda node=node: slurm.state(node) - {"NOT_RESPONDING"} == {"DOWN", "REBOOT_ISSUED"})
        slurm.boot(node)
    slurm.run_job("n[1-2]")
    assert controller.events("hold.recovered") == []


@on_newest_slurm
def test_the_reason_that_slurm_keeps_after_a_release_does_not_pass_for_a_hold(slurm, start_controller):
    controller = start_controller()
    controller.do("cordon", "n1")
    controller.do("uncordon", "n1")
    controller.forget_everything()  # or the release itself would be remembered for a while
    slurm.reboot("n1", "ASAP")
    slurm.wait_for("n1", "DRAIN", "REBOOT_ISSUED")

    controller.start()
    controller.wait_until_ready()
    slurm.wait_for_reads()
    slurm.boot("n1")
    slurm.run_job("n1")
    assert controller.holds("n1") == []
