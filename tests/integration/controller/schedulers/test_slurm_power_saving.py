"""Holds on nodes that Slurm powers down and up."""

import shlex

import pytest

from tests.rigs.slurm import POWER_SAVING
from tests.rigs.slurm_releases import by_commands_and_rest, on_each_slurm


@by_commands_and_rest
def test_a_hold_waits_for_a_node_that_is_powering_up_and_closes_one_that_is_off(slurm, start_controller):
    slurm.reset(settings=POWER_SAVING)
    controller = start_controller()
    for node in ("n1", "n3"):
        slurm.power_down(node)
    job = slurm.sbatch("--nodelist=n[1-2]", "--no-requeue")
    slurm.wait_for("n1", "MIXED", "POWERING_UP")

    cordon = controller.order("cordon", "n1")
    controller.operation_shows(cordon, "powering_up")
    controller.do("cordon", "n3")
    assert (controller.holds("n1"), "DRAIN" in slurm.state("n1")) == (["manual"], False)
    assert {"DRAIN", "POWERED_DOWN"} <= slurm.state("n3")

    slurm.boot("n1")
    controller.wait_for(cordon)
    assert slurm.state("n1") == {"MIXED", "DRAIN"}
    assert slurm.job_state(job) in ("CONFIGURING", "RUNNING")

    given_up = slurm.sbatch("--nodelist=n3")
    controller.do("uncordon", "n3")
    slurm.wait_for("n3", "MIXED", "POWERING_UP")
    cordon = controller.order("cordon", "n3")
    controller.operation_shows(cordon, "powering_up")
    slurm.run("scancel", str(given_up))
    slurm.wait_for("n3", "DRAIN", "POWERING_UP")


@on_each_slurm
def test_a_job_that_gets_the_node_between_our_read_and_our_write_survives(slurm, slurm_commands, start_controller):
    slurm.reset(settings=POWER_SAVING)
    controller = start_controller()
    slurm.power_down("n1")
    job = slurm.sbatch("--nodelist=n1", "--no-requeue", "--hold")
    scontrol = shlex.join(slurm.command("scontrol"))
    slurm_commands.replace(
        "scontrol",
        f"""if [ "$1" = update ]; then
            {scontrol} release {job}
            until {scontrol} show node n1 | grep -q State=MIXED; do sleep 0.1; done
        fi
        exec {scontrol} "$@"
        """,
    )

    cordon = controller.order("cordon", "n1")
    controller.operation_shows(cordon, "powering_up")
    slurm_commands.restore("scontrol")
    slurm.wait_for("n1", "POWERING_UP")
    slurm.boot("n1")
    controller.wait_for(cordon)
    assert "DRAIN" in slurm.state("n1")
    assert slurm.job_state(job) in ("CONFIGURING", "RUNNING")


@pytest.mark.slow
@by_commands_and_rest
def test_a_node_is_not_ready_once_slurm_gives_up_on_its_power_up_or_its_reboot(slurm, start_controller):
    slurm.reset(settings=POWER_SAVING.replace("ResumeTimeout=300", "ResumeTimeout=2"))
    slurm.reboot("n2", "ASAP")
    controller = start_controller()
    slurm.power_down("n1")
    controller.node_shows("n1", "dormant", status="running")

    slurm.sbatch("--nodelist=n1")
    slurm.wait_for("n1", "DOWN", "POWERED_DOWN", timeout=90)
    controller.node_shows("n1", quoting="ResumeTimeout reached", status="not_ready")
    controller.node_shows("n2", quoting="reboot timed out", status="not_ready")
