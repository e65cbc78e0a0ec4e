"""Running every operation as stored, idempotent steps, with a deadline, cancellation and children."""

import asyncio
import contextlib
import functools
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

from nodeward_common.api.resources import OperationState, Progress, Workload
from nodeward_common.durations import format_duration
from nodeward_common.text import describe
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.editor import Draft, Editor
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import Kind, Operation, summarise
from nodeward_controller.operations import records
from nodeward_controller.queues import WorkQueue, in_turns, wait

log = logging.getLogger(__name__)

_LOOK_EVERY = 1.0
_GATHER_EVERY = 0.25
_PAUSE_FOR_EACH_CHILD = 2e-5  # so that summing up never takes most of the time
_CROWD = 100
_PAUSE_FOR_EACH_CROWD = 0.01
_RETRY_UNDO_AFTER = 10.0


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

    def children(self, kind: Kind) -> list[Operation]:
        return [each for each in self.cluster.operations.values() if each.parent == self.id and each.kind is kind]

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
        if operation.ending:
            message = f"{operation.ending.message}; undoing it: {message}"
        if blocked and not self._was_blocked:
            text = f"{operation.kind} {operation.id} is blocked: {message}"
            self.cluster.record("operation.blocked", text, next(iter(operation.nodes), None), operation.actor)
        self._was_blocked = blocked
        news: dict[str, Any] = {
            "state": OperationState.BLOCKED if blocked else OperationState.RUNNING,
            "message": message,
            "progress": progress or operation.progress,
            "waiting_for": tuple(waiting_for),
        }
        if any(getattr(operation, name) != value for name, value in news.items()):
            self.cluster.operations[self.id] = replace(operation, **news)


Step = Callable[[Run], Awaitable[Done | None]]
Steps = Mapping[str, Step]


@dataclass(frozen=True, slots=True)
class Recipe:
    steps: Steps
    """In order. Their names are stored, so they must not change."""
    undo: Step | None = None
    """Runs after a failure or a cancellation, for as long as it takes."""
    conclude: Callable[[Draft, Operation], None] | None = None
    """Part of the edit that ends the operation, however it ends."""


