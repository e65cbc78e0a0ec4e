"""`nodeward demo`, with work that planned maintenance must spare, and GPUs that a person swaps.

The BUSY nodes also run a Job's pod, a bare pod, a pod with an emptyDir and a Slurm job.
`demo heal` swaps a node's GPUs.
"""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from nodeward import Client
from nodeward.demo import provider
from nodeward.demo.machines import SimulatedMachine
from nodeward.demo.scheduler import SimulatedScheduler
from nodeward.demo.stage import run_demo
from nodeward_common.api.orders import DrainOptions
from nodeward_controller.model.drain.workloads import Fate, Workload, WorkloadCause
from nodeward_controller.schedulers.kubernetes.pods import Pod, SlurmPods, as_workload
from tests.rigs import REPOSITORY
from tests.rigs.processes import Daemon, free_port
from tests.rigs.shell import Shell, dashboard_link
from tests.rigs.waiting import eventually

BUSY = ("gpu13", "gpu14", "gpu15", "gpu16")


class BusyDemo:
    """`shell` and `alice` are one admin, and `bob` is an operator."""

    def __init__(self, home: Path, port: int, url: str, first_token: str) -> None:
        self.url = url
        tokens = Client(self.url, token=first_token)
        self.token = tokens.create_token("alice", "admin").secret
        self.alice = Client(self.url, token=self.token, cluster="demo")
        self.bob = Client(self.url, token=tokens.create_token("bob", "operator").secret, cluster="demo")
        self.shell = Shell(home, NODEWARD_URL=self.url, NODEWARD_TOKEN=self.token)
        self._port = str(port)

    def fault(self, node: str, kind: str) -> None:
        self.shell.run("demo", "fault", node, kind, "--port", self._port)

    def heal(self, node: str) -> None:
        self.shell.run("demo", "heal", node, "--port", self._port)
        eventually(lambda: self.alice.node(node).health == "ok", 60)

    def swap_gpus(self, node: str) -> None:
        before = self.alice.node(node).gpus
        self.heal(node)
        eventually(lambda: self.alice.node(node).gpus != before, 60)

    def holds(self, node: str) -> list[tuple[str, str, str]]:
        return [(hold.name, hold.actor, hold.reason) for hold in self.alice.node(node).holds]

    def pool(self, name: str) -> list[str]:
        return [node.name for node in self.alice.nodes(pool=name)]


@contextlib.contextmanager
def busy_demo(home: Path) -> Iterator[BusyDemo]:
    """Automation only observes, so that nothing mends a fault that a test has made."""
    port = free_port()
    command = ["env", "-C", str(REPOSITORY), sys.executable, "-m", __name__, str(port)]
    with Daemon(command, home / "demo.log", Shell(home).env) as running:
        demo = BusyDemo(home, port, *dashboard_link(running))
        demo.shell.run("wait", "--ready", "--timeout", "100s")
        demo.alice.set_automation_mode("observe")
        yield demo
        running.stop()
        assert "Traceback" not in running.output()


def _pod(name: str, options: DrainOptions, owner: str | None, volumes: tuple[dict, ...] = ()) -> Workload:
    owners = [{"kind": owner, "controller": True}] if owner else []
    metadata = {"namespace": "ml", "name": name, "uid": name, "ownerReferences": owners}
    pod = Pod.parse({"metadata": metadata, "spec": {"containers": [], "volumes": volumes}})
    return as_workload(pod, options, (), SlurmPods(), node_ready=True)


def _precious(node: str, options: DrainOptions) -> list[Workload]:
    job, running = f"47{node[-2:]}", WorkloadCause.SLURM_JOB(name="llm", user="carol", state="RUNNING")
    return [
        _pod(f"epoch-{node}", options, "Job"),
        _pod(f"notebook-{node}", options, None),
        _pod(f"cache-{node}", options, "ReplicaSet", ({"emptyDir": {}},)),
        Workload(job, "job", job, Fate.EVICT if options.requeue else Fate.WAIT, running),
    ]


class _Scheduler(SimulatedScheduler):
    def __init__(self, listings) -> None:
        super().__init__(listings)
        self._evicted: set[str] = set()

    async def workloads(self, node, options):
        more = _precious(node, options) if node in BUSY else []
        return await super().workloads(node, options) + [each for each in more if each.id not in self._evicted]

    def eviction(self, workload, options):
        write = super().eviction(workload, options)

        async def perform():
            self._evicted.add(workload.id)
            await write.perform()

        return replace(write, perform=perform)


class _Machine(SimulatedMachine):
    def mend(self) -> None:
        self.gpus = tuple(gpu.model_copy(update={"serial": f"{gpu.serial}9"}) for gpu in self.gpus)
        super().mend()


if __name__ == "__main__":
    provider.SimulatedScheduler, provider.SimulatedMachine = _Scheduler, _Machine
    run_demo(int(sys.argv[1]), as_json=True)
