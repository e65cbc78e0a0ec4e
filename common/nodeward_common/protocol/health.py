"""The vocabulary of health, shared by agents, the wire and the API."""

from collections.abc import Iterable
from enum import StrEnum

from pydantic import BaseModel, ConfigDict, Field, JsonValue

BUILT_IN_CHECKS = ("kubelet", "runtime", "slurmd", "gpu", "kernel", "infiniband", "host")
"""No check of a site's own can have one of these names."""


class Status(StrEnum):
    OK = "ok"
    WARN = "warn"
    FAIL = "fail"
    UNKNOWN = "unknown"  # could not measure
    SKIPPED = "skipped"  # does not apply here


SEVERITY = {Status.SKIPPED: 0, Status.OK: 1, Status.WARN: 2, Status.UNKNOWN: 3, Status.FAIL: 4}

STARTING_KINDS = frozenset({"driver_missing", "driver_mismatch", "fabric_manager", "links_training"})
"""Findings that only warn while a GPU driver comes up. They are no fault yet, and no proof of health."""


def worst(statuses: Iterable[Status]) -> Status:
    """A node's health: its worst check, and `ok` when none applies."""
    return max([Status.OK, *statuses], key=SEVERITY.__getitem__)


class Record(BaseModel):
    """Data that crosses between programs. Unknown fields are ignored, so that each side upgrades by itself."""

    # Cached values, such as GPUs' serials, would outlive their nodes, and keep the allocator from freeing their pages.
    model_config = ConfigDict(extra="ignore", frozen=True, defer_build=True, allow_inf_nan=False, cache_strings="keys")


class Finding(Record):
    """One thing that a check saw, however often it saw it."""

    kind: str
    code: int | None = None
    pci: str | None = None
    status: Status
    count: int = 1
    message: str
    fatal: bool = False
    gpu_index: int | None = None
    gpu_uuid: str | None = None
    gpu_serial: str | None = None
    gpu_minor: int | None = None


class CheckResult(Record):
    name: str
    status: Status
    code: str | None = Field(default=None, max_length=32, pattern=r"^[a-z][a-z0-9_]*$")
    """Why it has this status, where no finding's kind says so. A newer agent may send one that is unknown here."""
    message: str = ""
    fatal: bool = False
    """The failure rests on latched hardware evidence, so it needs no confirming."""
    pending: bool = False
    """Not measured yet in this run of the agent, so a failure from the run before still stands."""
    findings: tuple[Finding, ...] = ()


class Gpu(Record):
    index: int
    pci: str | None = None
    uuid: str | None = None
    serial: str | None = None
    model: str | None = None
    driver: str | None = None
    vbios: str | None = None
    minor: int | None = None
    """The N of its /dev/nvidiaN, which need not be its index."""
    readings: dict[str, JsonValue] = {}
