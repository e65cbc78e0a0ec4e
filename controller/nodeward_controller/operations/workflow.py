"""A kind of operation, as the engine and the previews see it. docs/architecture.md shows how to add one."""

import secrets
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from pydantic import BaseModel

from nodeward_common.api.orders import DrainOptions, EvictionFlags, PoolSpec
from nodeward_common.api.resources import PoolCounts, Progress
from nodeward_common.config import Section
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.drain.workloads import Workload
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import Operation, Stopping
from nodeward_controller.model.reasons import Reason
from nodeward_controller.operations.context import Done, OperationContext
from nodeward_controller.turns import in_turns

Params = TypeVar("Params", bound=BaseModel)
Step = Callable[[OperationContext[Params]], Awaitable[Done | None]]

_ONLY_IN_THE_ORDER = {"nodes", "pool", "rack", "selector", "dry_run", "if_digest", "reason"}


class NoParams(Section):
    pass


@dataclass(frozen=True, slots=True)
class Forecast:
    """What an operation's steps would do. The changes to holds are read from the draft."""

    effects: Mapping[str, Sequence[Reason]] = field(default_factory=dict)
    """By node. A reason within one only explains it, and is no part of the preview's digest."""
    drains: Mapping[str, DrainOptions] = field(default_factory=dict)
    remarks: Callable[[str, Sequence[Workload]], Sequence[Reason]] = lambda _node, _workloads: ()
    """What follows from the work on a node. It may change by the minute, and is no part of the digest."""
    by_automation: bool = False
    """The drains would be automation's, which evict what they may although a pod needs a flag."""
    kills: Collection[str] = ()
    """The nodes whose work it destroys without a drain."""
    changes: Sequence[Reason] = ()
    """To the cluster and its pools."""
    deletes_pools: Sequence[str] = ()
    fills: Sequence[PoolSpec] = ()
    """The pools that it brings up to their counts, with machines from the provider."""


@dataclass(frozen=True, slots=True)
class Workflow(Generic[Params]):
    kind: str
    params: type[Params]
    steps: Mapping[str, Step[Params]]
    """In order, each safe to repeat. Their names are stored. With none, the operation sums up its children."""
    preview: Callable[[Draft, Operation, Params], Forecast | Awaitable[Forecast]] = lambda *_: Forecast()
    undo: Step[Params] | None = None
    """Runs after a failure or a cancellation, for as long as it takes."""
    conclude: Callable[[Draft, Operation], Awaitable[None] | None] | None = None
    """Part of the edit with which the engine ends it."""
    own_hold: str | None = None
    """The name of a hold that it places, which people then cannot choose."""
    leads: bool = False
    """Its children end with it."""

    def params_of(self, operation: Operation) -> Params:
        return self.params.model_validate({k: v for k, v in operation.order.items() if k in self.params.model_fields})

    def with_params(self, operation: Operation, params: Params) -> Operation:
        kept = self.params.model_fields.keys() - _ONLY_IN_THE_ORDER
        return replace(operation, order=params.model_dump(mode="json", include=kept))

    def under_way(self, draft: Draft) -> Iterator[Operation]:
        return draft.unfinished_of_kind(self.kind)

    def begin(
        self,
        draft: Draft,
        params: Params,
        actor: str,
        reason: str = "",
        *,
        node: Node | None = None,
        pool: str | None = None,
        counts: PoolCounts | None = None,
        hold: str | None = None,
        parent: str | None = None,
        deadline: float | None = None,
    ) -> Operation:
        operation = Operation(
            id=_new_id(),
            kind=self.kind,
            cluster=draft.cluster.name,
            nodes=(node.name,) if node else (),
            actor=actor,
            order={},
            accepted=draft.now,
            reason=reason,
            hold=hold,
            gathers=not self.steps,
            leads=self.leads,
            pool=pool,
            counts=counts,
            parent=parent,
            stopping=Stopping.AFTER_UNDOING if self.undo else Stopping.AT_ONCE,
            deadline=None if deadline is None else draft.now.clock + deadline,
        )
        return draft.put(self.with_params(operation, params))

    async def begin_on_each(
        self,
        draft: Draft,
        params: Params,
        actor: str,
        reason: str,
        nodes: Sequence[Node],
        *,
        holds: Mapping[str, str] | None = None,
        deadline: float | None = None,
    ) -> Operation:
        """Several nodes get a child each, under a parent that sums them up. `holds` has each node's."""
        holds = holds or {}
        first = nodes[0]
        whole = self.begin(draft, params, actor, reason, node=first, hold=holds.get(first.name), deadline=deadline)
        if len(nodes) == 1:
            return whole
        async for node in in_turns(nodes):
            draft.put(replace(whole, id=_new_id(), nodes=(node.name,), hold=holds.get(node.name), parent=whole.id))
        whole = replace(whole, gathers=True, stopping=Stopping.AT_ONCE, deadline=None)
        return await draft.put_on(replace(whole, progress=Progress(total=len(nodes))), nodes)


def flags_of(order: BaseModel) -> EvictionFlags:
    return EvictionFlags(**order.model_dump(include=set(EvictionFlags.model_fields)))


def _new_id() -> str:
    return secrets.token_hex(6)
