"""The `[checks.kernel]` table."""

from pathlib import Path

from nodeward_agent.checks.base import CheckConfig
from nodeward_common.config import ConfigPath


class KernelConfig(CheckConfig):
    source: ConfigPath = Path("/dev/kmsg")
