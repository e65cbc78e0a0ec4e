"""The `[checks.gpu]` table."""

from pathlib import Path

from pydantic import Field

from nodeward_agent.checks.base import CheckConfig, Period
from nodeward_common.config import ConfigPath, Duration


class GpuConfig(CheckConfig):
    expected: int | None = Field(None, ge=0, strict=True)
    interval: Period = 15.0
    timeout: Period = 40.0
    interval_without_persistence: Period = 300.0
    boot_grace: Duration = 600.0
    slowdown_after: Duration = 60.0
    max_temperature: int | None = Field(None, gt=0)
    max_corrected_errors: int = Field(10_000, ge=0)
    nvlinks: int | None = Field(None, ge=0)
    pcie_width: int | None = Field(None, ge=1)
    fabric_manager: bool | None = None
    sysfs: ConfigPath = Path("/sys")
