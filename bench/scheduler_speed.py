"""How fast Nodeward cordons, drains and syncs on the real API server, beside bare calls that do the same.

    sudo PYTHONPATH=. python bench/scheduler_speed.py [CASE...]

It exits 1 if a target is missed. For the thousands of nodes that have no kubelet, the controller manager is stopped.
"""

import asyncio
import contextlib
import functools
import itertools
import json
import shutil
import statistics
import subprocess
import sys
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass

import psutil

from bench._kubernetes import NODES, BareClient, for_each, full_size_node, plain_node
from bench._measuring import chosen, peak_mib, verdict
from nodeward_common import hostlist
from tests.rigs.kubernetes import Kubernetes, manifests
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.processes import spawn_tied
from tests.rigs.sandbox import Sandbox
from tests.rigs.site import Agent, Site, apply_rbac, cluster_table
from tests.rigs.waiting import eventually

XID = "NVRM: Xid (PCI:0000:4a:00): 79, pid=1, name=train, GPU has fallen off the bus.\n"
PODS = "/api/v1/namespaces/default/pods"
UNLIMITED = {"mode": "cordon", "max_new": "100%", "max_held": "100%"}
ROUNDS = 3


@dataclass
class Stage:
    sandbox: Sandbox
    kubernetes: Kubernetes
    broker: Mosquitto
    bare: BareClient

    @contextlib.contextmanager
    def controller(self) -> Iterator[Site]:
        """Not started yet."""
        folder = self.sandbox.folder / uuid.uuid4().hex[:8]
        tables = cluster_table(kubernetes={"kubeconfig": self.kubernetes.nodeward_kubeconfig}, automation=UNLIMITED)
        controller = Site(folder, self.broker.url, tables)
        try:
            yield controller
        finally:
            controller.kill()
            shutil.rmtree(folder)

    async def add_nodes(self, names: list[str], make: Callable[[str], dict]) -> None:
        for name in ("controller-manager", "scheduler"):
            self.kubernetes.daemons[name].kill()
        await for_each(names, lambda name: self.bare.call("POST", NODES, make(name)))


def compare(work: str, ours: list[float], bare: list[float], limit: float, unit: str = "s") -> bool:
    median, baseline = ((1000 if unit == "ms" else 1) * statistics.median(each) for each in (ours, bare))
    print(f"{work:34}{median:7.2f} {unit:2}  bare {baseline:6.2f} {unit:2}  {median / baseline:.2f}x (limit {limit}x)")
    return median / baseline <= limit


async def timed(work: Awaitable[object]) -> float:
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


async def run_cli(controller: Site, *arguments: str) -> None:
    done = await asyncio.to_thread(controller.cli, *arguments)
    assert done.returncode == 0, done.stderr


async def xid(stage: Stage, limit: float = 3) -> bool:
    log = stage.sandbox.folder / "kern.log"
    log.touch()

    async def write_line() -> None:
        with log.open("a") as file:
            file.write(XID)

    def launch(*named):
        return stage.sandbox.daemon(*named).start()

    ours, bare = [], []
    with stage.controller() as controller:
        controller.start().wait_until_ready()
        agent = Agent("n1", stage.sandbox.folder, stage.broker.url, launch, f'[checks.kernel]\nsource = "{log}"\n')
        for _ in range(21):
            controller.node_shows("n1", status="running", health="ok")
            await asyncio.sleep(1)
            bare.append(await stage.bare.seconds_until_cordoned(["n2"], lambda: stage.bare.set_cordon("n2")))
            await stage.bare.set_cordon("n2", closed=False)
            await asyncio.sleep(0.5)
            ours.append(await stage.bare.seconds_until_cordoned(["n1"], write_line))
            controller.do("clear", "n1")
            controller.do("uncordon", "n1", hold="auto")
        agent.daemon.kill()
    return compare("fatal Xid to cordon", ours, bare, limit, "ms")


async def fast_xid(stage: Stage) -> bool:
    """On an API server whose etcd does not wait for its disk, so that our own share weighs more."""
    return await xid(stage, limit=2.5)


