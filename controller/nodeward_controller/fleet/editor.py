"""The one way to change intent: draft it, store it, and only then let anything see it."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NoReturn, TypeVar, overload

from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Change, Draft
from nodeward_controller.model.incidents.incident import Incident
from nodeward_controller.model.operations import Operation
from nodeward_controller.queues import WorkQueue, in_turns, result_of
from nodeward_controller.store.changes import Changes
from nodeward_controller.store.database import StoreError, Unstorable, with_retries
from nodeward_controller.store.store import Store

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_JUDGE_AT_ONCE = 100
_EDITS_AT_ONCE = 250

_Edit = tuple[Change, asyncio.Future[Any]]


class Editor:
    """Runs edits one after another, so that none races another, and stores those that queue up together."""

    def __init__(self, cluster: Cluster, store: Store) -> None:
        self.operation_listeners: list[Callable[[Operation], None]] = []
        self.incident_listeners: list[Callable[[Incident], None]] = []
        self._cluster = cluster
        self._store = store
        self._queue: WorkQueue[_Edit] = WorkQueue()
        self._awaited: set[asyncio.Future[Any]] = set()
        self._stopped: StoreError | None = None

    @overload
    async def edit(self, change: Callable[[Draft], Awaitable[Result]], *, urgent: bool = False) -> Result: ...
    @overload
    async def edit(self, change: Callable[[Draft], Result], *, urgent: bool = False) -> Result: ...
    async def edit(self, change: Change, *, urgent: bool = False) -> object:
        """If `change` raises, or the database fails, none of it happens."""
        if self._stopped:
            raise self._stopped
        outcome: asyncio.Future[object] = asyncio.get_running_loop().create_future()
        self._queue.add((change, outcome), first=urgent)
        self._awaited.add(outcome)
        try:
            return await outcome
        finally:
            self._awaited.remove(outcome)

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
                await self._edit_together(await self._queue.take(_EDITS_AT_ONCE))
        finally:
            self._stopped = StoreError(f"this controller has stopped looking after cluster {self._cluster.name}")
            for outcome in self._awaited:
                if not outcome.done():
                    outcome.set_exception(self._stopped)

    async def _draft_together(self, batch: list[_Edit]) -> tuple[Draft, dict[asyncio.Future[Any], object]]:
        """An edit that raises is left out, and its caller is told at once."""
        await self._cluster.catch_up_on_decisions()
        whole, results = Draft(self._cluster), {}
        for change, outcome in batch:
            if outcome.done():
                continue
            draft = Draft(self._cluster, whole)
            try:
                results[outcome] = await result_of(change(draft))
            except Exception as error:
                if not outcome.cancelled():
                    outcome.set_exception(error)
            else:
                whole.absorb(draft)
        return whole, results

    async def _edit_together(self, batch: list[_Edit]) -> None:
        whole, results = await self._draft_together(batch)
        failure = await self._commit(whole.changes)
        if isinstance(failure, Unstorable) and len(results) > 1:  # only the edit that it is about may fail
            await self._edit_together(batch[: len(batch) // 2])
            await self._edit_together(batch[len(batch) // 2 :])
            return
        for effect in () if failure else whole.afterwards:
            effect()
        for outcome, result in results.items():
            if failure and not outcome.cancelled():
                outcome.set_exception(failure)
            elif not outcome.cancelled():
                outcome.set_result(result)

    async def _commit(self, changes: Changes) -> StoreError | None:
        if not changes:
            return None
        try:
            await self._store.commit(changes)
        except StoreError as error:
            return error
        async for event in in_turns(changes.events):
            log.info("%s: %s: %s", self._cluster.name, event.actor, event.message)
        await self._admit_new_machines(changes)
        self._announce(changes)
        self._apply(changes)
        await self._tell_of_operations(changes.operations.values())
        # Whoever has asked for it, and the next edit, read these verdicts.
        await self._cluster.catch_up(node for _, node in changes.node_intents)
        await self._cluster.catch_up_on_decisions()
        return None

    async def _admit_new_machines(self, changes: Changes) -> None:
        """The rest of an edit counts all at once. These need not, as nothing else is about them yet."""
        cluster = self._cluster
        async for (_, node), intent in in_turns(changes.node_intents.items()):
            if intent.owned and node not in cluster.nodes:
                cluster.set_node_intent(node, intent)

    def _announce(self, changes: Changes) -> None:
        """Incidents come first, as their events and their nodes' listeners look for them."""
        cluster = self._cluster
        for incident in changes.incidents.values():
            cluster.incidents[incident.node] = incident
            for incident_listener in self.incident_listeners:
                incident_listener(incident)
        for event in changes.events:
            for event_listener in cluster.event_listeners:
                event_listener(event)

    def _apply(self, changes: Changes) -> None:
        cluster, judge_later = self._cluster, len(changes.node_intents) > _JUDGE_AT_ONCE
        for intent in changes.cluster_intents.values():
            cluster.set_intent(intent)
        for (_, node), node_intent in changes.node_intents.items():
            if node_intent is not cluster.record_of(node).intent:
                cluster.set_node_intent(node, node_intent, judge_later=judge_later)
        for _, node in changes.dropped_nodes:
            cluster.forget(node)
        for operation in changes.operations.values():
            cluster.operations.put(operation)

    async def _tell_of_operations(self, operations: Iterable[Operation]) -> None:
        """Those on nodes can wait for their turn, as a step stops by itself once its operation has ended."""
        waiting = []
        for operation in operations:
            if operation.ending or operation.reshapes:
                self._tell_of(operation)
            else:
                waiting.append(operation)
        async for operation in in_turns(waiting):
            self._tell_of(operation)

    def _tell_of(self, operation: Operation) -> None:
        for listener in self.operation_listeners:
            listener(operation)
