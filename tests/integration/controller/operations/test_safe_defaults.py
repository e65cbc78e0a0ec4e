"""Under default settings no healthy work is destroyed and no lost GPU stays open, on real Kubernetes and Slurm.

Only timers are shortened. The actions' commands and the GPUs are stand-ins.
"""

import json

import pytest

from tests.rigs.agents import script_table
from tests.rigs.kubernetes import manifests
from tests.rigs.repairable_node import XID_79, Machine
from tests.rigs.site import evictions, pod_names
from tests.rigs.waiting import eventually

pytestmark = pytest.mark.slow

REPAIR = {"mode": "repair", "confirm_after": "1s", "probation": "1s"}
SCRATCH = {"volumes": [{"name": "scratch", "emptyDir": {}}]}


@pytest.fixture
def start_machine(cluster, slurm_commands, broker, launch, tmp_path):
    return lambda name="n1", **options: Machine(cluster, name, tmp_path, broker.url, launch, **options)


@pytest.fixture
def webhook(receiver, tmp_path):
    (tmp_path / "hook.url").write_text(f"http://127.0.0.1:{receiver.server_port}/oncall")
    return '[webhooks.oncall]\nurl_file = "hook.url"\ngroup_wait = "1s"\n'


def told(receiver) -> str:
    return "\n".join(notice["text"] for notice in receiver.tries["oncall"])


def run_training(kubernetes, name="train") -> set[str]:
    kubernetes.create(manifests.job(name, "n1", **SCRATCH))
    return {pod["metadata"]["name"] for pod in kubernetes.wait_for_pods(name)}


def is_closed(cluster, node="n1") -> list[bool]:
    return [cluster.kubernetes.cordoned(node), "DRAIN" in cluster.slurm.state(node)]


def test_a_failing_site_script_closes_its_node_destroys_nothing_and_publishes_only_its_name(
    cluster, start_machine, slurm_commands, start_controller, tmp_path
):
    away = tmp_path / "away"
    script = f"if [ -e {away} ]; then echo cannot reach https://svc:hunter2@filer.internal/health; exit 2; fi"
    machine = start_machine(scripts=script_table("filer", "sh", "-c", script))
    controller, pods = start_controller(automation=REPAIR), run_training(cluster.kubernetes)
    controller.node_shows("n1", health="ok")

    away.touch()
    eventually(lambda: all(is_closed(cluster)))
    slurm_commands.wait_for_calls(more=15)
    assert (evictions(cluster.kubernetes), machine.actions) == ([], [])
    events = cluster.kubernetes.api("GET", "/apis/events.k8s.io/v1/namespaces/default/events")
    for public in (cluster.slurm.reason("n1"), json.dumps(cluster.kubernetes.node("n1")), json.dumps(events)):
        assert ("filer" in public, "filer.internal" in public) == (True, False)

    away.unlink()
    eventually(lambda: not any(is_closed(cluster)))
    assert (pod_names(cluster.kubernetes, "n1"), machine.actions) == (pods, [])


@pytest.mark.parametrize("mode", ["drain", "repair"])
def test_pods_outlive_a_dead_kubelet_that_no_restart_mends(
    cluster, start_machine, slurm_commands, start_controller, mode
):
    machine, quick = start_machine(), {"rungs": {"restart-kubelet": {"settle": "500ms"}}}
    controller = start_controller(automation=REPAIR | {"mode": mode, "repair": quick})
    pods = run_training(cluster.kubernetes)
    controller.node_shows("n1", health="ok")

    cluster.daemon("kubelet", "n1").kill()
    eventually(lambda: all(is_closed(cluster)), 60)
    eventually(lambda: mode == "drain" or len(controller.events("repair.failed")) == 2, 90)
    slurm_commands.wait_for_calls(more=15)
    assert evictions(cluster.kubernetes) == []
    assert "has not lasted 5m yet" in controller.cli("explain", "n1").stdout

    cluster.daemon("kubelet", "n1").start()
    eventually(lambda: not any(is_closed(cluster)), 90)
    assert (pod_names(cluster.kubernetes, "n1"), set(machine.actions) - {"restart-kubelet"}) == (pods, set())


