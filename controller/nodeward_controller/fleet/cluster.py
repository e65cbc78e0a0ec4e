"""One cluster as the controller knows it now. It takes in observations and keeps every verdict derived from them."""

import asyncio
import heapq
import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NoReturn

from pydantic import JsonValue

from nodeward_common.resources import AgentState, Mode
from nodeward_common.text import one_line
from nodeward_controller.clock import Clock
from nodeward_controller.model import nodes, selection, sightings
from nodeward_controller.model.clusters import ClusterVerdict, Tally, judge_cluster
from nodeward_controller.model.events import Event
from nodeward_controller.model.intent import CONTROLLER, ClusterIntent, NodeIntent
from nodeward_controller.model.news import news
from nodeward_controller.model.nodes import Node, Surroundings
from nodeward_controller.model.observations import FeedState, Listing
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.presence import Presence
from nodeward_controller.model.rules import Rules
from nodeward_controller.schedulers.base import Scheduler
from nodeward_controller.store.store import Store

log = logging.getLogger(__name__)

_TICK = 0.25
_START_UP = 10.0


class Cluster:
    def __init__(
        self,
        name: str,
        schedulers: Sequence[Scheduler],
        rules: Rules,
        configured_pools: Mapping[str, str],
        store: Store,
        clock: Clock,
    ) -> None:
        self.name = name
        self.schedulers = schedulers
        self.rules = rules
        self.clock = clock
        self.intent = ClusterIntent()
        self.nodes: dict[str, Node] = {}
        self.pools: dict[str, Tally] = {}
        self.operations: dict[str, Operation] = {}
        """Those under way, and all their children."""
        self.waiting_for_budget: set[str] = set()
        self.ever_read: set[str] = set()
        """The schedulers that have given a complete list since the controller started."""
        self.around = Surroundings(
            {each.name: "not read yet" for each in schedulers}, FeedState(), (), configured_pools
        )
        self.listeners: list[Callable[[Node], None]] = []
        """Told of each node whose intent or observations may have changed."""
        self._store = store
        self._retired: dict[str, Node] = {}
        self._agenda: list[tuple[float, str]] = []
        self._broker_problem: str | None = "the broker is not connected yet"

    async def restore(self) -> None:
        saved, now = await self._store.cluster(self.name), self.clock.now()
        self.set_intent(saved.intent)
        self.operations = {each.id: each for each in await self._store.operations_under_way(self.name)}
        for name in sorted(saved.sightings.keys() | saved.node_intents.keys()):
            intent = saved.node_intents.get(name, NodeIntent())
            seen = saved.sightings.get(name)
            node = sightings.restore(name, intent, *seen, now) if seen else Node(name, intent)
            node.listings = {key: listing for key, listing in node.listings.items() if key in self.around.schedulers}
            if node.retired:
                self._retired[name] = node
            else:
                self._admit(node)

    async def run(self) -> NoReturn:
        """Look again at each node when time alone may have changed its verdict, and announce the cluster's status."""
        announced, began = None, self.clock.now()
        while True:
            now = self.clock.now()
            while self._agenda and self._agenda[0][0] < now:
                due, name = heapq.heappop(self._agenda)
                if (node := self.nodes.get(name)) and node.look_at == due:
                    node.look_at = math.inf
                    self.refresh(node)
            verdict = self.verdict()
            still_starting = announced is None and verdict.warnings and now - began < _START_UP
            if set(verdict.warnings) != announced and not still_starting:
                announced = set(verdict.warnings)
                self.record("cluster.status", f"cluster {self.name} is {verdict.status}: {verdict.message}")
            await asyncio.sleep(_TICK)

    @property
    def set_mode(self) -> Mode | None:
        """What caps automation's configured modes. With no scheduler there is nothing to cordon."""
        return self.intent.mode if self.schedulers else Mode.OBSERVE

    def verdict(self) -> ClusterVerdict:
        return judge_cluster(
            broker_problem=self._broker_problem,
            schedulers=self.around.schedulers,
            tripped=self.intent.tripped,
            waiting=self.waiting_for_budget,
            pools=self.pools,
        )

    def node(self, name: str) -> Node:
        if name not in self.nodes:
            raise selection.unknown("node", [name], self.nodes)
        return self.nodes[name]

    def event(
        self, kind: str, message: str, node: str | None, actor: str, data: Mapping[str, JsonValue] | None = None
    ) -> Event:
        return Event(self.name, self.clock.wall(), actor, kind, one_line(message, 4000), node, data or {})

    def record(
        self,
        kind: str,
        message: str,
        node: str | None = None,
        actor: str = CONTROLLER,
        data: Mapping[str, JsonValue] | None = None,
    ) -> None:
        log.info("%s: %s", self.name, message)
        self._store.note_event(self.event(kind, message, node, actor, data))

    def set_intent(self, intent: ClusterIntent) -> None:
        before, self.intent = self.intent, intent
        if (before.mode, before.mutes) != (intent.mode, intent.mutes):
            self._change_surroundings(replace(self.around, muted=intent.mutes.keys()))

    def set_node_intent(self, name: str, intent: NodeIntent) -> None:
        node = self.nodes.get(name) or self._retired[name]
        node.intent = intent
        self.refresh(node)

    def refresh(self, node: Node) -> None:
        if node.retired:
            return
        before = node.verdict
        self._uncount(node)
        self._judge(node)
        for kind, message, data in news(node.name, before, node.verdict):
            self.record(kind, message, node.name, data=data)
        if node.missing_since is not None and self.clock.now() - node.missing_since >= nodes.RETIRE_AFTER:
            self._retire(node)
        elif (node.presence.silent, node.verdict.conflict) != (before.agent is AgentState.SILENT, before.conflict):
            self._remember(node)
        for listener in self.listeners:
            listener(node)

    # What the feed calls.

    def presence(self, node: str) -> Presence | None:
        found = self.nodes.get(node) or self._retired.get(node)
        return found.presence if found else None

    def unheard(self) -> Iterable[str]:
        return [name for name, node in self.nodes.items() if node.verdict.agent is AgentState.UNHEARD]

    def heard(self, node: str, presence: Presence) -> None:
        found = self._find(node)
        found.presence = presence
        self._observed(found)

    def feed_changed(self, state: FeedState, problem: str | None) -> None:
        self._broker_problem = problem
        if state.proven_since == self.around.feed.proven_since:
            self.around = replace(self.around, feed=state)
        else:
            self._change_surroundings(replace(self.around, feed=state))

    # What the schedulers call.

    def listed(self, scheduler: str, listings: Mapping[str, Listing]) -> None:
        for name in [*listings, *(name for name in self.nodes if name not in listings)]:
            known = self.nodes[name].listings.get(scheduler) if name in self.nodes else None
            if known != listings.get(name):
                self.changed(scheduler, name, listings.get(name))
        self.ever_read.add(scheduler)
        self._set_problem(scheduler, None)

    def changed(self, scheduler: str, node: str, listing: Listing | None) -> None:
        if listing is not None:
            found = self._find(node)
            found.listings[scheduler], found.joined = listing, True
            self._observed(found)
        elif node in self.nodes and scheduler in self.nodes[node].listings:
            del self.nodes[node].listings[scheduler]
            self._observed(self.nodes[node])

    def lost(self, scheduler: str, problem: str) -> None:
        self._set_problem(scheduler, one_line(problem, 500))

    def _set_problem(self, scheduler: str, problem: str | None) -> None:
        around = replace(self.around, schedulers={**self.around.schedulers, scheduler: problem})
        if bool(problem) == bool(self.around.schedulers[scheduler]):
            self.around = around
        else:
            self._change_surroundings(around)

    def _change_surroundings(self, around: Surroundings) -> None:
        self.around = around
        for node in list(self.nodes.values()):
            self.refresh(node)

    def _find(self, name: str) -> Node:
        return self.nodes.get(name) or self._retired.get(name) or Node(name)

    def _observed(self, node: Node) -> None:
        if node.name not in self.nodes:
            kind, verb = ("node.returned", "is back") if node.retired else ("node.appeared", "has appeared")
            self._retired.pop(node.name, None)
            node.retired, node.missing_since, before = False, None, node.verdict
            self._admit(node)
            status, pool = node.verdict.status, node.verdict.pool
            self.record(kind, f"{node.name} {verb}, and is {status}", node.name, data={"status": status, "pool": pool})
            for kind, message, data in news(node.name, replace(before, status=node.verdict.status), node.verdict):
                self.record(kind, message, node.name, data=data)
        self.refresh(node)
        self._remember(node)

    def _admit(self, node: Node) -> None:
        self.nodes[node.name] = node
        self._judge(node)

    def _retire(self, node: Node) -> None:
        self._uncount(node)
        self._retired[node.name] = self.nodes.pop(node.name)
        node.retired, node.look_at = True, math.inf
        self._remember(node)
        self.record("node.retired", f"{node.name} is retired: no scheduler lists it, and no agent reports", node.name)

    def _judge(self, node: Node) -> None:
        now = self.clock.now()
        node.presence.advance(self.around.feed)
        node.verdict = verdict = nodes.judge(node, self.around, now)
        node.watch.observe(now, [fault.name for fault in verdict.faults], healthy=verdict.doubt is None)
        if not nodes.is_missing(node, self.around):
            node.missing_since = None
        elif node.missing_since is None:
            node.missing_since = now
        tally = self.pools.get(verdict.pool) or self.pools.setdefault(verdict.pool, Tally())
        tally.add(node.name, verdict, held_automatically=node.intent.held_automatically)
        if (due := nodes.next_change(node, self.around.feed, now)) < node.look_at:
            node.look_at = due
            heapq.heappush(self._agenda, (due, node.name))

    def _uncount(self, node: Node) -> None:
        tally = self.pools[node.verdict.pool]
        tally.remove(node.name, node.verdict)
        if not tally.size:
            del self.pools[node.verdict.pool]

    def _remember(self, node: Node) -> None:
        self._store.note_sighting(self.name, node.name, *sightings.sight(node, self.clock.now()))
