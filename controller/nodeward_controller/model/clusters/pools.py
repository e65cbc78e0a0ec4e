"""A pool's status, from running tallies, so that reading it costs the same for any number of nodes."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal

from nodeward_common.api.orders import PoolSpec
from nodeward_common.api.resources import NodeStatus, PoolStatus
from nodeward_common.text import count, some_sorted
from nodeward_controller.model.clusters.sunk import NodeGroup, SunkCluster, SunkMode
from nodeward_controller.model.intent import ClusterIntent, NodeIntent, Phase
from nodeward_controller.model.nodes.node import Node, Verdict
from nodeward_controller.model.operations import Lifecycle, Operation

_DEGRADED_PERCENT = 2


@dataclass(slots=True)
class PoolTally:
    """A pool in numbers."""

    counts: Counter[NodeStatus] = field(default_factory=Counter)
    listed: int = 0
    awaited: int = 0
    degraded: set[str] = field(default_factory=set)
    closed_unready: int = 0
    """Not ready, but closed to work, so that they do not degrade it."""
    held_automatically: set[str] = field(default_factory=set)
    awaiting_slot: set[str] = field(default_factory=set)
    waiting_for_budget: set[str] = field(default_factory=set)

    @property
    def size(self) -> int:
        return self.counts.total()

    @property
    def trouble(self) -> str | None:
        if len(self.degraded) * 100 <= self.size * _DEGRADED_PERCENT:
            return None
        names = some_sorted(self.degraded)
        besides = f", not counting {self.closed_unready} closed to work" if self.closed_unready else ""
        return f"{len(self.degraded)} of {count(self.size, 'node')} not ready or silent ({names}){besides}"

    def add(self, name: str, verdict: Verdict, intent: NodeIntent) -> None:
        self._count(verdict, +1)
        if verdict.degrades_pool:
            self.degraded.add(name)
        self.count_holds(name, verdict, intent)

    def count_holds(self, name: str, verdict: Verdict, intent: NodeIntent) -> None:
        """In place of those that were counted for the node before."""
        self._uncount_holds(name)
        if intent.held_automatically and not verdict.is_leaving:
            self.held_automatically.add(name)
            if intent.awaits_slot:
                self.awaiting_slot.add(name)

    def remove(self, name: str, verdict: Verdict) -> None:
        self._count(verdict, -1)
        self.degraded.discard(name)
        self.waiting_for_budget.discard(name)
        self._uncount_holds(name)

    def _uncount_holds(self, name: str) -> None:
        self.held_automatically.discard(name)
        self.awaiting_slot.discard(name)

    def _count(self, verdict: Verdict, sign: int) -> None:
        self.counts[verdict.status] += sign
        if verdict.status is NodeStatus.NOT_READY and not (verdict.schedulable or verdict.degrades_pool):
            self.closed_unready += sign
        self.listed += sign * verdict.listed
        self.awaited += sign * verdict.awaited


class PoolTallies(dict[str, PoolTally]):
    """By name, the pools that have nodes."""

    def __init__(self) -> None:
        self.waiting_for_budget: set[str] = set()
        """The failing nodes of all pools that automation may not hold yet."""

    def add(self, node: Node) -> None:
        if (pool := node.verdict.pool) not in self:
            self[pool] = PoolTally()
        self[pool].add(node.name, node.verdict, node.intent)
        if node.name in self.waiting_for_budget:
            self[pool].waiting_for_budget.add(node.name)

    def set_waiting(self, node: Node, *, waiting: bool) -> None:
        pool = node.verdict.pool
        for each in (self, self[pool]) if pool in self else (self,):
            if waiting:
                each.waiting_for_budget.add(node.name)
            else:
                each.waiting_for_budget.discard(node.name)

    def remove(self, node: Node) -> None:
        tally = self[node.verdict.pool]
        tally.remove(node.name, node.verdict)
        if not tally.size:
            del self[node.verdict.pool]


@dataclass(frozen=True, slots=True)
class PoolVerdict:
    name: str
    status: PoolStatus
    message: str
    wanted: int
    actual: int
    tally: PoolTally
    managed_by: Literal["nodeward", "sunk", "helm"] | None = None
    spec: PoolSpec | NodeGroup | None = None


def judge_pools(
    intent: ClusterIntent, tallies: Mapping[str, PoolTally], under_way: Collection[Operation], sunk: SunkCluster | None
) -> dict[str, PoolVerdict]:
    """`under_way` has the unfinished operations on the cluster and its pools."""
    groups = {group.name: group for group in sunk.groups} if sunk else {}
    verdicts = {}
    for name in sorted(tallies.keys() | intent.pools.keys() | groups.keys()):
        tally = tallies.get(name) or PoolTally()
        own = next((each for each in under_way if each.pool == name), None)
        message = own.message if own else intent.pool_messages.get(name) or tally.trouble or ""
        if spec := intent.pools.get(name):
            status = _status_of_ours(spec, tally, intent, own, under_way)
            actual = tally.size - tally.awaited
            verdicts[name] = PoolVerdict(name, status, message, spec.count, actual, tally, "nodeward", spec)
        elif sunk and (group := groups.get(name)):
            verdicts[name] = _judge_group(group, sunk, tally, own, message)
        else:  # an adopted pool is wanted as it stands
            owner: Literal["helm"] | None = "helm" if intent.sunk_mode == SunkMode.STANDARD else None
            verdicts[name] = PoolVerdict(name, PoolStatus.RUNNING, message, tally.size, tally.size, tally, owner)
    return verdicts


def _status_of_ours(
    spec: PoolSpec, tally: PoolTally, intent: ClusterIntent, own: Operation | None, under_way: Collection[Operation]
) -> PoolStatus:
    kinds = {each.kind for each in under_way if each.pool is None}
    if intent.phase is Phase.TEARING_DOWN or Lifecycle.DELETE in kinds or (own and own.kind == Lifecycle.POOL_DELETE):
        return PoolStatus.DELETING
    if own and own.kind != Lifecycle.POOL_ADD:
        return PoolStatus.SCALING
    if own or (Lifecycle.CREATE in kinds and tally.size - tally.awaited < spec.count):
        return PoolStatus.PROVISIONING if tally.size else PoolStatus.PENDING
    return PoolStatus.RUNNING


def _judge_group(
    group: NodeGroup, sunk: SunkCluster, tally: PoolTally, own: Operation | None, message: str
) -> PoolVerdict:
    # A control plane has no NodeSet, and its nodes may carry no label that we know. With none seen, take SUNK's word.
    actual = group.count if group.control_plane and not tally.listed and sunk.ever_ready else tally.listed
    status = PoolStatus.SCALING if own else PoolStatus.RUNNING
    if actual != group.count:
        growing = PoolStatus.PROVISIONING if actual else PoolStatus.PENDING
        status = PoolStatus.SCALING if sunk.ever_ready else growing
        message = f"SUNK has {actual} of {count(group.count, 'node')}"
    return PoolVerdict(group.name, status, message, group.count, actual, tally, "sunk", group)
