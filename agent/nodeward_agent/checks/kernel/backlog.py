"""Lines from before the agent watched this log in this boot, whose faults may be long mended."""

from collections.abc import Sequence
from dataclasses import replace

from nodeward_agent.faults import Fault, Tally
from nodeward_common.pci import pci_slot
from nodeward_common.protocol.health import CheckResult, Gpu, Status


class Backlog:
    """Its faults are latched together, once all are read."""

    def __init__(self, *, first_look: bool, maybe_earlier_boot: bool) -> None:
        """At a `first_look` nothing is latched yet, so nothing tells whether a GPU has been reset since its line."""
        self._first_look = first_look
        self._maybe_earlier_boot = maybe_earlier_boot
        self.tally = Tally()

    @property
    def awaits_gpu_check(self) -> bool:
        return not self._maybe_earlier_boot and any(fault.unconfirmed for fault in self.tally)

    def new_boot(self) -> None:
        self._maybe_earlier_boot = False
        self.tally = Tally()

    def add(self, fault: Fault) -> None:
        doubtful = self._maybe_earlier_boot or (self._first_look and fault.on_gpu)
        self.tally.add(replace(fault, unconfirmed=doubtful and fault.status is Status.FAIL))


def is_sound(pci: str | None, gpu_check: CheckResult | None, gpus: Sequence[Gpu]) -> bool:
    """Whether NVML has read this GPU, and shows nothing against it. With no address, that goes for every GPU."""
    slot = pci_slot(pci)
    # An AMD GPU, whose id has another form, is read from sysfs, which keeps a dead one's files.
    read = [gpu for gpu in gpus if gpu.uuid and gpu.uuid.startswith("GPU-") and slot in (None, pci_slot(gpu.pci))]
    if gpu_check is None or not read:
        return False
    troubled = {found.gpu_index for found in gpu_check.findings if found.status in (Status.FAIL, Status.UNKNOWN)}
    return troubled.isdisjoint({None, read[0].index}) if slot else not troubled
