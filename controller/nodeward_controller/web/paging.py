"""Lists in pages, and the cursors that lead from one page to the next."""

import base64
import contextlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, TypeVar

from pydantic import Field

from nodeward_common.api.resources import Page
from nodeward_common.config import Section
from nodeward_common.text import one_line
from nodeward_controller.bulk import sorted_names
from nodeward_controller.model.errors import Invalid
from nodeward_controller.turns import in_turns

Item = TypeVar("Item")
Source = TypeVar("Source")


class Paging(Section):
    limit: Annotated[int, Field(ge=1, le=1000)] = 1000
    cursor: str | None = None

    async def by_name(self, sources: Mapping[str, Source], view: Callable[[Source], Item]) -> Page[Item]:
        """In order of name. The cursor is the last name, so a page is not upset by what comes and goes."""
        names = await sorted_names(sources, after=None if self.cursor is None else self._decoded())
        shown = list(itertools.islice(names, self.limit))
        more = next(names, None) is not None
        return Page(
            items=[view(sources[name]) async for name in in_turns(shown)], next=_cursor(shown[-1]) if more else None
        )

    @property
    def after(self) -> str:
        """For `by_name`, where only the names of one page, and one more, are fetched."""
        return "" if self.cursor is None else one_line(self._decoded())

    @property
    def before(self) -> int | None:
        if self.cursor is None:
            return None
        if not ((number := self._decoded()).isdecimal() and len(number) < 19):
            raise _bad_cursor()
        return int(number)

    def by_number(self, rows: Sequence[tuple[int, Source]], view: Callable[[int, Source], Item]) -> Page[Item]:
        """Newest first, from a query for one more row than the limit."""
        shown = rows[: self.limit]
        more = len(rows) > self.limit
        return Page(items=[view(*row) for row in shown], next=_cursor(str(shown[-1][0])) if more else None)

    def _decoded(self) -> str:
        with contextlib.suppress(ValueError):
            if _cursor(text := base64.urlsafe_b64decode(f"{self.cursor}==").decode()) == self.cursor:
                return text
        raise _bad_cursor()


def _cursor(position: str) -> str:
    return base64.urlsafe_b64encode(position.encode()).decode().rstrip("=")


def _bad_cursor() -> Invalid:
    return Invalid("cursor: it is not the `next` of a page of this list")
