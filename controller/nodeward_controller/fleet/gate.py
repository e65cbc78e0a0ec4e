"""The one door to the outside. Every write asks the gate, and is recorded before and after, also when it fails."""

from collections.abc import Callable

from nodeward_common.text import describe
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.gate import DrainState, Request, Verb, ask
from nodeward_controller.model.history.events import Event, EventKind
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.reasons import Code, Reason
from nodeward_controller.schedulers.base import Write
from nodeward_controller.store.changes import Changes
from nodeward_controller.store.database import StoreError
from nodeward_controller.store.store import Store

_NOT_DRAINED = DrainState()
_WAIT_FOR_NO_DISK = (Verb.CORDON, Verb.PUBLISH, Verb.NOTIFY)
"""A cordon is urgent, and its hold is on disk already. The other two only repeat what is."""
_RECORD_RETRIES_EVERY = 600.0


class Audit(Code):
    CANNOT_RECORD = "nothing is written that cannot be recorded: {error}"


class Gate:
    def __init__(self, cluster: Cluster, store: Store) -> None:
        self.listeners: list[Callable[[Node, Write, Request], None]] = []
        self._cluster = cluster
        self._store = store
        self._failed_at: dict[tuple[str, Reason], float] = {}
        """Oldest first. A write that keeps failing is tried every few seconds, which would fill the feed."""

    def refusal(self, node: Node, request: Request, drain: DrainState | None = None) -> Reason | None:
        return ask(request, node, node.intent, self._cluster.gate_facts(), drain)

    async def wait_for_room(self) -> None:
        """For writes by the thousand, whose records must not pile up ahead of an urgent hold."""
        await self._store.wait_for_room()

    async def perform(self, node: Node, write: Write, request: Request, drain: DrainState = _NOT_DRAINED) -> None:
        """Raises Refused, or what the write does."""
        self._require(node, request, drain)
        key = (node.name, write.summary)
        if not (is_retry := self._has_just_failed(key)):
            await self._record_start(self._event(EventKind.WRITE_STARTED(write=write.summary), node, request), request)
        try:
            self._require(node, request, drain)  # again, as the record took time
            async with self._cluster.fence():
                await write.perform()
        except BaseException as error:  # one that is cancelled may have been sent, too
            if not is_retry:
                failed = EventKind.WRITE_FAILED(write=write.summary, error=describe(error))
                self._cluster.note(self._event(failed, node, request))
                if write.kind != "requested":  # which is not idempotent, so each one counts
                    self._failed_at[key] = self._cluster.clock.now()
            raise
        self._failed_at.pop(key, None)
        self._cluster.note(self._event(write.summary, node, request, kind=f"write.{write.kind}"))
        for listener in self.listeners:
            listener(node, write, request)

    def _require(self, node: Node, request: Request, drain: DrainState) -> None:
        if refusal := self.refusal(self._cluster.outdated.up_to_date(node), request, drain):
            raise Refused(refusal)
        if self._store.problem:
            raise Refused(Audit.CANNOT_RECORD(error=self._store.problem))

    async def _record_start(self, event: Event, request: Request) -> None:
        if request.verb in _WAIT_FOR_NO_DISK:
            return self._cluster.note(event)
        try:
            return await self._store.commit(Changes(events=[event]))
        except StoreError as error:
            raise Refused(Audit.CANNOT_RECORD(error=str(error))) from None

    def _has_just_failed(self, key: tuple[str, Reason]) -> bool:
        long_ago = self._cluster.clock.now() - _RECORD_RETRIES_EVERY
        while self._failed_at and self._failed_at[oldest := next(iter(self._failed_at))] < long_ago:
            del self._failed_at[oldest]
        return key in self._failed_at

    def _event(self, what: Reason, node: Node, request: Request, kind: str | None = None) -> Event:
        fields = {**what.fields, "node": node.name, "verb": request.verb}
        return self._cluster.event(Reason(what.code, what.template, fields), request.actor, kind)
