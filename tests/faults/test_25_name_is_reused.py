"""Fault 25: an old operation never touches a new machine of the same name, and the same machine gets its hold back."""

import pytest

from tests.rigs.causes import has
from tests.rigs.kubernetes import manifests
from tests.rigs.site import evictions, holds_annotation, pod_names
from tests.rigs.virtual.controller import document, in_lab
from tests.rigs.waiting import eventually


def register(kubernetes, provider_id: str) -> None:
    kubernetes.create(
        {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "gpu9"}, "spec": {"providerID": provider_id}}
    )


def test_the_same_machine_gets_its_hold_back_and_another_is_left_alone(kubernetes, start_controller):
    register(kubernetes, "lab://first")
    controller = start_controller()
    controller.do("cordon", "gpu9", reason="RMA")

    kubernetes.api("DELETE", "/api/v1/nodes/gpu9")
    register(kubernetes, "lab://first")
    eventually(lambda: kubernetes.cordoned("gpu9"))
    assert "RMA" in str(holds_annotation(kubernetes, "gpu9"))

    # With no kubelet the pod never ends, so the drain is still under way when the machine is swapped.
    kubernetes.create(pod_on_gpu9("old"))
    drain = controller.order("drain", "gpu9", force=True)
    eventually(lambda: evictions(kubernetes, "old"))
    controller.kill()
    kubernetes.api("DELETE", "/api/v1/nodes/gpu9")
    register(kubernetes, "lab://second")
    kubernetes.create(pod_on_gpu9("new"))
    mark = kubernetes.audit.mark()
    controller.start()

    assert has(controller.wait_for(drain, "cancelled")["cause"], "name_taken")
    controller.node_shows("gpu9", holds=[])
    assert "new" in pod_names(kubernetes, "gpu9")
    assert [call for call in kubernetes.audit.writes(since=mark) if call.resource != "events"] == []


def pod_on_gpu9(name: str) -> dict:
    return manifests.pod(name, "gpu9", terminationGracePeriodSeconds=3600)


@pytest.mark.looptime
@in_lab
async def test_a_spare_that_comes_back_has_none_of_its_past(lab):
    lab.spares = ["host1", "host2"]
    await lab.succeeds(lab.apply(document(gpu=2)))
    lab.agents["host2"].fail(fatal=True)
    await lab.wait(1)
    await lab.succeeds(lab.scale("gpu", 1))
    await lab.succeeds(lab.scale("gpu", 2))

    node = lab.node("host2")
    assert (node.status, node.holds, node.recent_faults, node.machine_id) == ("running", [], 0, "m-3")
    assert has((await lab.outcome(await lab.scale("gpu", 3))).cause, "too_few_spares", spare=0)


@pytest.mark.looptime
@in_lab
async def test_a_destroy_is_by_id_and_spares_whatever_has_the_name_by_then(lab):
    await lab.succeeds(lab.apply(document(gpu=2)))
    lab.fail("list")
    operation = await lab.scale("gpu", 1)
    await lab.until(lambda: lab.node("train-gpu-2").status_message == "being destroyed")
    lab.lose("train-gpu-2")
    newcomer = lab.bear("train-gpu-2", "gpu")
    lab.mend()

    assert (await lab.outcome(operation)).state == "succeeded"
    await lab.wait(30)
    assert lab.made["train-gpu-2"] == newcomer
    assert ("train-gpu-2" in lab.scheduler().names(), lab.scheduler().closed()) == (True, set())
    assert lab.cluster.orphans == ["train-gpu-2"]
