"""The requests that ask one run of the agent to do something: each is carried out at most once, and in turn."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NoReturn

from nodeward_common.masking import mask
from nodeward_common.protocol.messages import MAX_RECEIPTS, Outcome, Receipt, Request
from nodeward_common.text import describe, one_line

log = logging.getLogger(__name__)

Result = tuple[Outcome, str]


@dataclass(slots=True)
class _Entry:
    request: Request
    not_after: float
    receipt: Receipt | None = None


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

    async def run(self) -> NoReturn:
        while True:
            entry = await self._waiting.get()
            request = entry.request
            if self._uptime() > entry.not_after:  # it waited behind another
                del self._known[request.id]
                continue
            log.info("%s: starting, as the controller asks", request.action)
            self._note(entry, Outcome.RUNNING, "")
            try:
                outcome, message = await self._perform(request)
            except Exception as error:
                log.exception("%s has crashed", request.action)
                outcome, message = Outcome.UNKNOWN, f"the agent could not carry it out: {describe(error)}"
            message = mask(message)
            level = logging.INFO if outcome is Outcome.SUCCEEDED else logging.WARNING
            log.log(level, "%s: %s%s", request.action, outcome, message and f": {one_line(message)}")
            self._note(entry, outcome, message)

    def _make_room(self, now: float) -> bool:
        if len(self._known) >= self._room:  # no copy of an expired request can run, so it can be forgotten
            expired = (key for key, old in self._known.items() if old.receipt and now > old.not_after)
            self._known.pop(next(expired, ""), None)
        return len(self._known) < self._room

    def _note(self, entry: _Entry, outcome: Outcome, message: str) -> None:
        entry.receipt = Receipt(id=entry.request.id, outcome=outcome, message=one_line(message, 1000))
        self._show(entry.receipt)

    def _show(self, receipt: Receipt) -> None:
        self.receipts = (*(other for other in self.receipts if other.id != receipt.id), receipt)[-MAX_RECEIPTS:]
        self._announce()
