"""What is mounted. psutil's list will not do: it cannot tell a read-only file system from a read-only view of one."""

import re
from dataclasses import dataclass
from pathlib import Path

_DISK_TYPES = {"btrfs", "bcachefs", "ext2", "ext3", "ext4", "f2fs", "xfs", "zfs"}
_NETWORK_TYPES = {"beegfs", "ceph", "cifs", "gpfs", "lustre", "nfs", "nfs4", "panfs", "smb3", "virtiofs", "wekafs"}
_OF_CONTAINERS = re.compile(r"/(kubelet/(pods|plugins)|containerd|containers|docker|enroot)/|^/(snap|run/user)/")


@dataclass(frozen=True, slots=True)
class Mount:
    path: str
    device: str
    """`major:minor`, which bind mounts share."""
    root: str
    """What of the file system is mounted here: `/`, but for a bind mount."""
    source: str
    type: str
    read_only: bool
    """The file system itself is, as after an error. A sandbox or a container makes only its own view read-only."""

    @property
    def is_disk(self) -> bool:
        return self.type in _DISK_TYPES

    @property
    def is_hosts_storage(self) -> bool:
        stores = self.is_disk or self.type in _NETWORK_TYPES or self.type.partition(".")[0] == "fuse"
        return stores and not _OF_CONTAINERS.search(self.path)


def parse_mountinfo(text: str) -> dict[str, Mount]:
    """By path. Of mounts on one path the last, which is on top."""
    mounts = {}
    for line in filter(None, text.split("\n")):
        mount, _, filesystem = line.partition(" - ")
        _, _, device, root, path, *_ = mount.split(" ")
        kind, source, *_, options = filesystem.split(" ")
        read_only = not {"ro", "emergency_ro", "shutdown"}.isdisjoint(options.split(","))
        mounts[_unescape(path)] = Mount(_unescape(path), device, root, source, kind, read_only)
    return mounts


def fstab_read_only(text: str) -> dict[str, bool]:
    """Whether each mount point in an fstab is meant to be read-only."""
    rows = (line.split() for line in text.splitlines() if not line.lstrip().startswith("#"))
    return {_unescape(row[1]).rstrip("/") or "/": "ro" in row[3].split(",") for row in rows if len(row) > 3}


def read_mounts() -> dict[str, Mount]:
    return parse_mountinfo(Path("/proc/self/mountinfo").read_text(errors="surrogateescape"))


def meant_read_only(mount: Mount) -> bool | None:
    """As fstab or a write-protected device, such as an immutable system's root, says. None if neither does."""
    if _read(f"/sys/dev/block/{mount.device}/ro").strip() == "1" and mount.path == "/":
        return True
    return fstab_read_only(_read("/etc/fstab")).get(mount.path)


def _read(path: str) -> str:
    try:
        return Path(path).read_text(errors="surrogateescape")
    except OSError:
        return ""


def _unescape(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)
