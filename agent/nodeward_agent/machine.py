"""Plain facts about this machine."""

import functools
import os
import time
from pathlib import Path

from nodeward_agent.checks.files import read

_UNIT_FOLDERS = (Path("/etc/systemd/system"), Path("/run/systemd/system"))


def uptime() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def machine_id() -> str | None:
    return read("/etc/machine-id")[:64] or None


def system_uuid() -> str | None:
    return read("/sys/class/dmi/id/product_uuid")[:64].lower() or None


@functools.cache
def versions() -> dict[str, str]:
    """Those that only a reboot changes."""
    return {"kernel": os.uname().release, "bios": read("/sys/class/dmi/id/bios_version")}


def has_systemd() -> bool:
    return Path("/run/systemd/system").is_dir()


def enabled_units(*units: str) -> list[str]:
    """Those of `units` that systemd starts at boot. An image that merely holds their packages has none."""
    if not has_systemd():
        return []
    wanted = [
        folder
        for root in _UNIT_FOLDERS
        if root.is_dir()
        for folder in root.iterdir()
        if folder.name.endswith((".target.wants", ".target.requires"))
    ]
    return [unit for unit in units if any((folder / unit).exists() for folder in wanted) and not _is_masked(unit)]


def _is_masked(unit: str) -> bool:
    return any((root / unit).is_char_device() for root in _UNIT_FOLDERS)
