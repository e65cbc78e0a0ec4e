"""PCI addresses, which an Xid line, sysfs and NVML each spell in their own way."""

import functools
import re

_ADDRESS = re.compile(r"([0-9a-f]{1,8}):([0-9a-f]{1,2}):([0-9a-f]{1,2})(?:\.[0-7])?", re.IGNORECASE)


@functools.lru_cache(256)
def pci_slot(address: str | None) -> tuple[int, ...] | None:
    """Domain, bus and device, on which they all agree."""
    found = _ADDRESS.fullmatch(address or "")
    return tuple(int(part, 16) for part in found.groups()) if found else None
