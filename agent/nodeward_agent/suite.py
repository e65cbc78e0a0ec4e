"""From a config to this node's checks."""

import logging
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from nodeward_agent import machine
from nodeward_agent.checks.base import Check, CheckConfig, Disabled
from nodeward_agent.checks.daemons import DaemonCheck, Detection
from nodeward_agent.checks.hardware import Hardware
from nodeward_agent.checks.host.check import Host
from nodeward_agent.checks.host.filesystems import Filesystems
from nodeward_agent.checks.host.units import Units
from nodeward_agent.checks.infiniband.check import Infiniband
from nodeward_agent.checks.kubelet import Kubelet
from nodeward_agent.checks.plugins import GROUP, Plugin, PluginConfig, installed_plugins
from nodeward_agent.checks.runtime import Runtime
from nodeward_agent.checks.scripts import Script
from nodeward_agent.checks.slurmd import Slurmd
from nodeward_agent.config import AgentConfig, ChecksConfig
from nodeward_agent.state import StateDir
from nodeward_common.config import NAME_PATTERN, ConfigError
from nodeward_common.protocol.health import BUILT_IN_CHECKS
from nodeward_common.protocol.messages import MAX_CHECKS
from nodeward_common.runtime.processes import Slot

log = logging.getLogger(__name__)

Part = TypeVar("Part")


class Suite:
    """A reload keeps every check whose settings are unchanged, and with it what that check has learnt."""

    checks: list[Check]
    hardware: Hardware

    def __init__(self, config: AgentConfig, state: StateDir) -> None:
        self.boot_id = config.boot_id()
        self._state = state
        self._detection = Detection(state)
        self._filesystems, self._units = Filesystems(), Units()
        self._slots: defaultdict[str, Slot] = defaultdict(Slot)
        self._built: dict[str, tuple[tuple[object, ...], Any]] = {}
        self.configure(config)

    def configure(self, config: AgentConfig) -> None:
        """Raises ConfigError, and then changes nothing."""
        tables, built = config.checks, {}

        def part(key: str, make: Callable[..., Part], *arguments: object) -> Part:
            before = self._built.get(key)
            built[key] = before if before and before[0] == arguments else (arguments, make(*arguments))
            made: Part = built[key][1]
            return made

        def check(name: str, make: Callable[..., Check], table: CheckConfig | None, *more: object) -> Check:
            return Disabled(name) if table and not table.enabled else part(name, make, table, *more)

        plugins = _plugins(tables)
        hardware = part("gpu", Hardware, tables.gpu, tables.kernel, self._state, self.boot_id)
        kubelet = check("kubelet", Kubelet, tables.kubelet, self._detection)
        beside = kubelet if isinstance(kubelet, DaemonCheck) else None
        self.checks = [
            kubelet,
            check("runtime", Runtime, tables.runtime, self._detection, beside),
            check("slurmd", Slurmd, tables.slurmd, self._detection, config.node),
            *hardware.checks,
            check("infiniband", Infiniband, tables.infiniband, self._state, self.boot_id),
            check("host", Host, tables.host, self._filesystems, self._units),
            *(check(script.name, Script, script, self._slots[script.name]) for script in tables.scripts),
            *(
                check(name, partial(Plugin, name), tables.python.get(name, PluginConfig()), function, self._slots[name])
                for name, function in plugins.items()
            ),
        ]
        self.hardware, self._built = hardware, built

    def inventory(self) -> dict[str, str]:
        found = machine.versions() | {key: value for check in self.checks for key, value in check.inventory.items()}
        return {key: value for key, value in found.items() if value}


def _plugins(tables: ChecksConfig) -> dict[str, str]:
    installed = installed_plugins()
    for name, table in tables.python.items():
        if table.enabled and name not in installed:
            raise ConfigError(f"checks.python.{name}: no installed package has this entry point in the group {GROUP}")
    taken = {*BUILT_IN_CHECKS, *(script.name for script in tables.scripts)}
    for name in [name for name in installed if name in taken or not NAME_PATTERN.fullmatch(name)]:
        log.warning("the Python check %s is not run: its name, %r, is taken or not valid", installed.pop(name), name)
    if len(taken) + len(installed) > MAX_CHECKS:
        raise ConfigError(f"checks: a node can have at most {MAX_CHECKS} checks, not {len(taken) + len(installed)}")
    return dict(sorted(installed.items()))
