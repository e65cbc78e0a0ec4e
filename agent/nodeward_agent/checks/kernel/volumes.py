"""Whether a block device is the node's own, or a volume whose trouble is a pod's or a storage server's."""

import re
from pathlib import Path

_ATTACHED_NAME = re.compile(r"(?:loop|rbd|nbd|drbd|scini)\w+")
_REMOTE_PATH = re.compile(r"/session\d+/|/nvme-fabrics/|/rport-")  # iSCSI, NVMe over fabrics, Fibre Channel
_POD_MOUNT = re.compile(r"/kubelet/(?:pods/[^/]+/volume|plugins/)")
_SYSTEM_MOUNTS = {"/", "/var", "/usr"}


def is_foreign_by_name(device: str) -> bool:
    """All that can be told of a log from another machine."""
    return bool(_ATTACHED_NAME.fullmatch(device))


def is_foreign(device: str, sysfs: Path = Path("/sys"), mountinfo: Path = Path("/proc/self/mountinfo")) -> bool:
    folder = sysfs / "class/block" / device
    try:
        number = (folder / "dev").read_text().strip()
        rows = (line.split(" ") for line in mountinfo.read_text(errors="replace").splitlines())
        mounts = {row[4] for row in rows if row[2:3] == [number]}
    except OSError:
        return is_foreign_by_name(device)
    if mounts & _SYSTEM_MOUNTS:  # a diskless node's root is a network volume, and its own
        return False
    # A disk of the node's own is often bound into pods as well, so every mount has to be a pod's.
    return (bool(mounts) and all(_POD_MOUNT.search(mount) for mount in mounts)) or _is_remote(folder)


def _is_remote(folder: Path) -> bool:
    parts = [part.resolve() for part in folder.glob("slaves/*")]  # under multipath, LVM or encryption
    if parts:
        return all(_is_remote(part) for part in parts)
    return is_foreign_by_name(folder.name) or bool(_REMOTE_PATH.search(str(folder.resolve())))