async def drain(stage: Stage) -> bool:
    names = [f"pod-{number}" for number in range(30)]

    def start_pods() -> None:
        for name in names:
            stage.kubernetes.create(manifests.pod(name, "n1", labels={"app": "work"}))
        stage.kubernetes.wait_for_pods("work", len(names))
        time.sleep(5)  # the kubelet has a backlog of its own

    async def evict(name: str) -> None:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name, "namespace": "default"}}
        await stage.bare.call("POST", f"{PODS}/{name}/eviction", eviction)

    ours, bare = [], []
    with stage.controller() as controller:
        controller.start().wait_until_ready()
        for _ in range(ROUNDS):
            start_pods()
            evict_all = functools.partial(for_each, names, evict)
            bare.append(await stage.bare.seconds_until(PODS, names, lambda kind, _: kind == "DELETED", evict_all))
            start_pods()
            ours.append(await timed(run_cli(controller, "drain", "n1", "--force")))
            controller.do("uncordon", "n1")
    return compare("nodeward drain, 30 pods", ours, bare, 1.3)


async def cordons(stage: Stage, make: Callable[[str], dict] = plain_node) -> bool:
    names = [f"sim{number:04}" for number in range(1, 1001)]
    everyone = hostlist.compress(names)
    await stage.add_nodes(names, make)
    simulate = f"-m nodeward simulate --broker {stage.broker.url} --cluster prod --nodes {len(names)}".split()
    fleet = spawn_tied([sys.executable, *simulate], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True)
    cordon_all = functools.partial(for_each, names, stage.bare.set_cordon)

    async def order(text: str) -> None:
        print(text, file=fleet.stdin, flush=True)

    def settle(controller: Site) -> None:
        eventually(lambda: not controller.get("clusters/prod/nodes?limit=4&health=unknown")["items"][3:], 120)
        eventually(lambda: controller.cluster()["counts"]["running"] == len(names) + 3, 120)
        mark = -1
        while mark != (mark := stage.kubernetes.audit.mark()):  # until our Events and conditions are out
            time.sleep(1.5)

    by_command, by_fault, bare, watched, of_one = [], [], [], [], []
    try:
        with stage.controller() as controller:
            for _ in range(ROUNDS):
                controller.kill()  # or it would be reading the baseline's changes
                bare.append(await timed(cordon_all()))
                await for_each(names, functools.partial(stage.bare.set_cordon, closed=False))
                watched.append(await stage.bare.seconds_until_cordoned(names, cordon_all))
                await for_each(names, functools.partial(stage.bare.set_cordon, closed=False))
                settle(controller.start())
                of_one.append(await timed(run_cli(controller, "cordon", names[0])))
                await run_cli(controller, "uncordon", names[0])
                settle(controller)
                by_command.append(await timed(run_cli(controller, "cordon", everyone, "--yes")))
                await run_cli(controller, "uncordon", everyone, "--yes")
                settle(controller)
                fail_all = functools.partial(order, f"fault {everyone} xid")
                by_fault.append(await stage.bare.seconds_until_cordoned(names, fail_all))
                await order(f"heal {everyone}")
                eventually(lambda: not controller.cluster()["counts"]["not_ready"], 120)
                await run_cli(controller, "uncordon", everyone, "--yes", "--hold", "auto")
                settle(controller)
    finally:
        fleet.kill()
        fleet.communicate()
    await for_each(names, lambda name: stage.bare.call("DELETE", f"{NODES}/{name}"))
    which = "minimal" if make is plain_node else "full-size"
    command_is_met = compare(f"nodeward cordon, 1,000 {which}", by_command, bare, 1.5)
    print(f"{'':34}the command takes {statistics.median(of_one):.2f} s for one node")
    return compare(f"faults at once, 1,000 {which}", by_fault, watched, 1.5) and command_is_met


