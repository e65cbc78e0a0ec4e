"""Fault 22: a crash before or after any outside call of a drain, a scale or a deletion changes nothing in the end."""

import itertools

import pytest

from nodeward_common.api import orders
from nodeward_controller.operations.workflows import drain
from tests.rigs.provider_controller import Lab
from tests.rigs.providers import AgentProvider
from tests.rigs.virtual.controller import NAME, VirtualController, document, gpu


async def shrink_after_a_fault(lab):
    lab.agents["train-gpu-1"].fail()
    await lab.wait(1)
    operation = await lab.scale("gpu", 1)
    lab.agents["train-gpu-1"].heal()  # to choose again would be to choose otherwise
    return operation


async def grow_and_fail(lab):
    lab.fail("create", node="train-gpu-3", after=True)
    return await lab.scale("gpu", 3)


REQUESTS = {
    "create": lambda lab: lab.apply(document(cp=1, gpu=2)),
    "drain": lambda lab: lab.command(drain.submit, orders.Drain(nodes=gpu(1))),
    "grow": lambda lab: lab.scale("gpu", 4),
    "grow and fail": grow_and_fail,
    "shrink": shrink_after_a_fault,
    "replace": lambda lab: lab.replace("train-gpu-1"),
    "delete": lambda lab: lab.delete(destroy_workloads=True),
}


async def ending(request: str, crash_at: int):
    async with VirtualController() as lab:
        if request != "create":
            await lab.succeeds(lab.apply(document(gpu=2)))
        operation = await REQUESTS[request](lab)
        lab.crash_in = crash_at
        outcome = await lab.outcome(operation)
        lab.crash_in = 0
        await lab.wait(2)
        shown = NAME in lab.registry.managers and (lab.cluster.ready, lab.cluster.counts, lab.pool("gpu").node_count)
        return lab.crashes, (outcome.state, sorted(lab.log), lab.scheduler().names(), lab.scheduler().closed(), shown)


@pytest.mark.looptime
@pytest.mark.parametrize("request_name", REQUESTS)
async def test_every_crash_ends_as_the_uninterrupted_run_does(request_name):
    _, expected = await ending(request_name, crash_at=0)
    assert expected[0] == ("failed" if request_name == "grow and fail" else "succeeded")
    for crash_at in itertools.count(1):
        crashes, found = await ending(request_name, crash_at)
        assert found == expected, f"with a crash at point {crash_at}"
        if not crashes:
            break
    assert crash_at > 6


def test_a_real_kill_in_the_middle_of_the_providers_work_makes_no_second_machine(tmp_path, broker):
    with AgentProvider(tmp_path, broker) as provider, Lab(tmp_path, broker, provider) as lab:
        provider.hang("create", after=True)
        creation = lab.post("apply", document=document(gpu=2))
        provider.wait_until_hung(2)
        lab.kill()
        provider.release()
        lab.start().wait_for(creation)
        assert sorted(machine["id"] for machine in provider.machines()) == ["m-1", "m-2"]

        provider.hang("destroy")
        scaling = lab.post("clusters/train/pools/gpu/scale", count=1)
        provider.wait_until_hung()
        lab.kill()
        provider.release()
        lab.start().wait_for(scaling)
        assert provider.nodes() == gpu(1)
        assert {call["node"] for call in provider.calls("destroy")} == {"train-gpu-2"}
