"""Two holds, two schedulers."""

import pytest

from tests.rigs.site import holds_annotation
from tests.rigs.tools import need
from tests.rigs.waiting import eventually

NO_UPDATES = """
if [ "$1" = update ]; then echo 'slurm_update error: Invalid user id' >&2; exit 1; fi
exec {} "$@"
"""


def test_a_node_opens_only_with_its_last_hold_and_half_a_write_is_no_success(cluster, slurm_commands, start_controller):
    kubernetes, slurm = cluster.kubernetes, cluster.slurm
    controller = start_controller()
    no_updates = NO_UPDATES.format(need("scontrol"))

    slurm_commands.replace("scontrol", no_updates)
    cordon = controller.order("cordon", "n1", reason="fan")
    slurm_commands.wait_for_calls("scontrol update", more=2)
    controller.operation_shows(cordon, "cannot_write", quoting="Invalid user id", finished_at=None)
    eventually(lambda: kubernetes.cordoned("n1"))
    assert (slurm.state("n1"), controller.operation(cordon)["finished_at"]) == ({"IDLE"}, None)
    slurm_commands.restore("scontrol")
    controller.wait_for(cordon)

    controller.do("cordon", "n1", hold="rma", reason="ticket 7", user="bob")
    assert slurm.reason("n1") == "nodeward: fan; ticket 7 [manual,rma]"
    released = controller.cli("uncordon", "n1")
    assert (released.returncode, released.stdout) == (3, "n1 stays closed: hold rma by bob (ticket 7)\n")
    assert [hold["name"] for hold in holds_annotation(kubernetes, "n1")["holds"]] == ["rma"]
    assert slurm.reason("n1") == "nodeward: ticket 7 [rma]"
    assert all(call.body["spec"]["unschedulable"] for call in kubernetes.audit.writes() if call.resource == "nodes")
    assert set(slurm_commands.updates()) == {("n1", "DRAIN")}

    slurm_commands.replace("scontrol", no_updates)
    uncordon = controller.order("uncordon", "n1", hold="rma")
    controller.operation_shows(uncordon, "cannot_write", quoting="Invalid user id", finished_at=None)
    assert controller.node("n1")["schedulable"] is False
    slurm_commands.restore("scontrol")
    controller.wait_for(uncordon)
    assert not kubernetes.cordoned("n1")
    assert "DRAIN" not in slurm.state("n1")


@pytest.mark.slow
def test_a_scheduler_that_hangs_does_not_hold_up_the_other(cluster, start_controller):
    kubernetes, slurm = cluster.kubernetes, cluster.slurm
    controller = start_controller()
    slurm.daemons["slurmctld"].freeze()
    drain = controller.order("drain", "n1")
    eventually(lambda: kubernetes.cordoned("n1"))
    controller.cluster_shows("slurm", status="warning")
    controller.operation_shows(drain, "scheduler_unreadable", quoting="slurm", state="blocked")

    slurm.daemons["slurmctld"].thaw()
    controller.wait_for(drain)
    assert slurm.state("n1") == {"IDLE", "DRAIN"}
