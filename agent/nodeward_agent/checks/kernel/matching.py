"""Finding the lines that rules match, at the speed of a substring search.

No Python runs for an ordinary line: each rule has a literal text, and a block is searched for that. Nor does any
run for most lines of a storm: past the first few hits, identical ones are counted in bulk.
"""

import ctypes
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from nodeward_agent.checks.kernel.prefixes import NotTheKernel, message_start
from nodeward_agent.checks.kernel.rules import Rule, expand
from nodeward_agent.faults import MAX_MESSAGE, PCI_ADDRESS

_ONE_BY_ONE = 8  # hits of one text in one block
_CONTEXT = 512  # bytes in which `pci_above` looks
_LEAD = len("0000:00:00.0: AER: ")  # bytes before a text that tell two devices' lines apart
_REACH = 2048  # bytes looked at on each side of a hit; the kernel's own limit for a line is 1024

_ADDRESS = re.compile(rb"NVRM: (?:The NVIDIA GPU |GPU at (?:PCI:)?)(%s)" % PCI_ADDRESS.encode())
_GROUP = re.compile(rb"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|(\(\?P<\w+>|\((?!\?))")  # escapes and sets are stepped over
_ESCAPED_NEWLINES = (b"#012", b"\\x0a", b"\\n")


# Two to three times as fast as `in`, which is most of the time that an ordinary log takes.
_strstr = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p)(("strstr", ctypes.CDLL(None)))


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
        # For counting in bulk: without groups, and to the end of the line if what lies beyond the match has a say.
        self.ending = _GROUP.sub(lambda found: b"(?:" if found[1] else found[0], self.after.pattern)
        self.ending += b".*" if re.search(rb"\(\?[=!]|\$|\\Z", self.ending) else b""
        # Otherwise what tells two hits apart lies too far from the text for a count in bulk to see it.
        self.countable = not rule.pci_above and self.before.groupindex.keys() <= {"pci"}


class _Family:
    """The rules that share a text."""

    def __init__(self, text: str, patterns: list[_Pattern]) -> None:
        self.text = text.encode()
        self.patterns = patterns
        literal = re.escape(self.text)
        lead = b"(?<=((?s:.){%d})%s)" % (_LEAD, literal)
        endings = b"|".join(pattern.ending for pattern in patterns)
        wants_lead = any(pattern.before.groups for pattern in patterns)
        self.hits = re.compile(
            literal + lead + b"(" + endings + b")" if wants_lead else literal + b"(?:" + endings + b")"
        )
        """What it finds is the same for two lines only if they make the same sighting."""

    def occurs_in(self, block: bytes) -> bool:
        # A storm uses few letters, and the search for a single byte is the fastest of all.
        return all(letter in block for letter in self.text) and bool(_strstr(block, self.text))

    def identity(self, hit: re.Match[bytes]) -> object:
        """As `findall` gives it."""
        return hit.groups(b"") if self.hits.groups else hit[0]


class Matcher:
    def __init__(self, rules: Mapping[str, Rule], *, accept_injected: bool) -> None:
        by_text = defaultdict(list)
        for name, rule in rules.items():
            by_text[rule.text].append(_Pattern(name, rule))
        self._families = [_Family(text, patterns) for text, patterns in by_text.items()]
        self._accept_injected = accept_injected
        self._last_block = b"\n" * _CONTEXT
        self.left_out = 0
        """Lines that look like a fault, but that a program wrote or another message quotes."""

    def match(self, lines: bytes, *, in_order: bool) -> list[Sighting]:
        """Whole lines in, sightings out. With `in_order`, none is counted on the wrong side of a reset or a boot."""
        block = self._last_block[-_CONTEXT:] + lines.replace(b"\0", b"\n")  # strstr would stop at a zero
        self._last_block = block  # kept whole, or malloc returns its pages to the kernel and faults them in again
        left_out = self.left_out
        sightings = self._search(block, _ONE_BY_ONE)
        if (
            in_order
            and any(s.count > 1 for s in sightings)
            and any(s.rule.means in ("reset", "boot") for s in sightings)
        ):
            self.left_out = left_out
            sightings = self._search(block, len(block))
        return sightings

    def _search(self, block: bytes, one_by_one: int) -> list[Sighting]:
        present = (family for family in self._families if family.occurs_in(block))
        found = (sighting for family in present for sighting in self._find(family, block, one_by_one))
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
            if (key := family.identity(hit)) not in left:
                continue
            if found := self._examine(family, block, hit.start()):
                sighting, countable = found
                sighting.count = left[key] if countable else 1
                yield sighting
            left[key] -= found[0].count if found else 1
            if not left[key]:
                del left[key]

    def _examine(self, family: _Family, block: bytes, at: int) -> tuple[Sighting, bool] | None:
        line, offset = _line_around(block, at)
        first_choice = True
        for pattern in family.patterns:
            if not (after := pattern.after.match(line, offset + len(family.text))):
                continue
            try:
                before = self._before(pattern, line, offset, family.text)
            except NotTheKernel:
                self.left_out += 1
                return None
            if before:
                groups = before.groupdict() | after.groupdict()
                if pattern.rule.pci_above and (above := _ADDRESS.findall(block, at - _CONTEXT, at)):
                    groups["pci"] = above[-1]
                named = {name: _text(value) for name, value in groups.items() if value}
                message = _text(line[before.start() :][:MAX_MESSAGE]).strip()
                return Sighting(pattern.name, pattern.rule, named, message, at), pattern.countable and first_choice
            first_choice = False  # a line that differs only before the text might be for this rule
        self.left_out += not first_choice
        return None

    def _before(self, pattern: _Pattern, line: bytes, offset: int, text: bytes) -> re.Match[bytes] | None:
        if line.endswith(_ESCAPED_NEWLINES, 0, offset):
            # A later line of one message, which counts if the message's first line does.
            offset = line.find(text)
        start = message_start(line, offset, accept_injected=self._accept_injected)
        return pattern.before.search(line, 0, offset) if start is None else pattern.before.match(line, start, offset)


def _line_around(block: bytes, at: int) -> tuple[bytes, int]:
    """The line, and where `at` is in it. An overlong one loses its middle and its end."""
    start = block.rfind(b"\n", 0, at) + 1
    head = block[start:at] if at - start <= 2 * _REACH else block[start : start + _REACH] + block[at - _REACH : at]
    return head + block[at : at + _REACH].partition(b"\n")[0], len(head)


def _text(raw: bytes) -> str:
    return raw.decode(errors="backslashreplace")
