"""An index of a cluster's nodes with a problem, so that asking what is wrong costs nothing for the healthy ones."""

import contextlib
from collections import Counter
from dataclasses import replace
from datetime import datetime
from typing import TypeVar

from nodeward_common.api.resources import AgentState, NodeStatus
from nodeward_common.protocol.health import Status
from nodeward_controller.bulk import computed, kept
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.nodes import problems
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.observations import UNREACHABLE
from nodeward_controller.model.nodes.problems import AffectedNode, NodeProblem, Problem
from nodeward_controller.store.database import StoreError
from nodeward_controller.store.store import Store
from nodeward_controller.turns import in_turns

Key = TypeVar("Key")

_ONSET_EVENTS = {UNREACHABLE: "agent.silent", problems.AGENT: "agent.silent", problems.SCHEDULER: "node.status"}


class NodeCounter(Counter[Key]):
    """How many nodes have each key, kept up to date one node at a time."""

    def __init__(self) -> None:
        super().__init__()
        self.keys_of: dict[str, tuple[Key, ...]] = {}

    def enter(self, node: str, *keys: Key) -> None:
        if keys == self.keys_of.get(node, ()):
            return
        for key in self.keys_of.pop(node, ()):
            self[key] -= 1
            if not self[key]:
                del self[key]
        if keys:
            self.keys_of[node] = keys
            self.update(keys)


class ProblemIndex:
    def __init__(self, cluster: Cluster, store: Store) -> None:
        self.affected: dict[str, AffectedNode] = {}
        self.broken_schedulable: set[str] = set()
        self.failing_checks: NodeCounter[str] = NodeCounter()
        self.absent_agents: NodeCounter[AgentState] = NodeCounter()
        self.expiring_certificates: dict[str, datetime] = {}
        self._cluster = cluster
        self._store = store
        self._rack_sizes: NodeCounter[str] = NodeCounter()
        self._undated: set[str] = set()
        """Nodes that were ailing before the controller started."""
        cluster.listeners.append(self._look_at)

    async def restore(self) -> None:
        async for node in self._cluster.each_node():
            self._look_at(node)
        self._undated = set(self.affected)

    async def problems(self, pool: str | None = None) -> list[Problem]:
        affected = await self.snapshot()
        if pool is not None:
            affected = await kept(affected, lambda each: self._cluster.pool_of_node(each.node) == pool)
        return await self.grouped(affected)

    async def snapshot(self) -> list[AffectedNode]:
        if self._undated:
            with contextlib.suppress(StoreError):  # until it can be read, they date from the start
                await self._recall_onsets()
        return list(self.affected.values())

    async def grouped(self, affected: list[AffectedNode]) -> list[Problem]:
        rack_sizes = dict(self._rack_sizes)
        return await computed(lambda: problems.group(affected, rack_sizes), size=len(affected))

    def _look_at(self, node: Node) -> None:
        name, verdict = node.name, node.verdict
        self.expiring_certificates.pop(name, None)
        self.broken_schedulable.discard(name)
        if node.retired:
            for counter in (self._rack_sizes, self.failing_checks, self.absent_agents):
                counter.enter(name)
            self.affected.pop(name, None)
            return
        # A node that is off for good would warn for ever, and its silence has its own warning.
        if (run := node.presence.latest) and not node.presence.silent and (at := run.summary.certificate_expires_at):
            self.expiring_certificates[name] = at
        rack = node.rack
        self._rack_sizes.enter(name, *([rack] if rack else []))
        failing = (check.name for check in verdict.checks if check.status is Status.FAIL)
        self.failing_checks.enter(name, *([] if verdict.away else failing))
        self.absent_agents.enter(
            name, *([] if verdict.agent is AgentState.REPORTING or verdict.away else [verdict.agent])
        )
        before = self.affected.pop(name, None)
        if problem := problems.problem_of(node) or self._awaiting_a_person(node):
            lasting = before and before.problem.check == problem.check
            self.affected[name] = AffectedNode(
                name, problem, rack, before.onset if before and lasting else self._cluster.clock.wall()
            )
            if verdict.status is NodeStatus.NOT_READY and verdict.schedulable:
                self.broken_schedulable.add(name)

    def _awaiting_a_person(self, node: Node) -> NodeProblem | None:
        return problems.awaiting_a_person(node, self._cluster.gate_facts()) if node.intent.holds else None

    async def _recall_onsets(self) -> None:
        kinds = {EventKind.CHECK_FAILED.code, *_ONSET_EVENTS.values()}
        times = await self._store.latest_event_times(self._cluster.name, self._undated & self.affected.keys(), kinds)
        async for node in in_turns(map(self.affected.get, list(self._undated))):
            if not node:
                continue
            if time := times.get((node.node, _ONSET_EVENTS.get(node.problem.check, EventKind.CHECK_FAILED.code))):
                self.affected[node.node] = replace(node, onset=time)
        self._undated.clear()
