"""Active tests with real agents, on real Slurm and Kubernetes. The only real tool is iperf3."""

import contextlib
import json
import sys

import yaml

from tests.rigs import REPOSITORY
from tests.rigs.controller import CLUSTER
from tests.rigs.kubernetes import manifests
from tests.rigs.network_namespace import NetworkNamespace
from tests.rigs.processes import Daemon, descendants
from tests.rigs.site import Agent
from tests.rigs.slurm_releases import by_commands_and_rest, on_oldest_slurm
from tests.rigs.tools import SEARCH_PATH, need
from tests.rigs.waiting import eventually

CORDON = {"mode": "cordon"}
IPERF3 = """
[tests.link]
server = ["iperf3", "--server", "--one-off", "--port", "{port}"]
command = ["iperf3", "--json", "--client", "{peer}", "--port", "{port}", "--time", "3"]
format = "iperf3"
"""


def script_test(name, script):
    return f"[tests.{name}]\ncommand = {json.dumps(['sh', '-c', script])}\nformat = 'csv'\n"


def run(controller, *arguments):
    done = controller.cli("test", "run", *arguments, "--json")
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def wait_for_agents(controller, nodes):
    eventually(lambda: all(controller.node(name)["agent"]["state"] == "reporting" for name in nodes), 90)


def test_real_iperf3_finds_the_one_node_whose_link_is_throttled(sandbox, slurm, broker, start_controller, tmp_path):
    need("iperf3")
    with contextlib.ExitStack() as stack:
        hosts = {f"p{number}": stack.enter_context(NetworkNamespace(sandbox)) for number in range(1, 5)}
        lines = (f"NodeName={name} NodeAddr={host.address} State=IDLE" for name, host in hosts.items())
        slurm.reset(nodes=(), settings="\n".join(["SlurmdTimeout=0", *lines]))
        for name, host in hosts.items():
            host.throttle(5 if name == "p3" else 20)

            def launch(label, command, _env, host=host):
                return stack.enter_context(
                    Daemon(host.inside(command), tmp_path / f"{label}.log", {"PATH": SEARCH_PATH})
                )

            Agent(name, tmp_path, broker.url, launch, IPERF3)
        controller = start_controller(ready=False, automation=CORDON)
        wait_for_agents(controller, hosts)

        code, results = run(controller, "link", "p[1-4]")

        statuses = {each["name"]: each["status"] for each in results["nodes"]}
        assert (code, results["paths"], statuses) == (1, [], {"p1": "ok", "p2": "ok", "p3": "slow", "p4": "ok"})
        assert 0.002 < results["nodes"][2]["value"] < 0.006
        assert [name for name in hosts if "DRAIN" in slurm.state(name)] == ["p3"]
        assert (controller.holds("p3"), "Gb/s" in slurm.reason("p3")) == (["auto"], False)
        assert "iperf3" not in [each["name"] for each in descendants("name")]
        assert controller.get(f"clusters/{CLUSTER}/tests/link/results")["nodes"] == results["nodes"]


@on_oldest_slurm  # a job of the other release has a /usr without Python
def test_a_job_runs_once_on_all_its_nodes_in_slurm_also_across_a_crash(slurm, start_agent, start_controller, tmp_path):
    ran, may_end = tmp_path / "ran", tmp_path / "may-end"
    script = f"echo $SLURM_JOB_ID $SLURMD_NODENAME >>{ran}; until [ -e {may_end} ]; do sleep 0.1; done; "
    for node in ("n1", "n2"):
        start_agent(node, script_test("ring", script + "[ $SLURM_PROCID != 0 ] || printf 'value\\n412.5\\n'"))
    job = {"agent": [sys.executable, "-m", "nodeward_agent", "test", "--config", tmp_path / "n1.toml"]}
    controller = start_controller(ready=False, tests={"ring": {"job": job}})
    wait_for_agents(controller, ["n1", "n2"])

    def begin():
        ran.write_text("")
        operation = controller.post(f"clusters/{CLUSTER}/test", test="ring", nodes=["n1", "n2"], job=True)
        eventually(lambda: len(ran.read_text().splitlines()) == 2, 60)
        return operation

    controller.post(f"operations/{(cancelled := begin())['id']}/cancel")
    controller.wait_for(cancelled, "cancelled")
    assert (slurm.squeue(), controller.holds("n1")) == ("", [])

    operation = begin()
    controller.kill()
    may_end.touch()
    controller.start().wait_for(operation)
    results = controller.get(f"clusters/{CLUSTER}/tests/ring/results")
    assert [(each["name"], each["value"]) for each in results["nodes"]] == [("n1", 412.5), ("n2", 412.5)]
    assert sorted(ran.read_text().splitlines()) == ["2 n1", "2 n2"]
    assert "DRAIN" not in slurm.state("n1") | slurm.state("n2")


