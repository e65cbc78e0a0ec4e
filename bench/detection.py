"""How soon a killed or frozen kubelet, containerd or slurmd is `not_ready` in the API, and how soon Kubernetes knows.

    sudo PYTHONPATH=. python bench/detection.py [--rounds 5] [--no-baseline]

The daemons, the broker, the agent and the controller are real, and at their default settings.
It exits 1 if a kill takes over 2 s or a freeze over 10 s.
"""

import argparse
import contextlib
import json
import random
import statistics
import sys
import time
from collections.abc import Callable, Sequence

from bench._measuring import verdict
from tests.rigs.cluster import Cluster
from tests.rigs.kubernetes import Kubernetes
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.sandbox import Sandbox
from tests.rigs.site import Agent, Site, apply_rbac, cluster_table
from tests.rigs.slurm import Slurm
from tests.rigs.waiting import eventually

MAX_SECONDS = {"kill": 2, "freeze": 10}
CHECKS = {"kubelet": "kubelet", "containerd": "runtime", "slurmd": "slurmd"}
NODE_OF = {"kubelet": "n1", "containerd": "n2", "slurmd": "n3"}
PROBE_CYCLE = 5.0
# The tests' cluster is tuned to miss a kubelet sooner.
TUNED_FLAGS = "--node-monitor-"
TUNED_KEYS = ("nodeLeaseDurationSeconds", "nodeStatusUpdateFrequency", "nodeStatusReportFrequency")


def restore_default_timings(cluster: Cluster) -> None:
    manager = cluster.daemon("controller-manager")
    manager.command = [word for word in manager.command if not word.startswith(TUNED_FLAGS)]
    for worker in cluster.kubernetes.workers.values():
        path = worker.manifests.with_name("kubelet.json")
        config = json.loads(path.read_text())
        path.write_text(json.dumps({key: value for key, value in config.items() if key not in TUNED_KEYS}))


def seconds_until_seen(
    cluster: Cluster, harm: str, daemons: Sequence[str], seen: Callable[[str], bool]
) -> dict[str, float]:
    """Harm each daemon, on a node of its own, and time each from its signal. Then mend them."""
    began, seconds = {}, {}

    def all_seen() -> bool:
        for name in began.keys() - seconds.keys():
            if seen(name):
                seconds[name] = time.monotonic() - began[name]
        return len(seconds) == len(began)

    for name in daemons:
        began[name] = time.monotonic()
        getattr(cluster.daemon(name, NODE_OF[name]), harm)()
    eventually(all_seen, timeout=300)
    for name in daemons:
        cluster.daemon(name, NODE_OF[name]).start(wait=False).thaw()
    return seconds


def measure(cluster: Cluster, controller: Site, harm: str, rounds: int, *, baseline: bool) -> bool:
    pauses = random.Random(0)

    def in_api(daemon: str) -> bool:
        node = controller.node(NODE_OF[daemon])
        failing = [check["name"] for check in node["checks"] if check["status"] == "fail"]
        return node["status"] == "not_ready" and CHECKS[daemon] in failing

    def in_kubernetes(daemon: str) -> bool:
        return cluster.kubernetes.conditions(NODE_OF[daemon])["Ready"]["status"] != "True"

    def timed(daemons: Sequence[str], seen: Callable[[str], bool]) -> dict[str, float]:
        for node in cluster.nodes:
            controller.node_shows(node, status="running", health="ok", timeout=120)
        time.sleep(pauses.uniform(1, 1 + PROBE_CYCLE))  # to land anywhere between two probes
        return seconds_until_seen(cluster, harm, daemons, seen)

    ours = [timed(list(CHECKS), in_api) for _ in range(rounds)]
    theirs = timed(["kubelet", "containerd"], in_kubernetes) if baseline else {}
    for daemon in CHECKS:
        seconds = [each[daemon] for each in ours]
        row = f"{harm:8}{daemon:12}{statistics.median(seconds):8.2f}{max(seconds):8.2f}{MAX_SECONDS[harm]:7}"
        beside = f"{theirs[daemon]:12.1f}{theirs[daemon] / max(seconds):7.0f}x" if daemon in theirs else ""
        print(row + beside, flush=True)
    return all(seconds <= MAX_SECONDS[harm] for each in ours for seconds in each.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-baseline", action="store_true", help="do not wait the minutes that Kubernetes takes")
    options = parser.parse_args()
    with contextlib.closing(Sandbox()) as sandbox, sandbox.network(), Mosquitto(sandbox.folder) as broker:
        cluster = Cluster(sandbox, Kubernetes(sandbox), Slurm(sandbox))
        restore_default_timings(cluster)
        cluster.kubernetes.reset()
        cluster.slurm.reset()
        apply_rbac(cluster.kubernetes)
        for node in cluster.nodes:
            checks = cluster.agent_checks(node)
            Agent(node, sandbox.folder, broker.url, lambda *named: sandbox.daemon(*named).start(), checks)
        access = {"kubeconfig": cluster.kubernetes.nodeward_kubeconfig}
        tables = cluster_table(kubernetes=access, slurm={"conf": cluster.slurm.conf})
        controller = Site(sandbox.folder, broker.url, tables).start()
        print(f"{'seconds':20}{'median':>8}{'worst':>8}{'limit':>7}{'Kubernetes':>12}{'ratio':>8}")
        met = [
            measure(cluster, controller, harm, options.rounds, baseline=not options.no_baseline) for harm in MAX_SECONDS
        ]
        controller.kill()
    return verdict(met)


if __name__ == "__main__":
    sys.exit(main())
