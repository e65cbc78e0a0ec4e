"""What the probe replies. None is a reading that this GPU or driver does not give."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator

from nodeward_agent.faults import PCI_ADDRESS
from nodeward_common.protocol.health import Record
from nodeward_common.text import one_line

Vendor = Literal["nvidia", "amd"]
Label = Annotated[str, AfterValidator(lambda text: one_line(text, 96))]
Address = Annotated[str | None, AfterValidator(lambda text: text if text and re.fullmatch(PCI_ADDRESS, text) else None)]


class Reading(Record):
    index: int
    answers: bool = True
    errors: tuple[int, ...] = ()
    """NVML's return codes, but for those that only mean "no reading"."""

    pci: Address = None
    uuid: Label | None = None
    serial: Label | None = None
    model: Label | None = None
    driver: Label | None = None
    vbios: Label | None = None
    minor: int | None = None
    persistence: bool | None = None
    mig: bool | None = None
    mig_pending: bool | None = None
    recovery_action: int | None = None

    memory_mib: int | None = None
    ecc: bool | None = None
    ecc_corrected: int | None = None
    ecc_uncorrected: int | None = None
    ecc_uncorrected_lifetime: int | None = None
    sram_threshold_exceeded: bool | None = None
    remapped_rows: int | None = None
    remap_pending: bool | None = None
    remap_failed: bool | None = None
    retired_pages: int | None = None
    retirement_pending: bool | None = None
    retirement_failed: bool | None = None
    repair_pending: bool | None = None
    unrepairable: bool | None = None

    temperature: int | None = None
    temperature_max: int | None = None
    temperature_slowdown: int | None = None
    memory_temperature: int | None = None
    memory_temperature_max: int | None = None
    clock_events: int | None = None
    busy_percent: int | None = None
    power_watts: int | None = None
    power_limit_watts: int | None = None

    pcie_width: int | None = None
    pcie_width_max: int | None = None
    pcie_generation_max: int | None = None
    pcie_replays: int | None = None

    nvlinks_up: int | None = None
    nvlink_errors: int | None = None
    nvlink_recoveries: int | None = None
    fabric_state: int | None = None
    fabric_status: int | None = None
    fabric_health: int | None = None

    @property
    def key(self) -> str:
        """Not the index if we can help it, since indexes shift when a GPU goes missing."""
        return self.uuid or self.pci or str(self.index)


class OnBus(Record):
    pci: Address
    vendor: Vendor
    for_guest: bool = False
    """Bound to vfio or the like."""
    bound: bool = False
    """Bound to its vendor's driver."""
    slot_width: int | None = None
    """The PCIe lanes of the port that it hangs on."""


class Survey(Record):
    vendor: Vendor = "nvidia"
    error: int | None = None
    """Why NVML did not start. An AMD driver that is not loaded has the same code as NVIDIA's."""
    library: str | None = None
    """The name or the path by which NVML was loaded."""
    container_ready: bool = False
    """The GPU Operator has marked its driver container as ready."""
    machine_type: Label | None = None
    gpus: tuple[Reading, ...] = ()
    bus: tuple[OnBus, ...] = ()
    switches: bool = False
    """This machine has NVSwitches of its own."""
    fabric_manager: bool | None = None
    fabric_partitioned: bool = False
    """The fabric manager links only the GPUs of partitions that someone has activated."""

    def on_bus(self, *, for_guest: bool = False) -> list[str]:
        return [d.pci for d in self.bus if d.pci and d.vendor == self.vendor and d.for_guest == for_guest]
