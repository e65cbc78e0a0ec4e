"""Simulated machines. Their checks are made up; what reports them is the agent's own code."""

import asyncio
import uuid
from collections.abc import Callable
from typing import NoReturn

from nodeward.demo import speeds
from nodeward.demo.faults import Failure
from nodeward_agent.reporter import Identity, Reporter
from nodeward_agent.request_queue import Result
from nodeward_agent.snapshot import Snapshot
from nodeward_common.active_tests.results import Measurement
from nodeward_common.mqtt.link import BrokerConfig
from nodeward_common.protocol.health import CheckResult, Gpu, Status
from nodeward_common.protocol.messages import Action, Outcome, Peer
from nodeward_common.protocol.tests import VALIDATE, run_action, serve_action

NEW_DRIVER = "580.65"

_OLD_VBIOS = ("gpu11", 5)
_SECONDS_TO_ACT = 4.0
_SECONDS_TO_REBOOT = 3.0
_SECONDS_TO_MEASURE = 1.0
_TESTS = (VALIDATE, run_action(speeds.GEMM), run_action(speeds.LINK), serve_action(speeds.LINK))


class SimulatedMachine:
    def __init__(self, cluster: str, name: str, gpus: int, broker: BrokerConfig, heartbeat: float) -> None:
        self.name = name
        self.gpus = tuple(_gpu(name, index) for index in range(gpus))
        self.powered = True
        self._cluster = cluster
        self._broker = broker
        self._heartbeat = heartbeat
        self._actions: tuple[str, ...] = (Action.MEASURE, Action.RESTART_KUBELET, Action.REBOOT, "site-upgrade")
        self._actions += (Action.COLLECT, Action.RESET_GPU, *_TESTS) if gpus else ()
        self._has_slow_gpu = name == speeds.SLOW_NODE
        self._failures: dict[str, Failure] = {}
        self._unlatched_at: float | None = None
        self._reporter: Reporter | None = None
        self._power_changed = asyncio.Event()
        self._boots_in = 0.0

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._power_changed.clear()
                reporting = None
                if self.powered:
                    identity = Identity(self._cluster, self.name, boot_id=str(uuid.uuid4()))
                    self._reporter = Reporter(self._broker, identity, self._heartbeat, self)
                    reporting = tasks.create_task(self._reporter.run())
                await self._power_changed.wait()
                if reporting:
                    reporting.cancel()
                    await asyncio.wait([reporting])
                await asyncio.sleep(self._boots_in)
                self._cure(Action.REBOOT)
                self._unlatched_at = None

    def fail(self, failure: Failure) -> None:
        self._failures[failure.check] = failure
        if self._reporter:
            self._reporter.notify()

    def mend(self) -> None:
        """As a person would, who ends with a reboot."""
        self._failures = {check: failure for check, failure in self._failures.items() if failure.cured_by}
        self._has_slow_gpu = False
        self.power(on=True)

    def power(self, *, on: bool, boots_in: float = 0.0) -> None:
        """Switching on a machine that is on reboots it."""
        self.powered, self._boots_in = on, boots_in
        self._power_changed.set()

    def snapshot(self) -> Snapshot:
        gpu = (Status.OK, f"{len(self.gpus)} GPUs") if self.gpus else (Status.SKIPPED, "no GPU here")
        healthy = {
            "kubelet": (Status.OK, "answers"),
            "runtime": (Status.OK, "answers"),
            "gpu": gpu,
            "kernel": (Status.OK, "no faults"),
            "infiniband": (Status.OK, "its ports are active"),
            "host": (Status.OK, "no problem found"),
        }
        checks = (
            self._failures[name].result(self.gpus)
            if name in self._failures
            else CheckResult(name=name, status=status, message=f"{message} (simulated)")
            for name, (status, message) in healthy.items()
        )
        return Snapshot(tuple(checks), self.gpus, self._unlatched_at, self._actions)

    async def clear(self) -> None:
        self._failures = {check: failure for check, failure in self._failures.items() if failure.xid is None}
        self._unlatched_at = asyncio.get_running_loop().time()

    async def perform(self, action: str, timeout: float) -> Result:
        if action == Action.MEASURE:
            return Outcome.SUCCEEDED, ""
        if action == Action.COLLECT:
            return Outcome.SUCCEEDED, "/simulated/nvidia-bug-report.log.gz"
        await asyncio.sleep(_SECONDS_TO_ACT)
        if action == Action.REBOOT:
            self.power(on=True, boots_in=_SECONDS_TO_REBOOT)
        else:
            self._cure(action)
        if action == Action.RESET_GPU:
            self._unlatched_at = asyncio.get_running_loop().time()
        if action == "site-upgrade":
            self.gpus = tuple(gpu.model_copy(update={"driver": NEW_DRIVER}) for gpu in self.gpus)
        return Outcome.SUCCEEDED, "simulated"

    async def run_test(self, test: str, peer: Peer | None, timeout: float) -> list[Measurement]:
        if test == VALIDATE:
            await asyncio.sleep(_SECONDS_TO_ACT)
            return [Measurement(message="simulated")]
        await asyncio.sleep(_SECONDS_TO_MEASURE)
        return speeds.link(self.name, peer.node) if peer else speeds.gemm(self.gpus, has_slow_gpu=self._has_slow_gpu)

    async def serve_test(self, test: str, peer: Peer | None, timeout: float, ready: Callable[[int], None]) -> str:
        ready(0)
        await asyncio.sleep(timeout)
        return "it was not stopped in time"

    def _cure(self, action: str) -> None:
        self._failures = {check: failure for check, failure in self._failures.items() if action not in failure.cured_by}


def _gpu(node: str, index: int) -> Gpu:
    identifier = uuid.uuid5(uuid.NAMESPACE_DNS, f"{index}.{node}")
    return Gpu(
        index=index,
        minor=index,
        pci=f"0000:{0x18 + index * 0x10:02x}:00.0",
        uuid=f"GPU-{identifier}",
        model="simulated H100",
        driver="570.86",
        vbios="96.00.74.00.01" if (node, index) == _OLD_VBIOS else "96.00.99.00.01",
        serial=f"165{identifier.int % 10**10:010}",
    )
