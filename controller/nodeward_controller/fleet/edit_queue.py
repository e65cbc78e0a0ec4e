"""Which edit comes next. An urgent one waits for no other, not even for a large one that has begun."""

import asyncio
import contextlib
import itertools
import math
import operator
from collections import deque
from collections.abc import AsyncIterator, Collection, Iterable
from dataclasses import dataclass

from nodeward_controller.fleet.draft import Change
from nodeward_controller.store.database import Preempted

_IS_ORDER = operator.attrgetter("is_order")
_EDITS_AT_ONCE = 250
_PREEMPTIBLE_FOR = 10.0  # from the first time on, so that a storm of faults cannot starve an order


@dataclass(eq=False, slots=True)
class Edit:
    change: Change
    urgent: bool
    is_order: bool
    first_preempted: float = math.inf

    @property
    def is_preemptible(self) -> bool:
        return not self.urgent and _now() < self.first_preempted + _PREEMPTIBLE_FOR


class EditQueue:
    def __init__(self) -> None:
        self._urgent: deque[Edit] = deque()
        self._ordinary: deque[Edit] = deque()
        self._filled = asyncio.Event()
        self._ordinary_is_next = False
        self._drafting: asyncio.Timeout | None = None

    def add(self, edit: Edit) -> None:
        (self._urgent if edit.urgent else self._ordinary).append(edit)
        self._filled.set()
        self._preempt()

    def put_back(self, preempted: Collection[Edit], not_begun: Iterable[Edit] = ()) -> None:
        """Other edits need not wait while these are tried again and again. A later order does, as it may undo them."""
        for edit in preempted:
            edit.first_preempted = min(edit.first_preempted, _now())
        later = [*not_begun, *self._ordinary]
        self._ordinary = deque([*itertools.filterfalse(_IS_ORDER, later), *preempted, *filter(_IS_ORDER, later)])

    async def take(self) -> list[Edit]:
        """Urgent edits are stored apart from others, of which one may be large. In a storm, the two kinds alternate."""
        await (asyncio.sleep(0) if self._urgent or self._ordinary else self._wait())
        if self._ordinary and (self._ordinary_is_next or not self._urgent):
            self._ordinary_is_next = False
            return _first(self._ordinary)
        self._ordinary_is_next = True
        return self.take_urgent()

    def take_urgent(self) -> list[Edit]:
        return _first(self._urgent)

    @contextlib.asynccontextmanager
    async def drafting(self, edit: Edit) -> AsyncIterator[None]:
        """Raises Preempted if the edit pauses between two turns while an urgent one waits."""
        try:
            async with asyncio.timeout(None) as scope:
                self._drafting = scope if edit.is_preemptible else None
                self._preempt()
                yield
        except TimeoutError:
            if scope.expired():
                raise Preempted from None
            raise
        finally:
            self._drafting = None

    async def _wait(self) -> None:
        self._ordinary_is_next = False
        self._filled.clear()
        await self._filled.wait()

    def _preempt(self) -> None:
        if self._urgent and self._drafting:
            self._drafting.reschedule(_now())
            self._drafting = None


def _first(edits: deque[Edit]) -> list[Edit]:
    return [edits.popleft() for _ in range(min(_EDITS_AT_ONCE, len(edits)))]


def _now() -> float:
    return asyncio.get_running_loop().time()
