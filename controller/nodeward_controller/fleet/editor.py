"""The one way to change intent: draft it, store it, and only then let anything see it."""

import asyncio
import contextlib
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NoReturn, TypeVar

from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.model.clusters.pools import PoolTally
from nodeward_controller.model.gate import DrainState, GateFacts, Request, ask
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.incidents.incident import Incident
from nodeward_controller.model.intent import ClusterIntent, Hold, NodeIntent
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.policy.budgets import BudgetUsage
from nodeward_controller.model.reasons import Reason
from nodeward_controller.queues import in_turns
from nodeward_controller.store.changes import Changes
from nodeward_controller.store.database import StoreError, Unstorable, with_retries
from nodeward_controller.store.store import Store

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_JUDGE_AT_ONCE = 100


class Draft:
    """The cluster's intent as it will be, if what has been drafted so far is stored."""

    def __init__(self, cluster: Cluster, earlier: "Draft | None" = None) -> None:
        self.cluster = cluster
        self.now = cluster.clock.moment()
        self.changes = Changes()
        self.afterwards: list[Callable[[], None]] = []
        """What changes only in memory. It runs once the rest is stored, and never in a dry run."""
        self._earlier = earlier.changes if earlier else Changes()
        self._by_node: defaultdict[str, dict[str, None]] | None = None
        self._incidents: dict[str, Incident] = {}
        self._earlier_incidents = earlier._incidents if earlier else {}
        self._newly_held: Counter[str] = earlier._newly_held.copy() if earlier else Counter()
        self._newly_awaiting: Counter[str] = earlier._newly_awaiting.copy() if earlier else Counter()

    @property
    def cluster_intent(self) -> ClusterIntent:
        name = self.cluster.name
        return self.changes.cluster_intents.get(name) or self._earlier.cluster_intents.get(name, self.cluster.intent)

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
        """As this draft found it."""
        return self._earlier.node_intents.get((self.cluster.name, node.name), node.intent)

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

    def members(self, pool: str | None = None) -> list[tuple[Node, NodeIntent]]:
        """The machines that we own, in one pool or in all."""
        drafted = {name for _, name in (*self._earlier.node_intents, *self.changes.node_intents)}
        nodes = [
            *self.cluster.nodes.values(),
            *map(self.cluster.record_of, sorted(drafted - self.cluster.nodes.keys())),
        ]
        intents = ((node, self.intent(node)) for node in nodes)
        return [(node, intent) for node, intent in intents if intent.owned and pool in (None, intent.owned.pool)]

    def budget_usage(self, node: Node) -> BudgetUsage:
        pool = node.verdict.pool
        tally = self.cluster.pools.get(pool) or PoolTally()
        held = len(tally.held_automatically) + self._newly_held[pool]
        awaiting = len(tally.awaiting_slot) + self._newly_awaiting[pool]
        return BudgetUsage(len(self.cluster.nodes), pool, tally.size, held, awaiting)

    def unfinished(self, operation_id: str) -> Operation | None:
        sources = (self.changes.operations, self._earlier.operations, self.cluster.operations)
        found = next((source[operation_id] for source in sources if operation_id in source), None)
        return found if found and not found.state.finished else None

    def all_unfinished(self) -> Iterator[Operation]:
        latest = self.cluster.operations | self._earlier.operations | self.changes.operations
        return (operation for operation in latest.values() if not operation.state.finished)

    def unfinished_on(self, node: str) -> list[Operation]:
        """Those about this node alone. A draft that asks for many nodes goes through the operations only once."""
        if self._by_node is None:
            self._by_node = defaultdict(dict)
            for operation in self.all_unfinished():
                self._index(operation)
        found = filter(None, map(self.unfinished, self._by_node.get(node, ())))
        return [operation for operation in found if operation.nodes == (node,)]

    def _index(self, operation: Operation) -> None:
        if self._by_node is not None and len(operation.nodes) == 1:
            self._by_node[operation.subject][operation.id] = None

    def operation_before(self, operation_id: str) -> Operation | None:
        """As this draft found it."""
        return self._earlier.operations.get(operation_id) or self.cluster.operations.get(operation_id)

    def put(self, operation: Operation) -> Operation:
        known = self.changes.operations.get(operation.id) or self.operation_before(operation.id)
        if known and known.nodes == operation.nodes:
            pool = known.in_pool
        else:
            pool = operation.pool or self.cluster.pool_of(operation.nodes)
        if pool != operation.in_pool:
            operation = replace(operation, in_pool=pool)
        self.changes.operations[operation.id] = operation
        self._index(operation)
        return operation

    def update(self, operation_id: str, change: Callable[[Operation], Operation]) -> Operation:
        operation = self.unfinished(operation_id)
        assert operation
        return self.put(change(operation))

    def record(self, what: Reason, actor: str, pool: str | None = None) -> None:
        """`pool` is for an event that is all about one pool, and may name no node."""
        self.changes.events.append(self.cluster.event(what, actor, pool=pool))

    def absorb(self, later: "Draft") -> None:
        self.changes.add(later.changes)
        self.afterwards += later.afterwards
        self._incidents |= later._incidents
        self._newly_held, self._newly_awaiting = later._newly_held, later._newly_awaiting


