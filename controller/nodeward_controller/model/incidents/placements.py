"""Where each GPU has been, by its serial number."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from nodeward_common.protocol.health import Gpu
from nodeward_common.text import one_line
from nodeward_controller.model.incidents.incident import Incident
from nodeward_controller.model.reasons import Code, Reason

_MOST_GPUS = 32


class GpuHistory(Code):
    WAS_FAULTY = "the GPU with the serial {serial} was faulty in {earlier}, in incident {incident}: {cause}"


@dataclass(frozen=True, slots=True)
class Placement:
    """One stay of a GPU in one slot. Times are in seconds since 1970."""

    cluster: str
    serial: str
    since: float
    node: str
    pci: str | None
    uuid: str | None
    model: str | None
    until: float | None = None


def seen_in(cluster: str, node: str, gpus: Sequence[Gpu], now: float) -> list[Placement]:
    """GPUs on one board share a serial, and are sent back together, so the first stands for them all."""
    found = (
        Placement(cluster, one_line(gpu.serial, 100), now, node, _tidy(gpu.pci), _tidy(gpu.uuid), _tidy(gpu.model))
        for gpu in reversed(gpus[:_MOST_GPUS])
        if gpu.serial and gpu.serial.strip("0")
    )
    return list({each.serial: each for each in found}.values())


def changes(seen: Sequence[Placement], standing: Iterable[Placement]) -> Iterator[Placement]:
    """`standing` has the open placements of the node and of its serials. A GPU that only does not answer stays."""
    by_serial, by_slot = (
        {each.serial: each for each in seen},
        {(each.node, each.pci): each for each in seen if each.pci},
    )
    arriving = dict(by_serial)
    for old in standing:
        new = by_serial.get(old.serial) or by_slot.get((old.node, old.pci or ""))
        if new and (new.serial, new.node, new.pci) == (old.serial, old.node, old.pci):
            arriving.pop(old.serial, None)
        elif new:
            yield replace(old, until=new.since)
    yield from arriving.values()


def warning(serial: str, node: str, incidents: Sequence[Incident]) -> Reason | None:
    """For a GPU that is in `node` now, given the incidents in which it was faulty, oldest first."""
    if last := next((each for each in reversed(incidents) if each.node != node), None):
        return GpuHistory.WAS_FAULTY(serial=serial, earlier=last.node, incident=last.id, cause=last.cause)
    return None


def _tidy(text: str | None) -> str | None:
    return text and one_line(text, 100)