@pytest.mark.parametrize("verb", ["roll", "repair"])
def test_planned_work_names_its_pods_lets_jobs_finish_and_spares_emptydir_data(
    cluster, start_machine, start_controller, verb
):
    kubernetes, machine, controller = cluster.kubernetes, start_machine(), start_controller()
    (job,) = run_training(kubernetes)
    (cache,) = (pod["metadata"]["name"] for pod in kubernetes.run_deployment("cache", 1, "n1", **SCRATCH))
    controller.node_shows("n1", health="ok")

    def order(**more):
        work = {"action": "site-upgrade"} if verb == "roll" else {}
        return controller.post(f"clusters/prod/{verb}", nodes=["n1"], **work, **more)

    (node,) = order(dry_run=True)["nodes"]
    assert {each["name"]: each["action"] for each in node["workloads"]} == {
        f"default/{job}": "wait",
        f"default/{cache}": "blocked",
    }
    operation = order()
    controller.operation_shows(operation, state="blocked", quoting="--delete-emptydir-data")
    assert (evictions(kubernetes), machine.actions) == ([], [])

    assert order(delete_emptydir_data=True)["id"] == operation["id"]
    eventually(lambda: pod_names(kubernetes, "n1") == {job}, 60)
    controller.operation_shows(operation, state="running", quoting=job)
    order(delete_emptydir_data=True, evict_jobs=True)
    eventually(lambda: "validate" in machine.actions or evictions(kubernetes, job), 60)
    assert evictions(kubernetes, job)


def test_a_mute_spares_a_lost_gpu_and_what_it_hides_still_shows(cluster, start_machine, start_controller):
    machine, controller = start_machine(), start_controller(automation={"mode": "cordon"})
    controller.node_shows("n1", health="ok")
    assert controller.cli("check", "mute", "kernel", "--for", "2h", "--reason", "noisy rule").returncode == 0

    machine.log(XID_79)
    eventually(lambda: all(is_closed(cluster)))

    controller.post("clusters/prod/checks/kernel/mute", duration="1h", nodes=["n1"], code=79, fatal=True)
    controller.node_shows("n1", "muted_check", quoting="Xid 79")
    assert "all checks pass" not in controller.cli("nodes", "n1").stdout
    assert [mute["reason"] for mute in controller.cluster()["mutes"]] == ["noisy rule", ""]
    eventually(lambda: cluster.kubernetes.conditions("n1").get("NodewardHealthy", {}).get("reason") == "CheckMuted")


def test_a_second_lost_gpu_is_closed_while_the_first_waits_for_a_job_and_that_wait_is_told(
    cluster, start_machine, start_controller, receiver, webhook
):
    slurm, first, second = cluster.slurm, start_machine(), start_machine("n3")
    controller = start_controller(automation=REPAIR | {"repair": {"stuck_after": "2s"}}, top=webhook)
    job = slurm.run_job("n1", "--requeue")
    cluster.kubernetes.run_deployment("serve", 1, "n3")
    for node in ("n1", "n3"):
        controller.node_shows(node, health="ok")

    first.log(XID_79)
    eventually(lambda: all(is_closed(cluster)))
    second.log(XID_79)
    eventually(lambda: all(is_closed(cluster, "n3")))
    newcomer = slurm.sbatch("--nodelist=n3")

    eventually(lambda: "nodeward repair n1 --requeue" in told(receiver))
    assert [slurm.job_state(each) for each in (job, newcomer)] == ["RUNNING", "PENDING"]
    assert (evictions(cluster.kubernetes), first.actions, second.actions) == ([], [], [])

    controller.order("repair", "n1", requeue=True)
    eventually(lambda: (first.actions, second.actions) == (["reboot"], ["reboot"]), 90)
    assert slurm.job_state(job) == "PENDING"


def test_a_fatal_drain_that_waits_for_a_job_is_blocked_and_kills_nothing(cluster, start_machine, start_controller):
    machine = start_machine()
    controller = start_controller(automation={"mode": "drain", "repair": {"stuck_after": "2s"}})
    job = cluster.slurm.run_job("n1")
    controller.node_shows("n1", health="ok")

    machine.log(XID_79)
    (drain,) = eventually(lambda: controller.get("operations")["items"])
    controller.operation_shows(drain, state="blocked", quoting="nodeward drain n1 --requeue", timeout=30)
    assert cluster.slurm.job_state(job) == "RUNNING"


def test_a_fatal_fault_on_every_node_at_once_closes_two_of_three_and_drains_one(
    cluster, start_machine, slurm_commands, start_controller
):
    machines = [start_machine(node) for node in cluster.nodes]
    controller = start_controller(automation={"mode": "drain"})
    for node in cluster.nodes:
        controller.node_shows(node, health="ok")

    for machine in machines:
        machine.log(XID_79)
    eventually(lambda: sum(all(is_closed(cluster, node)) for node in cluster.nodes) == 2)
    eventually(lambda: len(controller.get("clusters/prod/automation")["waiting"]) == 2)
    slurm_commands.wait_for_calls(more=5)
    assert sorted(is_closed(cluster, node) for node in cluster.nodes) == [[False, False], [True, True], [True, True]]
    assert [each["kind"] for each in controller.get("operations")["items"]] == ["drain"]


