"""When a scheduler lists a machine under another form of its host name, its two records become one node."""

import functools
from dataclasses import replace
from typing import NoReturn

from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.fleet.editor import Editor
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.intent import CONTROLLER
from nodeward_controller.model.nodes.host_names import is_disputed, listed_as, short_name
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import OperationCause
from nodeward_controller.operations import records
from nodeward_controller.queues import WorkQueue

_AT_ONCE = 200


class HostNameWatch:
    def __init__(self, cluster: Cluster, editor: Editor) -> None:
        self._cluster = cluster
        self._editor = editor
        self._long_names: dict[str, tuple[str, ...]] = {}
        """By short name, the nodes whose names are not already that."""
        self._unsettled: WorkQueue[str] = WorkQueue()
        cluster.listeners.append(self._look_at)

    async def run(self) -> NoReturn:
        async for node in self._cluster.each_node():
            self._look_at(node)
        while True:
            shorts = await self._unsettled.take(_AT_ONCE)
            await self._cluster.all_read.wait()  # or a scheduler may yet list the host name itself
            await self._editor.insist(functools.partial(self._merge_all, shorts))

    def _look_at(self, node: Node) -> None:
        if (short := short_name(node.name)) != node.name:
            others = tuple(name for name in self._long_names.pop(short, ()) if name != node.name)
            if names := others if node.retired else (*others, node.name):
                self._long_names[short] = names
        if short in self._long_names and (self._pairs(short) or self._disputed(short)):
            self._unsettled.add(short)

    def _namesakes(self, short: str) -> list[Node]:
        return list(filter(None, map(self._cluster.nodes.get, (short, *self._long_names.get(short, ())))))

    def _disputed(self, short: str) -> list[Node]:
        namesakes = self._namesakes(short)
        return [node for node in namesakes if is_disputed(node, namesakes)]

    def _pairs(self, short: str) -> list[tuple[Node, Node]]:
        namesakes = self._namesakes(short)
        return [(host, listed) for host in namesakes if (listed := listed_as(host, namesakes))]

    def _merge_all(self, shorts: list[str], draft: Draft) -> None:
        for short in shorts:
            for host, listed in self._pairs(short):
                _merge(draft, host, listed)
            draft.afterwards += (functools.partial(self._cluster.unassign_agent, it) for it in self._disputed(short))


def _merge(draft: Draft, host: Node, listed: Node) -> None:
    """The listed node gets the holds and the history that were stored under the host name, and then its agent."""
    cluster, intent = draft.cluster, draft.intent(listed)
    for hold in draft.intent(host).holds:
        if not ((same := intent.hold(hold.name)) and same.actor == hold.actor):
            intent = intent.place(replace(hold, name=intent.default_hold(hold.actor)) if same else hold)
    draft.set_intent(listed, intent)
    renamed = OperationCause.NODE_RENAMED(node=host.name, name=listed.name)
    records.cancel_on(draft, host.name, renamed)
    draft.record(EventKind.NODE_RENAMED(node=listed.name, host=host.name), CONTROLLER)
    draft.changes.renamed_nodes[cluster.name, host.name] = listed.name
    draft.changes.dropped_nodes.add((cluster.name, host.name))
    draft.afterwards.append(functools.partial(cluster.assign_agent, listed, host))
