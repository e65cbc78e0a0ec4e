"""The `[checks.kernel]` table."""

from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from nodeward_agent.checks.base import CheckConfig
from nodeward_agent.checks.kernel.rules import Rule, RuleVerdict, shipped_rules
from nodeward_common.config import ConfigPath, Duration, Name


class KernelConfig(CheckConfig):
    source: ConfigPath = Path("/dev/kmsg")
    """Where to read the kernel log. It may also be a FIFO or a log file, in any form that `nodeward-agent scan`
    reads."""
    warn_for: Duration = 3600.0
    """How long a warning lasts after its last line, unless its rule or its code says otherwise."""
    accept_injected: bool = False
    """Accept lines that a program wrote to `/dev/kmsg`, as you would in a drill."""
    xids: dict[int, RuleVerdict] = Field(default_factory=dict)
    """Your own verdicts for Xids, by number, as in `109 = "warn"`. They take precedence over any rule."""
    sxids: dict[int, RuleVerdict] = Field(default_factory=dict)
    """The same for the SXids of NVSwitches."""
    rules: dict[Name, Rule] = Field(default_factory=dict)
    """A new rule for lines of the kernel log, or changes to the shipped rule NAME, which keeps the keys that you leave
    out: see docs/kernel-log.md#overriding."""

    @field_validator("rules", mode="before")
    @classmethod
    def _start_from_shipped(cls, rules: Any) -> Any:
        """A table named after a shipped rule changes only the keys that it has."""
        if not isinstance(rules, dict):
            return rules
        return {
            name: shipped_rules().get(name, {}) | keys if isinstance(keys, dict) else keys
            for name, keys in rules.items()
        }

    def all_rules(self) -> dict[str, Rule]:
        """The site's new rules come first, so that they win."""
        new = {name: rule for name, rule in self.rules.items() if name not in shipped_rules()}
        known = {name: self.rules.get(name) or Rule(**keys) for name, keys in shipped_rules().items()}
        return {name: rule for name, rule in (new | known).items() if rule.enabled}