def test_an_expiring_hold_waits_for_a_stopped_agent_and_then_for_the_fault_that_it_finds(
    cluster, start_machine, slurm_commands, start_controller, receiver, webhook
):
    machine, controller = start_machine(), start_controller(top=webhook)
    controller.node_shows("n1", health="ok")
    controller.do("cordon", "n1", reason="firmware flash")
    assert machine.agent.stop() == 0
    machine.log(XID_79)

    controller.order("cordon", "n1", expires_in="1s")
    eventually(lambda: "past its expiry" in told(receiver) or not any(is_closed(cluster)))
    assert all(is_closed(cluster))

    machine.agent.start()
    eventually(lambda: controller.node("n1")["holds"][0]["overdue"] == "the kernel check is failing")
    assert all(is_closed(cluster))
    controller.do("clear", "n1")
    eventually(lambda: not any(is_closed(cluster)))


def test_a_node_with_new_gpus_is_validated_before_its_hold_is_released(cluster, start_machine, start_controller):
    machine, controller = start_machine(gpus=2), start_controller()
    controller.node_shows("n1", health="ok")
    controller.do("drain", "n1", hold="rma")
    machine.set_validation(passes=False)
    machine.agent.kill()
    machine.nvml.set(1, serial="1650999")
    machine.agent.start()
    eventually(lambda: controller.events("gpu.replaced"))

    refused = controller.cli("uncordon", "n1", "--hold", "rma")
    assert (machine.actions, refused.returncode, is_closed(cluster)) == (["validate"], 1, [True, True])

    machine.set_validation(passes=True)
    assert controller.cli("uncordon", "n1", "--hold", "rma").returncode == 0
    assert (machine.actions, is_closed(cluster)) == (["validate"] * 2, [False, False])


def test_a_roll_validates_a_node_before_its_return(cluster, start_machine, start_controller):
    machine, controller = start_machine(), start_controller()
    controller.node_shows("n1", health="ok")
    machine.set_validation(passes=False)

    rolled = controller.cli("roll", "n1", "--action", "site-upgrade")
    assert (machine.actions, rolled.returncode, is_closed(cluster)) == (["site-upgrade", "validate"], 1, [True, True])


def test_a_roll_that_skips_a_node_fails(start_machine, start_controller):
    machine, controller = start_machine(), start_controller()
    controller.node_shows("n1", health="ok")
    machine.log(XID_79)
    controller.node_shows("n1", status="not_ready")

    rolled = controller.cli("roll", "n1", "--action", "site-upgrade")
    assert (rolled.returncode, "1 skipped (n1: it is not_ready)" in rolled.stderr) == (1, True)


def test_a_roll_names_the_nodes_that_it_waits_for_and_can_pass_over_one_that_needs_no_work(
    cluster, start_machine, start_controller
):
    machine, controller = start_machine(gpus=1), start_controller()
    cluster.kubernetes.run_deployment("serve", 1, "n1")
    controller.node_shows("n1", health="ok")
    for node in ("n2", "n3"):
        controller.do("cordon", node)
    order = {"nodes": ["n1"], "action": "site-upgrade", "expect": {"gpu.driver": "570.86.15"}, "max_unavailable": 2}

    roll = controller.post("clusters/prod/roll", **order)
    controller.operation_shows(roll, state="blocked", quoting="n[2-3]", timeout=15)

    controller.wait_for(controller.post("clusters/prod/roll", **order, skip_if_met=True))
    assert (machine.actions, evictions(cluster.kubernetes)) == ([], [])


def test_an_order_with_a_digest_evicts_what_its_dry_run_named_or_nothing(kubernetes, start_controller):
    controller = start_controller()
    kubernetes.run_deployment("shown", 1, "n1")
    stale = controller.order("drain", "n1", dry_run=True)["digest"]
    (late,) = kubernetes.run_deployment("late", 1, "n1")

    status, problem = controller.request("POST", "clusters/prod/nodes/n1/drain", {"if_digest": stale})
    assert (status, problem["cause"]["code"], controller.holds("n1")) == (409, "do_something_else", [])

    fresh = controller.order("drain", "n1", dry_run=True)["digest"]
    kubernetes.kubectl("label", "pod", late["metadata"]["name"], "team=vision")
    controller.do("drain", "n1", if_digest=fresh)
    assert pod_names(kubernetes, "n1") == set()


def test_a_node_with_slurmd_in_a_daemonset_is_not_called_empty_while_its_jobs_cannot_be_seen(
    kubernetes, start_controller
):
    daemon_set = manifests.daemon_set("workers")
    daemon_set["spec"]["template"]["spec"]["containers"][0]["name"] = "slurmd"
    kubernetes.create(daemon_set)
    kubernetes.wait_for_pods("workers", 3)
    controller = start_controller()
    controller.operation_shows(controller.order("drain", "n1"), "undeclared_slurmd_pod", state="blocked")
    assert evictions(kubernetes) == []
