"""The nodes that wait to be judged again, as a change to very many is worked in a few nodes at a time."""

import asyncio
import itertools
from collections.abc import Callable, Iterable, Mapping

from nodeward_controller.model.nodes.node import Node
from nodeward_controller.turns import Pause, in_turns

_REFRESH_AT_ONCE = 200


class OutdatedVerdicts:
    def __init__(self, nodes: Mapping[str, Node], refresh: Callable[[Node], None]) -> None:
        self.affect_budgets = False
        """The config has changed the pools, and some held nodes may still count in their old one."""
        self.intents_judged = asyncio.Event()
        """Set unless a large edit has changed nodes that wait for their turn."""
        self.intents_judged.set()
        self._changed: set[str] = set()
        self._nodes = nodes
        self._refresh = refresh
        self._in_question: dict[str, Node] = {}
        """Those with a fault or a hold, about which something may have to be decided at any moment."""
        self._generation = 0
        """It counts the changes that are about all nodes, so that none has to mark each."""
        self._decisions_as_of = self._all_as_of = 0

    def add(self, node: Node) -> None:
        """Its intent has changed. The caller catches up on it."""
        node.judged_in = None
        self._in_question[node.name] = node
        self._changed.add(node.name)
        self.intents_judged.clear()

    def add_all(self) -> None:
        """The nodes in question come first, and edits wait for those."""
        self._generation += 1
        if is_small := len(self._nodes) <= _REFRESH_AT_ONCE:
            self._all_as_of = self._generation
        first = self._nodes if is_small else self._in_question
        if len(first) <= _REFRESH_AT_ONCE:
            self._decisions_as_of = self._generation
        for node in list(itertools.islice(first.values(), _REFRESH_AT_ONCE)):
            self._refresh(node)

    def judged(self, node: Node) -> None:
        node.judged_in = self._generation
        if node.verdict.faults or node.intent.holds or node.intent.episode:
            self._in_question[node.name] = node

    def remove(self, node: Node) -> None:
        self._in_question.pop(node.name, None)
        self._changed.discard(node.name)
        if not self._changed:
            self.intents_judged.set()

    def up_to_date(self, node: Node) -> Node:
        """For a write, which must not rest on a verdict that still waits for its turn."""
        if node.judged_in != self._generation and self._nodes.get(node.name) is node:
            self._refresh(node)
        return node

    async def catch_up(self, nodes: Iterable[Node], between: Pause | None) -> None:
        async for node in in_turns(nodes, between=between):
            self.up_to_date(node)

    async def catch_up_on_decisions(self, between: Pause | None) -> None:
        """On the nodes about which something may be decided."""
        while self._decisions_as_of < (generation := self._generation):
            await self.catch_up(list(self._in_question.values()), between)
            self._decisions_as_of = max(self._decisions_as_of, generation)
        self.affect_budgets = False

    async def catch_up_on_all(self, between: Pause | None) -> None:
        await self.catch_up_on_decisions(between)
        if self._all_as_of < (generation := self._generation):
            await self.catch_up(list(self._nodes.values()), between)
            self._all_as_of = max(self._all_as_of, generation)
