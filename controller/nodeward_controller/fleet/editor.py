"""The one way to change intent: draft it, store it, and only then let anything see it."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable
from typing import NoReturn, TypeVar, overload

from nodeward_controller.fleet.applier import Applier
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Change, Draft
from nodeward_controller.fleet.edit_queue import Edit, EditQueue
from nodeward_controller.queues import in_turns, result_of
from nodeward_controller.store.changes import Changes
from nodeward_controller.store.database import Preempted, StoreError, Unstorable, with_retries
from nodeward_controller.store.store import Store

Result = TypeVar("Result")

_PREEMPT_FROM = 500  # a smaller commit ends as soon as it could be rolled back


class Editor:
    """Runs edits one after another, so that none races another, and stores those that queue up together."""

    def __init__(self, cluster: Cluster, store: Store) -> None:
        self._cluster = cluster
        self._store = store
        self._applier = Applier(cluster)
        self.operation_listeners = self._applier.operation_listeners
        self.incident_listeners = self._applier.incident_listeners
        self._queue = EditQueue()
        self._awaited: set[Edit] = set()
        self._stopped: StoreError | None = None

    @overload
    async def edit(self, change: Callable[[Draft], Awaitable[Result]], *, urgent: bool = False) -> Result: ...
    @overload
    async def edit(self, change: Callable[[Draft], Result], *, urgent: bool = False) -> Result: ...
    async def edit(self, change: Change, *, urgent: bool = False) -> object:
        """If `change` raises, or the database fails, none of it happens. It may be drafted more than once.

        An `urgent` one waits for no other node's verdict, and so has to bring its own nodes' up to date.
        """
        if self._stopped:
            raise self._stopped
        self._queue.add(edit := Edit(change, asyncio.get_running_loop().create_future(), urgent))
        self._awaited.add(edit)
        try:
            with self._store.preempting() if urgent else contextlib.nullcontext():
                return await edit.outcome
        finally:
            self._awaited.remove(edit)

    @overload
    async def insist(self, change: Callable[[Draft], Awaitable[Result]]) -> Result: ...
    @overload
    async def insist(self, change: Callable[[Draft], Result]) -> Result: ...
    async def insist(self, change: Change) -> object:
        """For work with nobody waiting to be told: try until the database takes it."""
        with contextlib.suppress(StoreError):  # thousands may insist at once, and a retrier each is slow to make
            return await self.edit(change)

        @with_retries
        async def again() -> object:
            return await self.edit(change)

        return await again()

    async def run(self) -> NoReturn:
        try:
            while True:
                await self._edit_together(await self._queue.take())
        finally:
            self._stopped = StoreError(f"this controller has stopped looking after cluster {self._cluster.name}")
            for edit in self._awaited:
                edit.fail(self._stopped)

    async def _edit_together(self, batch: list[Edit]) -> None:
        urgent = any(edit.urgent for edit in batch)
        if not urgent or self._cluster.budgets_outdated:
            await self._cluster.catch_up_on_decisions(None if urgent else self._give_way)
        whole, results = await self._draft_together(batch)
        try:
            await self._commit(whole.changes, results)
        except Preempted:
            for edit in results:
                self._queue.put_back(edit)
        except StoreError as error:
            drafted = list(results)
            if isinstance(error, Unstorable) and len(drafted) > 1:  # only the edit that it is about may fail
                await self._edit_together(drafted[: len(drafted) // 2])
                await self._edit_together(drafted[len(drafted) // 2 :])
                return
            for edit in drafted:
                edit.fail(error)
        else:
            await self._applier.apply(whole.changes)
            await self._follow_up(whole, urgent=urgent)
            for edit, result in results.items():
                edit.succeed(result)

    async def _draft_together(self, batch: list[Edit]) -> tuple[Draft, dict[Edit, object]]:
        """An edit that raises is left out, and its caller is told at once."""
        whole, results = Draft(self._cluster), {}
        for edit in batch:
            if edit.outcome.done():
                continue
            draft = Draft(self._cluster, whole)
            try:
                async with self._queue.drafting(edit):
                    results[edit] = await result_of(edit.change(draft))
            except Preempted:
                self._queue.put_back(edit)
            except Exception as error:
                edit.fail(error)
            else:
                whole.absorb(draft)
        return whole, results

    async def _commit(self, changes: Changes, edits: Iterable[Edit]) -> None:
        if changes:
            preemptible = changes.size > _PREEMPT_FROM and all(edit.is_preemptible for edit in edits)
            await self._store.commit(changes, preemptible=preemptible)

    async def _follow_up(self, stored: Draft, *, urgent: bool) -> None:
        """Whoever has asked for the edit, and the next one, read its nodes' verdicts."""
        between = None if urgent else self._give_way
        async for effect in in_turns(stored.afterwards, between=between):
            effect()
        await self._cluster.catch_up((node for _, node in stored.changes.node_intents), between)
        if not urgent:
            await self._cluster.catch_up_on_decisions(between)

    async def _give_way(self) -> None:
        await self._store.wait_for_room()
        if urgent := self._queue.take_urgent():
            await self._edit_together(urgent)
