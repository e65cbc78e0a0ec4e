"""Reading the results of one cluster's active tests. A damaged row is passed over, as a test can be run again."""

import functools
import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from sqlalchemy import Select, func, select

from nodeward_common.active_tests.results import Measurement, NodeResult
from nodeward_controller.bulk import computed, parse_json
from nodeward_controller.model.tests.state import AS_JOB, LatestResult, TestRecord
from nodeward_controller.store import schema
from nodeward_controller.store.changes import load
from nodeward_controller.store.reader import Reader

log = logging.getLogger(__name__)

Document = TypeVar("Document")

_PAGE = 1000
_BYTES_A_NODE = 300
_COLUMNS = schema.test_results.c


class TestResults:
    def __init__(self, reader: Reader, cluster: str) -> None:
        self._reader = reader
        self._ours = _COLUMNS.cluster == cluster

    async def run(self, operation: str) -> TestRecord | None:
        query = select(schema.test_runs.c.document).filter_by(operation=operation)
        if not (found := await self._reader.search(query, lambda row: row.document)):
            return None
        return await computed(lambda: _load(_parse_run, found[0]), size=len(found[0]) // _BYTES_A_NODE)

    async def latest(self, test: str, nodes: Sequence[str]) -> list[LatestResult]:
        query, found = select(_COLUMNS.document).where(self._ours, _COLUMNS.test == test), []
        for start in range(0, len(nodes), _PAGE):
            page = query.where(_COLUMNS.node.in_(nodes[start : start + _PAGE]))
            found += await self._reader.search(page, lambda row: _load(_parse_latest, row.document))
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


_parse_latest = functools.partial(load, LatestResult)


def _parse_run(text: str) -> TestRecord:
    """One node and one measurement at a time, as a thread lets the event loop run only while it is in Python."""
    document = parse_json(text)
    results = document["results"]
    long = {
        name: [kind.model_validate(each) for each in results.pop(name, ())]
        for name, kind in (("nodes", NodeResult), ("measurements", Measurement))
    }
    record = load(TestRecord, json.dumps(document))
    return replace(record, results=record.results.model_copy(update=long))


def _load(parse: Callable[[str], Document], text: str) -> Document | None:
    try:
        return parse(text)
    except (ValueError, LookupError, TypeError, AttributeError):  # it may be any JSON, or none
        log.warning("the database has a damaged result of a test")
        return None
