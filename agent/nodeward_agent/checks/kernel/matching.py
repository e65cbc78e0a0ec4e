"""Finding the lines that rules match, at the speed of a substring search.

No Python runs for an ordinary line: each rule has a literal text, and a block is searched for that. Nor does any
run for most lines of a storm: past the first few hits, identical ones are counted in bulk.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from nodeward_agent.checks.kernel.prefixes import NotTheKernel, message_start
from nodeward_agent.checks.kernel.rules import Rule, expand
from nodeward_agent.faults import PCI_ADDRESS

_ONE_BY_ONE = 32  # hits of one text in one block
_CONTEXT = 512  # bytes in which `pci_above` looks
_LEAD = len("0000:00:00.0: AER: ")  # bytes before a text that tell two devices' lines apart
_MAX_LINE = 4096  # bytes looked at on each side of a hit; the kernel's own limit is 1024

_ADDRESS = re.compile(rb"NVRM: (?:The NVIDIA GPU |GPU at (?:PCI:)?)(%s)" % PCI_ADDRESS.encode())
_ESCAPED_NEWLINES = (b"#012", b"\\x0a", b"\\n")


@dataclass(slots=True)
class Sighting:
    name: str
    rule: Rule
    groups: dict[str, str]
    message: str
    at: int
    count: int = 1


class _Pattern:
    def __init__(self, name: str, rule: Rule) -> None:
        self.name = name
        self.rule = rule
        self.before = re.compile(expand(rule.before) + rb"\Z")
        self.after = re.compile(expand(rule.after))
        # Otherwise what tells two hits apart lies too far from the text for a count in bulk to see it.
        self.countable = not rule.pci_above and self.before.groupindex.keys() <= {"pci"}


class _Family:
    """The rules that share a text."""

    def __init__(self, text: str, patterns: list[_Pattern]) -> None:
        self.text = text.encode()
        self.patterns = patterns
        literal = re.escape(self.text)
        lead = _LEAD if any(pattern.before.groups for pattern in patterns) else 0
        endings = [re.sub(rb"\(\?P<\w+>", b"(?:", pattern.after.pattern) for pattern in patterns]
        # A lookahead leaves no trace in the match, so such a rule gets a group to show that it was the one.
        marked = (b"(%s)" % ending if b"(?=" in ending else ending for ending in endings)
        self.hits = re.compile(b"%s(?<=((?s:.){%d})%s)(%s)" % (literal, lead, literal, b"|".join(marked)))


class Matcher:
    def __init__(self, rules: Mapping[str, Rule], *, accept_injected: bool) -> None:
        by_text = defaultdict(list)
        for name, rule in rules.items():
            by_text[rule.text].append(_Pattern(name, rule))
        self._families = [_Family(text, patterns) for text, patterns in by_text.items()]
        self._accept_injected = accept_injected
        self._context = b"\n" * _CONTEXT
        self.from_programs = 0
        """Lines that looked like a fault, but that a program wrote."""

    def match(self, lines: bytes) -> list[Sighting]:
        """Whole lines in, sightings out, in the order of the log."""
        block = self._context + lines
        self._context = block[-_CONTEXT:]
        from_programs = self.from_programs
        sightings = self._search(block, _ONE_BY_ONE)
        if any(s.count > 1 for s in sightings) and any(s.rule.means in ("reset", "boot") for s in sightings):
            # A count in bulk cannot say which repeats came before the reset and which after.
            self.from_programs = from_programs
            sightings = self._search(block, len(block))
        return sightings

    def _search(self, block: bytes, one_by_one: int) -> list[Sighting]:
        found = (sighting for family in self._families for sighting in self._find(family, block, one_by_one))
        return sorted(found, key=lambda sighting: sighting.at)

    def _find(self, family: _Family, block: bytes, one_by_one: int) -> Iterator[Sighting]:
        at = _CONTEXT
        for _ in range(one_by_one):
            if (at := block.find(family.text, at)) < 0:
                return
            if found := self._examine(family, block, at):
                yield found[0]
            at += len(family.text)
        left = Counter(family.hits.findall(block, at))
        for hit in family.hits.finditer(block, at):
            if not left:
                return
            if (key := hit.groups(b"")) not in left:
                continue
            if found := self._examine(family, block, hit.start()):
                sighting, countable = found
                sighting.count = left[key] if countable else 1
                yield sighting
            left[key] -= found[0].count if found else 1
            if not left[key]:
                del left[key]

    def _examine(self, family: _Family, block: bytes, at: int) -> tuple[Sighting, bool] | None:
        floor = max(0, at - _MAX_LINE)
        start = block.rfind(b"\n", floor, at) + 1 or floor
        line = block[start : end if (end := block.find(b"\n", at, at + _MAX_LINE)) >= 0 else at + _MAX_LINE]
        offset = at - start
        for pattern in family.patterns:
            if not (after := pattern.after.match(line, offset + len(family.text))):
                continue
            try:
                before = self._before(pattern, line, offset, family.text)
            except NotTheKernel:
                self.from_programs += 1
                return None
            if before:
                groups = before.groupdict() | after.groupdict()
                if pattern.rule.pci_above and (above := _ADDRESS.findall(block, at - _CONTEXT, at)):
                    groups["pci"] = above[-1]
                named = {name: _text(value) for name, value in groups.items() if value}
                message = _text(line[before.start() :]).strip()
                return Sighting(pattern.name, pattern.rule, named, message, at), pattern.countable
        return None

    def _before(self, pattern: _Pattern, line: bytes, offset: int, text: bytes) -> re.Match[bytes] | None:
        if line.endswith(_ESCAPED_NEWLINES, 0, offset):
            # A later line of one message, which counts if the message's first line does.
            offset = line.find(text)
        start = message_start(line, offset, accept_injected=self._accept_injected)
        return pattern.before.search(line, 0, offset) if start is None else pattern.before.match(line, start, offset)


def _text(raw: bytes) -> str:
    return raw.decode("ascii", "backslashreplace")