class Engine:
    def __init__(self, cluster: Cluster, editor: Editor, recipes: Mapping[Kind, Recipe]) -> None:
        self._cluster = cluster
        self._editor = editor
        self._recipes = recipes
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._undoing: set[str] = set()
        self._runs_on: defaultdict[str, set[Run]] = defaultdict(set)
        self._endings: dict[str, asyncio.Event] = {}
        self._next_endings_at = 0.0
        self._to_start: WorkQueue[str] = WorkQueue()
        cluster.listeners.append(self.wake_runs)
        editor.operation_listeners.append(self._follow)

    async def run(self) -> NoReturn:
        for operation_id in self._cluster.operations:
            self._to_start.add(operation_id)
        async with asyncio.TaskGroup() as tasks:
            while True:
                async for operation_id in in_turns(await self._to_start.take_all()):
                    operation = self._cluster.operations.get(operation_id)
                    if operation and not operation.state.finished and operation_id not in self._tasks:
                        self._tasks[operation_id] = tasks.create_task(self._execute(Run(self._cluster, operation)))
                        self._tasks[operation_id].add_done_callback(functools.partial(self._task_ended, operation_id))

    async def wait_for_end(self, operation_id: str, timeout: float) -> None:
        operation = self._cluster.operations.get(operation_id)
        if operation and not operation.state.finished:
            await wait(self._endings.setdefault(operation_id, asyncio.Event()), timeout)

    def wake_runs(self, node: Node) -> None:
        for run in self._runs_on.get(node.name, ()):
            run.wake.set()

    def _follow(self, operation: Operation) -> None:
        """Tasks follow what is stored: an operation that is under way has one, and a finished one does not."""
        turning_back = operation.ending is not None and operation.id not in self._undoing
        if (operation.state.finished or turning_back) and (task := self._tasks.get(operation.id)):
            task.cancel()
        if len(operation.nodes) == 1:  # its parent may be waiting for it, or its steps for what was just stored
            for run in self._runs_on.get(operation.subject, ()):
                run.wake.set()
        if not operation.state.finished:
            self._to_start.add(operation.id)
            return
        if ending := self._endings.pop(operation.id, None):
            ending.set()
        live = self._cluster.operations
        if operation.only_gathers or operation.reshapes or operation.leads:
            for child in self._children(operation.id):
                if child.state.finished:
                    del live[child.id]
        if operation.parent not in live or live[operation.parent].state.finished:
            live.pop(operation.id, None)

    def _task_ended(self, operation_id: str, _task: asyncio.Task[None]) -> None:
        del self._tasks[operation_id]
        self._undoing.discard(operation_id)
        self._to_start.add(operation_id)  # if it is still unfinished, it has work to undo

    def _children(self, parent: str) -> list[Operation]:
        return [operation for operation in self._cluster.operations.values() if operation.parent == parent]

    async def _execute(self, run: Run) -> None:
        outcome = await (self._undo(run) if run.operation.ending else self._attempt(run))

        def end(draft: Draft, current: Operation) -> None:
            if current.ending != outcome.ending:  # it was cancelled in the same moment
                return
            ended = records.end(draft, outcome)
            if ended.state.finished and (recipe := self._recipes.get(ended.kind)) and recipe.conclude:
                recipe.conclude(draft, ended)

        await self._wait_for_company()
        await self._store(run, end)

    async def _wait_for_company(self) -> None:
        """While very many operations run, those that end at about the same time share one transaction."""
        now = self._cluster.clock.now()
        if now >= self._next_endings_at:
            self._next_endings_at = now + len(self._tasks) // _CROWD * _PAUSE_FOR_EACH_CROWD
        if now < self._next_endings_at:
            await asyncio.sleep(self._next_endings_at - now)

    async def _attempt(self, run: Run) -> Operation:
        operation = run.operation
        left = None if operation.deadline is None else operation.deadline - self._cluster.clock.now()
        try:
            async with asyncio.timeout(left):
                return await (self._gather(run) if operation.only_gathers else self._take_steps(run))
        except TimeoutError:
            allowed = format_duration((operation.deadline or 0) - operation.accepted.clock)
            return _failed(run.operation, f"not done within {allowed}: {run.operation.message}")
        except Failed as error:
            return _failed(run.operation, str(error))
        except Exception as error:  # a bug in one operation must not stop the others
            log.exception("operation %s has crashed", operation.id)
            return _failed(run.operation, f"internal error: {describe(error)}")

    async def _undo(self, run: Run) -> Operation:
        self._undoing.add(run.id)
        ending, undo = run.operation.ending, self._recipes[run.operation.kind].undo
        assert ending
        assert undo
        while True:
            try:
                await undo(run)
            except Exception:  # to give up here would leave machines that nobody knows of
                log.exception("undoing operation %s has crashed", run.id)
                await asyncio.sleep(_RETRY_UNDO_AFTER)
            else:
                return replace(run.operation, state=ending.state, message=ending.message)

    async def _take_steps(self, run: Run) -> Operation:
        with self._woken_by_its_node(run):
            for name, step in self._recipes[run.operation.kind].steps.items():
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
        raise Failed("it has no step left")

    @contextlib.contextmanager
    def _woken_by_its_node(self, run: Run) -> Iterator[None]:
        subject = run.operation.subject
        self._runs_on[subject].add(run)
        try:
            yield
        finally:
            self._runs_on[subject].discard(run)
            if not self._runs_on[subject]:
                del self._runs_on[subject]

    async def _gather(self, run: Run) -> Operation:
        children = [child.id for child in self._children(run.id)]
        while True:
            whole = summarise(run.operation, [self._cluster.operations[child] for child in children])
            if whole.state.finished:
                return whole
            self._cluster.operations[run.id] = whole
            # It cannot end before its last child does, so that is the one to wait for.
            last = next(each for each in reversed(children) if not self._cluster.operations[each].state.finished)
            await asyncio.sleep(len(children) * _PAUSE_FOR_EACH_CHILD)
            await self.wait_for_end(last, _GATHER_EVERY)

    async def _store(self, run: Run, change: Callable[[Draft, Operation], object]) -> None:
        def if_unfinished(draft: Draft) -> None:
            if current := draft.unfinished(run.id):
                change(draft, current)

        await self._editor.insist(if_unfinished)


def _step_done(step: str, draft: Draft, operation: Operation) -> None:
    draft.put(replace(operation, steps_done=(*operation.steps_done, step)))


def _failed(operation: Operation, message: str) -> Operation:
    return replace(operation, state=OperationState.FAILED, message=message)
