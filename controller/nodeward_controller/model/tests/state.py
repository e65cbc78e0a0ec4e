"""How far a test has got, and what is kept of it. This is the stored format, so a new field needs a default."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Self

from nodeward_common.active_tests.results import Measurement, NodeResult, Results
from nodeward_controller.model.intent import ActionRequest
from nodeward_controller.model.reasons import Reason


@dataclass(frozen=True, slots=True)
class Run:
    """Stored before it is asked for, so that it happens at most once."""

    nodes: tuple[str, ...]
    """One node, or a client and its server."""
    requests: tuple[ActionRequest, ...]
    """One for each."""


@dataclass(frozen=True, slots=True)
class TestState:
    measurements: tuple[Measurement, ...] = ()
    """Of the rounds that are over."""
    round: int = 0
    runs: tuple[Run, ...] = ()
    """Of the round that is under way."""
    left_out: Mapping[str, Reason] = field(default_factory=dict)
    """The nodes that take no further part, and why."""
    job_since: float | None = None
    results: Results | None = None
    """At its end, and without the measurements, which are then with the run's record."""

    def without(self, nodes: Mapping[str, Reason]) -> Self:
        return replace(self, left_out={**self.left_out, **nodes})


NOT_BEGUN = TestState()


AS_JOB = "@job"
"""After a test's name, for the latest results of its jobs. They are no yardstick for single nodes, and replace none."""


@dataclass(frozen=True, slots=True)
class TestRecord:
    """One operation's results."""

    operation: str
    cluster: str
    test: str
    time: datetime
    results: Results


@dataclass(frozen=True, slots=True)
class LatestResult:
    """One node's, in one test."""

    operation: str
    time: datetime
    result: NodeResult
    measurements: tuple[Measurement, ...]
    """Of the runs in which it came first."""
    on_a_path: bool
    digest: str | None
    """Of its agent's config for the test."""
