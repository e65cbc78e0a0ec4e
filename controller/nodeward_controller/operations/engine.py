"""Running every operation as stored, idempotent steps, with a deadline, cancellation and children."""

import asyncio
import functools
import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NoReturn

from nodeward_common.api.resources import OperationState, Progress
from nodeward_common.text import describe
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import ChildTally, Operation, OperationCause
from nodeward_controller.model.reasons import Reason
from nodeward_controller.operations import records
from nodeward_controller.operations.context import Context, Failed, OperationContext, Services
from nodeward_controller.operations.workflow import Workflow
from nodeward_controller.queues import WorkQueue, result_of, wait
from nodeward_controller.turns import discard_outcome, in_batches, in_turns

log = logging.getLogger(__name__)

_START_AT_ONCE = 50
_GATHER_EVERY = 0.25
_PAUSE_FOR_EACH_CHILD = 2e-5  # so that summing up never takes most of the time
_CROWD = 100
_PAUSE_FOR_EACH_CROWD = 0.01
_RETRY_UNDO_AFTER = 10.0


class Engine:
    def __init__(self, services: Services, workflows: Mapping[str, Workflow[Any]]) -> None:
        self._services = services
        self._cluster = services.cluster
        self._editor = services.editor
        self._workflows = workflows
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._undoing: set[str] = set()
        self._endings: dict[str, asyncio.Event] = {}
        self._next_endings_at = 0.0
        self._to_start: WorkQueue[str] = WorkQueue()
        self._ended_parents: WorkQueue[str] = WorkQueue()
        services.cluster.listeners.append(self._wake)
        services.reconciler.listeners.append(self._wake)
        services.editor.operation_listeners.append(self._follow)

    async def run(self) -> NoReturn:
        async for operation_id in in_turns(list(self._cluster.operations)):
            self._to_start.add(operation_id)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._drop_children())
            while True:
                await self._cluster.priority.give_way()
                due = await self._to_start.take(_START_AT_ONCE)
                await self._services.reconciler.wait_until_all_started()  # they start while a scheduler is at work
                for operation_id in due:
                    operation = self._cluster.operations.get(operation_id)
                    if operation and not operation.state.finished and operation_id not in self._tasks:
                        self._tasks[operation_id] = tasks.create_task(self._execute(operation))
                        self._tasks[operation_id].add_done_callback(functools.partial(self._task_ended, operation_id))

    async def wait_for_end(self, operation_id: str, timeout: float) -> None:
        operation = self._cluster.operations.get(operation_id)
        if operation and not operation.state.finished:
            await wait(self._endings.setdefault(operation_id, asyncio.Event()), timeout)

    def _wake(self, node: Node) -> None:
        self._wake_waiters(node.name)

    def _wake_waiters(self, node: str) -> None:
        for waiter in self._services.waiters.get(node, ()):
            waiter.set()

    def _follow(self, operation: Operation) -> None:
        """Tasks follow what is stored: an operation that is under way has one, and a finished one does not."""
        turning_back = operation.ending is not None and operation.id not in self._undoing
        if (operation.state.finished or turning_back) and (task := self._tasks.get(operation.id)):
            task.cancel()
        if len(operation.nodes) == 1:  # its parent may be waiting for it, or its steps for what was just stored
            self._wake_waiters(operation.subject)
        if not operation.state.finished:
            self._to_start.add(operation.id)
            return
        if ending := self._endings.pop(operation.id, None):
            ending.set()
        live = self._cluster.operations
        if operation.gathers or operation.reshapes or operation.leads:
            self._ended_parents.add(operation.id)
        if not (parent := live.get(operation.parent or "")) or parent.state.finished:
            live.drop(operation.id)

    async def _drop_children(self) -> NoReturn:
        """A child that has ended stays in memory for as long as its parent may read it."""
        live = self._cluster.operations
        while True:
            for parent in await self._ended_parents.take(_START_AT_ONCE):
                async for child in in_turns(live.children(parent)):
                    if child.state.finished:
                        live.drop(child.id)

    def _task_ended(self, operation_id: str, task: asyncio.Task[None]) -> None:
        discard_outcome(task)
        del self._tasks[operation_id]
        self._undoing.discard(operation_id)
        self._to_start.add(operation_id)  # if it is still unfinished, it has work to undo

    async def _execute(self, operation: Operation) -> None:
        workflow = self._workflows[operation.kind]
        ctx = OperationContext(self._services, operation, workflow.params_of)
        outcome = await (self._undo(ctx) if ctx.operation.ending else self._attempt(ctx))

        async def end(draft: Draft, current: Operation) -> None:
            if current.ending != outcome.ending:  # it was cancelled in the same moment
                return
            ended = await records.end_in_turns(draft, outcome)
            if ended.state.finished and not ended.gathers and workflow.conclude:
                await result_of(workflow.conclude(draft, ended))

        await self._wait_for_company()
        await self._store(ctx, end)

    async def _wait_for_company(self) -> None:
        """While very many operations run, those that end at about the same time share one transaction."""
        now = self._cluster.clock.now()
        if now >= self._next_endings_at:
            self._next_endings_at = now + len(self._tasks) // _CROWD * _PAUSE_FOR_EACH_CROWD
        if now < self._next_endings_at:
            await asyncio.sleep(self._next_endings_at - now)

    async def _attempt(self, ctx: Context) -> Operation:
        operation = ctx.operation
        left = None if operation.deadline is None else operation.deadline - self._cluster.clock.now()
        try:
            async with asyncio.timeout(left):
                return await (self._gather(ctx) if operation.gathers else self._take_steps(ctx))
        except TimeoutError:
            allowed = (operation.deadline or 0) - operation.accepted.clock
            return _failed(ctx.operation, OperationCause.TIMED_OUT(allowed=allowed, why=ctx.operation.cause))
        except Failed as error:
            return _failed(ctx.operation, error.reason)
        except Exception as error:  # a bug in one operation must not stop the others
            log.exception("operation %s has crashed", operation.id)
            return _failed(ctx.operation, OperationCause.CRASHED(error=describe(error)))

    async def _undo(self, ctx: Context) -> Operation:
        self._undoing.add(ctx.id)
        ending, undo = ctx.operation.ending, self._workflows[ctx.operation.kind].undo
        assert ending
        assert undo
        while True:
            try:
                await undo(ctx)
            except Exception:  # to give up here would leave machines that nobody knows of
                log.exception("undoing operation %s has crashed", ctx.id)
                await asyncio.sleep(_RETRY_UNDO_AFTER)
            else:
                return replace(ctx.operation, state=ending.state, cause=ending.cause)

    async def _take_steps(self, ctx: Context) -> Operation:
        with ctx.woken_by(ctx.operation.subject):
            for name, step in self._workflows[ctx.operation.kind].steps.items():
                if name in ctx.operation.steps_done:
                    continue
                if done := await step(ctx):
                    total = max(ctx.operation.progress.total, 1)
                    return replace(
                        ctx.operation,
                        state=OperationState.SUCCEEDED,
                        cause=done.cause,
                        still_held=done.still_held,
                        progress=Progress(done=total, total=total),
                        waiting_for=(),
                    )
                await self._store(ctx, functools.partial(_step_done, name))
        raise AssertionError("its last step has not ended it")

    async def _gather(self, ctx: Context) -> Operation:
        while True:
            children, tally = self._cluster.operations.children(ctx.id), ChildTally()
            async for batch in in_batches(children):
                tally.add(batch)
            whole = tally.applied_to(ctx.operation)
            if tally.last_unfinished is None:
                return whole
            self._cluster.operations.put(whole)
            await asyncio.sleep(len(children) * _PAUSE_FOR_EACH_CHILD)
            await self.wait_for_end(tally.last_unfinished, _GATHER_EVERY)  # as it cannot end before that one does

    async def _store(self, ctx: Context, change: Callable[[Draft, Operation], object]) -> None:
        async def if_unfinished(draft: Draft) -> None:
            if current := draft.unfinished(ctx.id):
                await result_of(change(draft, current))

        await self._editor.insist(if_unfinished)


def _step_done(step: str, draft: Draft, operation: Operation) -> None:
    draft.put(replace(operation, steps_done=(*operation.steps_done, step)))


def _failed(operation: Operation, cause: Reason) -> Operation:
    return replace(operation, state=OperationState.FAILED, cause=cause)
