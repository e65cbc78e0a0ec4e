"""Following each incident to its end: its later findings, what is done about it, and its node's return."""

import asyncio
import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NoReturn

from nodeward_common.api.incidents import Outcome
from nodeward_common.api.resources import NodeStatus
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.fleet.editor import Editor
from nodeward_controller.model.history.events import Event
from nodeward_controller.model.incidents import faults, timeline
from nodeward_controller.model.incidents.incident import Incident
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.queues import WorkQueue
from nodeward_controller.turns import in_turns

_GATHER_FOR = 0.25
_AT_ONCE = 100
_AFTERMATH = timedelta(seconds=2)
"""The write that ends an incident is recorded a moment after it."""
_UNLOAD_AFTER = 30.0


class IncidentRecorder:
    def __init__(self, cluster: Cluster, editor: Editor) -> None:
        self._cluster = cluster
        self._editor = editor
        self._changed: WorkQueue[str] = WorkQueue()
        self._events: defaultdict[str, list[Event]] = defaultdict(list)
        self._endings: dict[str, tuple[Outcome, datetime]] = {}
        self._reports: dict[str, bytes] = {}
        """The last that each incident has taken its findings from."""
        cluster.listeners.append(self._look_at)
        cluster.event_listeners.append(self._hear)

    async def restore(self) -> None:
        async for name in in_turns(list(self._cluster.incidents)):
            self._look_at(self._cluster.record_of(name))

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_unloading())
            while True:
                names = await self._changed.take(_AT_ONCE)
                await self._cluster.priority.give_way()
                events = {name: self._events.pop(name, []) for name in names}
                await self._editor.insist(functools.partial(self._bring_up_to_date, events))
                await asyncio.sleep(0 if self._changed else _GATHER_FOR)

    def _look_at(self, node: Node) -> None:
        if (incident := self._cluster.incidents.get(node.name)) is None:
            return
        if incident.is_open or node.intent.episode:
            node.watch.explain(self._cluster.clock.now())
        if incident.is_open and (outcome := self._outcome(node)):
            self._endings.setdefault(node.name, (outcome, self._cluster.clock.wall()))
        else:
            self._endings.pop(node.name, None)
        if incident.is_open:
            self._changed.add(node.name)

    def _outcome(self, node: Node) -> Outcome | None:
        if node.name not in self._cluster.nodes:
            return Outcome.REMOVED
        return Outcome.RETURNED if node.verdict.status is NodeStatus.RUNNING else None

    def _hear(self, event: Event) -> None:
        if event.node in self._cluster.incidents and event.node and timeline.is_action(event):
            self._events[event.node].append(event)
            self._changed.add(event.node)

    def _bring_up_to_date(self, events: Mapping[str, Sequence[Event]], draft: Draft) -> None:
        for name, own in events.items():
            draft.change_incident(name, functools.partial(self._updated, draft, own))

    def _updated(self, draft: Draft, events: Iterable[Event], incident: Incident) -> Incident:
        node = self._cluster.record_of(name := incident.node)
        if incident.is_open and (run := node.agent) and self._reports.get(name) is not run.report:
            incident = faults.with_findings(incident, node, draft.now.wall)
            draft.afterwards.append(functools.partial(self._reports.__setitem__, name, run.report))
        if ending := self._endings.get(name):
            incident = incident.ended(*ending)
        for event in events:
            if incident.ended_at is None or event.time <= incident.ended_at + _AFTERMATH:
                incident = timeline.with_action(incident, event)
        return incident

    async def _keep_unloading(self) -> NoReturn:
        """One that has ended stays in memory while a relapse could open it, and until its jobs have had a last look."""
        cluster, over = self._cluster, list[Incident]()
        while True:
            await asyncio.sleep(_UNLOAD_AFTER)
            async for incident in in_turns(over):
                if cluster.incidents.get(incident.node) is incident:
                    for kept in (cluster.incidents, self._reports, self._endings):
                        kept.pop(incident.node, None)
            loaded = in_turns(list(cluster.incidents.values()))
            over = [it async for it in loaded if not faults.can_take_on(it, cluster.record_of(it.node))]
