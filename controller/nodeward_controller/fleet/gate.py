"""The one door to the outside. Every write is allowed or refused here, and recorded."""

from collections.abc import Callable
from dataclasses import dataclass

from nodeward_common.api.resources import Mode
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.policy.decisions import mode_for
from nodeward_controller.schedulers.base import Write
from nodeward_controller.store.store import Store


@dataclass(frozen=True, slots=True)
class Authority:
    actor: str
    needs: Mode = Mode.OBSERVE
    """The mode that automation must be in. What a person asked for needs none."""


class Gate:
    def __init__(self, cluster: Cluster, store: Store) -> None:
        self.listeners: list[Callable[[Node, Write, Authority], None]] = []
        self._cluster = cluster
        self._store = store

    def objection(self, node: Node, authority: Authority) -> str | None:
        if node.succession:
            return f"another machine has just taken the name {node.name}"
        if node.ignored:
            return f"{node.name} has the annotation nodeward/ignore=true, so nothing is written to it"
        if authority.needs is Mode.OBSERVE:
            return None
        mode = mode_for(node.intent, node.verdict.pool, self._cluster.rules, self._cluster.set_mode)
        if not mode.allows(authority.needs):
            return f"automation is in {mode} mode, and this needs {authority.needs}"
        if authority.needs is Mode.REPAIR and self._cluster.intent.tripped:
            return "automation has tripped, and repairs nothing until it is reset"
        if authority.needs is Mode.REPAIR and not node.intent.held_automatically:
            return f"{node.name} has no automatic hold"
        return None

    async def perform(self, node: Node, write: Write, authority: Authority) -> None:
        if objection := self.objection(node, authority):
            raise Refused(objection)
        # Budgets are spent when a hold is stored, so needing one keeps every harmful write within them.
        if write.kind in ("cordoned", "evicted", "requeued") and not node.intent.holds:
            raise Refused(f"{node.name} has no hold")
        await self.perform_for_cluster(write, authority, node.name)
        for listener in self.listeners if write.kind != "published" else ():
            listener(node, write, authority)

    async def perform_for_cluster(self, write: Write, authority: Authority, about: str | None = None) -> None:
        """For a write that is not to a node in a scheduler, such as one to a provider."""
        if self._store.problem:
            raise Refused(f"nothing is written that cannot be recorded: {self._store.problem}")
        async with self._cluster.fence():
            await write.perform()
        if write.kind != "published":
            self._cluster.record(f"write.{write.kind}", write.summary, about, authority.actor)
