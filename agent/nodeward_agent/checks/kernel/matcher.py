"""Finding the lines that rules match, at the speed of a substring search.

No Python runs for an ordinary line: each rule has a literal text, and a block is searched for that. Most texts are
ruled out first, in the few distinct lines that are left once the block's numbers are deleted. Once a text has more than
a few hits, a line that says what an earlier one said is only counted, which costs far less than examining it.
"""

import ctypes
import io
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from nodeward_agent.checks.kernel.prefixes import NotTheKernel, is_programs_text, message_start
from nodeward_agent.checks.kernel.rules import Rule, expand
from nodeward_agent.faults import MAX_MESSAGE, PCI_ADDRESS

_ONE_BY_ONE = 8  # hits of one text in one block
_REMEMBERED = 2048  # kinds of hit of one text, from block to block
_DENSE = 512  # bytes from hit to hit, below which one pass of `re` costs less than a call to strstr for each
_CONTEXT = 512  # bytes in which `pci_above` looks
_REACH = 2048  # bytes looked at on each side of a hit; the kernel's own limit for a line is 1024

_ADDRESS = re.compile(rb"NVRM: (?:The NVIDIA GPU |GPU at (?:PCI:)?)(%s)" % PCI_ADDRESS.encode())
# Escapes and sets are stepped over.
_GROUP_OR_END = re.compile(rb"(\(\?P<\w+>|\((?!\?))|(\\Z)|\\.|\[\^?\]?(?:\\.|[^\]\\])*\]")
_GROUP_IN_LOOKAROUND = re.compile(rb"\(\?<?=.*\(\?P<")
_NOT_IN_OUTLINE = b"0123456789abcdef:.,=-_] "  # what numbers, times and addresses are made of
_ESCAPED_NEWLINES = (b"#012", b"\\x0a", b"\\n")

# Several times as fast as `bytes.find` or `re`, and every text that is not ruled out costs a pass over the block.
_strstr = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p)(("strstr", ctypes.CDLL(None)))


@dataclass(slots=True)
class LogMatch:
    name: str
    rule: Rule
    groups: dict[str, str]
    message: str
    at: int
    lead: int | None
    """A line is a repeat if it shares the match and this many bytes before the text. None: that would not prove it."""
    count: int = 1

    def taken(self) -> "LogMatch":
        """A copy with the count so far, which then starts again."""
        count, self.count = self.count, 0
        return LogMatch(self.name, self.rule, self.groups, self.message, self.at, self.lead, count)


class _Pattern:
    def __init__(self, name: str, rule: Rule) -> None:
        self.name = name
        self.rule = rule
        self.before = re.compile(expand(rule.before) + rb"\Z")
        self.after = re.compile(expand(rule.after))
        self.countable = not rule.pci_above and not _GROUP_IN_LOOKAROUND.search(self.after.pattern)
        """Every group is in the text that the rule matches."""


