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
    """The check fails if one of these mount points is missing, hung, stale or read-only. Without the key, it warns if a
    disk, network or FUSE mount is hung or stale, or is read-only though it was writable or fstab says that it should
    be."""
    read_only_mounts: list[MountPoint] = Field(default_factory=list)
    """The check fails if one of these mount points is missing, hung or stale."""
    mount_timeout: Period = 10.0
    """A mount counts as hung if `statvfs` takes longer than this."""
    min_free_space_percent: Percent | None = None
    """The check fails if a local disk, or one of `mounts`, has less free space. Without the key, it warns under 5%."""
    min_free_inodes_percent: Percent | None = None
    """The check fails if a local disk, or one of `mounts`, has fewer free inodes. Without the key, it warns under
    5%."""
    min_available_memory_percent: Percent | None = None
    """The check fails if less memory is available. Without the key, it warns under 2%."""
    units: list[Annotated[str, AfterValidator(_unit)]] = Field(default_factory=list)
    """The check fails if one of these systemd units is not active, or has restarted 3 times in ten minutes. Without the
    key, it warns if kubelet, containerd, crio, slurmd, munge, nvidia-fabricmanager or nvidia-persistenced restarts that
    often."""
    clock_sync: bool | None = None
    """With `true`, the check fails if the clock is not synchronised 5 minutes after boot. Without the key, that warns
    if a time daemon is enabled. With `false`, the clock is not checked."""
    interval: Period = 30.0
    """The time between two runs of the check."""


def floor(configured: float | None, default: float) -> tuple[float, Status]:
    """A lower limit, and the status for falling below it."""
    return (default, Status.WARN) if configured is None else (configured, Status.FAIL)
