"""Deciding when each node is reviewed, and in what order."""

import asyncio
import contextlib
import functools
import itertools
from collections.abc import Collection, Iterable
from typing import NoReturn

from nodeward_controller.bulk import in_order, mapped
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.fleet.editor import Editor
from nodeward_controller.model.intent import NodeIntent
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.policy.decisions import urgency
from nodeward_controller.operations.expiry import expire_holds, expire_mutes
from nodeward_controller.operations.review import review
from nodeward_controller.queues import WorkQueue
from nodeward_controller.store.database import StoreError

_REVIEW_EVERY = 0.5
_REVIEW_AT_ONCE = 125  # in each of the two tasks, whose edits may share a turn of the event loop
_PAUSE_FOR_EACH_NODE = 1e-3  # so that the rounds take little of the time, however many nodes are ailing


class Automation:
    def __init__(self, cluster: Cluster, editor: Editor) -> None:
        self._cluster = cluster
        self._editor = editor
        self._changed: WorkQueue[Node] = WorkQueue()
        self._fatal: WorkQueue[Node] = WorkQueue()
        self._known_faults: dict[str, set[str]] = {}
        """Of nodes that got no hold from their urgent review, as in `observe`. Another would only preempt orders."""
        cluster.listeners.append(self._look_at)

    async def run(self) -> NoReturn:
        async for node in self._cluster.each_node():
            self._look_at(node)
        async with asyncio.TaskGroup() as tasks:  # apart, so that a fatal fault waits for no round
            tasks.create_task(self._review_fatal_faults())
            await self._review_the_rest()

    async def _review_fatal_faults(self) -> NoReturn:
        while True:
            nodes = await self._fatal.take_all()
            with self._cluster.priority.urgent():
                await self._review(nodes, urgent=True)

    async def _review_the_rest(self) -> NoReturn:
        cluster, clock, next_round = self._cluster, self._cluster.clock, 0.0
        while True:
            nodes = set(await self._changed.take_all(timeout=max(0.0, next_round - clock.now())))
            if clock.now() >= next_round:
                next_round = clock.now() + max(_REVIEW_EVERY, len(cluster.standings) * _PAUSE_FOR_EACH_NODE)
                nodes.update(filter(None, await mapped(cluster.standings, cluster.nodes.get)))
            if nodes or cluster.intent.mutes:
                await self._review(nodes)

    async def _review(self, nodes: Collection[Node], *, urgent: bool = False) -> None:
        waiting = await in_order(nodes, urgency)
        with contextlib.suppress(StoreError):  # the next round tries again
            for _ in range(0, max(len(nodes), 1), _REVIEW_AT_ONCE):  # with no node, mutes still expire
                some = list(itertools.islice(waiting, _REVIEW_AT_ONCE))
                if not urgent:
                    await self._give_way()
                await self._editor.edit(functools.partial(_review_all, some), urgent=urgent)

    async def _give_way(self) -> None:
        if self._fatal:
            await asyncio.sleep(0)  # their review is about to begin, and has the first claim on a budget
        await self._cluster.priority.give_way()

    def _look_at(self, node: Node) -> None:
        is_urgent = self._is_newly_fatal(node)
        if not node.retired and (node.verdict.faults or _has_timers(node.intent)):
            self._cluster.standings.setdefault(node.name, None)
            if not node.intent.held_automatically:  # one that is can wait for the next round
                (self._fatal if is_urgent else self._changed).add(node)
        else:
            self._cluster.standings.pop(node.name, None)
            self._cluster.pools.set_waiting(node, waiting=False)

    def _is_newly_fatal(self, node: Node) -> bool:
        known = self._known_faults.pop(node.name, set())
        if node.retired or node.intent.held_automatically or not node.verdict.has_fatal_fault:
            return False
        self._known_faults[node.name] = faults = {fault.name for fault in node.verdict.faults if fault.fatal}
        return not faults <= known


async def _review_all(nodes: Iterable[Node], draft: Draft) -> None:
    await expire_mutes(draft)
    for node in sorted(
        (node for node in map(draft.cluster.outdated.up_to_date, nodes) if not node.retired), key=urgency
    ):
        await expire_holds(draft, node)
        review(draft, node)


def _has_timers(intent: NodeIntent) -> bool:
    return intent.episode is not None or any(hold.expires_at is not None for hold in intent.holds)
