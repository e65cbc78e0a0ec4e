"""The requests that ask one run of the agent to do something: each is carried out at most once, and in turn."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NoReturn

from nodeward_common.masking import mask
from nodeward_common.protocol.messages import MAX_RECEIPTS, Outcome, Receipt, Request
from nodeward_common.protocol.tests import test_of
from nodeward_common.text import describe, one_line

log = logging.getLogger(__name__)

Result = tuple[Outcome, str]


@dataclass(slots=True)
class _Entry:
    request: Request
    not_after: float
    receipt: Receipt | None = None
    work: asyncio.Future[Result] | None = None


class RequestQueue:
    """It needs no file: a request names one run, so after a crash every earlier one is void."""

    def __init__(
        self,
        perform: Callable[[Request], Awaitable[Result]],
        announce: Callable[[], None],
        uptime: Callable[[], float],
        room: int,
    ) -> None:
        self.receipts: tuple[Receipt, ...] = ()
        """Those last asked about."""
        self._perform = perform
        self._announce = announce
        self._uptime = uptime
        self._room = room
        self._known: dict[str, _Entry] = {}
        self._current: _Entry | None = None
        self._waiting: asyncio.Queue[_Entry] = asyncio.Queue()

    def admit(self, request: Request) -> None:
        """For a request that is addressed to this run. One that has expired leaves no trace."""
        now = self._uptime()
        if known := self._known.get(request.id):
            known.not_after = max(known.not_after, request.not_after or 0.0)
            if known.receipt:  # the controller has not seen it
                self._show(known.receipt)
        elif request.not_after is not None and now <= request.not_after and self._make_room(now):
            self._known[request.id] = entry = _Entry(request, request.not_after)
            self._waiting.put_nowait(entry)

    def stop(self, stop: Request) -> None:
        """End the test that has the same id. If that has not begun or even arrived, it never will begin."""
        self.admit(stop)
        if not (entry := self._known.get(stop.id)) or not (entry.request is stop or test_of(entry.request.action)):
            return
        if entry.receipt is None:
            self._note(entry, Outcome.UNKNOWN, "it was stopped before it began")
        elif entry.work:
            work, entry.work = entry.work, None  # a second cancellation would cut short its tidying up
            work.cancel()

    def attach(self, **details: object) -> None:
        """Add fields to the receipt of the request that is running."""
        assert self._current
        assert self._current.receipt
        self._current.receipt = self._current.receipt.model_copy(update=details)
        self._show(self._current.receipt)

    async def run(self) -> NoReturn:
        while True:
            self._current = entry = await self._waiting.get()
            request = entry.request
            if entry.receipt:  # it was stopped
                continue
            if self._uptime() > entry.not_after:  # it waited behind another
                del self._known[request.id]
                continue
            log.info("%s: starting, as the controller asks", request.action)
            self._note(entry, Outcome.RUNNING, "")
            outcome, message = await self._carry_out(entry)
            message = mask(message)
            level = logging.INFO if outcome is Outcome.SUCCEEDED else logging.WARNING
            log.log(level, "%s: %s%s", request.action, outcome, message and f": {one_line(message)}")
            self._note(entry, outcome, message)

    async def _carry_out(self, entry: _Entry) -> Result:
        try:
            entry.work = asyncio.ensure_future(self._perform(entry.request))
            return await entry.work
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            return Outcome.UNKNOWN, "it was stopped"
        except Exception as error:
            log.exception("%s has crashed", entry.request.action)
            return Outcome.UNKNOWN, f"the agent could not carry it out: {describe(error)}"
        finally:
            entry.work = None

    def _make_room(self, now: float) -> bool:
        if len(self._known) >= self._room:  # no copy of an expired request can run, so it can be forgotten
            expired = (key for key, old in self._known.items() if old.receipt and now > old.not_after)
            self._known.pop(next(expired, ""), None)
        return len(self._known) < self._room

    def _note(self, entry: _Entry, outcome: Outcome, message: str) -> None:
        receipt = entry.receipt or Receipt(id=entry.request.id, outcome=outcome)
        entry.receipt = receipt.model_copy(update={"outcome": outcome, "message": one_line(message, 1000)})
        self._show(entry.receipt)

    def _show(self, receipt: Receipt) -> None:
        # A report has room for the measurements of one test. Asking again brings back those of another.
        others = (it for it in self.receipts if it.id != receipt.id and not (it.measurements and receipt.measurements))
        self.receipts = (*others, receipt)[-MAX_RECEIPTS:]
        self._announce()