@by_commands_and_rest
def test_a_test_of_an_idle_node_gives_way_only_to_a_slurm_job_that_could_use_it(
    slurm, start_agent, start_controller, tmp_path
):
    slurm.run_job("n2", "--exclusive")
    for options in (["--nodelist=n2"], ["--hold"], ["--begin=now+1hour"]):
        slurm.sbatch(*options)
    start_agent("n1", script_test("burn", f"touch {tmp_path}/began; sleep 600"))
    controller = start_controller(ready=False, automation=CORDON, tests={"burn": {"every": "10s"}})
    eventually((tmp_path / "began").exists, 90)
    assert "DRAIN" in slurm.state("n1")

    job = slurm.sbatch("--nodelist=n1")

    eventually(lambda: slurm.job_state(job) == "RUNNING", 60)
    assert f"gave way to job {job}" in eventually(lambda: controller.events("operation.cancelled"))[0]["message"]


def test_the_taint_goes_once_the_node_has_passed_and_an_idle_test_gives_way_to_a_pod(
    kubernetes, start_agent, start_controller, tmp_path
):
    def taints():
        return {each["key"] for each in kubernetes.node("n1")["spec"].get("taints", ())} - {
            "node.kubernetes.io/unschedulable"
        }

    given = [{"key": key, "effect": "NoSchedule"} for key in ("nodeward/untested", "site/own")]
    kubernetes.patch_node("n1", {"spec": {"taints": given}})
    start_agent("n1", script_test("burn", f"until [ -e {tmp_path}/may-end ]; do sleep 0.1; done; printf 'value\\n5'"))
    start_agent("n2", script_test("soak", f"touch {tmp_path}/began; sleep 600"))
    tests = {"burn": {"on": ["join"]}, "soak": {"every": "10s"}}
    kubernetes.create(manifests.pod("elsewhere", nodeSelector={"kind": "none"}))
    controller = start_controller(ready=False, automation=CORDON, tests=tests)

    eventually(lambda: controller.holds("n1") == ["untested@burn", "test@burn"], 90)
    assert (taints(), controller.holds("n3")) == ({"nodeward/untested", "site/own"}, [])
    (tmp_path / "may-end").touch()
    eventually(lambda: taints() == {"site/own"} and not kubernetes.cordoned("n1"), 60)

    eventually((tmp_path / "began").exists, 60)
    kubernetes.create(manifests.pod("train", nodeSelector={"kubernetes.io/hostname": "n2"}))
    eventually(lambda: kubernetes.pods("n2"), 60)
    assert "gave way to pod default/train" in eventually(lambda: controller.events("operation.cancelled"))[0]["message"]


def test_a_job_runs_as_one_pod_on_each_cordoned_node(kubernetes, start_agent, start_controller, tmp_path):
    """The image has no Python, so each pod borrows the host's."""
    for manifest in yaml.safe_load_all((REPOSITORY / "deploy/rbac-test-jobs.yaml").read_text()):
        kubernetes.create(manifest)
    pod = manifests.pod("test", volumes=[{"name": "host", "hostPath": {"path": "/"}}])
    pod["metadata"]["namespace"] = "nodeward-tests"
    pod["spec"]["containers"][0]["volumeMounts"] = [{"name": "host", "mountPath": "/host"}]
    (tmp_path / "pod.yaml").write_text(yaml.safe_dump(pod))
    for node in ("n1", "n2"):
        start_agent(node, script_test("ring", 'test -n "$MASTER_ADDR" && printf "value\\n4$NNODES$NODE_RANK"'))
    on_host = f'chroot /host {sys.executable} -m nodeward_agent test --config {tmp_path}/n1.toml "$0" --json >"$2"'
    controller = start_controller(
        ready=False, tests={"ring": {"job": {"pod": "pod.yaml", "agent": ["sh", "-c", on_host]}}}
    )
    wait_for_agents(controller, ["n1", "n2"])

    code, results = run(controller, "ring", "n[1-2]", "--job")

    assert (code, sorted(each["value"] for each in results["measurements"])) == (0, [420, 421]), results
    assert (kubernetes.pods(), kubernetes.cordoned("n1")) == ([], False)
