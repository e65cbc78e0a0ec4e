"""The agent's config file. docs/reference/agent-config.md describes every key."""

import contextlib
import socket
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from nodeward_agent.actions import ActionName
from nodeward_agent.active_tests.config import TestConfig, ValidateAction
from nodeward_agent.checks.gpu.config import GpuConfig
from nodeward_agent.checks.host.config import HostConfig
from nodeward_agent.checks.infiniband.check import InfinibandConfig
from nodeward_agent.checks.kernel.config import KernelConfig
from nodeward_agent.checks.kubelet import KubeletConfig
from nodeward_agent.checks.plugins import PluginConfig
from nodeward_agent.checks.runtime import RuntimeConfig
from nodeward_agent.checks.scripts import Command, ScriptConfig
from nodeward_agent.checks.slurmd import SlurmdConfig
from nodeward_agent.enrollment.config import EnrollConfig
from nodeward_common.config import (
    NAME_PATTERN,
    ConfigError,
    ConfigPath,
    Duration,
    Name,
    Section,
    TestName,
    load_config,
    read_text,
)
from nodeward_common.mqtt.link import BrokerConfig
from nodeward_common.protocol.health import BUILT_IN_CHECKS
from nodeward_common.protocol.messages import MAX_ACTIONS, Action
from nodeward_common.protocol.tests import VALIDATE
from nodeward_common.runtime.files import exists

DEFAULT_FILE = Path("/etc/nodeward/agent.toml")


class ChecksConfig(Section):
    kubelet: KubeletConfig | None = None
    """Checks that the kubelet's `/healthz` answers 200."""
    runtime: RuntimeConfig | None = None
    """Checks that the container runtime completes an HTTP/2 greeting on its socket."""
    slurmd: SlurmdConfig | None = None
    """Checks that `scontrol show slurmd` succeeds."""
    gpu: GpuConfig | None = None
    """Checks the GPUs, their driver and their links: see docs/gpu.md."""
    kernel: KernelConfig | None = None
    """Watches the kernel log for faults, such as Xids: see docs/kernel-log.md."""
    infiniband: InfinibandConfig | None = None
    """Checks the InfiniBand and RoCE ports."""
    host: HostConfig | None = None
    """Checks mounts, disks, memory, systemd units and the clock. What this table names fails the check. What it leaves
    out only warns, except that a root file system that has turned read-only always fails."""
    scripts: list[ScriptConfig] = Field(default_factory=list)
    """A check that runs a program of yours, such as a Nagios plugin or NHC."""
    python: dict[Name, PluginConfig] = Field(default_factory=dict)
    """Settings for the Python check that is installed under the entry point NAME."""

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        names = Counter([*BUILT_IN_CHECKS, *(script.name for script in self.scripts), *self.python])
        if taken := [name for name, uses in names.items() if uses > 1]:
            raise ValueError(f"two checks are named {taken[0]}; give the script or Python check another name")
        return self


def _host_name() -> str:
    name = socket.gethostname()
    if not NAME_PATTERN.fullmatch(name):
        raise ConfigError(f"the host name {name!r} cannot name a node; set `node` in the config")
    return name


class TestTables(Section):
    node: Name = Field(default_factory=_host_name)
    """The name that the scheduler has for this node. By default, the host name."""
    actions: dict[ActionName, Command] = Field(default_factory=dict)
    """The commands that the controller may ask this node to run, each as a list of words that no shell splits. The
    names are `restart-kubelet`, `restart-runtime`, `restart-slurmd`, `reset-gpu`, `reboot`, `validate`, `collect`, and
    `site-NAME` for your own: see docs/agent.md#actions."""
    tests: dict[TestName, TestConfig] = Field(default_factory=dict)
    """An active test that the controller may ask this node to run: see docs/tests.md."""

    @model_validator(mode="after")
    def _fit_a_report(self) -> Self:
        if VALIDATE in self.actions and VALIDATE in self.tests:
            raise ValueError("validate is both in [actions] and in [tests]; keep one")
        if len(self.offered) > MAX_ACTIONS:
            raise ValueError(f"[actions] and [tests] may have {MAX_ACTIONS - 1} commands in all")
        return self

    @cached_property
    def all_tests(self) -> dict[str, TestConfig]:
        command = self.actions.get(VALIDATE)
        return self.tests | ({VALIDATE: ValidateAction.model_construct(command=command)} if command else {})

    @cached_property
    def offered(self) -> tuple[str, ...]:
        return (Action.MEASURE, *self.actions, *(it for name, test in self.tests.items() for it in test.actions(name)))

    @cached_property
    def test_digests(self) -> dict[str, str] | None:
        return {name: test.digest for name, test in self.tests.items()} or None


class AgentConfig(TestTables):
    cluster: Name = "default"
    """The cluster's name in the controller's config."""
    state_dir: ConfigPath = Path("/var/lib/nodeward-agent")
    """The folder for what the agent remembers across restarts: see docs/agent.md#state-files."""
    heartbeat: Annotated[Duration, Field(gt=0, le=3600)] = 10.0
    """The time between two heartbeats. After three missed ones, the controller takes the agent to be silent."""
    boot_id_file: ConfigPath = Path("/proc/sys/kernel/random/boot_id")
    """A new id in this file means that the node has rebooted."""
    broker: BrokerConfig = Field(default_factory=BrokerConfig)
    """The MQTT broker to report to. Its files are read again at each connection, so rotating them needs no reload."""
    enroll: EnrollConfig | None = None
    """With this table the agent gets its certificate from the controller, and renews it by itself: see
    docs/enrollment.md."""
    checks: ChecksConfig = Field(default_factory=ChecksConfig)
    """A check whose table is present is required: it does not pass if what it checks is missing. One with no table runs
    only where the agent detects that it applies: see docs/agent.md#checks."""

    @model_validator(mode="after")
    def _can_use_a_certificate(self) -> Self:
        if self.enroll and not self.broker.uses_tls:
            raise ValueError("enroll needs an mqtts:// url in [broker]")
        if self.enroll and self.broker.cert_file:
            raise ValueError("enroll takes the place of broker.cert_file and broker.key_file; remove those")
        return self

    def boot_id(self) -> str:
        boot_id = read_text(self.boot_id_file).strip()
        if not 0 < len(boot_id) <= 64:
            raise ConfigError(f"{self.boot_id_file}: a boot id must have 1 to 64 characters")
        return boot_id


def read_config(path: Path | None) -> AgentConfig:
    """With no path: the default file if there is one, else every default."""
    with contextlib.suppress(OSError):  # such as a folder that we may not enter; loading names the cause
        if path is None and not exists(DEFAULT_FILE):
            return AgentConfig()
    return load_config(path or DEFAULT_FILE, AgentConfig)
