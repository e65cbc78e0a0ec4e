"""Finding idle nodes, for a test that nobody named its nodes for."""

import math
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from nodeward_common.api.orders import DrainOptions
from nodeward_common.api.resources import NodeStatus
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.fleet.occupancy import workloads_on
from nodeward_controller.model.gate import Request, Verb, ask
from nodeward_controller.model.intent import AUTOMATION, TEST_CHECK
from nodeward_controller.model.nodes.likeness import likeness
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.tests import required
from nodeward_controller.operations.workflows.test.params import KIND, rule_of
from nodeward_controller.turns import in_turns

MOST_PARTNERS = 3
"""With fewer, a slow pair may not show which of its nodes is to blame."""

_READ_TOGETHER = 32


def room(draft: Draft, test: str, actor: str) -> float:
    """For how many more nodes. `max_nodes` binds only automation."""
    if actor != AUTOMATION or test not in draft.cluster.tests:
        return math.inf
    ours = (each for each in draft.unfinished_of_kind(KIND) if each.actor == AUTOMATION)
    return rule_of(draft.cluster, test).max_nodes - sum(len(it.nodes) for it in ours if it.order["test"] == test)


def has_room(draft: Draft, test: str, actor: str, *, pair: bool) -> bool:
    """Pairs wait until they can have all their partners."""
    return room(draft, test, actor) >= (min(rule_of(draft.cluster, test).max_nodes, MOST_PARTNERS + 1) if pair else 1)


def is_free(cluster: Cluster, node: Node, test: str, actor: str) -> bool:
    """In service and healthy, and nobody else has a stake in it."""
    if node.retired or node.verdict.status is not NodeStatus.RUNNING or node.verdict.doubt or node.claims:
        return False
    refusal = ask(Request(Verb.HOLD, actor, [TEST_CHECK + test]), node, node.intent, cluster.gate_facts())
    return not refusal and required.offers(node, test)


def are_still_free(draft: Draft, nodes: Iterable[Node], test: str, actor: str) -> bool:
    """If an edit in the same batch has changed a node, its verdict is out of date."""
    return all(draft.intent(node) is node.intent and is_free(draft.cluster, node, test, actor) for node in nodes)


async def idle_among(cluster: Cluster, nodes: Sequence[Node]) -> list[Node]:
    """Raises SchedulerError."""
    found = await workloads_on(cluster, list(nodes), DrainOptions())
    return [node for node, workloads in zip(nodes, found, strict=True) if not any(each.is_work for each in workloads)]


async def pending_work(cluster: Cluster, nodes: Collection[str]) -> dict[str, str]:
    """Raises SchedulerError."""
    return {name: work for each in cluster.schedulers for name, work in (await each.pending_work(nodes)).items()}


async def unwanted_among(cluster: Cluster, nodes: Sequence[Node]) -> list[Node]:
    """Those that no waiting work could use. Raises SchedulerError."""
    wanted = await pending_work(cluster, [node.name for node in nodes]) if nodes else {}
    return [node for node in nodes if node.name not in wanted]


class IdleSearch:
    """One pass over a cluster, a few nodes at a time, so that a busy fleet costs its schedulers little."""

    def __init__(self, cluster: Cluster, test: str, actor: str) -> None:
        self._cluster = cluster
        self._test = test
        self._actor = actor
        self._left: deque[str] = deque()

    def __bool__(self) -> bool:
        return bool(self._left)

    def begin(self) -> None:
        self._left = deque(self._cluster.nodes)

    async def take(self, wanted: int, suits: Callable[[Node], bool]) -> list[Node]:
        """Of the next few, those that are free and idle. Raises SchedulerError."""
        free: list[Node] = []
        async for name in in_turns(self._next_names()):
            node = self._cluster.nodes.get(name)
            if node and suits(node) and is_free(self._cluster, node, self._test, self._actor):
                free.append(node)
            if len(free) == _READ_TOGETHER:
                break
        idle = await idle_among(self._cluster, free)
        self._left.extendleft(node.name for node in reversed(idle[wanted:]))
        return idle[:wanted]

    async def partners_for(self, nodes: Sequence[Node], wanted: int) -> list[Node]:
        """Like nodes, so that a pair is slow only if something is wrong."""
        if not self:
            self.begin()
        kind = likeness(nodes[0])
        return await self.take(wanted, lambda node: node not in nodes and likeness(node) == kind)

    def _next_names(self) -> Iterator[str]:
        """Another task may take some between two of them."""
        while self._left:
            yield self._left.popleft()
