"""The rungs that go through the provider, on machines that are real nodes of Kubernetes and Slurm."""

import contextlib
import shutil

import pytest

from tests.rigs import REPOSITORY
from tests.rigs.causes import has
from tests.rigs.provider_controller import Lab
from tests.rigs.providers import RealProvider
from tests.rigs.site import apply_rbac, evictions
from tests.rigs.virtual.controller import NAME, document, gpu
from tests.rigs.waiting import eventually

pytestmark = pytest.mark.slow

OLD, NEW = gpu(1, 2)


@pytest.fixture
def build(tmp_path, broker, sandbox, slurm):
    """Builds a cluster of one machine, with this `repair` table. Returns the controller and the provider."""

    def build(repair, kubernetes=None, probation="1s"):
        settings = f"""reboot = true
            slurm = {{conf = "{slurm.conf}", poll_interval = "300ms"}}
            automation.mode = "repair"
            automation.confirm_after = "1s"
            automation.evict_after = "1s"
            automation.probation = "{probation}"
            automation.checks.hardware.mode = "repair"
            automation.repair = {{{repair}}}
        """
        if kubernetes:
            apply_rbac(kubernetes)
            kubernetes.kubectl("create", "-f", REPOSITORY / "deploy/rbac-provider.yaml")
            shutil.copy(kubernetes.nodeward_kubeconfig, tmp_path / "kubeconfig")
            settings += 'kubernetes = {kubeconfig = "kubeconfig"}'
        provider = running.enter_context(RealProvider(tmp_path, broker, sandbox, kubernetes, slurm))
        lab = running.enter_context(Lab(tmp_path, broker, provider, settings))
        created = lab.apply(document(gpu=1))
        assert created.returncode == 0, created.stderr
        return lab, provider

    with contextlib.ExitStack() as running:
        yield build


def outcome_of_the_repair(lab):
    (repair,) = eventually(lambda: [each for each in lab.get("operations")["items"] if each["kind"] == "repair"], 90)
    return lab.wait_for(repair, timeout=180)["message"]


def assert_is_the_only_machine_and_takes_work(node, lab, provider, slurm, kubernetes=None):
    lists = [provider.nodes(), slurm.run("sinfo", "--all", "--noheader", "--Node", "--format=%N").split()]
    if kubernetes:
        lists.append([each["metadata"]["name"] for each in kubernetes.api("GET", "/api/v1/nodes")["items"]])
        assert not kubernetes.cordoned(node)
    assert [[name for name in names if name.startswith(NAME)] for names in lists] == [[node]] * len(lists)
    lab.shows(f"clusters/{NAME}/pools/gpu", status="running", node_count=1, actual_node_count=1)
    lab.shows(f"clusters/{NAME}/nodes/{node}", status="running", holds=[])
    slurm.run_job(node)


def test_a_dead_machine_is_power_cycled_over_the_pods_that_cannot_end_and_returns(kubernetes, slurm, build):
    lab, provider = build('stuck_after = "1s"', kubernetes)
    kubernetes.run_deployment("train", 1, OLD, terminationGracePeriodSeconds=1)
    provider.hang("reboot")
    provider.cut_power(OLD)

    provider.wait_until_hung(timeout=90)
    assert (kubernetes.cordoned(OLD), "DRAIN" in slurm.state(OLD)) == (True, True)
    assert ["deletionTimestamp" in pod["metadata"] for pod in kubernetes.pods(OLD)] == [True]
    provider.release()

    assert outcome_of_the_repair(lab).startswith(f"recovered after power-cycle; {OLD} is schedulable")
    assert (len(provider.calls("reboot")), provider.calls("destroy")) == (1, [])
    assert_is_the_only_machine_and_takes_work(OLD, lab, provider, slurm, kubernetes)


def test_a_node_that_slurm_set_down_before_our_hold_is_power_cycled_and_resumed(slurm, build):
    slurm.reset(settings="SlurmdTimeout=15")
    lab, provider = build("")
    provider.cut_power(OLD)

    assert outcome_of_the_repair(lab).startswith("recovered after power-cycle; ")
    assert (len(provider.calls("reboot")), provider.calls("destroy")) == (1, [])
    assert_is_the_only_machine_and_takes_work(OLD, lab, provider, slurm)


def test_a_node_that_slurm_resumes_by_itself_gets_our_hold_and_returns_with_no_person(slurm, build):
    slurm.reset(settings="SlurmdTimeout=15\nReturnToService=2")
    lab, provider = build("", probation="8s")
    provider.cut_power(OLD)

    assert outcome_of_the_repair(lab).startswith("recovered after power-cycle; ")
    assert [(it["node"], it["data"]["state"]) for it in lab.events("write.cordoned", NAME)] == [(OLD, "DRAIN")]
    assert (len(provider.calls("reboot")), provider.calls("destroy")) == (1, [])
    assert_is_the_only_machine_and_takes_work(OLD, lab, provider, slurm)


def test_a_dead_machine_that_no_power_cycle_revives_is_replaced(kubernetes, slurm, build):
    lab, provider = build('rungs.power-cycle = {deadline = "2s", attempts = 1}', kubernetes)
    provider.fail("reboot", message="the BMC does not answer")
    provider.cut_power(OLD)

    assert outcome_of_the_repair(lab) == f"{OLD} is replaced by {NEW}"
    (failed,) = lab.events("repair.failed", NAME)
    assert has(failed["data"]["why"], "did_not_come_back")
    assert "the BMC does not answer" in failed["message"]
    calls = [(call["verb"], call["node"]) for call in provider.calls() if call["verb"] != "list"]
    assert calls == [("create", OLD), ("reboot", OLD), ("create", NEW), ("destroy", OLD)]
    assert_is_the_only_machine_and_takes_work(NEW, lab, provider, slurm, kubernetes)


def test_a_sick_machine_is_replaced_only_once_its_work_has_ended(kubernetes, slurm, build):
    lab, provider = build('ladders.hardware = ["replace"]', kubernetes)
    kubernetes.run_deployment("train", 1, OLD, terminationGracePeriodSeconds=1)
    job = slurm.run_job(OLD)
    provider.sicken(OLD)

    eventually(
        lambda: (
            not kubernetes.pods(OLD) and has(lab.node(OLD, NAME)["automation_cause"], "job_without_limit", job=str(job))
        ),
        90,
    )
    assert (provider.nodes(), slurm.job_state(job), bool(evictions(kubernetes))) == ([OLD], "RUNNING", True)
    slurm.run("scancel", str(job))

    assert outcome_of_the_repair(lab) == f"{OLD} is replaced by {NEW}"
    assert_is_the_only_machine_and_takes_work(NEW, lab, provider, slurm, kubernetes)
