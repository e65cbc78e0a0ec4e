"""What the agent costs beside prometheus-node-exporter, how soon it sees a dead daemon, and whether it grows.

    sudo PYTHONPATH=. python bench/agent_cost.py [--only cost|reaction|soak] [--seconds 120] [--passes 100000]

The kubelet, containerd, slurmd, the broker and /dev/kmsg are real, from the tests' rigs. The GPUs are a stand-in NVML,
and they and the RDMA ports have a made-up sysfs. It exits 1 if a target is missed.
"""

import argparse
import asyncio
import contextlib
import json
import random
import sys
import time
import urllib.request
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from bench._measuring import peak_mib, verdict
from nodeward_agent.agent import Agent
from nodeward_agent.checks.base import Check
from nodeward_agent.checks.gpu.config import GpuConfig
from nodeward_agent.checks.infiniband.check import COUNTERS
from nodeward_agent.config import read_config
from nodeward_common.protocol.health import CheckResult, Status
from nodeward_common.protocol.messages import Report
from tests.rigs.agents import NODE, Listener, agent_command, write_config
from tests.rigs.cluster import Cluster
from tests.rigs.kubernetes import Kubernetes
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.nvml import Nvml, pci
from tests.rigs.nvml_node import Node
from tests.rigs.processes import Daemon, free_port, listening
from tests.rigs.sandbox import Sandbox
from tests.rigs.slurm import Slurm
from tests.rigs.tools import need

MIB = 1 << 20
MAX_CPU_PERCENT, MAX_MIB, MAX_GROWTH_MIB = 0.3, 55, 1
MAX_CPU_PERCENT_WITH_GPUS, MAX_MIB_WITH_GPUS = 0.4, 60
MAX_SECONDS = {"kill": 2, "freeze": 10}
SCRAPE_EVERY = 15
DAEMONS = {"kubelet": "kubelet", "runtime": "containerd", "slurmd": "slurmd"}
CHECKS = (*DAEMONS, "kernel", "host")


@dataclass
class Bench:
    cluster: Cluster
    broker: Mosquitto

    def folder(self, name: str) -> Path:
        (folder := self.cluster.sandbox.folder / name).mkdir()
        return folder

    def config(self, name: str, more: str = "") -> Path:
        """Five checks, at their default settings. `more` begins within the slurmd table."""
        tables = "[checks.kernel]\n[checks.host]\n" + self.cluster.agent_checks(NODE) + more
        return write_config(self.folder(name), tables, broker=self.broker, top=f'cluster = "{name}"')

    def agent(self, name: str, more: str = "", env: dict[str, str] | None = None) -> Daemon:
        return self.cluster.sandbox.daemon(name, agent_command("run", self.config(name, more)), env)


@dataclass
class Cost:
    percent: float
    own_mib: float
    children_mib: list[float]
    """The peak of each program, the largest first."""
    together_mib: float
    """As if all had their peaks at once, with a library that they share counted once."""

    def within(self, percent: float, mib: float) -> bool:
        return self.percent <= percent and max(self.own_mib + sum(self.children_mib[:1]), self.together_mib) <= mib


class Meter:
    """A process's CPU and memory, with those of its children, running or ended."""

    def __init__(self, pid: int) -> None:
        self._process = psutil.Process(pid)
        self._command = self._process.cmdline()
        self._mapped = {each.path: each.rss for each in self._process.memory_maps() if each.path.startswith("/")}
        self._began, self._cpu_before = time.monotonic(), self._cpu_seconds()
        self._peak: defaultdict[str, float] = defaultdict(float)
        self._unshared: defaultdict[str, float] = defaultdict(float)

    def look_at_children(self) -> None:
        for child in self._children():
            with contextlib.suppress(OSError, psutil.Error):
                command = child.cmdline()
                # Before exec, its memory is the parent's.
                if command and command != self._command and (peak := peak_mib(child.pid)) > self._peak[command[0]]:
                    self._peak[command[0]] = peak
                    self._unshared[command[0]] = max(self._unshared[command[0]], self._unshared_mib(child))

    def read(self) -> Cost:
        percent = 100 * (self._cpu_seconds() - self._cpu_before) / (time.monotonic() - self._began)
        own = peak_mib(self._process.pid)
        return Cost(percent, own, sorted(self._peak.values(), reverse=True), own + sum(self._unshared.values()))

    def _unshared_mib(self, child: psutil.Process) -> float:
        """Less the libraries that the parent has in memory too, such as Python and libc."""
        maps = child.memory_maps()
        return sum(each.rss - min(each.rss - each.anonymous, self._mapped.get(each.path, 0)) for each in maps) / MIB

    def _children(self) -> list[psutil.Process]:
        children = []
        for listed in Path(f"/proc/{self._process.pid}/task").glob("*/children"):
            with contextlib.suppress(OSError, psutil.Error):
                children += [psutil.Process(int(pid)) for pid in listed.read_text().split()]
        return children

    def _cpu_seconds(self) -> float:
        while True:  # until no child has ended in between, and so been counted twice or not at all
            with contextlib.suppress(psutil.NoSuchProcess):
                before = self._process.cpu_times()
                running = sum(sum(child.cpu_times()[:4]) for child in self._children())
                if self._process.cpu_times()[2:4] == before[2:4]:
                    return sum(before[:4]) + running  # user and system, its own and its ended children's


