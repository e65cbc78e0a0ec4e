"""Automation, from a real agent's failing check to the real schedulers and back."""

import pytest

from tests.rigs import nvml
from tests.rigs.kubernetes import manifests
from tests.rigs.repairable_node import Machine
from tests.rigs.site import evictions, holds_annotation, pod_names, wait_for_event
from tests.rigs.waiting import eventually

QUICK = {"confirm_after": "500ms", "probation": "1s"}


def verdict(kubernetes, node):
    return kubernetes.conditions(node).get("NodewardHealthy", {}).get("status")


def test_observe_writes_nothing_unasked_and_cordon_holds_a_node_until_it_has_passed_probation(
    cluster, slurm_commands, start_agent, start_controller
):
    kubernetes, slurm = cluster.kubernetes, cluster.slurm
    agent = start_agent("n1")
    controller = start_controller(automation=QUICK)
    kubernetes.run_deployment("web", 1, "n1")
    controller.node_shows("n1", health="ok")

    agent.fail()
    assert eventually(lambda: controller.events("automation.observed"))[0]["node"] == "n1"
    controller.do("cordon", "n3")
    wait_for_event(kubernetes, "n3", "NodewardCordoned")  # so the publisher has had its turn
    slurm_commands.wait_for_calls()
    assert [call for call in kubernetes.audit.writes() if "n1" in (call.name, *str(call.body).split("'"))] == []
    assert slurm_commands.updates() == [("n3", "DRAIN")]

    assert controller.cli("automation", "set-mode", "cordon", user="root").returncode == 0
    eventually(lambda: kubernetes.cordoned("n1") and "DRAIN" in slurm.state("n1"))
    assert slurm.reason("n1") == "nodeward: probe: the check fails [auto]"
    assert holds_annotation(kubernetes, "n1")["holds"][0]["actor"] == "automation"
    eventually(lambda: verdict(kubernetes, "n1") == "False")
    conditions = kubernetes.conditions("n1")
    assert (conditions["Ready"]["status"], verdict(kubernetes, "n2")) == ("True", None)
    assert (
        conditions["NodewardHealthy"]["message"] == "probe: the check fails. See `nodeward explain n1 --cluster prod`"
    )

    agent.mend()
    eventually(lambda: not kubernetes.cordoned("n1") and "DRAIN" not in slurm.state("n1"))
    eventually(lambda: verdict(kubernetes, "n1") == "True")
    assert wait_for_event(kubernetes, "n1", "NodewardUncordoned")["note"].startswith("automation ")
    assert evictions(kubernetes) == []
    assert kubernetes.cordoned("n3")


def test_an_automatic_drain_takes_emptydir_pods_blocks_on_unmanaged_ones_and_ends_with_the_fault(
    cluster, start_agent, start_controller
):
    kubernetes, slurm = cluster.kubernetes, cluster.slurm
    agent = start_agent("n1")
    kubernetes.create(manifests.pod("bare", "n1"))
    controller = start_controller(automation=QUICK | {"checks": {"probe": {"mode": "drain"}}})
    kubernetes.run_deployment("train", 1, "n1", volumes=[{"name": "shm", "emptyDir": {}}])
    job = slurm.run_job("n1")

    agent.fail()
    eventually(lambda: pod_names(kubernetes, "n1") == {"bare"})
    (drain,) = controller.get("operations")["items"]
    controller.operation_shows(
        drain, "needs_force", quoting="default/bare", kind="drain", actor="automation", state="blocked"
    )

    agent.mend()
    controller.wait_for(drain, "cancelled")
    eventually(lambda: not kubernetes.cordoned("n1") and "DRAIN" not in slurm.state("n1"))
    assert (evictions(kubernetes, "bare"), slurm.job_state(job)) == ([], "RUNNING")


def test_an_xid_comes_first_in_sinfo_and_in_the_condition_even_on_a_node_that_was_held_before(
    cluster, broker, launch, start_controller, tmp_path
):
    machine = Machine(cluster, "n1", tmp_path, broker.url, launch, gpus=1)
    controller = start_controller(automation=QUICK | {"mode": "cordon"})
    controller.node_shows("n1", health="ok")
    assert controller.cli("cordon", "n1", "--reason", "rack 7 is rewired").returncode == 0

    machine.log(nvml.xid(0, 79, "pid=7, name=alices-model, GPU has fallen off the bus."))
    eventually(lambda: cluster.slurm.run("sinfo", "-R", "--noheader").startswith("nodeward: Xid 79: "))
    eventually(lambda: verdict(cluster.kubernetes, "n1") == "False")
    message = cluster.kubernetes.conditions("n1")["NodewardHealthy"]["message"]
    assert message == "Xid 79: the kernel check fails. See `nodeward explain n1 --cluster prod`"
    assert controller.cli(*message.split("`")[1].split()[1:]).stdout.startswith("n1 is not_ready")


@pytest.mark.slow
def test_a_silent_agent_is_a_fault_only_once_kubernetes_has_lost_the_node_too(
    kubernetes, start_agent, start_controller
):
    agents = [start_agent(node) for node in ("n1", "n2")]
    controller = start_controller(automation=QUICK | {"mode": "cordon", "max_held": 3})
    for node in ("n1", "n2"):
        controller.node_shows(node, health="ok")

    for agent in agents:
        agent.daemon.kill()
    kubernetes.daemons["kubelet-n1"].kill()
    eventually(lambda: kubernetes.cordoned("n1"), timeout=60)
    assert holds_annotation(kubernetes, "n1")["holds"][0]["reason"].startswith("node down: its agent is silent")
    controller.node_shows("n2", "only_agent_silent", status="running", holds=[])


@pytest.mark.slow
def test_the_condition_can_be_asked_for_in_observe_mode_and_does_not_wait_behind_refused_events(
    kubernetes, start_agent, start_controller
):
    agent = start_agent("n1")
    controller = start_controller(kubernetes={"publish_condition": True})
    kubernetes.forbid_events()
    for _ in range(5):
        controller.do("cordon", "n2")
        controller.do("uncordon", "n2")
    eventually(lambda: "cannot publish to kubernetes" in controller.output())

    agent.fail()
    eventually(lambda: verdict(kubernetes, "n1") == "False")
    assert not kubernetes.cordoned("n1")
