"""A cluster's provider: what it lists, and the creates and destroys that pass the gate."""

import asyncio
import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NoReturn

from nodeward_common.api.orders import PoolSpec
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.editor import Draft, Editor
from nodeward_controller.fleet.gate import Authority, Gate
from nodeward_controller.model.clusters.machines import Machine
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.intent import CONTROLLER, Phase, Stage
from nodeward_controller.providers.base import Provider, ProviderError
from nodeward_controller.queues import SharedRead
from nodeward_controller.schedulers.base import Write
from nodeward_controller.store.database import StoreError

PROVIDER_ERRORS = (ProviderError, Refused, StoreError)

_DESTROYS_AT_ONCE = 16


@dataclass(frozen=True, slots=True)
class ProviderSpec:
    name: str
    provider: Provider
    create_deadline: float = 2700.0
    blocked_drain_deadline: float = 600.0
    poll_interval: float = 10.0


class ProviderClient:
    def __init__(self, supplier: ProviderSpec, cluster: Cluster, editor: Editor, gate: Gate) -> None:
        self.supplier = supplier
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
            await asyncio.sleep(self.supplier.poll_interval)

    async def create(self, node: str, spec: PoolSpec, actor: str) -> str:
        made: list[str] = []

        async def perform() -> None:
            made.append(await self.supplier.provider.create(self._cluster.name, spec.name, node, spec.instance_type))

        if self._cluster.record_of(node).intent.stage is not Stage.REQUESTED:
            raise Refused(f"{node} is not stored as requested")
        write = Write("created", f"had {self.supplier.name} create {node}, a {spec.instance_type}", perform)
        await self._gate.perform_for_cluster(write, Authority(actor), node)
        return made[0]

    async def destroy(self, machine: Machine, actor: str) -> None:
        async def perform() -> None:
            await self.supplier.provider.destroy(self._cluster.name, machine.id)

        stage = self._cluster.record_of(machine.node).intent.stage
        if stage not in (Stage.DESTROYING, Stage.GONE) and self._cluster.intent.phase is not Phase.TEARING_DOWN:
            raise Refused(f"{machine.node} is not stored as ours to destroy")
        write = Write("destroyed", f"had {self.supplier.name} destroy {machine.node} ({machine.id})", perform)
        async with self._destroys:
            await self._gate.perform_for_cluster(write, Authority(actor), machine.node)

    async def _list(self) -> list[Machine]:
        cluster = self._cluster
        try:
            machines = await self.supplier.provider.machines(cluster.name)
        except ProviderError as error:
            cluster.set_trouble("provider", f"cannot read the provider {self.supplier.name}: {error}")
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
            message = (
                f"{machine.node} ({machine.id}) is an orphan: the provider lists it, nobody wants it, and it bills"
            )
            draft.record("machine.orphan", message, machine.node, CONTROLLER)
    draft.cluster_intent = replace(before, orphans=orphans)
