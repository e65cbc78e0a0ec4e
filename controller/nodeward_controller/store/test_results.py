"""Reading the results of one cluster's active tests. A damaged row is passed over, as a test can be run again."""

import logging
from collections.abc import Sequence
from typing import Any, TypeVar

from pydantic import ValidationError
from sqlalchemy import Select, func, select

from nodeward_controller.model.tests.state import AS_JOB, LatestResult, TestRecord
from nodeward_controller.store import schema
from nodeward_controller.store.changes import load
from nodeward_controller.store.reader import Reader

log = logging.getLogger(__name__)

Document = TypeVar("Document")

_PAGE = 1000
_COLUMNS = schema.test_results.c


class TestResults:
    def __init__(self, reader: Reader, cluster: str) -> None:
        self._reader = reader
        self._ours = _COLUMNS.cluster == cluster

    async def run(self, operation: str) -> TestRecord | None:
        query = select(schema.test_runs.c.document).filter_by(operation=operation)
        return next(iter(await self._reader.search(query, lambda row: _load(TestRecord, row.document))), None)

    async def latest(self, test: str, nodes: Sequence[str]) -> list[LatestResult]:
        query, found = select(_COLUMNS.document).where(self._ours, _COLUMNS.test == test), []
        for start in range(0, len(nodes), _PAGE):
            page = query.where(_COLUMNS.node.in_(nodes[start : start + _PAGE]))
            found += await self._reader.search(page, lambda row: _load(LatestResult, row.document))
        return list(filter(None, found))

    async def newest(self, test: str, nodes: Sequence[str]) -> list[LatestResult]:
        """For each node, be it from a job or not."""
        found = sorted(
            [*await self.latest(test, nodes), *await self.latest(test + AS_JOB, nodes)], key=lambda it: it.time
        )
        return list({each.result.name: each for each in found}.values())

    async def nodes_since(self, test: str, since: float, limit: int | None = None) -> list[str]:
        """The most recently tested come first."""
        query = select(_COLUMNS.node).where(self._ours, _COLUMNS.test == test, _COLUMNS.time >= since)
        return await self._reader.scan(query.order_by(_COLUMNS.time.desc()).limit(limit), lambda row: row.node)

    async def tests(self) -> dict[str, tuple[int, float]]:
        """For each, how many nodes have a result, and the time of the newest."""
        name = func.replace(_COLUMNS.test, AS_JOB, "").label("name")
        columns = [name, func.count(_COLUMNS.node.distinct()).label("nodes"), func.max(_COLUMNS.time).label("time")]
        query: Select[Any] = select(*columns).where(self._ours).group_by("name")
        return dict(await self._reader.search(query, lambda row: (row.name, (row.nodes, row.time))))


def _load(kind: type[Document], text: str) -> Document | None:
    try:
        return load(kind, text)
    except ValidationError:
        log.warning("the database has a damaged result of a test")
        return None
