"""How long a standby takes to finish a half-done drain, beside how long the leader takes when nothing happens to it.

    sudo PYTHONPATH=. python bench/takeover.py

A PodDisruptionBudget blocks the drain. It is deleted in the moment that the leader is harmed, and the time runs until
the API server has accepted the eviction. It exits 1 if a kill takes over 10 s, or a freeze or a partition over 30 s.
"""

import contextlib
import sys
import time

from bench._measuring import verdict
from tests.rigs.controller_pair import two_controllers
from tests.rigs.kubernetes import Kubernetes
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.network_namespace import NetworkNamespace
from tests.rigs.postgres import Postgres
from tests.rigs.sandbox import Sandbox
from tests.rigs.waiting import eventually

MAX_SECONDS = {"nothing": 10, "SIGTERM": 10, "SIGKILL": 10, "SIGSTOP": 30, "partition": 30}


def seconds_until_evicted(harm: str, sandbox: Sandbox, kubernetes: Kubernetes, broker: Mosquitto) -> float:
    kubernetes.reset()
    kubernetes.run_deployment("guarded", node="n1")
    kubernetes.add_pdb("guarded")
    folder = sandbox.folder / harm
    folder.mkdir()
    with (
        contextlib.redirect_stdout(None),
        Postgres() as postgres,
        NetworkNamespace(sandbox) as netns,
        two_controllers(folder, broker, kubernetes, postgres, netns) as (leader, standby),
    ):
        drain = standby.order("drain", "n1")
        standby.operation_shows(drain, state="blocked")
        began = time.monotonic()
        harms = {"SIGTERM": leader.stop, "SIGKILL": leader.kill, "SIGSTOP": leader.freeze, "partition": netns.cut}
        harms.get(harm, lambda: None)()
        kubernetes.api("DELETE", "/apis/policy/v1/namespaces/default/poddisruptionbudgets/guarded")
        eventually(lambda: all("deletionTimestamp" in each["metadata"] for each in kubernetes.pods("n1")), timeout=120)
        seconds = time.monotonic() - began
        standby.wait_for(drain)
    return seconds


def main() -> int:
    met = []
    with contextlib.closing(Sandbox()) as sandbox, sandbox.network(), Mosquitto(sandbox.folder) as broker:
        kubernetes = Kubernetes(sandbox)
        for harm, limit in MAX_SECONDS.items():
            seconds = seconds_until_evicted(harm, sandbox, kubernetes, broker)
            print(f"{harm:12}{seconds:6.2f} s (limit {limit} s)", flush=True)
            met.append(seconds <= limit)
    return verdict(met)


if __name__ == "__main__":
    sys.exit(main())
