"""Asserting on a check's result by its code or its findings' kinds, so that its sentence can be reworded."""

import re

from nodeward_common.protocol.health import CheckResult


def assert_result(result: CheckResult, expected: str, *facts: str) -> None:
    """`expected` is like `ok`, `fail: not_running` or `warn: disk_space, memory`.

    `facts`, such as a path or a count, must be in the message as whole words and in this order.
    """
    reasons = ", ".join(filter(None, [result.code, *(finding.kind for finding in result.findings)]))
    assert f"{result.status}: {reasons}".removesuffix(": ") == expected, result
    assert re.search(".*".join(rf"(?<![\w/]){re.escape(fact)}(?![\w/])" for fact in facts), result.message), (
        facts,
        result,
    )
