"""Deciding when each node is reviewed, and in what order."""

import asyncio
import contextlib
import functools
from collections.abc import Iterable
from typing import NoReturn

from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.editor import Draft, Editor
from nodeward_controller.model.intent import NodeIntent
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.policy.decisions import urgency
from nodeward_controller.operations.expiry import expire_holds, expire_mutes
from nodeward_controller.operations.fleet_pass import each_node
from nodeward_controller.operations.review import review
from nodeward_controller.queues import WorkQueue
from nodeward_controller.store.database import StoreError

_REVIEW_EVERY = 0.5
_REVIEW_AT_ONCE = 250
_PAUSE_FOR_EACH_NODE = 1e-3  # so that the rounds take little of the time, however many nodes are ailing


class Automation:
    def __init__(self, cluster: Cluster, editor: Editor) -> None:
        self._cluster = cluster
        self._editor = editor
        self._changed: WorkQueue[Node] = WorkQueue()
        cluster.listeners.append(self._look_at)

    async def run(self) -> NoReturn:
        async for node in each_node(self._cluster):
            self._look_at(node)
        async with asyncio.TaskGroup() as tasks:  # apart, so that a new fault waits for no round
            tasks.create_task(self._review_changes())
            await self._review_in_rounds()

    async def _review_changes(self) -> NoReturn:
        while True:
            nodes = await self._changed.take_all()
            is_urgent = any(fault.fatal for node in nodes for fault in node.verdict.faults)
            with self._cluster.priority.urgent() if is_urgent else contextlib.nullcontext():
                await self._review(nodes)

    async def _review_in_rounds(self) -> NoReturn:
        cluster = self._cluster
        while True:
            next_round = cluster.clock.now() + max(_REVIEW_EVERY, len(cluster.standings) * _PAUSE_FOR_EACH_NODE)
            if cluster.standings or cluster.intent.mutes:
                await self._review(cluster.nodes[name] for name in cluster.standings)
            await asyncio.sleep(next_round - cluster.clock.now())

    async def _review(self, nodes: Iterable[Node]) -> None:
        in_order = sorted(nodes, key=urgency)
        with contextlib.suppress(StoreError):  # the next round tries again
            for start in range(0, max(len(in_order), 1), _REVIEW_AT_ONCE):  # with no node, mutes still expire
                await self._editor.edit(functools.partial(_review_all, in_order[start : start + _REVIEW_AT_ONCE]))

    def _look_at(self, node: Node) -> None:
        if not node.retired and (node.verdict.faults or _has_timers(node.intent)):
            self._cluster.standings.setdefault(node.name, None)
            if not node.intent.held_automatically:  # one that is can wait for the next round
                self._changed.add(node)
        else:
            self._cluster.standings.pop(node.name, None)
            self._cluster.waiting_for_budget.discard(node.name)


def _review_all(nodes: Iterable[Node], draft: Draft) -> None:
    expire_mutes(draft)
    for node in sorted((node for node in nodes if not node.retired), key=urgency):
        expire_holds(draft, node)
        review(draft, node)


def _has_timers(intent: NodeIntent) -> bool:
    return intent.episode is not None or any(hold.expires_at is not None for hold in intent.holds)
