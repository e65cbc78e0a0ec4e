"""Which GPUs this machine has and has had, across reboots, and what the report says of them."""

import math
from collections.abc import Sequence
from dataclasses import replace

from nodeward_agent.checks.gpu.grace import DriverHistory
from nodeward_agent.checks.gpu.known import IDENTITY, Known
from nodeward_agent.checks.gpu.survey import Reading, Survey
from nodeward_agent.faults import Fault
from nodeward_agent.state import StateDir
from nodeward_common.pci import pci_slot
from nodeward_common.protocol.health import Gpu

_STEADY = {
    *("memory_mib", "power_limit_watts", "persistence", "mig", "ecc"),
    *("ecc_uncorrected", "ecc_uncorrected_lifetime", "remapped_rows", "retired_pages", "nvlinks_up"),
}
_WOBBLY = {"temperature", "memory_temperature", "power_watts", "ecc_corrected", "pcie_width", "pcie_replays"}
_REFRESH_EVERY = 600.0


class Inventory:
    def __init__(self, state: StateDir) -> None:
        self._file = state.open("gpus", Known)
        self.driver = state.open("gpu-driver", DriverHistory)
        self.one_off = state.read_only
        self.reported: tuple[Gpu, ...] = ()
        self._sampled: dict[str, Reading] = {}
        self._sampled_at = -math.inf

    @property
    def learnt(self) -> Known:
        return self._file.value

    def learn(self, survey: Survey) -> None:
        self._file.save(self.learnt.after(survey))

    def named(self, survey: Survey) -> Survey:
        """Give an address to each GPU that could not tell its own. NVML numbers GPUs in the order of the bus."""
        for addresses in (survey.on_bus(), [gpu.pci for gpu in sorted(self.learnt.gpus, key=lambda gpu: gpu.index)]):
            pairs = list(zip(survey.gpus, addresses, strict=False))
            if len(addresses) == len(survey.gpus) and all(gpu.pci in (None, pci) for gpu, pci in pairs):
                return survey.model_copy(update={"gpus": tuple(g.model_copy(update={"pci": pci}) for g, pci in pairs)})
        return survey

    def identify(self, fault: Fault) -> Fault:
        slot = pci_slot(fault.pci)
        gpu = next((gpu for gpu in self.learnt.gpus if slot and pci_slot(gpu.pci) == slot), None)
        # The kernel's word on the UUID is of this boot, while ours may be of a GPU that has since been replaced.
        if gpu is None or fault.gpu_uuid not in (None, gpu.uuid):
            return fault
        serial = gpu.serial or fault.gpu_serial
        return replace(fault, gpu_index=gpu.index, gpu_uuid=gpu.uuid, gpu_serial=serial, gpu_minor=gpu.minor)

    def publish(self, gpus: Sequence[Reading], now: float, *, reporting_anyway: bool) -> None:
        """A reading that never sits still rides along with other news, and otherwise waits for ten minutes."""
        if reporting_anyway or now - self._sampled_at >= _REFRESH_EVERY:
            self._sampled, self._sampled_at = {gpu.key: gpu for gpu in gpus}, now
        self.reported = tuple(
            Gpu(
                **gpu.model_dump(include=IDENTITY),
                readings=gpu.model_dump(include=_STEADY, exclude_none=True)
                | self._sampled.setdefault(gpu.key, gpu).model_dump(include=_WOBBLY, exclude_none=True),
            )
            for gpu in gpus
        )
