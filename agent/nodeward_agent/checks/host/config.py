"""The `[checks.host]` table. What it names fails the check; what it leaves out can only warn."""

import os.path
import re
from typing import Annotated

from pydantic import AfterValidator, Field

from nodeward_agent.checks.base import CheckConfig, Period
from nodeward_common.protocol.health import Status

_UNIT_TYPES = (
    ".service",
    ".socket",
    ".target",
    ".mount",
    ".automount",
    ".timer",
    ".path",
    ".swap",
    ".device",
    ".slice",
)


def _absolute(path: str) -> str:
    if not path.startswith("/") or "\0" in path:
        raise ValueError(f"must be an absolute path, not {path!r}")
    return os.path.normpath(path)


def _unit(name: str) -> str:
    if not re.fullmatch(r"[\w:.@\\-]+", name, re.ASCII):
        raise ValueError(f"{name!r} is not the name of a systemd unit")
    return name if name.endswith(_UNIT_TYPES) else f"{name}.service"


MountPoint = Annotated[str, AfterValidator(_absolute)]
Percent = Annotated[float, Field(ge=0, le=100)]


class HostConfig(CheckConfig):
    mounts: list[MountPoint] = Field(default_factory=list)
    read_only_mounts: list[MountPoint] = Field(default_factory=list)
    mount_timeout: Period = 10.0
    min_free_space_percent: Percent | None = None
    min_free_inodes_percent: Percent | None = None
    min_available_memory_percent: Percent | None = None
    units: list[Annotated[str, AfterValidator(_unit)]] = Field(default_factory=list)
    clock_sync: bool | None = None
    interval: Period = 30.0


def floor(configured: float | None, default: float) -> tuple[float, Status]:
    """A lower limit, and the status for falling below it."""
    return (default, Status.WARN) if configured is None else (configured, Status.FAIL)
