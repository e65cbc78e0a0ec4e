"""The `gpu` and `kernel` checks in this process, on a machine whose sysfs, log, boot id and uptime a test decides."""

from pathlib import Path

from nodeward_agent.checks.gpu.config import GpuConfig
from nodeward_agent.checks.hardware import Hardware
from nodeward_agent.checks.kernel.config import KernelConfig
from nodeward_agent.runner import measure
from nodeward_agent.state import StateDir
from nodeward_common.protocol.health import CheckResult


class Node:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.sysfs = folder / "sys"
        self.log = folder / "kern.log"
        self.log.touch()
        self.boot_id = "boot-1"
        self.uptime = 3600.0
        self.gpu_table: dict | None = {}
        self.kernel_table: dict | None = {}
        self.hardware: Hardware | None = None
        self.state = StateDir(folder / "state")

    def start(self, *, one_off: bool = False) -> None:
        """As a new process does. The checks from before get no chance to save anything, as after kill -9."""
        self.state = StateDir(self.state.folder, read_only=one_off)
        if self.hardware:
            self.hardware._latches.commit = lambda **_: None
        self.reload()

    def reload(self) -> None:
        """The new checks are made before the old ones are closed, as the agent does it."""
        gpu = None if self.gpu_table is None else GpuConfig(**{"sysfs": self.sysfs} | self.gpu_table)
        kernel = None if self.kernel_table is None else KernelConfig(**{"source": self.log} | self.kernel_table)
        hardware = Hardware(gpu, kernel, self.state, self.boot_id, lambda: self.uptime)
        self.stop()
        self.hardware = hardware

    def reboot(self) -> None:
        self.boot_id += "+"
        self.start()

    def stop(self) -> None:
        for check in self.hardware.checks if self.hardware else ():
            check.close()

    async def gpu(self) -> CheckResult:
        return await self._measure(0)

    async def kernel(self) -> CheckResult:
        return await self._measure(1)

    def write(self, *lines: str) -> None:
        with self.log.open("a") as log:
            log.writelines(lines)

    def put(self, path: str, text: str = "") -> Path:
        """Write a file of the machine's, such as `sys/class/dmi/id/product_name` or `proc/2/comm`."""
        file = self.folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{text}\n")
        return file

    def plug(self, address: str, vendor: str = "0x10de", kind: str = "0x030200", driver: str = "nvidia") -> Path:
        """Put a device on the PCI bus, or bind it to another driver."""
        device = self.sysfs / "bus/pci/devices" / address
        device.mkdir(parents=True, exist_ok=True)
        (device / "vendor").write_text(f"{vendor}\n")
        (device / "class").write_text(f"{kind}\n")
        (device / "driver").unlink(missing_ok=True)
        if driver:
            (device / "driver").symlink_to(f"../../drivers/{driver}")
        return device

    async def _measure(self, which: int) -> CheckResult:
        if not self.hardware:
            self.start()
        return await measure(self.hardware.checks[which])


async def found(node: Node) -> list[tuple[int | None, str, str]]:
    """The GPU check's findings, each as its GPU's index, its kind and its verdict."""
    result = await node.gpu()
    return [(one.gpu_index, one.kind, "fatal" if one.fatal else one.status) for one in result.findings]
