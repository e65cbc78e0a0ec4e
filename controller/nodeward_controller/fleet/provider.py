"""A cluster's provider: what it lists, and the creates, reboots and destroys that pass the gate."""

import asyncio
import contextlib
import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NoReturn

from nodeward_common.api.orders import PoolSpec
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.fleet.editor import Editor
from nodeward_controller.fleet.gate import Gate
from nodeward_controller.fleet.power import PowerCycle
from nodeward_controller.model.clusters.machines import Machine
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.gate import Request, Verb
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.intent import CONTROLLER, Phase, Stage
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.reasons import Code
from nodeward_controller.providers.base import ProviderError, ProviderSpec, Rebooter
from nodeward_controller.queues import SharedRead
from nodeward_controller.schedulers.base import Write
from nodeward_controller.store.database import StoreError
from nodeward_controller.turns import in_turns

PROVIDER_ERRORS = (ProviderError, Refused, StoreError)

_DESTROYS_AT_ONCE = 16


class ProviderWrite(Code):
    CREATED = "had {provider} create {node}, a {instance_type}"
    REBOOTED = "had {provider} reboot {node} ({machine})"
    DESTROYED = "had {provider} destroy {node} ({machine})"


class ProviderClient:
    def __init__(self, spec: ProviderSpec, cluster: Cluster, editor: Editor, gate: Gate) -> None:
        self.spec = spec
        self.missed: Mapping[str, int] = {}
        """For each of our machines that the last list lacked, in how many lists in a row."""
        self.machines = SharedRead(self._list)
        """By node. Only this proves anything. Lists are made one at a time, so none overtakes another."""
        self._cluster = cluster
        self._editor = editor
        self._gate = gate
        self._destroys = asyncio.Semaphore(_DESTROYS_AT_ONCE)

    async def run(self) -> NoReturn:
        while True:
            with contextlib.suppress(*PROVIDER_ERRORS):
                await self.machines()
            await asyncio.sleep(self.spec.poll_interval)

    async def create(self, node: str, pool: PoolSpec, actor: str) -> str:
        made: list[str] = []

        async def perform() -> None:
            made.append(await self.spec.driver.create(self._cluster.name, pool.name, node, pool.instance_type))

        summary = ProviderWrite.CREATED(provider=self.spec.name, node=node, instance_type=pool.instance_type)
        write = Write("created", summary, perform)
        await self._gate.perform(self._cluster.record_of(node), write, Request(Verb.CREATE, actor))
        return made[0]

    async def destroy(self, machine: Machine, actor: str) -> None:
        summary = ProviderWrite.DESTROYED(provider=self.spec.name, node=machine.node, machine=machine.id)
        write = Write("destroyed", summary, functools.partial(self.spec.driver.destroy, self._cluster.name, machine.id))
        async with self._destroys:
            await self._gate.perform(self._cluster.record_of(machine.node), write, Request(Verb.DESTROY, actor))

    async def power_cycle_of(self, node: Node) -> PowerCycle | None:
        """From a fresh list, and only if no other machine has the node's name. Raises ProviderError."""
        cluster, driver, owned = self._cluster.name, self.spec.driver, node.intent.owned
        assert isinstance(driver, Rebooter)
        listed = [each.id async for each in in_turns(await driver.machines(cluster)) if each.node == node.name]
        if len(listed) != 1 or (owned and owned.machine_id != listed[0]):
            return None
        summary = ProviderWrite.REBOOTED(provider=self.spec.name, node=node.name, machine=listed[0])
        return PowerCycle(summary, functools.partial(driver.reboot, cluster, listed[0]))

    async def _list(self) -> Mapping[str, Sequence[Machine]]:
        cluster = self._cluster
        try:
            machines = await self.spec.driver.machines(cluster.name)
        except ProviderError as error:
            cluster.set_trouble("provider", f"cannot read the provider {self.spec.name}: {error}")
            raise
        cluster.set_trouble("provider", None)
        await self._count_misses({machine.id async for machine in in_turns(machines)})
        unowned, doubtful, by_node = [], [], dict[str, list[Machine]]()
        async for machine in in_turns(machines):  # other edits wait for ours, so it gets only what may be orphans
            by_node.setdefault(machine.node, []).append(machine)
            if (ours := cluster.record_of(machine.node).intent.ownership) is None:
                unowned.append(machine)
            elif ours.stage is not Stage.JOINED or ours.machine_id != machine.id:
                doubtful.append(machine)
        await self._editor.edit(functools.partial(_note_orphans, unowned, doubtful))
        return by_node

    async def _count_misses(self, listed_ids: set[str]) -> None:
        self.missed = {
            node.name: self.missed.get(node.name, 0) + 1
            async for node in in_turns(list(self._cluster.nodes.values()))
            if (ours := node.intent.owned) and ours.stage is Stage.JOINED and ours.machine_id not in listed_ids
        }


async def _note_orphans(unowned: list[Machine], doubtful: list[Machine], draft: Draft) -> None:
    before, orphans = draft.cluster_intent, {}
    async for machine in in_turns(doubtful if before.phase is Phase.ADOPTED else unowned + doubtful):
        ours = draft.intent(draft.cluster.record_of(machine.node)).ownership
        if ours is None:
            unwanted = before.phase is not Phase.ADOPTED  # in an adopted cluster it is just someone else's
        else:
            unwanted = ours.stage is Stage.GONE or (ours.stage is Stage.JOINED and ours.machine_id != machine.id)
        if unwanted:
            orphans[machine.node] = machine.pool
        if unwanted and machine.node not in before.orphans:
            draft.record(EventKind.MACHINE_ORPHAN(node=machine.node, machine=machine.id), CONTROLLER)
    draft.cluster_intent = replace(before, orphans=orphans)
