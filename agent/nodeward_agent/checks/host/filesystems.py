"""Space, inodes, and mounts that are missing, read-only or hung."""

import asyncio
import errno
import os
from collections.abc import Iterator, Mapping
from functools import partial

from nodeward_agent.checks.base import finding
from nodeward_agent.checks.host import mount_table
from nodeward_agent.checks.host.config import HostConfig, floor
from nodeward_agent.checks.host.mount_table import Mount
from nodeward_common.protocol.health import Finding, Status
from nodeward_common.runtime.threads import in_thread

_DEFAULT_FREE_PERCENT = 5.0

Usage = os.statvfs_result | OSError


class Filesystems:
    """Outlives a reload, since it knows which mounts already have a thread stuck on them."""

    def __init__(self) -> None:
        self._stuck: dict[str, asyncio.Future[Usage]] = {}
        self._seen_writable: set[tuple[str, str]] = set()

    async def inspect(self, config: HostConfig) -> list[Finding]:
        required = [*config.mounts, *config.read_only_mounts]
        mounts = mount_table.read_mounts()
        usages = await self._usages(_worth_asking(mounts, required), config.mount_timeout)
        if required:  # asking may have set off an automount
            mounts = mount_table.read_mounts()
        findings: list[Finding] = []
        for path, usage in usages.items():
            if mount := mounts.get(path):
                findings += self._judge(mount, usage, config)
            elif path in required:
                findings.append(finding("mount_missing", Status.FAIL, f"{path} is not mounted"))
        writable = {(path, mount.device) for path, mount in mounts.items() if not mount.read_only}
        self._seen_writable = writable | self._seen_writable & {(path, mount.device) for path, mount in mounts.items()}
        return findings

    async def _usages(self, paths: list[str], timeout: float) -> dict[str, Usage | None]:
        """None for a mount that hangs. It gets no second thread while the first is stuck."""
        self._stuck = {path: call for path, call in self._stuck.items() if not call.done()}
        fresh = {path: in_thread(partial(_usage, path)) for path in paths if path not in self._stuck}
        self._stuck |= fresh
        if fresh:
            await asyncio.wait(fresh.values(), timeout=timeout)
        return {path: self._stuck[path].result() if self._stuck[path].done() else None for path in paths}

    def _judge(self, mount: Mount, usage: Usage | None, config: HostConfig) -> Iterator[Finding]:
        path = mount.path
        required = path in config.mounts or path in config.read_only_mounts
        status = Status.FAIL if required else Status.WARN
        if usage is None:
            yield finding("mount_hung", status, f"{path} hangs")
        elif isinstance(usage, OSError):
            if usage.errno not in (errno.EACCES, errno.EPERM) and (required or usage.errno != errno.ENOENT):
                yield finding("mount_error", status, f"{path} cannot be read: {usage.strerror}")
            elif required:
                yield finding("mount_error", Status.UNKNOWN, f"{path} cannot be read: {usage.strerror}")
        elif mount.type == "autofs":
            yield finding("mount_missing", status, f"{path} is not mounted")
        elif path in config.read_only_mounts:
            return
        elif mount.read_only:
            if required or self._should_be_writable(mount):
                yield finding("read_only", Status.FAIL if path == "/" else status, f"{path} is read-only")
        elif required or mount.is_disk or path == "/":  # a full shared file system is no fault of this node's
            yield from _room(path, usage, config)

    def _should_be_writable(self, mount: Mount) -> bool:
        if (mount.path, mount.device) in self._seen_writable:
            return True
        meant_read_only = mount_table.meant_read_only(mount)
        return mount.path == "/" and mount.is_disk if meant_read_only is None else not meant_read_only


def _worth_asking(mounts: Mapping[str, Mount], required: list[str]) -> list[str]:
    """The required paths, the root, and one path for each other file system that stores the host's data."""
    paths = list(dict.fromkeys([*required, "/"]))
    devices = {mounts[path].device for path in paths if path in mounts}
    for mount in sorted(mounts.values(), key=lambda mount: len(mount.path)):
        if mount.device not in devices and mount.is_hosts_storage:
            devices.add(mount.device)
            paths.append(mount.path)
    return paths


def _usage(path: str) -> Usage:
    try:
        return os.statvfs(path)
    except OSError as error:
        return error.with_traceback(None)


def _room(path: str, usage: os.statvfs_result, config: HostConfig) -> Iterator[Finding]:
    usable_blocks = usage.f_blocks - usage.f_bfree + usage.f_bavail  # as df counts: without root's reserve
    for what, free, total, configured in (
        ("space", usage.f_bavail, usable_blocks, config.min_free_space_percent),
        ("inodes", usage.f_favail, usage.f_files, config.min_free_inodes_percent),
    ):
        limit, status = floor(configured, _DEFAULT_FREE_PERCENT)
        if 100 * free < limit * total:
            yield finding(f"disk_{what}", status, f"{path} has less than {limit:g}% of its {what} free")
