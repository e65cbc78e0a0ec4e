"""A cluster as one caller sees it: all of it, or one pool as if there were no other."""

from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from nodeward_controller.bulk import kept, sorted_list
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.node_directory import expanded, look_up
from nodeward_controller.model.clusters.pools import PoolTally
from nodeward_controller.model.clusters.status import ClusterVerdict, seen_from_pool
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.nodes import selection
from nodeward_controller.model.nodes.mutes import Mute
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.racks import nvlink_domain
from nodeward_controller.model.nodes.selection import Unknown
from nodeward_controller.turns import in_batches


@dataclass(frozen=True, slots=True)
class ClusterView:
    cluster: Cluster
    only_pool: str | None = None

    def has_pool(self, pool: str | None) -> bool:
        return self.only_pool in (None, pool)

    def has(self, node: str) -> bool:
        """A retired node is in no pool."""
        found = self.cluster.nodes.get(node)
        return self.has_pool(found.verdict.pool if found else None)

    def nodes(self) -> Mapping[str, Node]:
        return self.cluster.nodes if self.only_pool is None else _PoolNodes(self.cluster, self.only_pool)

    def node(self, name: str, *, retired_too: bool = False) -> Node:
        if self.only_pool is None:
            return self.cluster.node(name, retired_too=retired_too)
        if (found := self.cluster.find(name)) and self.has(found.name):
            return found
        raise selection.unknown("node", [name], ())

    def pool(self, named: str | None) -> str | None:
        """The pool that a request is about, whether it names one or not."""
        if named is not None and not self.has_pool(named):
            raise selection.unknown("pool", [named], ())
        return self.only_pool or named

    async def select(
        self,
        names: Sequence[str] | None = None,
        pool: str | None = None,
        labels: str | None = None,
        *,
        rack: str | None = None,
        retired_too: bool = False,
    ) -> list[Node]:
        """The nodes that match all that is given. A retired node is found only by its name."""
        cluster, sources = self.cluster, self.cluster.label_sources()
        if names is None:
            nodes = await self._all_nodes()
        elif self.only_pool is None:
            nodes = await cluster.named(names, retired_too=retired_too)
        else:
            nodes = await look_up(self.nodes(), await expanded(names), self._listed_name)
        if rack is not None:
            nodes = await self._in_rack(nodes, rack)
        if (pool := self.pool(pool)) is not None:
            self._require_pool(pool)
        chosen = selection.select((), pool, labels, sources)  # a mistake is refused even if there is no node
        async for batch in in_batches(nodes):
            chosen += selection.select(batch, pool, labels, sources)
        return chosen

    def _require_pool(self, pool: str) -> None:
        """One may have no node yet."""
        if not (self.only_pool or pool in self.cluster.pools or pool in (known := self.cluster.verdict().pools)):
            raise selection.unknown("pool", [pool], known)

    async def _all_nodes(self) -> list[Node]:
        nodes = list(self.cluster.nodes.values())
        if self.only_pool is None:
            return nodes
        return await kept(nodes, lambda node: node.verdict.pool == self.only_pool)

    async def _in_rack(self, nodes: list[Node], rack: str) -> list[Node]:
        """Or in the NVLink domain of that name, which may span racks."""
        if unread := self.cluster.label_sources().unread:
            raise Refused(Unknown.RACKS_UNREAD(schedulers=unread))
        if found := await kept(nodes, lambda node: rack in _places(node)):
            return found
        everyone = in_batches(await self._all_nodes())
        if rack not in (
            known := {name async for batch in everyone for node in batch for name in _places(node) if name}
        ):
            raise selection.unknown("rack", [rack], known)
        return []

    async def waiting_for_budget(self) -> list[str]:
        return await sorted_list(self._waiting_for_budget())

    def _waiting_for_budget(self) -> set[str]:
        pools = self.cluster.pools
        return (pools if self.only_pool is None else pools.get(self.only_pool, PoolTally())).waiting_for_budget

    async def orphans(self) -> list[str]:
        return await sorted_list(self._orphans())

    def _orphans(self) -> Collection[str]:
        cluster = self.cluster
        return cluster.intent.orphans if self.only_pool is None else cluster.orphans.by_pool.get(self.only_pool, ())

    def verdict(self) -> ClusterVerdict:
        whole, facts = self.cluster.verdict(), self.cluster.facts
        if self.only_pool is None:
            return whole
        sources = ("broker", "provider", *facts.schedulers, *facts.sources)
        return seen_from_pool(whole, self.only_pool, sources, self._waiting_for_budget(), self._orphans())

    async def mutes(self) -> AsyncIterator[Mute]:
        """Those that may cover one of its nodes, without the names of any others."""
        for mute in self.cluster.intent.mutes:
            nodes = frozenset(await kept(mute.scope.nodes, self.has))
            if (mute.scope.pool is None or self.has_pool(mute.scope.pool)) and (nodes or not mute.scope.nodes):
                yield replace(mute, scope=replace(mute.scope, nodes=nodes))

    def _listed_name(self, name: str) -> str:
        found = self.cluster.find(name)
        return found.name if found and self.has(found.name) else name


@dataclass(frozen=True, slots=True)
class _PoolNodes(Mapping[str, Node]):
    """So that a look-up in one pool needs no pass over the cluster."""

    cluster: Cluster
    pool: str

    def __getitem__(self, name: str) -> Node:
        if (node := self.cluster.nodes[name]).verdict.pool != self.pool:
            raise KeyError(name)
        return node

    def __iter__(self) -> Iterator[str]:
        return (name for name, node in self.cluster.nodes.items() if node.verdict.pool == self.pool)

    def __len__(self) -> int:
        return tally.size if (tally := self.cluster.pools.get(self.pool)) else 0


def _places(node: Node) -> tuple[str | None, str | None]:
    return node.rack, nvlink_domain(node)
