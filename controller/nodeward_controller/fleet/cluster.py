"""One cluster as the controller knows it now. It takes in observations and keeps every verdict derived from them."""

import asyncio
import contextlib
import itertools
import logging
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import NoReturn

from nodeward_common.api.resources import AgentState, ClusterStatus
from nodeward_common.text import one_line
from nodeward_controller.clock import Clock
from nodeward_controller.fleet.agenda import Agenda, is_steady
from nodeward_controller.fleet.live_operations import LiveOperations
from nodeward_controller.fleet.node_directory import NodeDirectory
from nodeward_controller.fleet.orphans import Orphans
from nodeward_controller.fleet.outdated_verdicts import OutdatedVerdicts
from nodeward_controller.fleet.sightings import Sightings
from nodeward_controller.model.clusters.pools import PoolTallies, judge_pools
from nodeward_controller.model.clusters.status import ClusterVerdict, judge_cluster
from nodeward_controller.model.clusters.sunk import SunkCluster
from nodeward_controller.model.gate import GateFacts, Request, Verb, ask
from nodeward_controller.model.history import node_events
from nodeward_controller.model.history.events import AUDIT_KINDS, Event, EventKind
from nodeward_controller.model.incidents.incident import Incident
from nodeward_controller.model.intent import AUTOMATIC_HOLD, CONTROLLER, ClusterIntent, NodeIntent, Stage
from nodeward_controller.model.nodes import selection, signals, snapshots
from nodeward_controller.model.nodes.faults import FaultWatch
from nodeward_controller.model.nodes.identity import UNIDENTIFIED, MachineIdentity
from nodeward_controller.model.nodes.node import ClusterFacts, Node, Succession, Verdict
from nodeward_controller.model.nodes.observations import Check, FeedState, Listing
from nodeward_controller.model.nodes.presence import Presence, swapped_gpus
from nodeward_controller.model.nodes.racks import Racks
from nodeward_controller.model.nodes.snapshots import NodeSnapshot
from nodeward_controller.model.nodes.status import is_missing, judge, retires_at
from nodeward_controller.model.policy.rules import Rules
from nodeward_controller.model.reasons import Reason
from nodeward_controller.model.tests.rules import Occasion, TestRules
from nodeward_controller.providers.base import ProviderSpec
from nodeward_controller.providers.bmc.config import PowerConfig
from nodeward_controller.queues import Priority
from nodeward_controller.schedulers.base import Scheduler
from nodeward_controller.schedulers.kubernetes.sunk import SunkResource
from nodeward_controller.sources.base import Source
from nodeward_controller.store.store import SavedCluster, Store
from nodeward_controller.turns import in_turns

log = logging.getLogger(__name__)

_NOT_LOGGED = (EventKind.NODE_APPEARED.code, *AUDIT_KINDS)  # a first start has some for each node
_TICK = 0.25
_START_UP = 10.0
_TO_JUDGE = Request(Verb.JUDGE, CONTROLLER)


