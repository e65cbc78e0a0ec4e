"""Storing what was last seen of a cluster's nodes, and reading it back after a restart or a node's return."""

import contextlib
import logging
from collections.abc import AsyncIterator

from nodeward_controller.bulk import sorted_names
from nodeward_controller.clock import Clock
from nodeward_controller.model.intent import NodeIntent
from nodeward_controller.model.nodes import snapshots
from nodeward_controller.model.nodes.node import ClusterFacts, Node
from nodeward_controller.model.nodes.presence import is_damaged
from nodeward_controller.model.nodes.snapshots import NodeSnapshot
from nodeward_controller.queues import WorkQueue
from nodeward_controller.store.database import StoreError
from nodeward_controller.store.store import SavedCluster, Store
from nodeward_controller.turns import in_turns

log = logging.getLogger(__name__)

_RECALL_AT_ONCE = 100


class Sightings:
    def __init__(self, cluster: str, store: Store, clock: Clock) -> None:
        self._cluster = cluster
        self._store = store
        self._clock = clock
        self._to_recall: WorkQueue[Node] = WorkQueue()
        self._unrecalled: set[Node] = set()
        """They have returned, and nothing is stored over what the database has of them until that has been read."""

    def remember(self, node: Node) -> None:
        if node in self._unrecalled:
            return
        if node.retired:
            seen = snapshots.sight_retired(node, node.intent, self._clock.moment())
        else:
            seen = snapshots.sight(node, self._clock.now())
        self._store.note_snapshot(self._cluster, node.name, *seen)

    async def restored(self, saved: SavedCluster, facts: ClusterFacts) -> AsyncIterator[Node]:
        """Without what was said by schedulers and sources that are no longer configured."""
        now = self._clock.now()
        async for name in in_turns(await sorted_names(saved.sightings | saved.node_intents)):
            intent = saved.node_intents.get(name, NodeIntent())
            seen = saved.sightings.get(name)
            if seen and is_damaged(seen[1]):
                log.warning("%s: skipped the stored report of %s, as it is damaged", self._cluster, name)
                seen = seen[0], b""
            node = snapshots.restore(name, intent, *seen, now) if seen else Node(name, intent)
            node.listings = {key: listing for key, listing in node.listings.items() if key in facts.schedulers}
            node.signals = tuple(each for each in node.signals if each.source in (*node.listings, *facts.sources))
            node.retired &= not intent.owned  # a sighting is stored a moment after the intent that outdates it
            yield node

    def recall(self, node: Node) -> None:
        self._unrecalled.add(node)
        self._to_recall.add(node)

    async def recalled(self) -> AsyncIterator[tuple[Node, NodeSnapshot | None]]:
        """Each node that was to be recalled, with what the database has of it. It never ends."""
        while True:
            nodes, stored = await self._to_recall.take(_RECALL_AT_ONCE), {}
            with contextlib.suppress(StoreError):
                stored = await self._store.sightings(self._cluster, [node.name for node in nodes])
            self._unrecalled.difference_update(nodes)
            for node in nodes:
                yield node, stored[node.name][0] if node.name in stored else None
