"""Slurm looks done but is not; and a release must not revive more than we took down."""

import pytest

from tests.rigs.causes import has
from tests.rigs.slurm_releases import on_each_slurm
from tests.rigs.waiting import eventually

pytestmark = on_each_slurm

NO_JOBS = """echo '{"errors": [], "jobs": []}'"""


def test_busy_completing_and_suspended_are_not_drained_and_release_is_undrain(
    slurm, slurm_commands, start_controller, tmp_path
):
    epilog, may_end = tmp_path / "epilog", tmp_path / "epilog-may-end"
    epilog.write_text(f"#!/bin/sh\nuntil [ -e {may_end} ]; do /bin/sleep 0.1; done\n")
    epilog.chmod(0o755)
    slurm.reset(settings=f"Epilog={epilog}")
    controller = start_controller()
    first = slurm.run_job("n1")
    second = slurm.run_job("n1")
    drain = controller.order("drain", "n1")

    def waited_for_while(*state):
        eventually(lambda: slurm.state("n1") == {*state, "DRAIN"})
        slurm_commands.wait_for_calls("squeue")
        operation = controller.operation(drain)
        assert operation["finished_at"] is None
        return [job["reason"].removeprefix("wrap of root is ") for job in operation["waiting_for"]]

    assert waited_for_while("ALLOCATED") == ["RUNNING", "RUNNING"]
    slurm_commands.replace("squeue", NO_JOBS)  # as under PrivateData
    assert waited_for_while("ALLOCATED") == ["Slurm still has the node ALLOCATED"]
    slurm_commands.restore("squeue")
    slurm.scontrol("suspend", str(first))
    assert sorted(waited_for_while("MIXED")) == ["RUNNING", "SUSPENDED"]
    slurm.scontrol("suspend", str(second))
    assert waited_for_while("IDLE") == ["SUSPENDED", "SUSPENDED"]
    slurm.run("scancel", str(first), str(second))
    assert waited_for_while("IDLE", "COMPLETING") == ["COMPLETING", "COMPLETING"]

    may_end.touch()
    controller.wait_for(drain)
    assert slurm.state("n1") == {"IDLE", "DRAIN"}
    controller.do("uncordon", "n1")
    assert slurm_commands.updates() == [("n1", "DRAIN"), ("n1", "UNDRAIN")]


def test_a_release_revives_no_node_that_an_admin_set_down_and_cancels_no_reboot(
    slurm, slurm_commands, start_controller
):
    controller = start_controller()
    for node in ("n1", "n2"):
        controller.do("cordon", node)
    slurm.scontrol("update", "NodeName=n1", "State=DOWN", "Reason=smoke")
    slurm.reboot("n2")
    eventually(lambda: {"DOWN", "DRAIN", "REBOOT_ISSUED"} <= slurm.state("n2"))
    slurm_commands.wait_for_calls()

    for node in ("n1", "n2"):
        controller.do("uncordon", node)
    assert slurm_commands.updates() == [("n1", "DRAIN"), ("n2", "DRAIN"), ("n2", "UNDRAIN")]
    assert (slurm.state("n1"), slurm.reason("n1")) == ({"DOWN", "DRAIN"}, "smoke")
    assert {"DOWN", "REBOOT_ISSUED"} <= slurm.state("n2")


@pytest.mark.slow
def test_a_node_that_went_down_under_our_hold_passes_probation_and_is_resumed_only_if_its_slurmd_answers(
    slurm, slurm_commands, start_agent, start_controller
):
    slurm.reset(settings="SlurmdTimeout=15")
    start_agent("n1", f'[checks.slurmd]\nconf = "{slurm.conf}"\n')
    controller = start_controller(automation={"mode": "cordon", "confirm_after": "0s", "probation": "1s"})
    controller.node_shows("n1", health="ok")
    controller.do("cordon", "n2")
    for node in ("n1", "n2"):
        slurm.daemons[f"slurmd-{node}"].kill()
    eventually(lambda: all({"DOWN", "DRAIN"} <= slurm.state(node) for node in ("n1", "n2")), timeout=120)
    assert slurm.reason("n1").startswith("nodeward: slurmd: ")

    assert has(controller.do("uncordon", "n2")["cause"], "still_down")
    slurm.daemons["slurmd-n1"].start()
    eventually(lambda: slurm.state("n1") == {"IDLE"}, timeout=120)
    assert slurm_commands.updates()[2:] == [("n2", "UNDRAIN"), ("n1", "RESUME")]
    assert "DOWN" in slurm.state("n2")
