"""Site checks in Python, found by entry point. Each pass is a child process, so none can block or bloat the agent."""

import importlib
import json
import sys
from importlib.metadata import entry_points

from pydantic import Field, JsonValue

from nodeward_agent.checks.scripts import Program, ProgramConfig
from nodeward_common.masking import mask
from nodeward_common.protocol.health import CheckResult, Status
from nodeward_common.runtime.processes import Finished, Slot

GROUP = "nodeward.checks"
_MAX_MESSAGE = 300


class PluginConfig(ProgramConfig):
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """The dict that the check's function gets as its argument."""


def installed_plugins() -> dict[str, str]:
    """Each check's name, and its function as `module:name`."""
    importlib.invalidate_caches()
    return {point.name: f"{point.module}:{point.attr}" for point in entry_points(group=GROUP)}


class Plugin(Program):
    def __init__(self, name: str, config: PluginConfig, function: str, slot: Slot) -> None:
        command = [sys.executable, "-P", "-m", "nodeward_agent.checks.plugin_child", function]
        super().__init__(name, [*command, json.dumps(config.options)], config, slot)

    def read(self, finished: Finished) -> CheckResult:
        status, _, message = finished.stdout.partition("\n")
        try:
            return self.result(Status(status), mask(message)[:_MAX_MESSAGE])
        except ValueError:
            return super().read(finished)