class _Family:
    """The rules that share a text."""

    def __init__(self, text: str, patterns: list[_Pattern]) -> None:
        self.text = text.encode()
        self._outlines = _outlines(self.text)
        self.patterns = patterns
        self.rivals = {one: [other for other in patterns if other.before != one.before] for one in patterns}
        """The rules that a line may be for if it differs only before the text."""
        # One expression tries every rule's `after`. An empty group ends each, so `lastindex` tells which matched.
        afters = b"|".join(_for_a_block(pattern.after.pattern) + b"()" for pattern in patterns)
        self._hits = re.compile(b"%s(?:%s)" % (re.escape(self.text), afters), re.MULTILINE)
        self.known: defaultdict[int | None, dict[bytes, LogMatch]] = defaultdict(dict)
        """The hits that have been examined, by rule, and then by lead and match."""
        self.leads: set[int] = set()

    def forget(self) -> None:
        self.known.clear()
        self.leads.clear()

    def may_be_in(self, outlines: bytes) -> bool:
        # The search for a single byte is the fastest of all, which counts where few lines are alike.
        return all(all(letter in outlines for letter in one) and _strstr(outlines, one) for one in self._outlines)

    def places(self, block: bytes, start: int) -> Iterator[int]:
        """Where the text is."""
        text = self.text
        base = ctypes.cast(ctypes.c_char_p(block), ctypes.c_void_p).value or 0
        address, length = base + start, len(text)
        while address := _strstr(address, text):
            yield address - base
            address += length

    def hits(self, block: bytes, start: int, *, dense: bool) -> Iterator[re.Match[bytes]]:
        """Where the text is, with some rule's `after` behind it."""
        if dense:
            return self._hits.finditer(block, start)
        return filter(None, map(self._hits.match, itertools.repeat(block), self.places(block, start)))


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

    def match(self, lines: bytes, *, in_order: bool) -> list[LogMatch]:
        """Whole lines in, matches out. With `in_order`, none is counted on the wrong side of a reset or a boot."""
        block = self._last_block[-_CONTEXT:] + lines.replace(b"\0", b"\n")  # strstr would stop at a zero
        self._last_block = block  # kept whole, or malloc returns its pages to the kernel and faults them in again
        left_out = self.left_out
        for family in self._families:
            # A followed log starts afresh, or a program's copy of a line could bring back a fault that was lifted.
            if in_order or sum(map(len, family.known.values())) > _REMEMBERED:
                family.forget()
        matches = self._search(block, _ONE_BY_ONE)
        if (
            in_order
            and any(match.count > 1 for match in matches)
            and any(match.rule.means in ("reset", "boot") for match in matches)
        ):
            self.left_out = left_out
            matches = self._search(block, len(block))
        return matches

    def _search(self, block: bytes, one_by_one: int) -> list[LogMatch]:
        outlines = b"".join(_outlines(block))
        families = (family for family in self._families if family.may_be_in(outlines))
        found = (match for family in families for match in self._find(family, block, one_by_one))
        return sorted(found, key=lambda match: match.at)

    def _find(self, family: _Family, block: bytes, one_by_one: int) -> list[LogMatch]:
        places = list(itertools.islice(family.places(block, _CONTEXT), one_by_one))
        if len(places) < one_by_one:
            return [found for at in places if (found := self._examine(family, block, at))]
        dense = places[-1] - places[0] < _DENSE * one_by_one
        return self._count(family, block, family.hits(block, places[0], dense=dense))

    def _count(self, family: _Family, block: bytes, hits: Iterator[re.Match[bytes]]) -> list[LogMatch]:
        """Examine the first of each kind of hit, and add the rest to its count."""
        matches = []
        known, leads = family.known, family.leads
        for hit in hits:
            same_rule = known[hit.lastindex]
            if not (earlier := same_rule.get(hit[0])):
                at, end = hit.span()
                for lead in leads:
                    if earlier := same_rule.get(block[at - lead : end]):
                        break
            if earlier:
                earlier.count += 1
            elif match := self._examine(family, block, at):
                if match.lead is None:
                    matches.append(match)
                else:
                    leads.add(match.lead)
                    same_rule[block[at - match.lead : end]] = match
        return matches + [one.taken() for same_rule in known.values() for one in same_rule.values() if one.count]

    def _examine(self, family: _Family, block: bytes, at: int) -> LogMatch | None:
        line, offset = _line_around(block, at)
        end = offset + len(family.text)
        quoted = False
        for pattern in family.patterns:
            if not (after := pattern.after.match(line, end)):
                continue
            try:
                before = self._before(pattern, line, offset, family.text)
            except NotTheKernel:
                self.left_out += 1
                return None
            if not before or is_programs_text(line, before.start(), offset):
                quoted = True
                continue
            groups = before.groupdict() | after.groupdict()
            if pattern.rule.pci_above and (above := _ADDRESS.findall(block, at - _CONTEXT, at)):
                groups["pci"] = above[-1]
            named = {name: _text(value) for name, value in groups.items() if value}
            message = _text(line[before.start() :][:MAX_MESSAGE]).strip()
            lead = None
            if pattern.countable and not any(rival.after.match(line, end) for rival in family.rivals[pattern]):
                # One byte more than the message has, or "veth0" would pass for a repeat of "eth0".
                lead = offset - before.start() + 1 if pattern.before.groupindex else 0
            return LogMatch(pattern.name, pattern.rule, named, message, at, lead)
        self.left_out += quoted
        return None

    def _before(self, pattern: _Pattern, line: bytes, offset: int, text: bytes) -> re.Match[bytes] | None:
        if line.endswith(_ESCAPED_NEWLINES, 0, offset):
            # A later line of one message, which counts if the message's first line does.
            offset = line.find(text)
        start = message_start(line, offset, accept_injected=self._accept_injected)
        return pattern.before.search(line, 0, offset) if start is None else pattern.before.match(line, start, offset)


def _outlines(lines: bytes) -> set[bytes]:
    """The lines without what varies most, so that few differ. If a line has a text, its outline has the text's."""
    return set(io.BytesIO(lines.translate(None, _NOT_IN_OUTLINE).strip()))  # a crash's zeros are many empty lines


def _for_a_block(pattern: bytes) -> bytes:
    """Without its groups, which cost time, and with a line's end for the end."""
    return _GROUP_OR_END.sub(lambda found: b"(?:" if found[1] else b"$" if found[2] else found[0], pattern)


def _line_around(block: bytes, at: int) -> tuple[bytes, int]:
    """The line, and where `at` is in it. An overlong one loses its middle and its end."""
    start = block.rfind(b"\n", 0, at) + 1
    head = block[start:at] if at - start <= 2 * _REACH else block[start : start + _REACH] + block[at - _REACH : at]
    return head + block[at : at + _REACH].partition(b"\n")[0], len(head)


def _text(raw: bytes) -> str:
    return raw.decode(errors="backslashreplace")
