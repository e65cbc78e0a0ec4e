"""Where NVIDIA's driver is installed, and what its fabric manager does."""

import os.path
import re
from typing import Any

from nodeward_agent.checks.files import link, names, read

_LIBRARY = "libnvidia-ml.so.1"
_CONTAINER = "/run/nvidia/driver"  # where a driver container, such as the GPU Operator's, mounts its root
_CONTAINER_READY = "/run/nvidia/validations/.driver-ctr-ready"
_INSTALLERS = ("/home/kubernetes/bin/nvidia", "/var/lib/nvidia")  # GKE's, and that of its operating system
_FOLDERS = ("/usr/lib64", f"/usr/lib/{os.uname().machine}-linux-gnu", "/lib64", "/usr/lib")

_FABRIC_MANAGER = "nv-fabricmanage"  # as the kernel cuts it
_FABRIC_CONFIG = "/usr/share/nvidia/nvswitch/fabricmanager.cfg"


class Driver:
    """The roots here are prefixes for absolute paths, so ours is the empty one."""

    def __init__(self, sysfs: str) -> None:
        beside = os.path.dirname(sysfs).rstrip("/")
        self._proc = f"{beside}/proc"
        # A privileged pod in the host's PID namespace reaches the host's files so, with the mounts of this moment.
        self._hosts = [beside, *filter(_is_another_root, [f"{self._proc}/1/root"])]
        self._containers = [host + _CONTAINER for host in self._hosts]
        self._fabric_manager: str | None = None

    def container_is_ready(self) -> bool:
        return any(os.path.exists(host + _CONTAINER_READY) for host in self._hosts)

    def libraries(self) -> list[str]:
        """Where to try NVML. Our own library path comes last, as the copy that a pod is lent there gets stale.

        Only this file is loaded from another root: its folder also holds a C library that need not suit us.
        """
        installed = [host + folder for host in self._hosts for folder in _INSTALLERS]
        roots = filter(os.path.isdir, (*self._containers, *self._hosts, *installed))
        paths = [_follow(root, f"{folder}/{_LIBRARY}") for root in roots for folder in _FOLDERS]
        return [*filter(os.path.isfile, paths), _LIBRARY]

    def fabric(self) -> dict[str, Any]:
        """The fabric manager is known by its process, as it may run in a container."""
        process = self._find_fabric_manager()
        sees_all = read(f"{self._proc}/2/comm") == "kthreadd"
        named = re.search(r"\0(?:-c\0|--config[=\0])(/[^\0]*)", read(f"{process}/cmdline")) if process else None
        roots = (*([f"{process}/root"] if process else []), *self._containers, *self._hosts)
        config = next(filter(None, (read(root + (named[1] if named else _FABRIC_CONFIG)) for root in roots)), "")
        return {
            "fabric_manager": True if process else False if sees_all else None,
            "fabric_partitioned": bool(re.search(r"^FABRIC_MODE *= *[12]\b", config, re.MULTILINE)),
        }

    def _find_fabric_manager(self) -> str | None:
        if not self._fabric_manager or read(f"{self._fabric_manager}/comm") != _FABRIC_MANAGER:
            processes = (f"{self._proc}/{name}" for name in names(self._proc) if name.isdecimal())
            self._fabric_manager = next((each for each in processes if read(f"{each}/comm") == _FABRIC_MANAGER), None)
        return self._fabric_manager


def _is_another_root(path: str) -> bool:
    return os.path.isdir(path) and not os.path.samefile(path, "/")


def _follow(root: str, path: str) -> str:
    """Follow symbolic links as a process with that root would."""
    for _ in range(8):
        if not (target := link(root + path)):
            break
        path = os.path.join(os.path.dirname(path), target)
    return root + path
