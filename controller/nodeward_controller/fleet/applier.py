"""Making a stored edit count in memory, and telling those who follow it."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable

from nodeward_controller.bulk import kept
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.model.incidents.incident import Incident
from nodeward_controller.model.operations import Operation
from nodeward_controller.store.changes import Changes
from nodeward_controller.turns import in_turns

log = logging.getLogger(__name__)

_JUDGE_AT_ONCE = 100
_NODES_AT_ONCE = 1000


class Applier:
    def __init__(self, cluster: Cluster) -> None:
        self.operation_listeners: list[Callable[[Operation], None]] = []
        self.incident_listeners: list[Callable[[Incident], None]] = []
        self._cluster = cluster

    async def apply(self, changes: Changes) -> None:
        """It leaves the nodes of a large edit to be judged."""
        async for event in in_turns(changes.events, _NODES_AT_ONCE):
            log.info("%s: %s: %s", self._cluster.name, event.actor, event.message)
        await self._admit_new_machines(changes)
        for number, part in enumerate(await _in_parts(changes)):
            if number:
                await asyncio.sleep(0)
            self._announce(part)
            self._put(part, judge_later=len(changes.node_intents) > _JUDGE_AT_ONCE)
        await self._cluster.orphans.follow(self._cluster.intent.orphans)
        async for operation in in_turns(changes.operations.values()):
            if not _stops_at_once(operation):
                self._tell_of(operation)

    async def _admit_new_machines(self, changes: Changes) -> None:
        """They can go ahead of the rest, as nothing else is about them yet."""
        cluster = self._cluster
        async for (_, node), intent in in_turns(await kept(changes.node_intents.items(), lambda each: each[1].owned)):
            if node not in cluster.nodes:
                cluster.set_node_intent(node, intent)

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

    def _put(self, changes: Changes, *, judge_later: bool) -> None:
        cluster = self._cluster
        for intent in changes.cluster_intents.values():
            cluster.set_intent(intent)
        for (_, node), node_intent in changes.node_intents.items():
            if node_intent is not cluster.record_of(node).intent:
                cluster.set_node_intent(node, node_intent, judge_later=judge_later)
        for _, node in changes.dropped_nodes:
            cluster.forget(node)
        for operation in changes.operations.values():
            cluster.operations.put(operation)
        for operation in filter(_stops_at_once, changes.operations.values()):
            self._tell_of(operation)

    def _tell_of(self, operation: Operation) -> None:
        for listener in self.operation_listeners:
            listener(operation)


def _stops_at_once(operation: Operation) -> bool:
    """News of the others can wait, as a step on a node stops by itself once its operation has ended."""
    return bool(operation.ending or (operation.reshapes and operation.state.finished))


async def _in_parts(changes: Changes) -> list[Changes]:
    """All that is about one node is in one part, and an operation on several ends only after its nodes have changed."""
    if changes.size <= _NODES_AT_ONCE:
        return [changes]
    first, last = Changes(cluster_intents=changes.cluster_intents), Changes()
    parts: defaultdict[int, Changes] = defaultdict(Changes)
    places: dict[str, int] = {}

    def part_of(node: str) -> Changes:
        return parts[places.setdefault(node, len(places)) // _NODES_AT_ONCE]

    async for key, intent in in_turns(changes.node_intents.items(), _NODES_AT_ONCE):
        part_of(key[1]).node_intents[key] = intent
    async for key in in_turns(changes.dropped_nodes, _NODES_AT_ONCE):
        part_of(key[1]).dropped_nodes.add(key)
    async for incident in in_turns(changes.incidents.values(), _NODES_AT_ONCE):
        part_of(incident.node).incidents[incident.cluster, incident.id] = incident
    async for event in in_turns(changes.events, _NODES_AT_ONCE):
        (part_of(event.node) if event.node else last).events.append(event)
    async for each in in_turns(changes.operations.values(), _NODES_AT_ONCE):
        whole = last if each.state.finished or each.ending else first
        (part_of(each.subject) if len(each.nodes) == 1 and not each.reshapes else whole).operations[each.id] = each
    return [first, *parts.values(), last]
