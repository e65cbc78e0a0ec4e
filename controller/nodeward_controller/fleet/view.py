"""A cluster as one caller sees it: all of it, or one pool as if there were no other."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.model.clusters.status import ClusterVerdict, seen_from_pool
from nodeward_controller.model.nodes import selection
from nodeward_controller.model.nodes.mutes import Mute
from nodeward_controller.model.nodes.node import Node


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
        if self.only_pool is None:
            return self.cluster.nodes
        return {name: node for name, node in self.cluster.nodes.items() if node.verdict.pool == self.only_pool}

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

    def select(
        self, names: Sequence[str] | None, pool: str | None, labels: str | None, *, rack: str | None = None
    ) -> list[Node]:
        if self.only_pool is None:
            return self.cluster.select(names, pool, labels, rack=rack)
        own, sources = self.nodes(), self.cluster.label_sources()
        chosen = list(own.values()) if names is None else selection.named(own, names, self._listed_name)
        if rack is not None:
            chosen = selection.in_rack(chosen, rack, own.values(), sources)
        return selection.select(chosen, [self.only_pool], self.pool(pool), labels, sources)

    def waiting_for_budget(self) -> list[str]:
        return sorted(filter(self.has, self.cluster.waiting_for_budget))

    def orphans(self) -> list[str]:
        return sorted(name for name, pool in self.cluster.intent.orphans.items() if self.has_pool(pool))

    def verdict(self) -> ClusterVerdict:
        whole, facts = self.cluster.verdict(), self.cluster.facts
        if self.only_pool is None:
            return whole
        sources = ("broker", "provider", *facts.schedulers, *facts.sources)
        return seen_from_pool(whole, self.only_pool, sources, self.waiting_for_budget(), self.orphans())

    def mutes(self) -> Iterator[Mute]:
        """Those that may cover one of its nodes, without the names of any others."""
        for mute in self.cluster.intent.mutes:
            nodes = frozenset(filter(self.has, mute.scope.nodes))
            if (mute.scope.pool is None or self.has_pool(mute.scope.pool)) and (nodes or not mute.scope.nodes):
                yield replace(mute, scope=replace(mute.scope, nodes=nodes))

    def _listed_name(self, name: str) -> str:
        found = self.cluster.find(name)
        return found.name if found and self.has(found.name) else name
