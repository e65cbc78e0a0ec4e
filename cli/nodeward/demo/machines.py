"""Simulated machines. Their checks are made up; what reports them is the agent's own code."""

import asyncio
import uuid
from typing import NoReturn

from nodeward_agent.errands import Result
from nodeward_agent.reporter import Identity, Reporter
from nodeward_agent.snapshot import Snapshot
from nodeward_common.health import CheckResult, Gpu, Status
from nodeward_common.link import BrokerConfig
from nodeward_common.messages import Outcome


class SimulatedMachine:
    def __init__(self, cluster: str, name: str, gpus: int, broker: BrokerConfig, heartbeat: float) -> None:
        self.name = name
        self.gpus = tuple(_gpu(name, index) for index in range(gpus))
        self.powered = True
        self._cluster = cluster
        self._broker = broker
        self._heartbeat = heartbeat
        self._failures: dict[str, CheckResult] = {}
        self._unlatched_at: float | None = None
        self._reporter: Reporter | None = None
        self._power_changed = asyncio.Event()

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
                self._failures, self._unlatched_at = {}, None

    def fail(self, failure: CheckResult) -> None:
        self._failures[failure.name] = failure
        if self._reporter:
            self._reporter.notify()

    def power(self, *, on: bool) -> None:
        """Switching on a machine that is on reboots it."""
        self.powered = on
        self._power_changed.set()

    def snapshot(self) -> Snapshot:
        gpu = (Status.OK, f"{len(self.gpus)} GPUs") if self.gpus else (Status.SKIPPED, "no GPU here")
        healthy = {
            "kubelet": (Status.OK, "answers"),
            "runtime": (Status.OK, "answers"),
            "gpu": gpu,
            "kernel": (Status.OK, "no faults"),
            "host": (Status.OK, "no problem found"),
        }
        checks = (
            self._failures.get(name) or CheckResult(name=name, status=status, message=f"{message} (simulated)")
            for name, (status, message) in healthy.items()
        )
        return Snapshot(tuple(checks), self.gpus, self._unlatched_at)

    async def clear(self) -> None:
        self._failures = {name: failure for name, failure in self._failures.items() if not failure.fatal}
        self._unlatched_at = asyncio.get_running_loop().time()

    async def perform(self, action: str, timeout: float) -> Result:
        return Outcome.UNKNOWN, "it offers no action"


def _gpu(node: str, index: int) -> Gpu:
    identifier = uuid.uuid5(uuid.NAMESPACE_DNS, f"{index}.{node}")
    return Gpu(
        index=index, pci=f"0000:{0x18 + index * 0x10:02x}:00.0", uuid=f"GPU-{identifier}", model="simulated H100"
    )
