"""Whether a block device is the node's own, or a volume whose trouble is a pod's or a storage server's."""

import contextlib
import os
import re
import select
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from nodeward_agent.checks.host.mount_table import Mount, parse_mountinfo

_ATTACHED_NAME = re.compile(r"(?:loop|rbd|nbd|drbd|scini)\w+")
_CONTROLLER = re.compile(r"nvme\d+")
_REMOTE_PATH = re.compile(r"/session\d+/|/nvme-fabrics/|/rport-")  # iSCSI, NVMe over fabrics, Fibre Channel
_POD_MOUNT = re.compile(r"/kubelet/(?:pods/[^/]+/volume|plugins/)")
_SYSTEM_MOUNTS = {"/", "/var", "/usr"}
# A container has mounts of its own, and sees the host's only through the host's first process.
_MOUNT_TABLES = (Path("/proc/1/mountinfo"), Path("/proc/self/mountinfo"))


def is_foreign_by_name(device: str) -> bool:
    """All that can be told of a log from another machine."""
    return bool(_ATTACHED_NAME.fullmatch(device))


class Volumes:
    """It remembers whose each device was, since a lost one may have left sysfs by the time that its line is read."""

    def __init__(self, sysfs: Path = Path("/sys"), mount_tables: Iterable[Path] = _MOUNT_TABLES) -> None:
        self._sysfs = sysfs
        self._tables = tuple(mount_tables)
        self._foreign: dict[str, bool] = {}
        self._runs_pods = False
        self._watched: list[int] = []
        self._changes = select.poll()

    def is_foreign(self, device: str) -> bool:
        """`device` is a block device or an NVMe controller."""
        self._survey()
        if device in self._foreign:
            return self._foreign[device]
        if (folder := self._sysfs / "class/block" / device).exists():
            return _is_remote(folder)
        # Pods' volumes come and go. A controller that nobody mounted may be the node's own, dead since the boot.
        return is_foreign_by_name(device) or (self._runs_pods and not _CONTROLLER.fullmatch(device))

    def refresh(self) -> None:
        """Take note of new mounts. With none, it costs one system call."""
        if self._watched and not self._changes.poll(0):
            return
        for table in () if self._watched else self._tables:
            with contextlib.suppress(OSError):
                self._watched.append(os.open(table, os.O_RDONLY))
                self._changes.register(self._watched[-1], select.POLLPRI)
        self._survey()

    def close(self) -> None:
        while self._watched:
            self._changes.unregister(self._watched[-1])
            os.close(self._watched.pop())

    def _survey(self) -> None:
        mounted_at, beneath = defaultdict(set), defaultdict(set)
        for mount in self._mounts():
            self._runs_pods = self._runs_pods or bool(_POD_MOUNT.search(mount.path))
            if name := self._device_of(mount):
                mounted_at[name].add(mount.path)
        for name, paths in mounted_at.items():
            folder = self._sysfs / "class/block" / name
            if not folder.exists() and name in self._foreign:
                continue  # what is left of its mounts says less than we knew
            # A diskless node's root is a network volume, and its own. A disk of its own is often bound into pods too.
            foreign = not paths & _SYSTEM_MOUNTS and (all(map(_POD_MOUNT.search, paths)) or _is_remote(folder))
            for part in _stack(folder):
                beneath[part].add(foreign)
        self._foreign |= {part: all(users) for part, users in beneath.items()}

    def _mounts(self) -> Iterator[Mount]:
        for table in self._tables:
            with contextlib.suppress(OSError):
                yield from parse_mountinfo(table.read_text(errors="surrogateescape")).values()

    def _device_of(self, mount: Mount) -> str | None:
        if mount.type == "devtmpfs":  # a pod's raw block volume is its device file, bound
            return Path(mount.root.removesuffix("//deleted")).name if _POD_MOUNT.search(mount.path) else None
        if not mount.source.startswith("/dev/"):
            return None
        try:
            return (self._sysfs / "dev/block" / mount.device).readlink().name
        except OSError:  # it is gone, or the file system has a number of its own, as btrfs does
            return Path(mount.source).resolve().name


def _stack(folder: Path) -> Iterator[str]:
    """A device and all that it rests on: a partition's disk, an array's members, a namespace's controller."""
    yield folder.name
    if namespace := re.match(r"(nvme\d+)n\d+", folder.name):
        yield namespace[1]
    folder = folder.resolve()
    if (folder / "partition").exists():
        yield from _stack(folder.parent)
    for part in folder.glob("slaves/*"):
        yield from _stack(part)


def _is_remote(folder: Path) -> bool:
    parts = [part.resolve() for part in folder.glob("slaves/*")]  # under multipath, LVM or encryption
    if parts:
        return all(_is_remote(part) for part in parts)
    return is_foreign_by_name(folder.name) or bool(_REMOTE_PATH.search(str(folder.resolve())))
