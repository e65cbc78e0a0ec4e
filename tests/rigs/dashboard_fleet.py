"""A real controller with a large fleet at little cost, for the dashboard.

The scheduler and the provider are the demo's. The agents are one MQTT client that sends each node's reports.
"""

import asyncio
import itertools
import sys
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from paho.mqtt import client as mqtt

from nodeward.demo.provider import SimulatedProvider
from nodeward.demo.scheduler import SimulatedScheduler
from nodeward_common import __version__
from nodeward_common.config import load_config
from nodeward_common.protocol import messages, topics
from nodeward_common.protocol.health import CheckResult, Gpu, Status
from nodeward_common.runtime.service import until_signalled
from nodeward_controller.config import ControllerConfig
from nodeward_controller.daemon import run_controller
from nodeward_controller.model.drain.workloads import Fate, Workload
from nodeward_controller.model.nodes.observations import Listing
from nodeward_controller.model.reasons import quoted
from nodeward_controller.web.config_file import ConfigFile
from tests.rigs import REPOSITORY
from tests.rigs.controller import CLUSTER
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.site import Site
from tests.rigs.waiting import eventually

RACK = 32
STUBBORN = "gpu0040"
"""Its drain never ends."""

_STUCK_POD = Workload(
    "ckpt", "pod", "train/checkpoint-0", Fate.STUCK, quoted("it has a finalizer that nothing removes")
)
_HEALTHY = {"gpu": "8 GPUs", "kernel": "no faults", "kubelet": "answers", "infiniband": "8 ports are active"}
_GPUS = tuple(Gpu(index=n, pci=f"0000:{0x18 + n * 16:02x}:00.0", model="H100 SXM", driver="570.86") for n in range(8))


def node_names(size: int) -> list[str]:
    return [f"gpu{number:04}" for number in range(1, size + 1)]


def failing(check: str, message: str, **more) -> CheckResult:
    return CheckResult(name=check, status=Status.FAIL, message=message, **more)


class DashboardFleet(Site):
    """The first three quarters of the nodes are the pool h100, and the rest are b200. Racks are r01 and on."""

    def __init__(self, folder: Path, broker: Mosquitto, size: int, tables: str = f"[clusters.{CLUSTER}]") -> None:
        super().__init__(folder, broker.url, tables)
        self.names = node_names(size)
        self.command = ["env", "-C", str(REPOSITORY), sys.executable, "-m", __name__, str(self.config), str(size)]

    def wait_for_agents(self) -> None:
        eventually(lambda: all(row[-1] == "reporting" for row in self.get(f"clusters/{CLUSTER}/map")["nodes"]))


class Voices:
    """Speaks for every agent. Each states an hour between heartbeats, so that none is due during a test."""

    def __init__(self, broker: Mosquitto) -> None:
        self._port = broker.port
        self._latest: dict[str, dict] = {}
        self._numbers = itertools.count(1)
        self._client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
        self._subscribed = threading.Event()
        self._client.reconnect_delay_set(0.1, 0.1)
        self._client.on_connect = lambda client, *_: client.subscribe(topics.requests(CLUSTER, "+"))
        self._client.on_subscribe = lambda *_: self._subscribed.set()
        self._client.on_message = lambda _client, _data, message: self._answer(message)

    def __enter__(self) -> Self:
        self._client.connect("127.0.0.1", self._port)
        self._client.loop_start()
        assert self._subscribed.wait(30)
        return self

    def __exit__(self, *_: object) -> None:
        self._client.disconnect()
        self._client.loop_stop()

    def report(self, nodes: Iterable[str], *results: CheckResult, interval: float = 3600) -> None:
        """Every check passes, but for `results`. With a short `interval`, the nodes then go silent."""
        checks = {name: CheckResult(name=name, status=Status.OK, message=text) for name, text in _HEALTHY.items()}
        checks |= {check.name: check for check in results}
        for node in nodes:
            self._latest[node] = {
                "checks": tuple(checks.values()),
                "interval": interval,
                "revision": next(self._numbers),
            }
            self._send(node)

    def _answer(self, message: mqtt.MQTTMessage) -> None:
        if (node := message.topic.split("/")[-2]) not in self._latest:
            return
        request = messages.decode_request(message.payload)
        if request.action == messages.Action.REPORT:
            self._send(node, answers=request.id)
        else:
            receipt = messages.Receipt(id=request.id, outcome=messages.Outcome.SUCCEEDED)
            self._latest[node] |= {"receipts": (receipt,), "revision": next(self._numbers)}
            self._send(node)

    def _send(self, node: str, answers: str | None = None) -> None:
        report = messages.Report(
            boot_id=node,
            run_id=node,
            seq=next(self._numbers),
            uptime=time.monotonic(),
            answers=answers,
            agent_version=__version__,
            gpus=_GPUS,
            actions=(messages.Action.MEASURE,),
            **self._latest[node],
        )
        self._client.publish(topics.state(CLUSTER, node), messages.encode(report))


class _Scheduler(SimulatedScheduler):
    async def workloads(self, node, options):
        return await super().workloads(node, options) + [_STUCK_POD] * (node == STUBBORN)


class _Simulation(SimulatedProvider):
    def __init__(self, config: ControllerConfig, size: int) -> None:
        super().__init__(config.broker, heartbeat=2.0)
        self._adopted = _Scheduler({name: _listing(index, size) for index, name in enumerate(node_names(size))})

    def scheduler(self, cluster: str) -> SimulatedScheduler:
        return self._adopted if cluster == CLUSTER else super().scheduler(cluster)


def _listing(index: int, size: int) -> Listing:
    return Listing(pool="h100" if index < size * 3 / 4 else "b200", gpus=8, labels={"rack": f"r{index // RACK + 1:02}"})


async def _serve(config: ControllerConfig, size: int) -> None:
    simulation = _Simulation(config, size)
    await run_controller(ConfigFile(config), lambda _registry: simulation.run(), simulation)


if __name__ == "__main__":
    asyncio.run(until_signalled(_serve(load_config(Path(sys.argv[1]), ControllerConfig), int(sys.argv[2]))))
