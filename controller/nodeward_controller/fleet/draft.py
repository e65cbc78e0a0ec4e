"""A change to a cluster's intent, before it is stored. `Editor` stores it; a dry run throws it away."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from nodeward_controller.bulk import free, in_order, kept, names_of
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.live_operations import RESHAPING, Key, OperationIndex, keys_of
from nodeward_controller.model.clusters.pools import PoolTally
from nodeward_controller.model.gate import DrainState, GateFacts, Request, ask
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.incidents.incident import Incident
from nodeward_controller.model.intent import ClusterIntent, Hold, NodeIntent
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.policy.budgets import BudgetUsage
from nodeward_controller.model.reasons import Reason
from nodeward_controller.store.changes import Changes
from nodeward_controller.turns import in_turns

Change = Callable[["Draft"], object]
"""One that goes through many nodes is async, and does so in turns. It awaits nothing else, as other edits wait."""


class Draft:
    """The cluster's intent as it will be, if what has been drafted so far is stored.

    It keeps each intent as it first found it, since edits go on between the turns of a dry run.
    """

    def __init__(self, cluster: Cluster, earlier: "Draft | None" = None) -> None:
        self.cluster = cluster
        self.now = cluster.clock.moment()
        self.changes = Changes()
        self.afterwards: list[Callable[[], None]] = []
        """What changes only in memory. It runs once the rest is stored, and never in a dry run."""
        self.cluster_intent_before: ClusterIntent = earlier.cluster_intent if earlier else cluster.intent
        self._earlier = earlier.changes if earlier else Changes()
        self._found: dict[str, NodeIntent] = {}
        self._operations = OperationIndex()
        self._earlier_operations = earlier._operations if earlier else OperationIndex()
        self._incidents: dict[str, Incident] = {}
        self._earlier_incidents = earlier._incidents if earlier else {}
        self._newly_held: Counter[str] = earlier._newly_held.copy() if earlier else Counter()
        self._newly_awaiting: Counter[str] = earlier._newly_awaiting.copy() if earlier else Counter()

    @property
    def cluster_intent(self) -> ClusterIntent:
        return self.changes.cluster_intents.get(self.cluster.name) or self.cluster_intent_before

    @cluster_intent.setter
    def cluster_intent(self, intent: ClusterIntent) -> None:
        if intent != self.cluster_intent:
            self.changes.cluster_intents[self.cluster.name] = intent

    @property
    def gate_facts(self) -> GateFacts:
        cluster = self.cluster
        return GateFacts(self.cluster_intent, cluster.rules, bool(cluster.schedulers), self.now, cluster.tests)

    def refusal(self, node: Node, request: Request, drain: DrainState | None = None) -> Reason | None:
        return ask(request, node, self.intent(node), self.gate_facts, drain)

    def intent(self, node: Node) -> NodeIntent:
        return self.changes.node_intents.get((self.cluster.name, node.name)) or self.intent_before(node)

    def intent_before(self, node: Node) -> NodeIntent:
        stored = self._earlier.node_intents.get((self.cluster.name, node.name), node.intent)
        return self._found.setdefault(node.name, stored)

    def set_intent(self, node: Node, intent: NodeIntent) -> None:
        if intent == (before := self.intent(node)):
            return
        if bool(intent.holds) != bool(before.holds):
            intent = replace(intent, serials=node.verdict.serials if intent.holds else "")
        if not node.verdict.is_leaving:
            self._newly_held[node.verdict.pool] += intent.held_automatically - before.held_automatically
            self._newly_awaiting[node.verdict.pool] += intent.awaits_slot - before.awaits_slot
        self.changes.node_intents[self.cluster.name, node.name] = intent

    def place(self, node: Node, hold: Hold) -> None:
        before = self.intent(node)
        if (after := before.place(hold)).holds != before.holds:
            self.set_intent(node, after)
            self.record(EventKind.HOLD_PLACED(node=node.name, hold=hold.name, reason=hold.reason), hold.actor)

    def release(self, node: Node, hold: str, actor: str, why: Reason | str = "") -> None:
        if self.intent(node).hold(hold):
            self.set_intent(node, self.intent(node).release(hold, actor))
            self.record(EventKind.HOLD_RELEASED(node=node.name, hold=hold, reason=why), actor)

    def incident(self, node: str) -> Incident | None:
        return self._incidents.get(node) or self._earlier_incidents.get(node) or self.cluster.incidents.get(node)

    def set_incident(self, incident: Incident) -> Incident:
        if incident is not (before := self.incident(incident.node)) and incident != before:
            self._incidents[incident.node] = self.changes.incidents[incident.cluster, incident.id] = incident
        return incident

    def change_incident(self, node: str, change: Callable[[Incident], Incident]) -> None:
        """If the node has one."""
        if incident := self.incident(node):
            self.set_incident(change(incident))

    async def members(self, pool: str | None = None) -> list[tuple[Node, NodeIntent]]:
        """The machines that we own, in one pool or in all."""
        drafted = {name async for _, name in in_turns([*self._earlier.node_intents, *self.changes.node_intents])}
        known = self.cluster.nodes.copy()
        new = await in_order(await kept(drafted, lambda name: name not in known))
        nodes = in_turns(itertools.chain(known.values(), map(self.cluster.record_of, new)))
        intents = ((node, self.intent(node)) async for node in nodes if node.intent.owned or node.name in drafted)
        return [(node, intent) async for node, intent in intents if intent.owned and pool in (None, intent.owned.pool)]

    def budget_usage(self, node: Node) -> BudgetUsage:
        pool = node.verdict.pool
        tally = self.cluster.pools.get(pool) or PoolTally()
        held = len(tally.held_automatically) + self._newly_held[pool]
        awaiting = len(tally.awaiting_slot) + self._newly_awaiting[pool]
        return BudgetUsage(len(self.cluster.nodes), pool, tally.size, held, awaiting)

    def unfinished(self, operation_id: str) -> Operation | None:
        found = self.changes.operations.get(operation_id) or self.operation_before(operation_id)
        return found if found and not found.state.finished else None

    def all_unfinished(self) -> Iterator[Operation]:
        return self._unfinished_among([self.cluster.operations, self._earlier.operations, self.changes.operations])

    def unfinished_of_kind(self, kind: str) -> Iterator[Operation]:
        return self._unfinished_under(("kind", kind))

    def unfinished_on(self, node: str) -> Iterator[Operation]:
        """Those about this node alone."""
        return self._unfinished_under(("node", node))

    def unfinished_children(self, parent: str) -> Iterator[Operation]:
        return self._unfinished_under(("parent", parent))

    def unfinished_reshaping(self) -> Iterator[Operation]:
        return self._unfinished_under(RESHAPING)

    def parts_of(self, whole: Operation) -> Iterator[Operation]:
        """Of an order on one node or several, the unfinished operation of each."""
        return self.unfinished_children(whole.id) if whole.gathers else iter([whole])

    def _unfinished_under(self, key: Key) -> Iterator[Operation]:
        """Each as it is when it is reached, so the caller may change them meanwhile."""
        found = self._unfinished_among([index.get(key, ()) for index in self._indexes])
        return (each for each in found if key in keys_of(each))

    def _unfinished_among(self, of_each_index: Sequence[Iterable[str]]) -> Iterator[Operation]:
        """A large order's finished children are passed over with no look at each."""
        ids: Iterable[str] = ()
        for index, own in zip(self._indexes, of_each_index, strict=True):
            ids = itertools.filterfalse(index.finished.__contains__, dict.fromkeys(itertools.chain(ids, own)))
        return filter(None, map(self.unfinished, ids))

    @property
    def _indexes(self) -> tuple[OperationIndex, ...]:
        return self.cluster.operations.index, self._earlier_operations, self._operations

    def operation_before(self, operation_id: str) -> Operation | None:
        """As this draft found it."""
        return self._earlier.operations.get(operation_id) or self.cluster.operations.get(operation_id)

    def put(self, operation: Operation) -> Operation:
        known = self.changes.operations.get(operation.id) or self.operation_before(operation.id)
        if known and known.nodes == operation.nodes:
            pool = known.in_pool
        else:
            pool = operation.pool or self.cluster.pool_of(operation.nodes)
        return self._put(operation if pool == operation.in_pool else replace(operation, in_pool=pool))

    async def put_on(self, operation: Operation, nodes: Sequence[Node]) -> Operation:
        """As `put`, with these for its nodes, which may be many."""
        names = tuple(await names_of(nodes))
        pool = operation.pool or await self.cluster.pool_of_many(names)
        return self._put(replace(operation, nodes=names, in_pool=pool))

    def _put(self, operation: Operation) -> Operation:
        self.changes.operations[operation.id] = operation
        self._operations.add(operation)
        return operation

    def update(self, operation_id: str, change: Callable[[Operation], Operation]) -> Operation:
        operation = self.unfinished(operation_id)
        assert operation
        return self.put(change(operation))

    def record(self, what: Reason, actor: str, pool: str | None = None) -> None:
        """`pool` is for an event that is all about one pool, and may name no node."""
        self.changes.events.append(self.cluster.event(what, actor, pool=pool))

    async def discard(self) -> None:
        """For one that is never stored."""
        await free(self.changes.events, self.changes.operations, self.changes.node_intents, self._operations)

    def absorb(self, later: "Draft") -> None:
        self.changes.add(later.changes)
        self.afterwards += later.afterwards
        self._operations.absorb(later._operations)
        self._incidents |= later._incidents
        self._newly_held, self._newly_awaiting = later._newly_held, later._newly_awaiting
