"""The `[checks.kernel]` table."""

from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from nodeward_agent.checks.base import CheckConfig
from nodeward_agent.checks.kernel.rules import Rule, RuleVerdict, shipped_rules
from nodeward_common.config import ConfigPath, Duration, Name


class KernelConfig(CheckConfig):
    source: ConfigPath = Path("/dev/kmsg")
    warn_for: Duration = 3600.0
    accept_injected: bool = False
    xids: dict[int, RuleVerdict] = Field(default_factory=dict)
    sxids: dict[int, RuleVerdict] = Field(default_factory=dict)
    rules: dict[Name, Rule] = Field(default_factory=dict)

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
