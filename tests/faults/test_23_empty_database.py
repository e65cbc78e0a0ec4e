"""On an empty database, no machine counts as ours to destroy, and Slurm's drains stay."""

import pytest

from tests.rigs.provider_controller import Lab
from tests.rigs.providers import AgentProvider
from tests.rigs.virtual.controller import document, gpu
from tests.rigs.waiting import eventually


@pytest.mark.slow
def test_machines_that_the_database_has_lost_are_not_destroyed(broker, tmp_path):
    with AgentProvider(tmp_path, broker) as provider, Lab(tmp_path, broker, provider) as lab:
        lab.wait_for(lab.post("apply", document=document(gpu=2)))
        lab.forget_everything()
        lab.start()

        lab.wait_for(lab.post("apply", document=document(gpu=0)))
        lab.shows("clusters/train", orphans=gpu(1, 2))
        lists = len(provider.calls("list"))
        eventually(lambda: len(provider.calls("list")) > lists + 3)
        assert (provider.nodes(), provider.calls("destroy")) == (gpu(1, 2), [])


def test_holds_are_rebuilt_from_slurms_reason_and_nothing_is_undrained(slurm, slurm_commands, start_controller):
    slurm.drain("n1", "nodeward: a fan; probe: broken [rma,auto]")
    controller = start_controller(automation={"mode": "cordon", "probation": "0s"})
    eventually(lambda: controller.holds("n1") == ["rma", "auto"])
    controller.do("uncordon", "n1", hold="rma")
    slurm_commands.wait_for_calls()
    assert (slurm.reason("n1"), slurm_commands.updates()) == ("nodeward: probe: broken [auto]", [("n1", "DRAIN")])
