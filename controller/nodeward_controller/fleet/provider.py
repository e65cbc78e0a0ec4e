"""A cluster's provider: what it lists, and the creates, reboots and destroys that pass the gate."""

import asyncio
import contextlib
import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import NoReturn

from nodeward_common.api.orders import PoolSpec
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.editor import Draft, Editor
from nodeward_controller.fleet.gate import Gate
from nodeward_controller.model.clusters.machines import Machine
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.gate import DrainState, Request, Verb
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.intent import CONTROLLER, Phase, Stage
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.reasons import Code
from nodeward_controller.providers.base import ProviderError, ProviderSpec, Rebooter
from nodeward_controller.queues import SharedRead
from nodeward_controller.schedulers.base import Write
from nodeward_controller.store.database import StoreError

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
        """Only this proves anything. Lists are made one at a time, so none overtakes another."""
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

    async def find(self, node: Node) -> Machine | None:
        """From a fresh list, and only if no other machine has the node's name. Raises ProviderError."""
        listed = [each for each in await self.spec.driver.machines(self._cluster.name) if each.node == node.name]
        owned = node.intent.owned
        return listed[0] if len(listed) == 1 and (not owned or owned.machine_id == listed[0].id) else None

    async def reboot(self, node: Node, machine: Machine, request: Request, drain: DrainState) -> None:
        """Raises Refused if the provider was never called, and ProviderError if it may have done the work."""
        called = False

        async def perform() -> None:
            nonlocal called
            assert isinstance(self.spec.driver, Rebooter)
            called = True
            await self.spec.driver.reboot(self._cluster.name, machine.id)

        summary = ProviderWrite.REBOOTED(provider=self.spec.name, node=node.name, machine=machine.id)
        try:
            await self._gate.perform(node, Write("requested", summary, perform), request, drain)
        except Refused as error:  # the fence can also cut a call short
            raise ProviderError(str(error)) if called else error from None

    async def _list(self) -> list[Machine]:
        cluster = self._cluster
        try:
            machines = await self.spec.driver.machines(cluster.name)
        except ProviderError as error:
            cluster.set_trouble("provider", f"cannot read the provider {self.spec.name}: {error}")
            raise
        cluster.set_trouble("provider", None)
        ids = {machine.id for machine in machines}
        owned = ((name, node.intent.owned) for name, node in cluster.nodes.items())
        lacking = (name for name, ours in owned if ours and ours.stage is Stage.JOINED and ours.machine_id not in ids)
        self.missed = {name: self.missed.get(name, 0) + 1 for name in lacking}
        await self._editor.edit(lambda draft: _note_orphans(draft, machines))
        return machines


def _note_orphans(draft: Draft, machines: list[Machine]) -> None:
    before, orphans = draft.cluster_intent, {}
    for machine in machines:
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
