"""The `gpu` and `kernel` checks, wired to the latches and the inventory that they share."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

from nodeward_agent.checks.base import Check, Disabled
from nodeward_agent.checks.gpu.check import GpuCheck
from nodeward_agent.checks.gpu.config import GpuConfig
from nodeward_agent.checks.gpu.inventory import Inventory
from nodeward_agent.checks.gpu.prober import Prober
from nodeward_agent.checks.kernel.check import KernelCheck
from nodeward_agent.checks.kernel.config import KernelConfig
from nodeward_agent.latches import Latches
from nodeward_agent.machine import uptime
from nodeward_agent.state import StateDir
from nodeward_common.protocol.health import Gpu

# During a reload the old checks and the new overlap for a moment, and two copies of the latches would undo each other.
_shared: WeakKeyDictionary[StateDir, tuple[Latches, Inventory, Prober]] = WeakKeyDictionary()


class Hardware:
    def __init__(
        self,
        gpu: GpuConfig | None,
        kernel: KernelConfig | None,
        state: StateDir,
        boot_id: str,
        clock: Callable[[], float] = uptime,
    ) -> None:
        """A config of None is an absent table: that check applies only where it finds something to measure."""
        one_off = state.read_only
        if state not in _shared or _shared[state][0].boot_id != boot_id:
            _shared[state] = Latches(state, boot_id, clock), Inventory(state), Prober(state.folder, one_off=one_off)
        self._latches, self._inventory, prober = _shared[state]
        self.checks: list[Check] = [Disabled("gpu"), Disabled("kernel")]
        gpu_check = None
        if gpu is None or gpu.enabled:
            self.checks[0] = gpu_check = GpuCheck(gpu, self._latches, self._inventory, prober)
        else:
            self._inventory.reported = ()
        if kernel is None or kernel.enabled:
            self.checks[1] = KernelCheck(kernel, self._latches, self._inventory, gpu_check, one_off=one_off)

    @property
    def unlatched_at(self) -> float | None:
        return self._latches.unlatched_at

    def gpus(self) -> tuple[Gpu, ...]:
        return self._inventory.reported

    async def clear(self) -> None:
        self._latches.clear()

    def gpus_were_reset(self) -> None:
        self._latches.reset_all_gpus()
