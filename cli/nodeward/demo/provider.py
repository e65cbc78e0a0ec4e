"""A simulated provider. Each machine that it makes joins its cluster's simulated scheduler, and runs an agent."""

import asyncio
import itertools
from collections import defaultdict
from dataclasses import dataclass

from nodeward.demo.machines import SimulatedMachine
from nodeward.demo.scheduler import SimulatedScheduler
from nodeward_common.mqtt.link import BrokerConfig
from nodeward_controller.model.clusters.machines import Machine
from nodeward_controller.model.nodes.observations import Listing
from nodeward_controller.providers.base import ProviderSpec

_SECONDS_TO_BOOT = 1.0
_SPARES = 99
_PER_RACK = 4


@dataclass(frozen=True, slots=True)
class _Made:
    record: Machine
    machine: SimulatedMachine
    running: asyncio.Task[None]


class SimulatedProvider:
    """An instance type with `cpu` in its name has no GPU. Any other has eight."""

    can_reboot = True
    _tasks: asyncio.TaskGroup

    def __init__(self, broker: BrokerConfig, heartbeat: float) -> None:
        self.spec = ProviderSpec("simulated", self, poll_interval=2.0)
        self._broker = broker
        self._heartbeat = heartbeat
        self._numbers = itertools.count(1)
        self._made: defaultdict[str, dict[str, _Made]] = defaultdict(dict)
        self._schedulers: defaultdict[str, SimulatedScheduler] = defaultdict(lambda: SimulatedScheduler({}))

    async def run(self) -> None:
        """The machines run for as long as this does."""
        async with asyncio.TaskGroup() as self._tasks:
            await asyncio.Event().wait()

    def scheduler(self, cluster: str) -> SimulatedScheduler:
        return self._schedulers[cluster]

    def simulated(self, cluster: str) -> dict[str, SimulatedMachine]:
        return {name: made.machine for name, made in self._made[cluster].items()}

    async def create(self, cluster: str, pool: str, node: str, instance_type: str) -> str:
        await asyncio.sleep(_SECONDS_TO_BOOT)
        if node not in self._made[cluster]:
            gpus = 0 if "cpu" in instance_type else 8
            machine = SimulatedMachine(cluster, node, gpus, self._broker, self._heartbeat)
            record = Machine(f"sim-{next(self._numbers)}", node, pool)
            self._made[cluster][node] = _Made(record, machine, self._tasks.create_task(machine.run()))
            rack = f"{pool}-{(int(node[-2:]) - 1) // _PER_RACK + 1}"
            self.scheduler(cluster).add(node, Listing(pool=pool, gpus=gpus, labels={"rack": rack}))
        return self._made[cluster][node].record.id

    async def machines(self, cluster: str) -> list[Machine]:
        return [made.record for made in self._made[cluster].values()]

    async def destroy(self, cluster: str, machine_id: str) -> None:
        for made in [made for made in self._made[cluster].values() if made.record.id == machine_id]:
            made.running.cancel()
            del self._made[cluster][made.record.node]

    async def reboot(self, cluster: str, machine_id: str) -> None:
        await asyncio.sleep(_SECONDS_TO_BOOT)
        for made in [made for made in self._made[cluster].values() if made.record.id == machine_id]:
            made.machine.power(on=True)
            self.scheduler(cluster).set_ready(made.record.node, ready=True)

    async def spare_names(self, instance_type: str) -> list[str]:
        return [f"{'cpu' if 'cpu' in instance_type else 'gpu'}{number:02}" for number in range(1, _SPARES + 1)]
