"""An index of what is planned, so that asking for it costs nothing for the nodes that have nothing planned."""

import asyncio
from collections import Counter, defaultdict

from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.editor import Editor
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.intent import MaintenancePlan
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.observations import Announcement
from nodeward_controller.model.operations import Operation
from nodeward_controller.turns import in_turns


class PlanIndex:
    def __init__(self, cluster: Cluster, editor: Editor) -> None:
        self.changed = asyncio.Event()
        self.announced: dict[str, Announcement] = {}
        self._cluster = cluster
        self._operations: dict[str, tuple[MaintenancePlan, tuple[str, ...]]] = {}
        self._on_many: dict[str, tuple[MaintenancePlan, frozenset[str]]] = {}
        """The operations that have no part for each node yet, such as a roll. They are not indexed node by node."""
        self._awaited: defaultdict[str, dict[str, MaintenancePlan]] = defaultdict(dict)
        """By node and operation."""
        self._held: dict[str, list[MaintenancePlan]] = {}
        self._nodes: defaultdict[MaintenancePlan, Counter[str]] = defaultdict(Counter)
        """How many operations and holds tie each node to the plan."""
        editor.operation_listeners.append(self._follow)
        cluster.listeners.append(self._look_at)

    async def restore(self) -> None:
        async for operation in in_turns(self._cluster.operations.values()):
            self._follow(operation)
        async for node in self._cluster.each_node():
            if node.announcement:  # which the feed has told of already
                self.announced[node.name] = node.announcement
            self._look_at(node)

    def of(self, node: str) -> list[MaintenancePlan]:
        """The soonest first."""
        plans = {*self._awaited.get(node, {}).values(), *self._held.get(node, ())}
        plans.update(plan for plan, nodes in self._on_many.values() if node in nodes)
        return sorted(plans, key=lambda plan: (plan.at, plan.id))

    def nodes_by_plan(self) -> dict[MaintenancePlan, list[str]]:
        on_many = {plan: list(self._operations[key][1]) for key, (plan, _) in self._on_many.items()}
        return on_many | {plan: list(nodes) for plan, nodes in self._nodes.items()}

    def _count(self, plan: MaintenancePlan, node: str, change: int) -> None:
        nodes = self._nodes[plan]
        nodes[node] += change
        if not nodes[node]:
            del nodes[node]
        if not nodes:
            del self._nodes[plan]

    def _follow(self, operation: Operation) -> None:
        plan = None if operation.gathers or operation.state.finished else operation.plan
        before, after = self._operations.get(operation.id), plan and (plan, operation.nodes)
        if before == after:
            return
        if before:
            self._drop(operation.id)
        if plan:
            self._add(operation, plan)
        self.changed.set()

    def _add(self, operation: Operation, plan: MaintenancePlan) -> None:
        self._operations[operation.id] = (plan, operation.nodes)
        if len(operation.nodes) == 1:
            self._awaited[operation.subject][operation.id] = plan
            self._count(plan, operation.subject, +1)
        else:
            self._on_many[operation.id] = (plan, frozenset(operation.nodes))

    def _drop(self, operation_id: str) -> None:
        plan, nodes = self._operations.pop(operation_id)
        if not self._on_many.pop(operation_id, None):
            (node,) = nodes
            self._count(plan, node, -1)
            del self._awaited[node][operation_id]
            if not self._awaited[node]:
                del self._awaited[node]

    def _look_at(self, node: Node) -> None:
        held = [] if node.retired else [hold.plan for hold in node.intent.holds if hold.plan]
        if held != (before := self._held.pop(node.name, [])):
            for plan in held:
                self._count(plan, node.name, +1)
            for plan in before:
                self._count(plan, node.name, -1)
            self.changed.set()
        if held:
            self._held[node.name] = held
        self._note(node, None if node.retired else node.announcement)

    def _note(self, node: Node, announcement: Announcement | None) -> None:
        before = self.announced.pop(node.name, None)
        if announcement:
            self.announced[node.name] = announcement
        if announcement and announcement != before:
            self._cluster.record(EventKind.MAINTENANCE_ANNOUNCED(node=node.name, announcement=str(announcement)))
