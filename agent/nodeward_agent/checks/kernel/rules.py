"""The rules and the code tables that ship in this folder, as models."""

import functools
import re
import tomllib
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from nodeward_agent.faults import PCI_ADDRESS
from nodeward_common.config import Duration, Section

RuleVerdict = Literal["ok", "warn", "fail", "fatal"]

_SHORTHANDS = {"{pci}": f"(?P<pci>{PCI_ADDRESS})", "{device}": r"(?P<device>[\w!+.-]{1,40})"}


class Code(Section):
    title: str | None = None
    verdict: RuleVerdict = "warn"
    lasts: Duration | None = None


class Rule(Section):
    text: str = Field(min_length=3)
    before: str = ""
    after: str = ""
    enabled: bool = True
    kind: str | None = Field(None, pattern=r"^\w{1,40}$")
    title: str | None = Field(None, max_length=120)
    verdict: RuleVerdict | None = None
    lasts: Duration | None = None
    threshold: int = Field(1, ge=1)
    gpu: bool = False
    volume: bool = False
    pci_above: bool = False
    means: Literal["identity", "reset", "boot"] | None = None

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        for key in ("before", "after"):
            pattern = expand(getattr(self, key))
            if re.search(rb"\(\?P=|(?<!\\)\(\?\(|(?<!\\)\\[1-9]", pattern):
                raise ValueError(f"{key} must not refer back to a group")
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"{key} is not a regular expression: {error.msg}") from None
        if self.threshold > 1 and self.verdict in ("fail", "fatal"):
            raise ValueError("threshold is only for a rule that warns")
        return self


def expand(pattern: str) -> bytes:
    """Spell out the shorthands, as one group that can stand beside others."""
    for shorthand, meaning in _SHORTHANDS.items():
        pattern = pattern.replace(shorthand, meaning)
    return f"(?:{pattern})".encode()


@functools.cache
def shipped(name: Literal["rules", "codes"]) -> dict[str, dict[str, Any]]:
    return tomllib.loads(Path(__file__).with_name(f"{name}.toml").read_text(encoding="utf-8"))
