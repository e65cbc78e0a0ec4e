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
    """The command that the job runs, with the test's name after it."""
    sbatch: list[_Word] = []
    """Further options for `sbatch`, such as `["--account=ops", "--ntasks-per-node=8"]`."""
    pod: ReadableFile | None = None
    """A file with a Pod's manifest. With it the job runs in Kubernetes, and otherwise in Slurm."""


class TestRule(Criteria):
    on: list[Occasion] | None = None
    """When a node must pass the test before it takes work: on joining, after a GPU swap, after a repair or after a
    roll. By default never, except for the test `validate`: see docs/tests.md."""
    every: Annotated[Duration, Field(ge=1)] | None = None
    """How often idle nodes are tested. By default, never."""
    pools: Annotated[list[str], Field(min_length=1)] | None = None
    """The pools to which `on` and `every` apply. By default, all of them."""
    max_nodes: Annotated[int, Field(strict=True, ge=1)] = 4
    """How many nodes automation may have under this test at one time, their partners in a pair included. It does not
    limit a person's `nodeward test run`."""
    deadline: Annotated[Duration, Field(gt=0, le=7 * 86400)] | None = None
    """How long one run may take. The result of a longer one is `unknown`. By default, the `validate_deadline` of
    `automation.repair`."""
    job: JobConfig = JobConfig()
    """How `nodeward test run --job` runs the test as one job of the scheduler."""

    def covers(self, pool: str) -> bool:
        return self.pools is None or pool in self.pools


TestRules = Mapping[str, TestRule]

DEFAULT_RULE = TestRule()