async def xid_during_drain(stage: Stage) -> bool:
    """Each of the 1,200 nodes has a pod whose eviction is accepted and which then lingers, as no kubelet ends it."""
    names, spares = [f"big{number:04}" for number in range(1200)], [f"sim{number}" for number in range(1, 10)]
    await stage.add_nodes(names + spares, plain_node)
    await for_each(names, lambda name: stage.bare.call("POST", PODS, manifests.pod(name, name)))
    simulate = f"-m nodeward simulate --broker {stage.broker.url} --cluster prod --nodes {len(spares)}".split()
    fleet = spawn_tied([sys.executable, *simulate], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True)

    async def fail(node: str) -> None:
        print(f"fault {node} xid", file=fleet.stdin, flush=True)

    async def end_pods() -> None:
        await asyncio.sleep(5)
        await for_each(names, lambda name: stage.bare.call("DELETE", f"{PODS}/{name}", {"gracePeriodSeconds": 0}))

    async def count_descriptors(process: psutil.Process) -> None:
        while True:
            descriptors.append(process.num_fds())
            await asyncio.sleep(0.05)

    descriptors, busy = [], []
    try:
        with stage.controller() as controller:
            controller.start().wait_until_ready()
            (process := psutil.Process(controller.pid)).rlimit(psutil.RLIMIT_NOFILE, (1024, 1024))
            for node in spares:
                controller.node_shows(node, health="ok")
            quiet = await stage.bare.seconds_until_cordoned(spares[:1], functools.partial(fail, spares[0]))
            counting = asyncio.create_task(count_descriptors(process))
            order = functools.partial(controller.post, "clusters/prod/drain", nodes=names, force=True)
            began, draining, ending = time.perf_counter(), asyncio.create_task(asyncio.to_thread(order)), None
            for node in spares[1:]:
                busy.append(await stage.bare.seconds_until_cordoned([node], functools.partial(fail, node)))
                await asyncio.sleep(1)
                ending = ending or (asyncio.create_task(end_pods()) if len(busy) == 3 else None)
            await asyncio.to_thread(controller.wait_for, await draining, timeout=300)
            took = time.perf_counter() - began
            counting.cancel()
            await ending
    finally:
        fleet.kill()
        fleet.communicate()
    await for_each(names + spares, lambda name: stage.bare.call("DELETE", f"{NODES}/{name}"))
    print(f"{'fatal Xid during a drain of 1,200':34}{max(busy):7.2f} s   quiet {quiet:5.2f} s   (limit 1 s)")
    print(f"{'':34}each: {[round(each, 2) for each in busy]}; {max(descriptors)} descriptors (limit 300), {took:.0f} s")
    return max(busy) <= 1 and max(descriptors) <= 300


async def full_size_cordons(stage: Stage) -> bool:
    return await cordons(stage, full_size_node)


async def sync(stage: Stage) -> bool:
    names = [f"gpu{number:04}" for number in range(5000)]
    await stage.add_nodes(names, full_size_node)
    size = len(json.dumps((await stage.bare.list_nodes())[0])) // 1000
    bare, mark = await timed(stage.bare.list_nodes()), stage.kubernetes.audit.mark()
    with stage.controller() as controller:
        began = time.perf_counter()
        controller.start()
        eventually(lambda: controller.cluster()["counts"]["running"] >= len(names), 120)
        ours = time.perf_counter() - began
        await asyncio.sleep(30)
        memory = peak_mib(controller.pid)
    writes = len(stage.kubernetes.audit.writes(since=mark))
    print(
        f"{f'start and sync, 5,000 x {size} KB':34}{ours:7.2f} s   bare {bare:6.2f} s   {ours / bare:.2f}x (limit 10 s)"
    )
    print(f"{'':34}{writes} writes in 30 s, {memory:.0f} MiB")
    return ours <= 10 and not writes


BENCHMARKS = {
    each.__name__: each for each in (fast_xid, xid, drain, xid_during_drain, cordons, full_size_cordons, sync)
}


async def run(benchmarks: list[Callable[[Stage], Awaitable[bool]]], *, durable: bool) -> list[bool]:
    with contextlib.closing(Sandbox()) as sandbox, sandbox.network(), Mosquitto(sandbox.folder) as broker:
        kubernetes = Kubernetes(sandbox, durable=durable)
        kubernetes.reset()
        apply_rbac(kubernetes)
        stage = Stage(sandbox, kubernetes, broker, BareClient(kubernetes))
        async with stage.bare.session:
            return [await benchmark(stage) for benchmark in benchmarks]


def main() -> int:
    by_disk = itertools.groupby(chosen(BENCHMARKS, __doc__), lambda each: each is not fast_xid)
    return verdict([met for durable, cases in by_disk for met in asyncio.run(run(list(cases), durable=durable))])


if __name__ == "__main__":
    sys.exit(main())
