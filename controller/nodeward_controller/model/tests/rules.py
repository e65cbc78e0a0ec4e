"""The `tests` tables of a cluster's config."""

from collections.abc import Mapping
from enum import StrEnum, auto
from typing import Annotated

from pydantic import Field

from nodeward_common.active_tests.criteria import Criteria
from nodeward_common.config import Duration, ReadableFile, Section

_Word = Annotated[str, Field(pattern=r"^[^\x00]+$")]


class Occasion(StrEnum):
    """After which a node must pass a test."""

    JOIN = auto()
    REPAIR = auto()
    ROLL = auto()
    SWAP = auto()


class JobConfig(Section):
    agent: Annotated[list[_Word], Field(min_length=1)] = ["nodeward-agent", "test"]
    """What the job runs, with the test's name after it."""
    sbatch: list[_Word] = []
    pod: ReadableFile | None = None
    """With this manifest the job runs in Kubernetes, and otherwise in Slurm."""


class TestRule(Criteria):
    on: list[Occasion] | None = None
    every: Annotated[Duration, Field(ge=1)] | None = None
    pools: Annotated[list[str], Field(min_length=1)] | None = None
    """To which `on` and `every` apply. By default all."""
    max_nodes: Annotated[int, Field(strict=True, ge=1)] = 4
    deadline: Annotated[Duration, Field(gt=0, le=7 * 86400)] | None = None
    """For one run. By default `validate_deadline`."""
    job: JobConfig = JobConfig()

    def covers(self, pool: str) -> bool:
        return self.pools is None or pool in self.pools


TestRules = Mapping[str, TestRule]

DEFAULT_RULE = TestRule()
