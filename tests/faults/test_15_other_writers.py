"""Someone's own cordon or Slurm drain was there first, or they replaced our reason."""

from tests.rigs.causes import has
from tests.rigs.site import holds_annotation, set_unschedulable
from tests.rigs.waiting import eventually


def test_what_others_did_stands_after_our_hold_and_release(cluster, slurm_commands, start_controller):
    kubernetes, slurm = cluster.kubernetes, cluster.slurm
    controller = start_controller()

    set_unschedulable(kubernetes, "n1", True)
    slurm.drain("n1", "RMA 4711")
    assert has(controller.do("drain", "n1", reason="ours")["cause"], "out_already", reason="RMA 4711")
    assert holds_annotation(kubernetes, "n1")["cordoned_before"] is True
    released = controller.cli("uncordon", "n1")
    assert released.returncode == 3
    assert "cordoned in Kubernetes by someone else; drained in Slurm by someone else (RMA 4711)" in released.stdout
    assert (kubernetes.cordoned("n1"), holds_annotation(kubernetes, "n1")) == (True, None)
    assert (slurm.state("n1"), slurm.reason("n1")) == ({"IDLE", "DRAIN"}, "RMA 4711")

    controller.do("cordon", "n2", reason="ours")
    slurm.drain("n2", "theirs now")
    controller.do("uncordon", "n2")
    slurm_commands.wait_for_calls()
    assert (slurm.state("n2"), slurm.reason("n2")) == ({"IDLE", "DRAIN"}, "theirs now")
    assert slurm_commands.updates() == [("n2", "DRAIN")]

    controller.do("cordon", "n2", reason="waits its turn")
    slurm.scontrol("update", "NodeName=n2", "State=UNDRAIN")
    eventually(lambda: slurm.reason("n2") == "nodeward: waits its turn [manual]")

    assert controller.cli("uncordon", "n1", "--external").returncode == 0
    assert not kubernetes.cordoned("n1")
    assert "DRAIN" not in slurm.state("n1")
    assert controller.events("hold.lifted") == []


def test_a_cordon_that_slips_in_just_before_ours_is_not_taken_for_ours(kubernetes, proxy, start_controller):
    controller = start_controller()

    def slip_in(request):
        if request.method == "PATCH":
            set_unschedulable(kubernetes, "n1", True)
            eventually(lambda: kubernetes.taints("n1"))  # which would otherwise be a second conflict

    proxy.rule = slip_in
    controller.do("cordon", "n1")
    proxy.rule = lambda _request: None
    controller.do("uncordon", "n1")
    assert [call.code for call in kubernetes.audit.writes() if call.resource == "nodes"] == [409, 200, 200]
    assert kubernetes.cordoned("n1")
