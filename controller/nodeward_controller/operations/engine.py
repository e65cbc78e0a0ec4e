"""Running every operation as stored, idempotent steps, with a deadline, cancellation and children."""

import asyncio
import contextlib
import functools
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NoReturn

from nodeward_common.durations import format_duration
from nodeward_common.resources import OperationState, Progress, Workload
from nodeward_common.text import describe
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.editing import Draft, Editor
from nodeward_controller.model.nodes import Node
from nodeward_controller.model.operations import Operation, summarise
from nodeward_controller.operations import records
from nodeward_controller.store.database import StoreError
from nodeward_controller.waiting import Backlog, wait

log = logging.getLogger(__name__)

_LOOK_EVERY = 1.0
_GATHER_EVERY = 0.05


class Failed(Exception):
    """Raised by a step to end its operation."""


@dataclass(frozen=True, slots=True)
class Done:
    """Returned by an operation's last step."""

    message: str
    still_held: Mapping[str, list[str]] = field(default_factory=dict)


class Run:
    """An operation while it runs: what its steps use to wait, and to say how it is going."""

    def __init__(self, cluster: Cluster, operation: Operation) -> None:
        self.cluster = cluster
        self.id = operation.id
        self.wake = asyncio.Event()
        self._was_blocked = False

    @property
    def operation(self) -> Operation:
        return self.cluster.operations[self.id]

    @property
    def node(self) -> Node:
        (name,) = self.operation.nodes
        if name not in self.cluster.nodes:
            raise Failed(f"{name} has been retired")
        return self.cluster.nodes[name]

    async def pause(self) -> None:
        """Wait for news of the node, or a moment."""
        await wait(self.wake, _LOOK_EVERY)
        self.wake.clear()

    def report(
        self,
        message: str,
        *,
        blocked: bool = False,
        progress: Progress | None = None,
        waiting_for: Sequence[Workload] = (),
    ) -> None:
        """Progress is derived, so it is not stored: a resumed step works it out again."""
        operation = self.operation
        if blocked and not self._was_blocked:
            text = f"{operation.kind} {operation.id} is blocked: {message}"
            self.cluster.record("operation.blocked", text, operation.nodes[0], operation.actor)
        self._was_blocked = blocked
        self.cluster.operations[self.id] = replace(
            operation,
            state=OperationState.BLOCKED if blocked else OperationState.RUNNING,
            message=message,
            progress=progress or operation.progress,
            waiting_for=tuple(waiting_for),
        )


Step = Callable[[Run], Awaitable[Done | None]]


class Engine:
    def __init__(self, cluster: Cluster, editor: Editor, kinds: Mapping[str, Mapping[str, Step]]) -> None:
        """`kinds` has each kind's steps in order. Their names are stored, so they must not change."""
        self._cluster = cluster
        self._editor = editor
        self._kinds = kinds
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._runs_on: defaultdict[str, set[Run]] = defaultdict(set)
        self._endings: dict[str, asyncio.Event] = {}
        self._to_start: Backlog[str] = Backlog()
        cluster.listeners.append(self._wake_runs)
        editor.operation_listeners.append(self._follow)

    async def run(self) -> NoReturn:
        for operation_id in self._cluster.operations:
            self._to_start.add(operation_id)
        async with asyncio.TaskGroup() as tasks:
            while True:
                for operation_id in await self._to_start.take_all():
                    operation = self._cluster.operations.get(operation_id)
                    if operation and not operation.state.finished and operation_id not in self._tasks:
                        self._tasks[operation_id] = tasks.create_task(self._execute(Run(self._cluster, operation)))

    async def wait_for_end(self, operation_id: str, timeout: float) -> None:
        operation = self._cluster.operations.get(operation_id)
        if operation and not operation.state.finished:
            await wait(self._endings.setdefault(operation_id, asyncio.Event()), timeout)

    def _wake_runs(self, node: Node) -> None:
        for run in self._runs_on.get(node.name, ()):
            run.wake.set()

    def _follow(self, operation: Operation) -> None:
        """Tasks follow what is stored: an operation that is under way has one, and a finished one does not."""
        if not operation.state.finished:
            self._to_start.add(operation.id)
            return
        if task := self._tasks.pop(operation.id, None):
            task.cancel()
        if ending := self._endings.pop(operation.id, None):
            ending.set()
        live = self._cluster.operations
        if operation.parent not in live:
            live.pop(operation.id, None)
        if len(operation.nodes) > 1:
            for child in self._children(operation.id):
                del live[child.id]

    def _children(self, parent: str) -> list[Operation]:
        return [operation for operation in self._cluster.operations.values() if operation.parent == parent]

    async def _execute(self, run: Run) -> None:
        operation = run.operation
        left = None if operation.deadline is None else operation.deadline - self._cluster.clock.now()
        try:
            async with asyncio.timeout(left):
                ending = await (self._gather(run) if len(operation.nodes) > 1 else self._take_steps(run))
        except TimeoutError:
            allowed = format_duration((operation.deadline or 0) - operation.accepted.clock)
            ending = _failed(run.operation, f"not done within {allowed}: {run.operation.message}")
        except Failed as error:
            ending = _failed(run.operation, str(error))
        except Exception as error:  # a bug in one operation must not stop the others
            log.exception("operation %s has crashed", operation.id)
            ending = _failed(run.operation, f"internal error: {describe(error)}")
        await self._store(run, lambda draft, _current: records.finish(draft, ending))

    async def _take_steps(self, run: Run) -> Operation:
        (node,) = run.operation.nodes
        self._runs_on[node].add(run)
        try:
            for name, step in self._kinds[run.operation.kind].items():
                if name in run.operation.steps_done:
                    continue
                if done := await step(run):
                    total = max(run.operation.progress.total, 1)
                    return replace(
                        run.operation,
                        state=OperationState.SUCCEEDED,
                        message=done.message,
                        still_held=done.still_held,
                        progress=Progress(done=total, total=total),
                        waiting_for=(),
                    )
                await self._store(run, functools.partial(_step_done, name))
        finally:
            self._runs_on[node].discard(run)
            if not self._runs_on[node]:
                del self._runs_on[node]
        raise Failed("it has no step left")

    async def _gather(self, run: Run) -> Operation:
        children = [child.id for child in self._children(run.id)]
        while True:
            whole = summarise(run.operation, [self._cluster.operations[child] for child in children])
            if whole.state.finished:
                return whole
            self._cluster.operations[run.id] = whole
            await asyncio.sleep(_GATHER_EVERY * (1 + len(children) / 500))

    async def _store(self, run: Run, change: Callable[[Draft, Operation], object]) -> None:
        def if_unfinished(draft: Draft) -> None:
            if current := draft.unfinished(run.id):
                change(draft, current)

        while True:
            with contextlib.suppress(StoreError):
                return await self._editor.edit(if_unfinished)
            await asyncio.sleep(_LOOK_EVERY)


def _step_done(step: str, draft: Draft, operation: Operation) -> None:
    draft.put(replace(operation, steps_done=(*operation.steps_done, step)))


def _failed(operation: Operation, message: str) -> Operation:
    return replace(operation, state=OperationState.FAILED, message=message)