def gpu_server(folder: Path) -> str:
    """The tables for a made-up sysfs of an HGX server: 8 GPUs, 4 NVSwitches, 8 RDMA ports and 300 other PCI devices."""
    node = Node(folder)
    for index in range(300):
        node.plug(f"0001:{index // 32:02x}:{index % 32:02x}.0", vendor="0x8086", kind="0x060400", driver="pcieport")
    for index in range(4):
        node.plug(f"0002:0{index}:00.0", kind="0x068000", driver="nvidia-nvswitch")
    node.put("proc/977/comm", "nv-fabricmanage")
    for index in range(8):
        node.plug(f"{pci(index)}.0")
        port = {"state": "4: ACTIVE", "phys_state": "5: LinkUp", "rate": "400 Gb/sec (4X NDR)"}
        for name, text in (port | {f"counters/{counter}": "0" for counter in COUNTERS}).items():
            node.put(f"sys/class/infiniband/mlx5_{index}/ports/1/{name}", text)
    gpu, infiniband = f'sysfs = "{node.sysfs}"', f'sysfs = "{node.sysfs}/class/infiniband"'
    return f"[checks.gpu]\nexpected = 8\n{gpu}\n[checks.infiniband]\nexpected = 8\n{infiniband}\n"


def cost(bench: Bench, options: argparse.Namespace) -> Iterator[bool]:
    port = free_port()
    exporter = [need("prometheus-node-exporter"), f"--web.listen-address=127.0.0.1:{port}"]
    exporter += ["--no-collector.systemd", "--no-collector.textfile"]
    nvml = Nvml(bench.folder("gpus"), gpus=8)
    daemons = {
        "node-exporter": bench.cluster.sandbox.daemon("exporter", exporter, ready=lambda: listening(port)),
        "agent": bench.agent("plain"),
        "agent with 8 GPUs": bench.agent("gpu", gpu_server(bench.folder("server")), nvml.env),
    }
    with contextlib.ExitStack() as running:
        listener = running.enter_context(Listener(bench.broker))
        for daemon in daemons.values():
            running.enter_context(daemon)
        time.sleep(10)  # start-up is no part of the running cost
        meters = {name: Meter(daemon.pid) for name, daemon in daemons.items()}
        for _ in range(max(1, options.seconds // SCRAPE_EVERY)):
            until = time.monotonic() + SCRAPE_EVERY
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics").read()
            while time.monotonic() < until:
                for meter in meters.values():
                    meter.look_at_children()
                time.sleep(0.01)
        figures = {name: meter.read() for name, meter in meters.items()}
    latest = {report.run_id: {check.name: check.status for check in report.checks} for report in listener.of(Report)}
    assert [statuses[name] in ("ok", "warn") for statuses in latest.values() for name in CHECKS] == [True] * 10, latest
    assert {(each["gpu"], each["infiniband"]) for each in latest.values()} == {("ok",) * 2, ("skipped",) * 2}, latest
    assert len(nvml.sessions()) >= options.seconds // GpuConfig().interval

    print(f"{'':20}{'% of a core':>12}{'x exporter':>12}{'peak MiB':>10}{'children':>12}{'together':>10}")
    for name, each in figures.items():
        ratio = each.percent / figures["node-exporter"].percent
        children = ", ".join(f"{mib:.1f}" for mib in each.children_mib)
        print(f"{name:20}{each.percent:12.3f}{ratio:12.1f}{each.own_mib:10.1f}{children:>12}{each.together_mib:10.1f}")
    yield figures["agent"].within(MAX_CPU_PERCENT, MAX_MIB)
    yield figures["agent with 8 GPUs"].within(MAX_CPU_PERCENT_WITH_GPUS, MAX_MIB_WITH_GPUS)


def reaction(bench: Bench, _: argparse.Namespace) -> Iterator[bool]:
    """From the signal to the report's arrival, five times each, at random points of the polling cycle."""
    pauses = random.Random(0)
    with Listener(bench.broker) as listener, bench.agent("reaction"):
        for harm, limit in MAX_SECONDS.items():
            seconds: dict[str, list[float]] = {check: [] for check in DAEMONS}
            for _round in range(5):
                for check in DAEMONS:
                    listener.wait_for(check, "ok", timeout=90)
                time.sleep(pauses.uniform(0.5, 4.5))
                began = time.clock_gettime(time.CLOCK_BOOTTIME)
                for name in DAEMONS.values():
                    getattr(bench.cluster.daemon(name, NODE), harm)()
                for check in DAEMONS:
                    listener.wait_for(check, "fail")
                    seconds[check].append(_first_failure(listener, check, began) - began)
                for name in reversed(DAEMONS.values()):
                    bench.cluster.daemon(name, NODE).start(wait=False).thaw()
            print(f"{harm}: reported after at most", ", ".join(f"{max(s):.2f} s ({c})" for c, s in seconds.items()))
            yield max(map(max, seconds.values())) <= limit


def _first_failure(listener: Listener, name: str, since: float) -> float:
    return next(
        report.uptime
        for report in listener.of(Report)
        if report.uptime > since and any(check.name == name and check.status == "fail" for check in report.checks)
    )


def soak(bench: Bench, options: argparse.Namespace) -> Iterator[bool]:
    # It is the agent's own memory that could grow, so `true` may stand in for scontrol, at a fifth of the time.
    config = bench.config("soak", 'scontrol = "true"\n')
    command = [sys.executable, __file__, f"--soak-config={config}", f"--passes={options.passes}"]
    samples = json.loads(bench.cluster.sandbox.run(*command, timeout=7200).stdout)
    print(f"{'passes':>8}{'MiB':>8}{'descriptors':>13}{'threads':>9}")
    for passes, mib, descriptors, threads in samples:
        print(f"{passes:8}{mib:8.1f}{descriptors:13}{threads:9}")
    (_, mib, descriptors, threads), last = samples[0], samples[-1]
    yield last[1] - mib <= MAX_GROWTH_MIB and last[2] <= descriptors and last[3] <= threads


class Flapping(Check):
    """Keeps the reporter and the cache as busy as the checks."""

    name = "flapping"
    _passes = 0

    async def measure(self) -> CheckResult:
        self._passes += 1
        return self.result(Status.OK if self._passes // 10 % 2 else Status.SKIPPED, f"pass {self._passes}")


async def soak_here(config: Path, passes: int) -> None:
    """Run a real agent whose checks rest only until the slowest has caught up. Sample it at every tenth of the way."""
    agent = Agent(read_config(config))
    agent._suite.checks.append(Flapping())
    checks = [check for check in agent._suite.checks if check.name in (*CHECKS, Flapping.name)]
    barrier = asyncio.Barrier(len(checks) + 1)

    def hurried(rest: Callable) -> Callable:
        async def until_all_have_measured() -> None:
            resting = asyncio.create_task(rest())  # begun and cut short, so that a leak in it shows too
            await barrier.wait()
            await barrier.wait()
            resting.cancel()

        return until_all_have_measured

    for check in checks:
        check.rest = hurried(check.rest)
    running, me, samples, statuses = asyncio.create_task(agent.run()), psutil.Process(), [], Counter()
    for done in range(1, passes + 1):
        await barrier.wait()
        statuses.update(result.status for result in agent.snapshot().checks if result.name in CHECKS)
        if done % max(1, passes // 10) == 0:
            await asyncio.sleep(1)  # for threads to end
            samples.append((done, me.memory_info().rss / MIB, me.num_fds(), me.num_threads()))
        await barrier.wait()
    assert "reporting to" in agent.status()
    assert statuses[Status.OK] + statuses[Status.WARN] == passes * len(CHECKS), statuses
    running.cancel()
    print(json.dumps(samples))


def main() -> int:
    parts = {"cost": cost, "soak": soak, "reaction": reaction}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--seconds", type=int, default=120)
    parser.add_argument("--passes", type=int, default=100_000)
    parser.add_argument("--soak-config", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.soak_config:
        asyncio.run(soak_here(options.soak_config, options.passes))
        return 0
    with contextlib.closing(Sandbox()) as sandbox, sandbox.network(), Mosquitto(sandbox.folder) as broker:
        cluster = Cluster(sandbox, Kubernetes(sandbox), Slurm(sandbox))
        cluster.kubernetes.reset()
        cluster.slurm.reset()
        bench = Bench(cluster, broker)
        met = [met for name, part in parts.items() if options.only in (None, name) for met in part(bench, options)]
    return verdict(met)


if __name__ == "__main__":
    sys.exit(main())