_Edit = tuple[Callable[[Draft], Any], asyncio.Future[Any]]


class Editor:
    """Runs edits one after another, so that none races another, and stores those that queue up together."""

    def __init__(self, cluster: Cluster, store: Store) -> None:
        self.operation_listeners: list[Callable[[Operation], None]] = []
        self.incident_listeners: list[Callable[[Incident], None]] = []
        self._cluster = cluster
        self._store = store
        self._queue: asyncio.Queue[_Edit] = asyncio.Queue()
        self._awaited: set[asyncio.Future[Any]] = set()
        self._stopped: StoreError | None = None

    async def edit(self, change: Callable[[Draft], Result]) -> Result:
        """If `change` raises, or the database fails, none of it happens."""
        if self._stopped:
            raise self._stopped
        outcome: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._queue.put_nowait((change, outcome))
        self._awaited.add(outcome)
        try:
            return await outcome
        finally:
            self._awaited.remove(outcome)

    async def insist(self, change: Callable[[Draft], Result]) -> Result:
        """For work with nobody waiting to be told: try until the database takes it."""
        with contextlib.suppress(StoreError):  # thousands may insist at once, and a retrier each is slow to make
            return await self.edit(change)
        return await with_retries(self.edit)(change)

    async def run(self) -> NoReturn:
        try:
            await self._edit_batches()
        finally:
            self._stopped = StoreError(f"this controller has stopped looking after cluster {self._cluster.name}")
            for outcome in self._awaited:
                if not outcome.done():
                    outcome.set_exception(self._stopped)

    async def _edit_batches(self) -> NoReturn:
        while True:
            batch = [await self._queue.get(), *(self._queue.get_nowait() for _ in range(self._queue.qsize()))]
            await self._edit_together(batch)

    async def _edit_together(self, batch: list[_Edit]) -> None:
        whole, results = Draft(self._cluster), {}
        for change, outcome in batch:
            if outcome.done():
                continue
            draft = Draft(self._cluster, whole)
            try:
                results[outcome] = change(draft)
            except Exception as error:
                outcome.set_exception(error)
            else:
                whole.absorb(draft)
        failure = await self._commit(whole.changes)
        if isinstance(failure, Unstorable) and len(results) > 1:  # only the edit that it is about may fail
            await self._edit_together(batch[: len(batch) // 2])
            await self._edit_together(batch[len(batch) // 2 :])
            return
        for effect in () if failure else whole.afterwards:
            effect()
        for outcome, result in results.items():
            if failure and not outcome.cancelled():
                outcome.set_exception(failure)
            elif not outcome.cancelled():
                outcome.set_result(result)

    async def _commit(self, changes: Changes) -> StoreError | None:
        if not changes:
            return None
        try:
            await self._store.commit(changes)
        except StoreError as error:
            return error
        async for event in in_turns(changes.events):
            log.info("%s: %s: %s", self._cluster.name, event.actor, event.message)
        self._announce(changes)
        self._apply(changes)
        await self._cluster.catch_up(node for _, node in changes.node_intents)  # the next edit reads these verdicts
        return None

    def _announce(self, changes: Changes) -> None:
        """Incidents come first, as their events and their nodes' listeners look for them."""
        cluster = self._cluster
        for incident in changes.incidents.values():
            cluster.incidents[incident.node] = incident
            for incident_listener in self.incident_listeners:
                incident_listener(incident)
        for event in changes.events:
            for event_listener in cluster.event_listeners:
                event_listener(event)

    def _apply(self, changes: Changes) -> None:
        cluster, judge_later = self._cluster, len(changes.node_intents) > _JUDGE_AT_ONCE
        for intent in changes.cluster_intents.values():
            cluster.set_intent(intent)
        for (_, node), node_intent in changes.node_intents.items():
            cluster.set_node_intent(node, node_intent, judge_later=judge_later)
        for _, node in changes.dropped_nodes:
            cluster.forget(node)
        cluster.operations |= changes.operations
        for operation in changes.operations.values():
            for listener in self.operation_listeners:
                listener(operation)
