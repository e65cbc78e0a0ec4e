"""What a node is made of and has installed, as far as that should be the same on its like nodes."""

import functools
from collections.abc import Iterator

from nodeward_common.protocol.health import Status
from nodeward_common.protocol.messages import Report
from nodeward_common.text import one_line

Inventory = tuple[tuple[str, str], ...]
"""Keys with their values. A key comes again for each further value, as when a node's GPUs differ."""

GPU_MODEL = "gpu.model"
GPU_COUNT = "gpu.count"

_NAMED = (GPU_MODEL, "gpu.driver", "gpu.vbios")
_READINGS = {
    "power_limit_watts": "gpu.power_limit",
    "memory_mib": "gpu.memory",
    "ecc": "gpu.ecc",
    "mig": "gpu.mig",
}
_MOST_GPUS = 32
_LONGEST = 80


def inventory_of(report: Report, before: Inventory) -> Inventory:
    """A node that has lost all of its GPUs keeps their model, and so its like nodes."""
    found = set(_entries(report))
    if before and not any(key == GPU_MODEL for key, _ in found):
        found.update(entry for entry in before if entry[0] == GPU_MODEL)
    return _tidied(frozenset(found))


def values_of(inventory: Inventory, key: str) -> list[str]:
    return [value for its, value in inventory if its == key]


@functools.lru_cache(1024)
def shared(inventory: Inventory) -> Inventory:
    """Most nodes have the same, and so cost no memory."""
    return inventory


@functools.lru_cache(1024)
def _tidied(entries: frozenset[tuple[str, str]]) -> Inventory:
    return shared(tuple(sorted((one_line(key, _LONGEST), one_line(value, _LONGEST)) for key, value in entries)))


def _entries(report: Report) -> Iterator[tuple[str, str]]:
    yield "agent.version", report.agent_version
    for key, text in report.inventory.items():
        yield key[:_LONGEST], text[:_LONGEST]
    # To see none proves nothing while the check has not measured, or is turned off.
    if report.gpus or any(check.name == "gpu" and check.status is Status.FAIL for check in report.checks):
        yield GPU_COUNT, str(len(report.gpus))
    before = None
    for gpu in report.gpus[:_MOST_GPUS]:
        named, readings = (gpu.model, gpu.driver, gpu.vbios), list(map(gpu.readings.get, _READINGS))
        if (named, readings) == before:  # as a node's GPUs nearly always are
            continue
        before = named, readings
        for key, name in zip(_NAMED, named, strict=True):
            if name:
                yield key, name[:_LONGEST]
        for key, value in zip(_READINGS.values(), readings, strict=True):
            if isinstance(value, bool):
                yield key, "on" if value else "off"
            elif isinstance(value, (int, float)):
                yield key, str(round(value))[:_LONGEST]
