"""Finding a cluster's nodes by name: a scheduler's name, an agent's, or that of a node that is retired."""

import asyncio
import contextlib
from collections import ChainMap
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence

from nodeward_common.api.resources import AgentState
from nodeward_controller.fleet.retired_nodes import RetiredNodes
from nodeward_controller.model.errors import Invalid
from nodeward_controller.model.intent import Moment
from nodeward_controller.model.nodes import selection, snapshots
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.presence import Presence
from nodeward_controller.model.operations import Operation
from nodeward_controller.turns import in_batches, in_turns

_EXPANDED_AT_ONCE = 1000


async def expanded(hostlists: Sequence[str]) -> list[str]:
    """In a thread if they are many, which shows only by trying."""
    with contextlib.suppress(Invalid):
        return selection.names_in(hostlists, _EXPANDED_AT_ONCE)
    return await asyncio.to_thread(selection.names_in, hostlists)


async def look_up(nodes: Mapping[str, Node], names: Sequence[str], listed_name: Callable[[str], str]) -> list[Node]:
    """Each once, by whichever names it is given."""
    found, missing = dict[str, Node](), dict[str, None]()
    async for batch in in_batches(names):
        for name in map(listed_name, batch):
            if node := nodes.get(name):
                found[name] = node
            else:
                missing[name] = None
    if missing:
        raise selection.unknown("node", list(missing), nodes)
    return list(found.values())


class NodeDirectory:
    """The part of a Cluster that only keeps the nodes, and judges none."""

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self._retired = RetiredNodes()
        self._by_agent_name: dict[str, Node] = {}

    def record_of(self, name: str) -> Node:
        """Of a retired node too, and a blank one for a new name."""
        return self.nodes.get(name) or self._retired.get(name) or Node(name)

    def find(self, name: str) -> Node | None:
        """By its scheduler's name for it, or its agent's."""
        return self.nodes.get(self._listed_name(name))

    def node(self, name: str, *, retired_too: bool = False) -> Node:
        if (found := self.find(name) or (self._retired.get(self._listed_name(name)) if retired_too else None)) is None:
            raise selection.unknown("node", [name], self.nodes)
        return found

    async def each_node(self) -> AsyncIterator[Node]:
        """In turns: those that it has now, unless they leave before theirs."""
        async for name in in_turns(list(self.nodes)):
            if node := self.nodes.get(name):
                yield node

    async def named(self, hostlists: Sequence[str], *, retired_too: bool = False) -> list[Node]:
        names = await expanded(hostlists)
        known = ChainMap(self.nodes, await self._retired_among(names)) if retired_too else self.nodes
        return await look_up(known, names, self._listed_name)

    def pool_of(self, names: Iterable[str]) -> str | None:
        """The pool that all of these nodes are in, if there is one."""
        pools = set(map(self.pool_of_node, names))
        return pools.pop() if len(pools) == 1 else None

    async def pool_of_many(self, names: Sequence[str]) -> str | None:
        pools = {self.pool_of(batch) async for batch in in_batches(names)}
        return pools.pop() if len(pools) == 1 else None

    def pool_of_node(self, name: str) -> str | None:
        node = self.nodes.get(name) or self._retired.loaded.get(name)
        return node.verdict.pool if node else None

    def presence(self, node: str) -> Presence | None:
        found = self._by_agent_name.get(node) or self.nodes.get(node) or self._retired.loaded.get(node)
        return found.presence if found else None

    def unheard(self) -> AsyncIterator[str]:
        return (node.address async for node in self.each_node() if node.verdict.agent is AgentState.UNHEARD)

    def _listed_name(self, name: str) -> str:
        return self._by_agent_name[name].name if name in self._by_agent_name else name

    def _name_agent(self, node: Node, name: str | None) -> None:
        self._by_agent_name.pop(node.agent_name or "", None)
        node.agent_name = name
        if name:
            self._by_agent_name[name] = node

    async def _retired_among(self, names: Sequence[str]) -> dict[str, Node]:
        found = (self._retired.get(self._listed_name(name)) async for batch in in_batches(names) for name in batch)
        return {node.name: node async for node in found if node}

    async def _unload_retired(self, operations: Iterable[Operation], now: Moment) -> None:
        if not self._retired.has_settled(now.clock):
            return
        at_work_on: set[str] = set()
        async for operation in in_turns(list(operations)):
            at_work_on.update(operation.nodes)
        async for node in in_turns(self._retired.settled(now.clock)):
            if node.name in at_work_on:
                self._retired.add(node, now.clock)
            elif self._retired.unload(node):
                self._name_agent(node, None)
            elif node.presence.state(now.clock) is not AgentState.REPORTING:
                slim = snapshots.sight_retired(node, node.intent, now)
                node.presence = snapshots.restore(node.name, node.intent, *slim, now.clock).presence
