"""Holding a node that has joined, or has a new GPU, for the tests that it must then pass."""

import asyncio
import functools
from dataclasses import replace
from typing import NoReturn

from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.fleet.editor import Editor
from nodeward_controller.model.gate import Refusal, Request, Verb
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.intent import AUTOMATION, CONTROLLER, TEST_CHECK, UNTESTED_HOLD
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import OperationCause
from nodeward_controller.model.tests import required
from nodeward_controller.model.tests.rules import Occasion
from nodeward_controller.operations.workflows.test.holds import Untested, await_tests
from nodeward_controller.queues import WorkQueue

_AT_ONCE = 200
_LOOK_AT_CONFIG_EVERY = 1.0
_WHY = {Occasion.JOIN: Untested.IS_NEW(), Occasion.SWAP: Untested.HAS_NEW_GPU()}


class ArrivalWatch:
    def __init__(self, cluster: Cluster, editor: Editor) -> None:
        self._cluster = cluster
        self._editor = editor
        self._due: WorkQueue[Node] = WorkQueue()
        cluster.listeners.append(self._look_at)

    async def run(self) -> NoReturn:
        async for node in self._cluster.each_node():
            self._look_at(node)
        while True:
            await self._editor.insist(functools.partial(_hold_all, await self._due.take(_AT_ONCE)))

    async def remember_nodes(self) -> NoReturn:
        """While a test is due on `join`, a node that joins when no controller runs is known to be new."""
        cluster = self._cluster

        def remember(schedulers: tuple[str, ...], draft: Draft) -> None:
            draft.cluster_intent = replace(draft.cluster_intent, watched_for_joins=schedulers)

        while True:  # a reload may turn it on or off
            guarded = any(Occasion.JOIN in (rule.on or ()) for rule in cluster.tests.values())
            watched = tuple(each.name for each in cluster.schedulers if guarded)
            if watched != cluster.intent.watched_for_joins and (cluster.all_read.is_set() or not guarded):
                await self._editor.insist(functools.partial(remember, watched))
            await asyncio.sleep(_LOOK_AT_CONFIG_EVERY)

    def _look_at(self, node: Node) -> None:
        # No job wakes a held node, so one that is powered down is held once it is up.
        arrived = (node.arrivals or node.untested) and not (node.dormant or node.succession)
        if required.awaited(node.intent) if node.retired else arrived:
            self._due.add(node)


def _hold_all(nodes: list[Node], draft: Draft) -> None:
    for node in nodes:
        if node.retired:  # if it returns, it joins anew
            for test in required.awaited(draft.intent(node)):
                draft.release(node, UNTESTED_HOLD + test, CONTROLLER, OperationCause.NODE_RETIRED(node=node.name))
        elif not node.succession:
            _hold(draft, node)


def _hold(draft: Draft, node: Node) -> None:
    intent, arrivals = draft.intent(node), node.arrivals
    if Occasion.JOIN in arrivals:  # what was released under its name before must not lift the newcomer's taint
        releasing = frozenset(name for name in intent.releasing if not name.startswith(UNTESTED_HOLD))
        draft.set_intent(node, intent := replace(intent, releasing=releasing))
    tainted = node.untested and not (required.awaited(intent) or intent.is_newly_tested)
    is_worker = not (intent.owned and intent.owned.control_plane)
    for occasion in dict.fromkeys([*arrivals, *[Occasion.JOIN] * tainted]) if is_worker else ():
        for test in required.configured(node, draft.cluster.tests, occasion):
            if not (refusal := draft.refusal(node, Request(Verb.QUARANTINE, AUTOMATION, [TEST_CHECK + test]))):
                await_tests(draft, node, [test], _WHY[occasion], AUTOMATION)
            elif occasion in arrivals and refusal.is_a(Refusal.MODE):
                draft.record(EventKind.TEST_SKIPPED(node=node.name, test=test, why=refusal), AUTOMATION)

    def forget() -> None:
        node.arrivals = tuple(each for each in node.arrivals if each not in arrivals)
        if not node.retired:
            draft.cluster.observed(node)

    if arrivals:
        draft.afterwards.append(forget)
