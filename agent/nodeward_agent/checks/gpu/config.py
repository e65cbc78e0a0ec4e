"""The `[checks.gpu]` table."""

from pathlib import Path

from pydantic import Field

from nodeward_agent.checks.base import CheckConfig, Period
from nodeward_common.config import ConfigPath, Duration


class GpuConfig(CheckConfig):
    expected: int | None = Field(None, ge=0, strict=True)
    """How many GPUs must answer. By default the agent learns the number: see docs/gpu.md#what-it-learns."""
    interval: Period = 15.0
    """The time between two probes. A new failure in the kernel log brings the next probe forward."""
    timeout: Period = 40.0
    """A probe that takes longer counts as a hang. With the default times, a hang fails the check within 60 s."""
    interval_without_persistence: Period = 300.0
    """Replaces `interval` while a GPU has persistence mode off, except while the agent is following a failure that may
    pass."""
    boot_grace: Duration = 600.0
    """For this long after a boot, or after the driver was unloaded, trouble with the driver and its links only warns:
    see docs/gpu.md#installs-and-upgrades."""
    slowdown_after: Duration = 60.0
    """How long a GPU's slowdown must last before it is reported."""
    max_temperature: int | None = Field(None, gt=0)
    """The highest temperature allowed, in °C. By default the GPU's own slowdown temperature, or 95 if it gives none."""
    max_corrected_errors: int = Field(10_000, ge=0)
    """How many corrected ECC errors a GPU may have in ten minutes."""
    nvlinks: int | None = Field(None, ge=0)
    """How many NVLinks must be up on each GPU. By default, the most that were ever up on that GPU."""
    pcie_width: int | None = Field(None, ge=1)
    """How many PCIe lanes each GPU must have. By default the agent learns the width, and judges only a busy GPU, since
    some narrow their link when idle. With this key, an idle one is judged too."""
    fabric_manager: bool | None = None
    """Whether `nv-fabricmanager` must run. By default it must on a machine with NVSwitches."""
    sysfs: ConfigPath = Path("/sys")
    """Where sysfs is mounted. In a container, name the host's, such as `/host/sys`. Processes and the driver are looked
    for in the `proc` and `run` beside it."""
