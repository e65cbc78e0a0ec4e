"""When another machine takes a node's name, what was decided about the old one must not touch it."""

import functools
from dataclasses import replace
from typing import NoReturn

from nodeward_common.api.incidents import Outcome
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.fleet.editor import Editor
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.intent import CONTROLLER
from nodeward_controller.model.nodes.node import Node, Succession
from nodeward_controller.model.reasons import Code
from nodeward_controller.model.repair import repairs
from nodeward_controller.operations import records
from nodeward_controller.queues import WorkQueue


class NameReuse(Code):
    NAME_TAKEN = "another machine has taken the name {node}"
    HOLDS_STAY = "its holds stay until someone releases them"
    NO_HOLDS = "it starts with no holds"


class NameReuseWatch:
    def __init__(self, cluster: Cluster, editor: Editor) -> None:
        self._cluster = cluster
        self._editor = editor
        self._reused: WorkQueue[Node] = WorkQueue()
        cluster.listeners.append(self._look_at)

    async def run(self) -> NoReturn:
        while True:
            for node in await self._reused.take_all():
                if node.succession:
                    await self._editor.insist(functools.partial(_start_afresh, node))
                    node.succession = None
                    self._cluster.observed(node)

    def _look_at(self, node: Node) -> None:
        if node.succession and not node.retired:
            self._reused.add(node)


def _start_afresh(node: Node, draft: Draft) -> None:
    records.cancel_on(draft, node.name, NameReuse.NAME_TAKEN(node=node.name))
    intent = replace(draft.intent(node), faults=(), rolled=None)
    if intent.repair and not draft.unfinished(intent.repair.operation or ""):
        intent = replace(intent, repair=repairs.without_attempts(intent.repair))
    # Where our marks still stand, it may be the same machine reinstalled. To lift them is for a person.
    if node.succession is Succession.SCHEDULER and not any(listing.marks for listing in node.listings.values()):
        intent = replace(intent, episode=None, checks=())
        for hold in intent.holds:
            intent = intent.release(hold.name, CONTROLLER)
    draft.set_intent(node, intent)
    draft.change_incident(node.name, lambda it: it.handed_to([node.name]).ended(Outcome.REPLACED, draft.now.wall))
    holds = NameReuse.HOLDS_STAY() if intent.holds else NameReuse.NO_HOLDS()
    draft.record(EventKind.NODE_SUCCEEDED(node=node.name, holds=holds), CONTROLLER)
