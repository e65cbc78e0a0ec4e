"""Running a test as a job of a scheduler. The job runs `nodeward-agent test NAME`, so only a name is sent."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol, runtime_checkable

from nodeward_controller.model.tests.rules import JobConfig

NAME_PREFIX = "nodeward-test-"


@dataclass(frozen=True, slots=True)
class Job:
    name: str
    """No other job has it, so the job can be found again after a crash."""
    test: str
    nodes: Sequence[str]
    time_limit: float
    config: JobConfig


class JobPhase(Enum):
    ABSENT = auto()
    PENDING = auto()
    RUNNING = auto()
    ENDED = auto()


@dataclass(frozen=True, slots=True)
class JobStatus:
    phase: JobPhase
    detail: str = ""
    results: Sequence[str] = ()
    """What each `nodeward-agent test` has left behind."""
    lingers: bool = False
    """There is something of it to cancel."""


class Jobs(Protocol):
    """Its calls raise SchedulerError, and are safe to repeat."""

    needs_open_nodes: bool

    async def submit(self, job: Job) -> None: ...

    async def status(self, job: Job) -> JobStatus: ...

    async def cancel(self, job: Job) -> None: ...


@runtime_checkable
class RunsJobs(Protocol):
    name: str

    def jobs_for(self, config: JobConfig) -> Jobs | None:
        """None if it cannot run a job with this config."""
