"""What a workflow's steps have to work with."""

import asyncio
import contextlib
import copy
import functools
import traceback
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar, overload

from pydantic import BaseModel

from nodeward_common.api.resources import OperationState, Progress, Workload
from nodeward_common.protocol import messages
from nodeward_controller.bulk import kept
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Change, Draft
from nodeward_controller.fleet.editor import Editor
from nodeward_controller.fleet.gate import Gate
from nodeward_controller.fleet.provider import ProviderClient
from nodeward_controller.fleet.reconciler import Reconciler
from nodeward_controller.fleet.reservations import Reservations
from nodeward_controller.fleet.roll_workers import RollWorkers
from nodeward_controller.fleet.write_queue import WriteQueue
from nodeward_controller.model.errors import Explained
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import Ending, Operation, OperationCause
from nodeward_controller.model.reasons import Reason
from nodeward_controller.queues import result_of, wait
from nodeward_controller.store.test_results import TestResults

Params = TypeVar("Params", bound=BaseModel, covariant=True)
Result = TypeVar("Result")
Send = Callable[[str, str, messages.Request], Awaitable[None]]
"""Takes the names of a cluster and a node, and a request for its agent."""

_LOOK_EVERY = 1.0
_LOOKS_A_SECOND = 1000  # of all operations together, or those of a large order would take all the time
_WRITES_AT_ONCE = 32


class Failed(Explained):
    """Raised by a step to end its operation."""


@dataclass(frozen=True, slots=True)
class Done:
    """Returned by an operation's last step."""

    cause: Reason
    still_held: Mapping[str, list[str]] = field(default_factory=dict)


@contextlib.asynccontextmanager
async def steps_together() -> AsyncIterator[asyncio.TaskGroup]:
    """A task group whose first failure is the operation's."""
    try:
        async with asyncio.TaskGroup() as tasks:
            yield tasks
    except* Failed as failures:
        # Both the group's frames and the first failure would form a cycle with the group.
        traceback.clear_frames(failures.__traceback__)
        raise copy.copy(failures.exceptions[0]) from None


@dataclass(frozen=True)
class Services:
    """The parts of one cluster that its operations share."""

    cluster: Cluster
    editor: Editor
    gate: Gate
    reconciler: Reconciler
    reservations: Reservations
    send: Send
    provider: ProviderClient | None
    roll_workers: RollWorkers
    test_results: TestResults
    waiters: defaultdict[str, set[asyncio.Event]] = field(default_factory=lambda: defaultdict(set))
    """By node, what the engine sets when there is news of it."""
    pausing: set[asyncio.Event] = field(default_factory=set)
    """One for each operation that will look again in a moment."""

    @functools.cached_property
    def evictions(self) -> WriteQueue:
        """All drains share it."""
        return WriteQueue(_WRITES_AT_ONCE, self.cluster.priority)

    @functools.cached_property
    def removals(self) -> WriteQueue:
        """Of destroyed nodes from their schedulers. No eviction waits for those of a whole pool."""
        return WriteQueue(_WRITES_AT_ONCE, self.cluster.priority)


