"""Polling one source of outside signals, and giving each node what it says of it."""

import asyncio
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NoReturn

from nodeward_common.text import one_line
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.model.nodes import signals
from nodeward_controller.model.nodes.host_names import short_name
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.observations import Check
from nodeward_controller.sources.base import Signal, Source, SourceError
from nodeward_controller.turns import in_turns

log = logging.getLogger(__name__)


class SourceWatch:
    def __init__(self, source: Source, cluster: Cluster) -> None:
        self.source = source
        self.matched = 0
        """How many signals of the last read were about nodes that we know."""
        self.unmatched: Counter[str] = Counter()
        """The rest, by the host that each names."""
        self._cluster = cluster
        self._concerned: set[Node] = set()

    async def restore(self) -> None:
        nodes, name = self._cluster.each_node(), self.source.name
        self._concerned = {node async for node in nodes if any(each.source == name for each in node.signals)}

    async def run(self) -> NoReturn:
        while True:
            try:
                await self._take(await self.source.read())
            except SourceError as error:
                await self._set_problem(one_line(str(error), 500))
            else:
                await self._set_problem(None)  # last, or what it said before an outage would count again for a moment
            await asyncio.sleep(self.source.poll_interval)

    async def _take(self, found: Sequence[Signal]) -> None:
        by_node: defaultdict[Node, list[Check]] = defaultdict(list)
        unmatched: Counter[str] = Counter()
        async for host, check in in_turns(found):
            if node := self._find(_names_for(host) if host else ()):
                by_node[node].append(check)
            else:
                unmatched[one_line(host, 100) if host else f"(no node in {check.name})"] += 1
        async for node in in_turns([*by_node, *self._concerned.difference(by_node)]):
            self._cluster.set_signals(node, signals.updated(node.signals, self.source.name, by_node.get(node, ())))
        self._concerned, self.matched, self.unmatched = set(by_node), len(found) - unmatched.total(), unmatched

    def _find(self, names: Iterable[str]) -> Node | None:
        return next(filter(None, map(self._cluster.find, names)), None)

    async def _set_problem(self, problem: str | None) -> None:
        cluster, name = self._cluster, self.source.name
        before = cluster.facts.sources[name]
        cluster.facts = replace(cluster.facts, sources={**cluster.facts.sources, name: problem})
        if problem and problem != before:
            log.warning("%s: cannot read %s: %s", cluster.name, name, problem)
        if bool(problem) != bool(before):
            async for node in in_turns(self._concerned):
                cluster.refresh(node)


def _names_for(host: str) -> tuple[str, ...]:
    """The most exact first. Prometheus's `instance` has a port, and often a domain that a scheduler leaves out."""
    host = re.sub(r":\d+$", "", host)
    return host, host.lower(), short_name(host)
