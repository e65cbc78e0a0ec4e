"""How an agent offers its active tests, and tells of them. docs/protocol.md has the rules."""

from collections.abc import Iterable, Sequence
from typing import Annotated

from pydantic import Field

from nodeward_common.active_tests.results import Measurement, ResultStatus, could_not_run, failed
from nodeward_common.protocol.health import Record
from nodeward_common.protocol.messages import Outcome

VALIDATE = "validate"
"""The one test that is also a key of `[actions]`, and is offered under its bare name."""

JOB_RESULT_BYTES = 1000
"""Slurm takes a comment of up to 1,024."""

_RUN, _SERVE = "test:", "serve:"


class JobResult(Record):
    """What `nodeward-agent test` leaves for the controller."""

    hosts: int = 0
    """How many its output names."""
    measurements: Annotated[list[Measurement], Field(min_length=1)]


def run_action(test: str) -> str:
    return test if test == VALIDATE else _RUN + test


def serve_action(test: str) -> str:
    """Only a test of a pair has it."""
    return _SERVE + test


def test_of(action: str) -> str | None:
    return action.rpartition(":")[2] if action == VALIDATE or action.startswith((_RUN, _SERVE)) else None


def tests_among(actions: Iterable[str]) -> list[str]:
    return sorted(set(filter(None, map(test_of, actions))))


def outcome_of(measurements: Sequence[Measurement]) -> tuple[Outcome, str]:
    """For the receipt and the log. Whether a node is slow is for the controller to say."""
    for status, outcome in ((ResultStatus.FAIL, Outcome.FAILED), (ResultStatus.UNKNOWN, Outcome.UNKNOWN)):
        if found := next((each for each in measurements if each.status is status), None):
            return outcome, found.message
    return Outcome.SUCCEEDED, measurements[0].message


def measurement_of(outcome: Outcome, message: str) -> Measurement:
    """For a test that only passes or fails."""
    if outcome is Outcome.SUCCEEDED:
        return Measurement(message=message)
    return failed(message, conclusive=True) if outcome is Outcome.FAILED else could_not_run(message)
