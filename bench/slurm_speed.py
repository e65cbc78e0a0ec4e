"""How fast Nodeward holds 1,000 nodes of a real slurmctld, and how long a fatal fault waits behind that.

    sudo PYTHONPATH=. python bench/slurm_speed.py [22.05] [24.11]

The nodes have no slurmd, and their agents are `nodeward simulate`. It exits 1 if a target is missed.
"""

import contextlib
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from bench._measuring import chosen, verdict
from nodeward_common import hostlist
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.processes import spawn_tied
from tests.rigs.sandbox import Sandbox
from tests.rigs.site import Site, cluster_table
from tests.rigs.slurm import Slurm
from tests.rigs.slurm_releases import RELEASES
from tests.rigs.waiting import eventually

MANY, SPARES = "far[0001-1000]", ["sim1", "sim2", "sim3"]
MAX_RATIO, MAX_SECONDS = 5, 3
UNLIMITED = {"mode": "cordon", "max_new": "100%", "max_held": "100%"}


def timed(controller: Site, *arguments: str) -> float:
    began = time.perf_counter()
    done = controller.cli(*arguments, "--yes")
    assert done.returncode == 0, done.stderr
    return time.perf_counter() - began


def measure(release: str, sandbox: Sandbox, slurm: Slurm, broker: Mosquitto) -> bool:
    slurm.release = release
    slurm.reset(absent=[*hostlist.expand(MANY), *SPARES])
    tables = cluster_table(slurm={"conf": slurm.conf}, automation=UNLIMITED)
    simulate = f"-m nodeward simulate --broker {broker.url} --cluster prod --nodes {len(SPARES)}".split()
    one, many, fatal = [], [], []
    with contextlib.ExitStack() as stack:
        controller = Site(sandbox.folder / release, broker.url, tables, {"PATH": slurm.search_path})
        stack.callback(controller.kill)
        fleet = spawn_tied([sys.executable, *simulate], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True)
        stack.enter_context(fleet)
        stack.callback(fleet.kill)
        background = stack.enter_context(ThreadPoolExecutor())
        controller.start().wait_until_ready()
        for spare in SPARES:
            controller.node_shows(spare, health="ok")
            for nodes, times in (("far0001", one), (MANY, many)):
                times.append(timed(controller, "cordon", nodes))
                timed(controller, "uncordon", nodes)
            operation = background.submit(controller.post, "clusters/prod/cordon", user="alice", nodes=[MANY])
            time.sleep(0.1)
            began = time.perf_counter()
            print(f"fault {spare} xid", file=fleet.stdin, flush=True)
            eventually(lambda spare=spare: "DRAIN" in slurm.state(spare), 120, interval=0.05)
            fatal.append(time.perf_counter() - began)
            controller.wait_for(operation.result())
            timed(controller, "uncordon", MANY)
    alone, together = statistics.median(one), statistics.median(many)
    print(f"Slurm {release}")
    print(f"  cordon of 1,000 {together:.2f} s, one {alone:.2f} s: {together / alone:.1f}x (limit {MAX_RATIO}x)")
    print(f"  a fatal Xid during that, worst of three {max(fatal):.2f} s (limit {MAX_SECONDS} s)", flush=True)
    return together / alone <= MAX_RATIO and max(fatal) <= MAX_SECONDS


def main() -> int:
    releases = chosen({release: release for release in RELEASES}, __doc__)
    with contextlib.closing(Sandbox()) as sandbox, sandbox.network(), Mosquitto(sandbox.folder) as broker:
        slurm = Slurm(sandbox)
        return verdict([measure(release, sandbox, slurm, broker) for release in releases])


if __name__ == "__main__":
    sys.exit(main())
