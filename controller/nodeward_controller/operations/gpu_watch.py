"""Recording where each GPU is, and warning when one that was faulty turns up in another node."""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NoReturn

from nodeward_common.protocol.health import Status
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.fleet.editor import Editor
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.incidents import placements
from nodeward_controller.model.incidents.incident import Incident
from nodeward_controller.model.incidents.placements import Placement
from nodeward_controller.model.intent import CONTROLLER
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.presence import Summary, by_slot
from nodeward_controller.model.reasons import several
from nodeward_controller.operations import stored_checks
from nodeward_controller.store.database import with_retries
from nodeward_controller.store.store import Store

SOURCE, CHECK = "history", "history:gpu"

_AT_ONCE = 100
_GATHER_FOR = 0.5


class GpuWatch:
    def __init__(self, cluster: Cluster, editor: Editor, store: Store) -> None:
        self._cluster = cluster
        self._editor = editor
        self._store = store
        self._changed: dict[str, str] = {}
        """Each node that needs a look, with the serials that it had before."""
        self._has_changes = asyncio.Event()
        self._added = 0
        cluster.listeners.append(self._look_at)

    async def restore(self) -> None:
        async for node in self._cluster.each_node():
            if run := node.presence.latest:  # with no epoch, so that its first report is compared with the record
                node.gpus_recorded = replace(run.summary, latch_epoch="")

    def _look_at(self, node: Node) -> None:
        recorded, summary = node.gpus_recorded, node.agent.summary if node.agent else node.gpus_recorded
        node.gpus_recorded = None if node.retired else summary
        if node.retired and self._changed.get(node.name) == "":
            del self._changed[node.name]  # it came and went before its turn, so nothing of it is on record
        elif node.verdict.serials and (node.retired or _gist(summary) != _gist(recorded)):
            self._changed.setdefault(node.name, recorded.serials if recorded else "")
            self._has_changes.set()
            self._added += 1

    async def run(self) -> NoReturn:
        while True:
            await self._has_changes.wait()
            while self._added > _AT_ONCE:  # a fleet that is starting comes first
                self._added = 0
                await asyncio.sleep(_GATHER_FOR)
            while self._changed and self._added <= _AT_ONCE:
                await self._cluster.priority.give_way()
                # The oldest first, or under steady churn those that have left would wait for ever.
                had = {name: self._changed.pop(name) for name in list(itertools.islice(self._changed, _AT_ONCE))}
                self._added = 0
                await with_retries(self._record)(had)
            if not self._changed:
                self._has_changes.clear()
            await asyncio.sleep(_GATHER_FOR)

    async def _record(self, had: Mapping[str, str]) -> None:
        cluster, store = self._cluster.name, self._store.incidents
        standing: defaultdict[str, list[Placement]] = defaultdict(list)
        for each in await store.standing_in(cluster, list(had)):
            standing[each.node].append(each)
        now, seen, changed = self._cluster.clock.wall().timestamp(), dict[Node, list[Placement]](), list[Placement]()
        for node in map(self._cluster.record_of, had):
            if node.name not in self._cluster.nodes:
                changed += (replace(each, until=now) for each in standing[node.name])
            elif _may_differ(node, standing[node.name]) and (report := node.last_report()):
                seen[node] = placements.seen_in(cluster, node.name, report.gpus, now)
        arriving = [each for own in seen.values() for each in own]
        serials = [each.serial for each in arriving]
        known = await store.placements(cluster, serials) if serials else []
        before = {*(each for each in known if each.until is None), *(it for node in seen for it in standing[node.name])}
        changed += placements.changes(arriving, before)
        incidents = await store.of_gpus(cluster, serials) if serials else {}

        def store_all(draft: Draft) -> None:
            draft.changes.placements |= {(each.cluster, each.serial, each.since): each for each in changed}
            for node, own in seen.items():
                _review_history(draft, node, [each.serial for each in own], had[node.name], incidents)

        if changed:
            await self._editor.edit(store_all)


def _review_history(
    draft: Draft, node: Node, serials: Sequence[str], had: str, incidents: Mapping[str, Sequence[Incident]]
) -> None:
    """Only a GPU that arrives warns. Two machines may have reported one serial all along, as clones do."""
    found = {serial: placements.warning(serial, node.name, incidents.get(serial, ())) for serial in serials}
    warnings = {serial: why for serial, why in found.items() if why}
    if new := [why for serial, why in warnings.items() if serial not in by_slot(had).values()]:
        message = str(several(warnings.values()))
        stored_checks.store(draft, node, CHECK, Status.WARN, message, source=SOURCE, actor=CONTROLLER)
        for why in new:
            draft.record(EventKind.GPU_MOVED(node=node.name, why=why), CONTROLLER)
    elif not warnings:
        stored_checks.remove(draft, node, CHECK, source=SOURCE, actor=CONTROLLER)


def _gist(summary: Summary | None) -> object:
    """A GPU that comes back to the slot that it left changes no serial, but it takes a reboot."""
    return summary and (summary.serials, summary.gpus, summary.latch_epoch)


def _may_differ(node: Node, standing: Sequence[Placement]) -> bool:
    """So that a restart of the controller unpacks no reports."""
    return by_slot(node.verdict.serials) != {each.pci: each.serial for each in standing}
