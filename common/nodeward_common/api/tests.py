"""Active tests, as the HTTP API shows them."""

from collections.abc import Sequence
from datetime import datetime

from nodeward_common.active_tests.judge import conclude, gravest
from nodeward_common.active_tests.results import Results
from nodeward_common.protocol.health import Record


class Test(Record):
    """One that the controller's config names, or that has results."""

    name: str
    on: list[str] = []
    every_seconds: float | None = None
    nodes_tested: int = 0
    last_run_at: datetime | None = None


class TestResults(Results):
    """Those of one operation, or each node's latest."""

    test: str
    tested_at: dict[str, datetime] = {}
    """By node."""
    next: str | None = None
    """The cursor for the next nodes. Each page has the verdict on its own."""


class OverallResults(Results):
    """Of several tests: each node's gravest result, and every path. Each message begins with its test's name."""

    tests: list[TestResults] = []


def overall(tests: Sequence[TestResults]) -> OverallResults:
    def named(test: str, message: str) -> dict[str, str]:
        return {"message": f"{test}: {message}" if message else test}

    nodes = gravest(node.model_copy(update=named(each.test, node.message)) for each in tests for node in each.nodes)
    paths = [path.model_copy(update=named(each.test, path.message)) for each in tests for path in each.paths]
    verdict, message = conclude(nodes, paths)
    return OverallResults(verdict=verdict, message=message, nodes=nodes, paths=paths, tests=list(tests))


def joined(test: str, pages: Sequence[TestResults]) -> TestResults:
    nodes = [node for page in pages for node in page.nodes]
    paths = list(dict.fromkeys(path for page in pages for path in page.paths))
    verdict, message = conclude(nodes, paths)
    return TestResults(
        test=test,
        verdict=verdict,
        message=message,
        nodes=nodes,
        paths=paths,
        baselines=list(dict.fromkeys(each for page in pages for each in page.baselines)),
        measurements=[each for page in pages for each in page.measurements],
        tested_at={node: time for page in pages for node, time in page.tested_at.items()},
    )
