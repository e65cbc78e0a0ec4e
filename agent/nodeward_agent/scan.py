"""`nodeward-agent scan`: the kernel check's rules, applied to a saved log."""

import contextlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path

from nodeward_agent.checks.kernel.config import KernelConfig
from nodeward_agent.checks.kernel.decode import LONGEST_LINE, Lines, Undecodable, decoded
from nodeward_agent.checks.kernel.evaluate import Judge
from nodeward_agent.checks.kernel.matcher import LogMatch, Matcher
from nodeward_agent.checks.kernel.volumes import is_foreign_by_name
from nodeward_agent.faults import Tally, worst_first
from nodeward_common.protocol.health import Finding, Status, worst
from nodeward_common.text import count, one_line

_BLOCK = 2 * 1024 * 1024
_ROOM = 1000
_REMEMBERED = 4096


class Scan:
    """A saved log is judged whole: no reset or reboot in it takes back what came before."""

    def __init__(self, config: KernelConfig) -> None:
        self._matcher = Matcher(config.all_rules(), accept_injected=config.accept_injected)
        self._judge = Judge(config, is_foreign_by_name)
        self._lines = Lines()
        self._tally = Tally(room=_ROOM)
        self._repeats: dict[object, LogMatch] = {}
        """What has been judged, with how often it has come since. Judging costs far more than counting."""

    def read(self, chunks: Iterator[bytes]) -> None:
        try:
            for text in decoded(chunks):
                self._add(self._lines.split(text))
        finally:
            self._add(self._lines.flush())
            self._add_repeats()

    def findings(self) -> list[Finding]:
        return [fault.finding() for fault in worst_first(self._tally)]

    def caveats(self) -> Iterator[str]:
        if not self._lines.position:
            yield "is empty"
        if overlong := self._lines.overlong:
            yield f"has {count(overlong, 'line')} of which only the first {LONGEST_LINE // 1024} KiB were read"
        if others := self._matcher.left_out:
            yield f"has {count(others, 'matching line')} left out, as written by a program or quoted in another message"

    def _add(self, lines: bytes) -> None:
        for match in self._matcher.match(lines, in_order=False):
            key = match.name, *match.groups.items()
            if earlier := self._repeats.get(key):
                earlier.count += match.count
            elif fault := self._judge.fault(match):
                self._tally.add(fault)
                match.count = 0
                self._repeats[key] = match
                if len(self._repeats) == _REMEMBERED:
                    self._add_repeats()

    def _add_repeats(self) -> None:
        for match in self._repeats.values():
            if match.count and (fault := self._judge.fault(match)):
                self._tally.add(fault)
        self._repeats.clear()


def scan_command(file: str, config: KernelConfig | None, *, as_json: bool) -> int:
    """Print what `file` shows, and return the exit code. `-` is standard input."""
    scan = Scan(config or KernelConfig())
    name = "standard input" if file == "-" else one_line(file)
    problem = None
    try:
        scan.read(_chunks(file))
    except OSError as error:
        problem = f"cannot read {name}: {error.strerror}"
    except Undecodable as error:
        problem = f"{name} {error}"
    findings = scan.findings()
    verdict = worst(finding.status for finding in findings)
    for remark in [problem] if problem else (f"{name} {caveat}" for caveat in scan.caveats()):
        print(f"nodeward-agent: {remark}", file=sys.stderr)
    # Part of a log can show that a node is broken, but not that it is well.
    if problem and verdict is not Status.FAIL:
        return 2
    print(_as_json(verdict, findings) if as_json else _as_text(verdict, findings))
    return int(verdict is Status.FAIL)


def _chunks(file: str) -> Iterator[bytes]:
    with contextlib.nullcontext(sys.stdin.buffer) if file == "-" else Path(file).open("rb") as stream:
        if Path(file).is_char_device() and file not in ("-", "/dev/null", "/dev/stdin"):
            raise Undecodable(
                "is a device, which has no end; for this machine's log, run: dmesg | nodeward-agent scan -"
            )
        while chunk := stream.read(_BLOCK):
            yield chunk


def _as_json(verdict: Status, findings: list[Finding]) -> str:
    return json.dumps({"verdict": verdict, "findings": [finding.model_dump(mode="json") for finding in findings]})


def _as_text(verdict: Status, findings: list[Finding]) -> str:
    rows = []
    for finding in findings:
        rows.append(f"{'fatal' if finding.fatal else finding.status:<5} {finding.count:>9,}x  {finding.message}")
        if finding.gpu_uuid:
            serial = f", serial {finding.gpu_serial}" if finding.gpu_serial else ""
            rows.append(f"{'':18}{one_line(finding.gpu_uuid + serial)}")
    return "\n".join([*rows, f"verdict: {verdict} ({count(len(findings), 'finding')})"])
