"""The one way to change intent: draft it, store it, and only then let anything see it."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable
from typing import NoReturn, TypeVar, overload

from nodeward_controller.bulk import mapped
from nodeward_controller.fleet.applier import Applier
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Change, Draft
from nodeward_controller.fleet.edit_queue import Edit, EditQueue
from nodeward_controller.queues import result_of
from nodeward_controller.store.changes import Changes
from nodeward_controller.store.database import Preempted, StoreError, Unstorable, with_retries
from nodeward_controller.store.store import Store
from nodeward_controller.turns import in_turns

Result = TypeVar("Result")

_LARGE = 500  # a smaller commit ends as soon as it could be rolled back


class Editor:
    """Runs edits one after another, so that none races another, and stores those that queue up together."""

    def __init__(self, cluster: Cluster, store: Store) -> None:
        self._cluster = cluster
        self._store = store
        self._applier = Applier(cluster)
        self.operation_listeners = self._applier.operation_listeners
        self.incident_listeners = self._applier.incident_listeners
        self._queue = EditQueue()
        self._outcomes: dict[Edit, asyncio.Future[object]] = {}
        """Only here. In a frame, one would form a cycle with its error's traceback, and keep a draft in memory."""
        self._stopped: StoreError | None = None

    @overload
    async def edit(
        self, change: Callable[[Draft], Awaitable[Result]], *, urgent: bool = False, is_order: bool = False
    ) -> Result: ...
    @overload
    async def edit(
        self, change: Callable[[Draft], Result], *, urgent: bool = False, is_order: bool = False
    ) -> Result: ...
    async def edit(self, change: Change, *, urgent: bool = False, is_order: bool = False) -> object:
        """If `change` raises, or the database fails, none of it happens. It may be drafted more than once.

        An `urgent` one waits for no other node's verdict, and so has to bring its own nodes' up to date.
        One that `is_order` never overtakes another order.
        """
        if self._stopped:
            raise self._stopped
        self._queue.add(edit := Edit(change, urgent, is_order))
        self._outcomes[edit] = asyncio.get_running_loop().create_future()
        try:
            with self._store.preempting() if urgent else contextlib.nullcontext():
                return await self._outcomes[edit]
        finally:
            del self._outcomes[edit]

    @overload
    async def insist(self, change: Callable[[Draft], Awaitable[Result]]) -> Result: ...
    @overload
    async def insist(self, change: Callable[[Draft], Result]) -> Result: ...
    async def insist(self, change: Change) -> object:
        """For work with nobody waiting to be told: try until the database takes it."""
        return await with_retries(lambda: self.edit(change))()

    async def run(self) -> NoReturn:
        try:
            while True:
                await self._edit_together(await self._queue.take())
        finally:
            self._stopped = StoreError(f"this controller has stopped looking after cluster {self._cluster.name}")
            self._fail(self._outcomes, self._stopped)

    async def _edit_together(self, batch: list[Edit]) -> None:
        """While it only waits for verdicts, it is entered again for urgent edits."""
        urgent = any(edit.urgent for edit in batch)
        between = None if urgent else self._let_urgent_edits_in
        if not urgent or self._cluster.outdated.affect_budgets:
            await self._cluster.outdated.catch_up_on_decisions(between)
        whole, results = await self._draft_together(batch)
        if not await self._commit(whole.changes, list(results)):
            return
        await self._applier.apply(whole.changes)
        async for effect in in_turns(whole.afterwards, _LARGE):
            effect()
        # Whoever has asked for it, and the next edit, read these verdicts.
        changed = await mapped(whole.changes.node_intents, lambda key: self._cluster.nodes.get(key[1]))
        await self._cluster.outdated.catch_up(filter(None, changed), between)
        if not urgent:
            await self._cluster.outdated.catch_up_on_decisions(between)
        for edit in filter(self._is_awaited, results):
            self._outcomes[edit].set_result(results[edit])

    async def _draft_together(self, batch: list[Edit]) -> tuple[Draft, dict[Edit, object]]:
        """An edit that raises is left out, and its caller is told at once."""
        whole, results = Draft(self._cluster), {}
        for edit in (left := filter(self._is_awaited, batch)):
            draft = Draft(self._cluster, whole)
            try:
                async with self._queue.drafting(edit):
                    results[edit] = await result_of(edit.change(draft))
            except Preempted:
                self._queue.put_back([edit], left)
            except Exception as error:
                self._fail([edit], error)
            else:
                whole.absorb(draft)
        return whole, results

    async def _commit(self, changes: Changes, edits: list[Edit]) -> bool:
        """Whether they are stored together. If not, each has failed, waits again, or was stored with fewer others."""
        try:
            if changes:
                preemptible = changes.size > _LARGE and all(edit.is_preemptible for edit in edits)
                await self._store.commit(changes, preemptible=preemptible)
        except Preempted:
            self._queue.put_back(edits)
        except StoreError as error:
            if isinstance(error, Unstorable) and len(edits) > 1:  # only the edit that it is about may fail
                await self._edit_together(edits[: len(edits) // 2])
                await self._edit_together(edits[len(edits) // 2 :])
            else:
                self._fail(edits, error)
        else:
            return True
        return False

    async def _let_urgent_edits_in(self) -> None:
        await self._store.wait_for_room()
        if urgent := self._queue.take_urgent():
            await self._edit_together(urgent)

    def _is_awaited(self, edit: Edit) -> bool:
        return edit in self._outcomes and not self._outcomes[edit].done()

    def _fail(self, edits: Iterable[Edit], error: Exception) -> None:
        for edit in filter(self._is_awaited, edits):
            self._outcomes[edit].set_exception(error)
