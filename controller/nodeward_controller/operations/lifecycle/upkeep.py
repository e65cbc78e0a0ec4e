"""Keeping records true to the machines: replacing those that have vanished, and noticing when a name is reused."""

import asyncio
import contextlib
import functools
from collections import defaultdict
from dataclasses import replace
from typing import NoReturn

from nodeward_common.api.resources import AgentState, Mode
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.editor import Draft, Editor
from nodeward_controller.fleet.provider import ProviderClient
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.intent import CONTROLLER, Stage
from nodeward_controller.model.nodes.node import Node, Succession
from nodeward_controller.operations import records
from nodeward_controller.operations.lifecycle.commands import Reshaper
from nodeward_controller.queues import WorkQueue

_LISTS_TO_BE_SURE = 2


async def replace_vanished(cluster: Cluster, editor: Editor, supply: ProviderClient) -> NoReturn:
    def make_good(pool: str, nodes: list[Node], draft: Draft) -> None:
        paused = draft.cluster_intent.mode is Mode.OBSERVE  # by a person, or by a restore
        if not paused and all(draft.intent(node).stage is Stage.JOINED for node in nodes):
            Reshaper(draft, CONTROLLER, supply.supplier).make_good(pool, nodes)

    while True:
        await asyncio.sleep(1.0)
        vanished = defaultdict(list)
        for name, misses in supply.missed.items():
            if misses >= _LISTS_TO_BE_SURE and (node := cluster.nodes.get(name)) and _shows_no_life(cluster, node):
                vanished[node.verdict.pool].append(node)
        for pool, nodes in vanished.items():
            with contextlib.suppress(Refused):  # the pool is busy, and gets its turn afterwards
                await editor.insist(functools.partial(make_good, pool, nodes))


def _shows_no_life(cluster: Cluster, node: Node) -> bool:
    """A provider's list can be wrong, so its agent and its schedulers have to agree."""
    readable = not any(cluster.facts.schedulers[scheduler] for scheduler in node.listings)
    return node.verdict.agent is AgentState.SILENT and readable and all(each.problem for each in node.listings.values())


class Successions:
    """When another machine takes a node's name, what was decided about the old one must not touch it."""

    def __init__(self, cluster: Cluster, editor: Editor) -> None:
        self._cluster = cluster
        self._editor = editor
        self._queue: WorkQueue[Node] = WorkQueue()
        cluster.listeners.append(self._look_at)

    async def run(self) -> NoReturn:
        while True:
            for node in await self._queue.take_all():
                if node.succession:
                    await self._editor.insist(functools.partial(_start_afresh, node))
                    node.succession = None
                    self._cluster.observed(node)

    def _look_at(self, node: Node) -> None:
        if node.succession and not node.retired:
            self._queue.add(node)


def _start_afresh(node: Node, draft: Draft) -> None:
    records.cancel(draft, f"another machine has taken the name {node.name}", lambda each: each.nodes == (node.name,))
    intent = replace(draft.intent(node), faults=(), rolled=None)
    if intent.repair and not draft.unfinished(intent.repair.operation or ""):
        intent = replace(intent, repair=replace(intent.repair, attempts=()))
    # Where our marks still stand, it may be the same machine reinstalled. To lift them is for a person.
    if node.succession is Succession.SCHEDULER and not any(listing.marks for listing in node.listings.values()):
        intent = replace(intent, episode=None)
        for hold in intent.holds:
            intent = intent.release(hold.name, CONTROLLER)
    draft.set_intent(node, intent)
    fate = "its holds stay until someone releases them" if intent.holds else "it starts with no holds"
    draft.record("node.succeeded", f"another machine has taken the name {node.name}; {fate}", node.name, CONTROLLER)
