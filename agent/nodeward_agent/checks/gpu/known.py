"""What a machine has shown that it has, and so must go on having."""

from typing import Self

from pydantic import Field

from nodeward_agent.checks.gpu.survey import Reading, Survey
from nodeward_agent.state import Remembered
from nodeward_common.pci import pci_slot
from nodeward_common.protocol.health import Gpu

IDENTITY = {"index", "pci", "uuid", "serial", "model", "driver", "vbios", "minor"}


class Known(Remembered):
    machine_type: str | None = None
    most: int = 0
    """The most GPUs that a driver has ever had at once, guests' included."""
    on_bus: bool = False
    """Whether sysfs has ever shown a GPU, and so can tell that one is gone."""
    gpus: tuple[Gpu, ...] = ()
    nvlinks: dict[str, int] = Field(default_factory=dict)
    """The most links ever seen up on each GPU."""
    pcie_widths: dict[str, int] = Field(default_factory=dict)
    """The widest link ever seen on each GPU, in the slot that it is in."""

    @property
    def has_nvidia(self) -> bool:
        return any(gpu.uuid and gpu.uuid.startswith("GPU-") for gpu in self.gpus)

    def most_nvlinks(self, gpu: Reading | Gpu) -> int:
        return self.nvlinks.get(_key(gpu), 0)

    def widest_link(self, gpu: Reading | Gpu) -> int:
        return self.pcie_widths.get(_seat(gpu), 0)

    def after(self, survey: Survey) -> Self:
        if self.machine_type and survey.machine_type and self.machine_type != survey.machine_type:
            return type(self)().after(survey)  # a resized VM, or one made from another's image
        bound = sum(device.bound for device in survey.bus if device.vendor == survey.vendor)
        most = max(self.most, max(len(survey.gpus), bound) + len(survey.on_bus(for_guest=True)))
        answering = [gpu for gpu in survey.gpus if gpu.answers]
        # One that no longer answers is kept until others have taken its place, so that a finding can still name it.
        slots, uuids = {pci_slot(gpu.pci) for gpu in answering}, {gpu.uuid for gpu in answering}
        absent = [gpu for gpu in self.gpus if gpu.pci and pci_slot(gpu.pci) not in slots and gpu.uuid not in uuids]
        absent = absent[: most - len(answering)]
        return type(self)(
            machine_type=survey.machine_type or self.machine_type,
            most=most,
            on_bus=self.on_bus or bool(survey.on_bus()),
            gpus=(*(Gpu(**gpu.model_dump(include=IDENTITY)) for gpu in answering), *absent),
            nvlinks={_key(gpu): self.most_nvlinks(gpu) for gpu in absent}
            | {_key(gpu): max(self.most_nvlinks(gpu), gpu.nvlinks_up or 0) for gpu in answering},
            pcie_widths={_seat(gpu): self.widest_link(gpu) for gpu in absent}
            | {_seat(gpu): max(self.widest_link(gpu), gpu.pcie_width or 0) for gpu in answering},
        )


def _key(gpu: Reading | Gpu) -> str:
    return gpu.uuid or gpu.pci or str(gpu.index)


def _seat(gpu: Reading | Gpu) -> str:
    return f"{_key(gpu)} at {gpu.pci}"
