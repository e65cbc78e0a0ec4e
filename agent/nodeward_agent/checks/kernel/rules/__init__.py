"""The rules that ship in this folder, a file for each subject, and the code tables, as models.

A message is `before`, then the literal `text`, then `after`. To write a rule:

- Of the rules that share a text, the first to match wins, so keep them in one file.
- Every distinct text that a block may have costs a pass over it, so share one where you can. A text is ruled out
  sooner if it has letters other than a to f.
- Python matches (?:x|) faster than (?:x)?, which shows in a storm.
- Lines for which `after` matches the same text are counted in bulk, so a pid or the like belongs in a lookahead, (?=x).
- A process names itself with up to 15 characters, and some messages start with that name: a failing rule needs more.
"""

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
    """Literal text that the line contains, of three characters or more. Of the rules that share a text, the first to
    match wins, and your new rules come first."""
    before: str = ""
    """A regular expression for all of the message before `text`. Empty, the message must begin with `text`. `.*` allows
    anything."""
    after: str = ""
    """A regular expression for what follows `text`."""
    enabled: bool = True
    """`false` turns the rule off."""
    kind: str | None = Field(None, pattern=r"^\w{1,40}$")
    """The `kind` of the finding, for programs. By default, the rule's name."""
    title: str | None = Field(None, max_length=120)
    """The words of the finding, for people. By default, the rule's name."""
    verdict: RuleVerdict | None = None
    """What a matching line means for the node. By default, `warn`."""
    lasts: Duration | None = None
    """How long the finding lasts after its last line. By default a warning lasts for `warn_for`, and a failure until a
    reboot, a reset or `nodeward check clear` ends it. A `fatal` verdict ignores this key."""
    threshold: int = Field(1, ge=1)
    """A warning shows once this many lines have matched within `lasts`. `nodeward-agent scan` counts over the whole
    file."""
    gpu: bool = False
    """The line is about a GPU, so a reset of that GPU ends the finding, and NVML can confirm it."""
    volume: bool = False
    """The line only warns if the `{device}` that it names is not one of the node's own disks."""
    pci_above: bool = False
    """The PCI address is on an earlier line of the NVIDIA driver's."""
    means: Literal["identity", "reset", "boot"] | None = None
    """The line is information. `reset` is evidence that the device `{pci}` was reset, `boot` is the kernel's first
    line, and `identity` gives a GPU's `uuid` or `serial`."""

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
def shipped_rules() -> dict[str, dict[str, Any]]:
    files = sorted(Path(__file__).parent.glob("*.toml"))
    return {name: keys for file in files for name, keys in _read(file).items()}


@functools.cache
def shipped_codes() -> dict[str, dict[str, Any]]:
    return _read(Path(__file__).parent.with_name("codes.toml"))


def _read(file: Path) -> dict[str, dict[str, Any]]:
    return tomllib.loads(file.read_text(encoding="utf-8"))