class Cluster(NodeDirectory):
    def __init__(
        self,
        name: str,
        schedulers: Sequence[Scheduler],
        rules: Rules,
        configured_pools: Mapping[str, str],
        store: Store,
        clock: Clock,
        provider: ProviderSpec | None = None,
        sunk_resource: SunkResource | None = None,
        sources: Sequence[Source] = (),
    ) -> None:
        super().__init__()
        self.name = name
        self.schedulers = schedulers
        self.sources = sources
        self.provider = provider
        self.sunk_resource = sunk_resource
        self.rules = rules
        self.racks = Racks()
        self.power: PowerConfig | None = None
        self.tests: TestRules = {}
        self.own_holds = {AUTOMATIC_HOLD}
        """The names that people cannot give a hold."""
        self.clock = clock
        self.intent = ClusterIntent()
        self.pools = PoolTallies()
        self.orphans = Orphans()
        self.operations = LiveOperations()
        self.incidents: dict[str, Incident] = {}
        """By node: those that are open, or that a relapse would open again."""
        self.incident_ids = itertools.count(1)
        self.standings: dict[str, Reason | None] = {}
        """Each node that automation has to review regularly, and where it stands."""
        self.outdated = OutdatedVerdicts(self.nodes, self.refresh)
        self.sunk: SunkCluster | None = None
        """The resource that owns the pools, in SUNK's Self-Service mode."""
        self.ever_read: set[str] = set()
        """The schedulers that have given a complete list since the controller started."""
        self.all_read = asyncio.Event()
        unread, unpolled = ({each.name: "not read yet" for each in some} for some in (schedulers, sources))
        self.facts = ClusterFacts(unread, FeedState(), (), configured_pools, unpolled)
        self.listeners: list[Callable[[Node], None]] = []
        """Told of each node whose intent or observations may have changed."""
        self.event_listeners: list[Callable[[Event], None]] = []
        self.fence: Callable[[], contextlib.AbstractAsyncContextManager[None]] = contextlib.nullcontext
        """Around each outside write. It raises Refused once another controller may be leading."""
        self.is_revoked: Callable[[str], bool] = lambda _agent: False
        self.priority = Priority()
        """Holding and closing a node with a fatal fault is urgent. New operations, incidents and writes give way."""
        self._store = store
        self._sightings = Sightings(name, store, clock)
        self._agenda = Agenda(self.nodes)
        self._listening_since: float | None = None
        self._refused_holds: dict[str, dict[str, str]] = {each.name: {} for each in schedulers}
        self._troubles = {"broker": "the broker is not connected yet"}

    async def restore(self) -> SavedCluster:
        saved, now = await self._store.cluster(self.name), self.clock.now()
        self.set_intent(saved.intent)
        await self.orphans.follow(saved.intent.orphans)
        async for operation in in_turns(await self._store.operations_under_way(self.name)):
            self.operations.put(operation)
        self.incidents = {each.node: each async for each in in_turns(saved.open_incidents)}
        self.incident_ids = itertools.count(saved.last_incident + 1)
        async for node in self._sightings.restored(saved, self.facts):
            self._name_agent(node, node.agent_name)
            if node.retired:
                self._retired.add(node, now)
            else:
                self._admit(node)
        async for names in self._store.retired_nodes(self.name):
            self._retired.add_unloaded(name for name in names if name not in saved.sightings and name not in self.nodes)
        return saved

    async def run(self) -> NoReturn:
        """Look again at each node when time alone may have changed its verdict, and announce the cluster's status."""
        announced, began = None, self.clock.now()
        while True:
            now = self.clock.now()
            async for node in in_turns(self._agenda.due(now), between=self.give_way):
                if node and is_steady(node, now):
                    self._agenda.schedule(node, self.facts.feed, now)
                elif node:
                    self.refresh(node)
            await self.outdated.catch_up_on_all(self.give_way)
            if not self._store.problem:
                await self._unload_retired(self.operations.values(), self.clock.moment())
            verdict = self.verdict()
            degraded = verdict.status is ClusterStatus.WARNING
            gist = (verdict.status, set(verdict.warnings) if degraded else None)
            if gist != announced and not (degraded and announced is None and now - began < _START_UP):
                announced = gist
                self.record(
                    EventKind.CLUSTER_STATUS(cluster=self.name, cluster_status=verdict.status, detail=verdict.message)
                )
            await asyncio.sleep(_TICK)

    async def give_way(self) -> None:
        """For bulk work that notes events. An urgent hold is stored behind those, so they must not pile up."""
        await self.priority.give_way()
        await self._store.wait_for_room()

    async def recall_returned_nodes(self) -> None:
        """They were taken in at once, as no decision rests on what is read here."""
        async for node, old in self._sightings.recalled():
            if old and self.nodes.get(node.name) is node:
                self._recall(node, old)
            if self.record_of(node.name) is node:
                self._sightings.remember(node)

    def _recall(self, node: Node, old: NodeSnapshot) -> None:
        before = node.verdict
        self._uncount(node)
        snapshots.recall_identity(node, old)
        if not node.presence.runs and old.agent_name not in self.nodes:
            node.presence = snapshots.restore(node.name, node.intent, old, b"", self.clock.now()).presence
            self._name_agent(node, old.agent_name)
        self._judge(node)
        self._announce(node, replace(before, serials=old.summary.serials) if old.summary else before)

    def gate_facts(self) -> GateFacts:
        return GateFacts(self.intent, self.rules, bool(self.schedulers), self.clock.moment(), self.tests)

    def verdict(self) -> ClusterVerdict:
        under_way = [each for each in self.operations.reshaping() if not each.state.finished]
        return judge_cluster(
            intent=self.intent,
            under_way=under_way,
            pools=judge_pools(self.intent, self.pools, under_way, self.sunk),
            schedulers={**self.facts.schedulers, **self.facts.sources},
            troubles=self._troubles,
            waiting=self.pools.waiting_for_budget,
            refused_holds=self._refused_holds,
            sunk=self.sunk,
        )

    def set_trouble(self, source: str, trouble: str | None) -> None:
        """A warning, for as long as it stands."""
        if trouble:
            self._troubles[source] = one_line(trouble, 500)
        else:
            self._troubles.pop(source, None)

    def set_hold_refused(self, node: Node, scheduler: str, error: str | None) -> None:
        """A warning that names the node, for as long as a scheduler keeps refusing to close it."""
        if error:
            self._refused_holds[scheduler][node.name] = one_line(error, 500)
        else:
            self._refused_holds[scheduler].pop(node.name, None)
        if bool(error) != (scheduler in node.refused_by):
            node.refused_by ^= {scheduler}
            self.refresh(node)

    def label_sources(self) -> selection.Sources:
        return selection.Sources(
            labelled=[each.name for each in self.schedulers if each.has_labels],
            unread=[each.name for each in self.schedulers if each.name not in self.ever_read],
        )

    def schedulers_of(self, node: Node) -> list[Scheduler]:
        """Those that list it."""
        return [scheduler for scheduler in self.schedulers if scheduler.name in node.listings]

    def event(self, what: Reason, actor: str, kind: str | None = None, pool: str | None = None) -> Event:
        if not pool and (node := what.fields.get("node")):
            pool = self.pool_of_node(str(node))
        return Event.of(what, self.name, self.clock.wall(), actor, kind, pool or None)

    def record(self, what: Reason, actor: str = CONTROLLER) -> None:
        self.note(self.event(what, actor))

    def note(self, event: Event) -> None:
        if self._store.note_event(event):
            log.log(logging.DEBUG if event.kind in _NOT_LOGGED else logging.INFO, "%s: %s", self.name, event.message)
            for listener in self.event_listeners:
                listener(event)

    def set_intent(self, intent: ClusterIntent) -> None:
        before, self.intent = self.intent, intent
        if (before.mode, before.mutes) != (intent.mode, intent.mutes):
            self._change_facts(replace(self.facts, mutes=intent.mutes))

    def reconfigure(self, rules: Rules, tests: TestRules, configured_pools: Mapping[str, str], racks: Racks) -> None:
        before = self.rules, self.tests, self.facts.configured_pools, self.racks
        self.rules, self.tests, self.racks = rules, tests, racks
        self.outdated.affect_budgets |= configured_pools != self.facts.configured_pools
        if before != (rules, tests, configured_pools, racks):
            self._change_facts(replace(self.facts, configured_pools=configured_pools))

    def set_node_intent(self, name: str, intent: NodeIntent, *, judge_later: bool = False) -> None:
        """The intent counts at once in any case. `judge_later` leaves the verdict outdated."""
        node = self.record_of(name)
        before, node.intent = node.intent, intent
        if intent.stage is Stage.REQUESTED and not before.owned:
            node.identity = UNIDENTIFIED  # whichever machine comes is the one that we asked for
            self._arrive(node, Occasion.JOIN)
        if intent.stage is Stage.GONE and before.owned:
            self._retire(node)
        elif name in self.nodes and judge_later and (before.owned or not intent.owned):
            self.outdated.add(node)
            self.pools[node.verdict.pool].count_holds(name, node.verdict, intent)  # the next edit's budget reads them
        elif name in self.nodes and not intent.owned:
            self.refresh(node)
        elif intent.owned or not node.retired:
            self.observed(node)
        else:
            self._retired.add(node, self.clock.now())

    def set_signals(self, node: Node, observed: tuple[Check, ...]) -> None:
        if not node.retired and observed != node.signals:
            node.signals = observed
            self.observed(node)

    def drop_signals(self, node: Node, stale: Sequence[Check]) -> None:
        """From its listings too, or a scheduler's next read would seem to bring no news."""
        for name in node.listings.keys() & {each.source for each in stale}:
            node.listings[name] = replace(node.listings[name], signals=())
        self.set_signals(node, tuple(each for each in node.signals if each not in stale))

    def forget(self, name: str) -> None:
        self._name_agent(self.record_of(name), None)
        self._retire(self.record_of(name), remember=False)
        self._retired.remove(name)

    def assign_agent(self, node: Node, host: Node) -> None:
        """The agent that reports under the host's name speaks for the node from now on."""
        node.presence = host.presence
        self._name_agent(node, host.name)
        self.observed(node)

    def unassign_agent(self, node: Node) -> None:
        """Its agent speaks for its own name again."""
        if host := node.agent_name:
            presence, node.presence = node.presence, Presence()
            self._name_agent(node, None)
            self.heard(host, presence)
            self.refresh(node)
            self._sightings.remember(node)

    def refresh(self, node: Node) -> None:
        if not node.retired and self._reconsider(node):
            self._sightings.remember(node)

    def _reconsider(self, node: Node) -> bool:
        before = node.verdict
        self._uncount(node)
        self._judge(node)
        return self._announce(node, before)

    def _announce(self, node: Node, before: Verdict, *, appeared: bool = False) -> bool:
        """Tell the feed and the listeners. Returns whether what is stored of the node is out of date."""
        for change in node_events.changes(node.name, before, node.verdict, appeared=appeared):
            self.record(change)
        if swapped_gpus(before.serials, node.verdict.serials) and not node.intent.holds:  # or the gate sees to it
            self._arrive(node, Occasion.SWAP)
        if self.clock.now() >= retires_at(node):
            self._retire(node)
            self.record(EventKind.NODE_RETIRED(node=node.name))
            return False
        identified = self._identify_by_agent(node)
        for listener in self.listeners:
            listener(node)
        return (
            identified
            or node.presence.silent != (before.agent is AgentState.SILENT)
            or node.verdict.conflict != before.conflict
        )

    # What the feed calls.

    def heard(self, node: str, presence: Presence) -> None:
        found = self.record_of(self._listed_name(node))
        if found.name == node:  # its agent may have been given the scheduler's name since
            self._name_agent(found, None)
        found.presence = presence
        if not found.retired or self._agent_brings_back(found):
            self.observed(found)

    def feed_changed(self, state: FeedState, problem: str | None) -> None:
        if self._listening_since is None:  # the feed may be older than our lead, but we heard nobody before it
            self._listening_since = self.clock.now() if state.alive else 0.0
        if state.proven_since is not None and state.proven_since < self._listening_since:
            state = replace(state, proven_since=self._listening_since)
        self.set_trouble("broker", problem)
        if state.proven_since == self.facts.feed.proven_since:
            self.facts = replace(self.facts, feed=state)
        else:
            self._change_facts(replace(self.facts, feed=state))

    # What the schedulers call.

    async def listed(self, scheduler: str, nodes: Collection[str], listing_of: Callable[[str], Listing | None]) -> None:
        def compare(name: str) -> None:
            known, listing = self.nodes.get(name) or self._retired.loaded.get(name), listing_of(name)
            before = known.listings.get(scheduler) if known else None
            if before is not listing and before != listing:
                self.changed(scheduler, name, listing)

        async for name in in_turns(list(nodes)):
            compare(name)
        async for name in in_turns([*self.nodes, *self._retired.loaded]):
            if name not in nodes:
                compare(name)
        self.ever_read.add(scheduler)
        if len(self.ever_read) == len(self.schedulers):
            self.all_read.set()
        self._set_problem(scheduler, None)

    def changed(self, scheduler: str, node: str, listing: Listing | None) -> None:
        if listing is not None and (mistaken := self._by_agent_name.get(node)):
            self.unassign_agent(mistaken)
        found = self.record_of(node)
        if listing and not found.listings and (self.all_read.is_set() or scheduler in self.intent.watched_for_joins):
            self._arrive(found, Occasion.JOIN)
        was_listed = (before := found.listings.pop(scheduler, None)) is not None
        found.signals = signals.updated(found.signals, scheduler, listing.signals if listing else ())
        if listing is not None:
            found.listings[scheduler], found.joined = listing.after(before), True
            self._identify(found, listing.identity, Succession.SCHEDULER)
        if found.retired and was_listed:  # a destroyed machine's leftover, such as a static Slurm node
            self._sightings.remember(found)
        elif listing is not None or was_listed:
            self.observed(found)

    def lost(self, scheduler: str, problem: str) -> None:
        self._set_problem(scheduler, one_line(problem, 500))

    def _set_problem(self, scheduler: str, problem: str | None) -> None:
        facts = replace(self.facts, schedulers={**self.facts.schedulers, scheduler: problem})
        if bool(problem) == bool(self.facts.schedulers[scheduler]):
            self.facts = facts
        else:
            self._change_facts(facts)

    def _change_facts(self, facts: ClusterFacts) -> None:
        self.facts = facts
        self.outdated.add_all()

    def _arrive(self, node: Node, occasion: Occasion) -> None:
        if occasion not in node.arrivals and any(occasion in (rule.on or ()) for rule in self.tests.values()):
            node.arrivals += (occasion,)

    def _identify(self, node: Node, seen: MachineIdentity, source: Succession) -> None:
        if seen.is_another_than(node.identity) and node.intent.stage is not Stage.REQUESTED:
            node.identity, node.succession, node.watch = seen, source, FaultWatch()
            node.presence.change_machine(seen.machine_id)
            self._arrive(node, Occasion.JOIN)
        elif seen and seen != node.identity:
            node.identity = node.identity.updated(seen)

    def _identify_by_agent(self, node: Node) -> bool:
        """Only where no scheduler knows better, and only once no twin can be about."""
        run = node.presence.latest
        if not (run and (machine_id := run.summary.machine_id)) or machine_id == node.identity.machine_id:
            return False
        if any(listing.identity for listing in node.listings.values()):
            return False
        if ask(_TO_JUDGE, node, node.intent, self.gate_facts()):
            return False
        self._identify(node, MachineIdentity(machine_id=machine_id), Succession.AGENT)
        return True

    def _agent_brings_back(self, node: Node) -> bool:
        # An agent can outlive its machine's place in the cluster, as on a server that went back to the spares.
        run = node.presence.latest
        return run is not None and not run.goodbye and node.intent.stage is not Stage.GONE

    def observed(self, node: Node) -> None:
        """Judge it again and store what is seen of it, bringing it in if it is new or retired."""
        if node.name not in self.nodes:
            kind = EventKind.NODE_RETURNED if node.retired else EventKind.NODE_APPEARED
            if self._retired.remove(node.name):
                self._sightings.recall(node)
            node.retired, node.missing_since, before = False, None, node.verdict
            self._admit(node)
            self.record(kind(node=node.name, status=node.verdict.status, pool=node.verdict.pool))
            self._announce(node, before, appeared=True)
        else:
            self._reconsider(node)
        self._sightings.remember(node)

    def _admit(self, node: Node) -> None:
        self.nodes[node.name] = node
        self._judge(node)

    def _retire(self, node: Node, *, remember: bool = True) -> None:
        if self.nodes.pop(node.name, None):
            self._uncount(node)
        self._retired.add(node, self.clock.now())
        node.retired, node.look_at = True, math.inf
        node.signals = tuple(each for each in node.signals if each.source in node.listings)  # no poll covers it now
        if remember:
            self._sightings.remember(node)
        for listener in self.listeners:
            listener(node)

    def _judge(self, node: Node) -> None:
        now = self.clock.now()
        node.presence.advance(self.facts.feed)
        if node.listings or not (node.joined and self.schedulers):
            node.unlisted_since = None
        elif node.unlisted_since is None:
            node.unlisted_since = now
        node.rack = self.racks.of(node)
        node.verdict = verdict = judge(node, self.facts, now)
        node.watch.observe(now, [fault.name for fault in verdict.faults], healthy=verdict.doubt is None)
        if not is_missing(node, self.facts):
            node.missing_since = None
        elif node.missing_since is None:
            node.missing_since = now
        self.pools.add(node)
        self.outdated.judged(node)
        self._agenda.schedule(node, self.facts.feed, now)

    def _uncount(self, node: Node) -> None:
        self.outdated.remove(node)
        self.pools.remove(node)