class OperationContext(Generic[Params]):
    """One operation while it runs. Nothing in it is stored, so a step works from the operation and the intent."""

    def __init__(self, services: Services, operation: Operation, params_of: Callable[[Operation], Params]) -> None:
        self.id = operation.id
        self.services = services
        self.cluster = services.cluster
        self.clock = services.cluster.clock
        self.gate = services.gate
        self.reconciler = services.reconciler
        self.wake = asyncio.Event()
        self._params_of = params_of
        self._order: object = None
        self._params: Params
        self._was_blocked = False
        self._ending = operation.ending

    @property
    def operation(self) -> Operation:
        """Once it has ended or turned back, this stops any task that its cancellation has yet to reach."""
        operation = self.cluster.operations.get(self.id)
        if operation is None or operation.finished or operation.ending != self._ending:
            raise asyncio.CancelledError
        return operation

    @property
    def params(self) -> Params:
        """A command may change them while it runs."""
        if (operation := self.operation).order is not self._order:
            self._order, self._params = operation.order, self._params_of(operation)
        return self._params

    @property
    def actor(self) -> str:
        return self.operation.actor

    @property
    def node(self) -> Node:
        (name,) = self.operation.nodes
        if name not in self.cluster.nodes:
            raise Failed(OperationCause.NODE_RETIRED(node=name))
        return self.cluster.nodes[name]

    @property
    def provider(self) -> ProviderClient:
        assert self.services.provider, "its command needs one, and the config cannot drop one that has machines"
        return self.services.provider

    @overload
    async def edit(self, change: Callable[[Draft], Awaitable[Result]]) -> Result: ...
    @overload
    async def edit(self, change: Callable[[Draft], Result]) -> Result: ...
    async def edit(self, change: Change) -> object:
        """Try until the database takes it. If the operation ends first, the step is cancelled with nothing changed."""
        ending = self.operation.ending

        async def unless_ended(draft: Draft) -> list[object]:
            current = draft.unfinished(self.id)
            return [await result_of(change(draft))] if current and current.ending == ending else []

        (result,) = await self.services.editor.insist(unless_ended)
        return result

    async def update(self, change: Callable[[Operation], Operation]) -> None:
        await self.edit(lambda draft: draft.update(self.id, change))

    async def start_child(self, begin: Callable[[Draft], Operation | Awaitable[Operation]]) -> Operation:
        """`begin` is another workflow's command, and may raise what that does."""

        async def adopt(draft: Draft) -> Operation:
            child = await result_of(begin(draft))
            return draft.update(child.id, lambda it: replace(it, parent=self.id))

        return await self.edit(adopt)

    async def children(self, kind: str) -> list[Operation]:
        return await kept(self.cluster.operations.children(self.id), lambda each: each.kind == kind)

    def child_ending(self, child_id: str) -> Ending | None:
        """Until it has ended, its progress is reported as this operation's."""
        if (child := self.cluster.operations.get(child_id)) is None:
            return Ending(OperationState.FAILED, OperationCause.CHILD_GONE(operation=child_id))
        if child.state.finished:
            return Ending(child.state, child.cause)
        waiting = OperationCause.CHILD_RUNNING(kind=child.kind, operation=child.id, why=child.cause)
        self.report(waiting, blocked=child.state is OperationState.BLOCKED, waiting_for=child.waiting_for)
        return None

    async def wait_for_child(self, child_id: str) -> Reason:
        """Returns how it succeeded, or fails with it."""
        while (ending := self.child_ending(child_id)) is None:
            await self.pause()
        if ending.state is not OperationState.SUCCEEDED:
            raise Failed(ending.cause)
        return ending.cause

    @contextlib.contextmanager
    def woken_by(self, node: str) -> Iterator[None]:
        waiters = self.services.waiters
        waiters[node].add(self.wake)
        try:
            yield
        finally:
            waiters[node].discard(self.wake)
            if not waiters[node]:
                del waiters[node]

    async def pause(self, quiet_for: float = 0.0) -> None:
        """Wait for news of the node, or a moment. For `quiet_for` seconds, nothing but such news can matter."""
        (pausing := self.services.pausing).add(self.wake)
        try:
            await wait(self.wake, max(_LOOK_EVERY, len(pausing) / _LOOKS_A_SECOND, quiet_for))
        finally:
            pausing.discard(self.wake)
        self.wake.clear()

    def report(
        self,
        cause: Reason,
        *,
        blocked: bool = False,
        progress: Progress | None = None,
        waiting_for: Sequence[Workload] = (),
    ) -> None:
        """Progress is derived, so it is not stored: a resumed step works it out again."""
        operation = self.operation
        if operation.ending:
            cause = OperationCause.UNDOING(ending=operation.ending.cause, why=cause)
        if blocked and not self._was_blocked:
            node = next(iter(operation.nodes), None)
            event = EventKind.OPERATION_BLOCKED(kind=operation.kind, operation=self.id, why=cause, node=node)
            self.cluster.note(replace(self.cluster.event(event, operation.actor), pool=operation.in_pool))
        self._was_blocked = blocked
        news: dict[str, Any] = {
            "state": OperationState.BLOCKED if blocked else OperationState.RUNNING,
            "cause": cause,
            "progress": progress or operation.progress,
            "waiting_for": tuple(waiting_for),
        }
        if any(getattr(operation, name) != value for name, value in news.items()):
            self.cluster.operations.put(replace(operation, **news))


class NodeContext(OperationContext[Params]):
    """One node's part in an operation on several, for steps that are written for one. It keeps what they report."""

    def __init__(self, whole: OperationContext[Params], node: Node) -> None:
        super().__init__(whole.services, whole.operation, whole._params_of)
        self.cause: Reason | None = None
        self.blocked = False
        self.waiting_for: Sequence[Workload] = ()
        self._whole = whole
        self._node = node

    @property
    def params(self) -> Params:
        return self._whole.params

    @property
    def node(self) -> Node:
        return self._node

    def report(
        self,
        cause: Reason,
        *,
        blocked: bool = False,
        progress: Progress | None = None,
        waiting_for: Sequence[Workload] = (),
    ) -> None:
        self.cause, self.blocked, self.waiting_for = cause, blocked, waiting_for


Context = OperationContext[BaseModel]
"""For steps that read no parameter."""
