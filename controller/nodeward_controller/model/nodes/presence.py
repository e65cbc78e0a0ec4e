"""Which of a node's messages to believe, and whether its agent is there. docs/protocol.md gives the reasons."""

import contextlib
import functools
import math
import re
import sys
import zlib
from dataclasses import dataclass, replace
from datetime import datetime
from enum import Flag, auto

from nodeward_common.api.resources import AgentState
from nodeward_common.protocol.health import SEVERITY, STARTING_KINDS, CheckResult, Status, worst
from nodeward_common.protocol.messages import MISSED_HEARTBEATS, AgentMessage, Heartbeat, Report, encode
from nodeward_common.text import one_line
from nodeward_controller.model.nodes.headlines import headline_of
from nodeward_controller.model.nodes.inventory import Inventory, inventory_of
from nodeward_controller.model.nodes.observations import Check, FeedState

CHALLENGE_LIFETIME = 30.0
_NEVER = -math.inf
_MAX_RUNS = 4
_MAX_SLOTS = 32
_SLOT = re.compile(r"[\w:.]{1,20}=[\w.-]{1,40}")
_CLOCK_DRIFT = 0.001
_OVERLAP = 2.0  # how long two runs must both speak before it cannot be a restart
_OF_ANOTHER_MACHINE = "last reported by the machine that had this name before"
_REMEASURE = 10.0  # how long after latches are lifted a report may still carry results from before


# With it, a packed report takes half the memory. Stored reports need just these bytes, so they must never change.
_USUAL_WORDS = (
    b'{"v":1,"boot_id":"","run_id":"","seq":1,"uptime":0,"interval":10.0,"revision":1,"type":"report","answers":"",'
    b'"agent_version":"","machine_id":"","checks":[{"name":"kubelet","status":"ok","message":"answers on '
    b'http://127.0.0.1:10248/healthz","fatal":false,"pending":false,"findings":[]},{"name":"runtime","status":"ok",'
    b'"message":"containerd answers on /run/containerd/containerd.sock"},{"name":"slurmd","status":"skipped"},'
    b'{"name":"gpu","message":"8 GPUs are healthy, driver"},{"name":"kernel","status":"ok","message":"no faults in '
    b'the kernel log"},{"name":"infiniband","message":"8 ports are active"},{"name":"host","message":"no problem '
    b'found"}],"actions":["measure"],"receipts":[],"gpus":[{"index":0,"pci":"0000:18:00.0","uuid":"GPU-","serial":"",'
    b'"model":"NVIDIA H100 80GB HBM3","driver":"","vbios":"96.00.","readings":{"memory_mib":81559,'
    b'"power_limit_watts":700,"persistence":true,"mig":false,"ecc":true,"ecc_uncorrected":0,'
    b'"ecc_uncorrected_lifetime":0,"remapped_rows":0,"nvlinks_up":18,"temperature":0,"memory_temperature":0,'
    b'"power_watts":0,"ecc_corrected":0,"pcie_width":16,"pcie_replays":0}},{"index":'
)


class Heard(Flag):
    NOTHING = 0
    NEWS = auto()
    NEEDS_REPORT = auto()


@dataclass(frozen=True, slots=True)
class Summary:
    """The part of a report that decisions read."""

    checks: tuple[Check, ...]
    interval: float
    version: str
    gpus: int
    latch_epoch: str
    """Changes with every reboot, GPU reset and `check clear`."""
    machine_id: str | None = None
    serials: str = ""
    """`PCI=SERIAL` for each slot in which a GPU was ever seen. As one string, it takes a tenth of the memory."""
    inventory: Inventory = ()
    certificate_expires_at: datetime | None = None
    """Only once that is soon."""

    @property
    def health(self) -> Status:
        return worst(check.status for check in self.checks)


@dataclass(slots=True)
class AgentRun:
    id: str
    summary: Summary
    report: bytes
    """Compressed: a parsed report is twenty times the size."""
    seq: int = -1
    revision: int = -1
    offset: float = 0.0
    """Our clock minus the node's, from its promptest message."""
    proven_at: float = -math.inf
    heard_at: float = -math.inf
    goodbye: str | None = None
    in_step: bool = False
    """Its last message named the report that we have."""

    @property
    def patience(self) -> float:
        return MISSED_HEARTBEATS * self.summary.interval

    def is_fresh(self, now: float) -> bool:
        return now - self.heard_at <= self.patience


class Presence:
    """The runs of the agent under one node name. A run counts once it has answered a challenge."""

    __slots__ = ("_challenge", "_challenged_at", "asked_at", "conflict_until", "runs", "silent")

    def __init__(self) -> None:
        self.runs: list[AgentRun] = []
        self.silent = False
        self.conflict_until = self.asked_at = self._challenged_at = _NEVER
        self._challenge = ""

    @property
    def latest(self) -> AgentRun | None:
        if len(self.runs) > 1:
            return max(self.runs, key=lambda run: run.heard_at)
        return self.runs[0] if self.runs else None

    def challenge(self, fresh_id: str, now: float) -> str:
        """The id to ask for a report with. A recent one is used again, so that a slow answer still counts."""
        if now - self._challenged_at > CHALLENGE_LIFETIME / 2:
            self._challenge, self._challenged_at = fresh_id, now
        self.asked_at = now
        return self._challenge

    def hear(self, message: AgentMessage, now: float, payload: bytes | None = None) -> Heard:
        """`payload` is the message as it came, which saves encoding it again."""
        run = self._run_of(message)
        if message.type == "goodbye":  # isinstance is slow for pydantic's models
            if run is None or run.goodbye:
                return Heard.NOTHING
            run.goodbye = message.reason
            return Heard.NEWS | Heard.NEEDS_REPORT  # only a hint: a run that answers is still there
        if run and message.seq <= run.seq:
            return Heard.NOTHING
        if run is None or now - (message.uptime + run.offset) > run.patience:
            # Unknown or late. It may be a replay, which only an answer to our own question rules out.
            if not (message.type == "report" and self._answers_challenge(message, now)):
                return Heard.NEEDS_REPORT
            run = run or self._admit(message, now)
            run.offset = now - message.uptime
        return self._accept(run, message, now, payload)

    def advance(self, feed: FeedState) -> None:
        """Judge silence, from as much of the past as the feed vouches for. Only hearing the agent undoes it."""
        # That a twin has gone is silence too, so a conflict does not run out while we cannot hear.
        if feed.proven_since is None and feed.as_of < self.conflict_until:
            self.conflict_until = math.inf
        elif feed.proven_since is not None and self.conflict_until == math.inf:
            self.conflict_until = feed.proven_since + max(run.patience for run in self.runs)
        if self.runs and feed.proven_since is not None:
            for run in self.runs:
                if feed.as_of - max(run.heard_at, feed.proven_since) <= run.patience:
                    return
            self.silent = True

    def change_machine(self, machine_id: str) -> None:
        """A failure that the machine before may have reported is unknown, until an agent reports it again."""
        for run in self.runs:
            if run.summary.health is Status.FAIL and not (machine_id and run.summary.machine_id == machine_id):
                checks = (
                    Check(each.name, Status.UNKNOWN, _OF_ANOTHER_MACHINE) if each.status is Status.FAIL else each
                    for each in run.summary.checks
                )
                run.summary, run.revision = replace(run.summary, checks=tuple(checks)), -1

    def next_change(self, now: float, feed: FeedState) -> float:
        """When the state may change with no further message."""
        soonest = self.conflict_until if self.conflict_until >= now else math.inf
        for run in self.runs:
            if now <= (stale_at := run.heard_at + run.patience) < soonest:
                soonest = stale_at
        if soonest == math.inf and (latest := self.latest) and feed.proven_since is not None:
            # One that was silent already counts as unreachable only once a new feed has been proven for as long.
            undecided = not self.silent or feed.as_of - feed.proven_since <= latest.patience
            return max(now + 0.5, feed.proven_since + latest.patience) if undecided else soonest
        return soonest

    def state(self, now: float) -> AgentState:
        if not self.runs:
            return AgentState.NONE
        if self.silent:
            return AgentState.SILENT
        for run in self.runs:
            if run.is_fresh(now):
                return AgentState.REPORTING
        return AgentState.UNHEARD

    def in_conflict(self, now: float) -> bool:
        return now < self.conflict_until

    def witnesses(self, now: float) -> list[AgentRun]:
        """The runs whose word stands. A new run does not outvote one that may still be alive on a twin."""
        if self._misses_a_twin(now):
            return self.runs
        fresh = [run for run in self.runs if run.is_fresh(now) and (not run.goodbye or self.in_conflict(now))]
        return fresh or ([latest] if (latest := self.latest) else [])

    def spokesman(self, now: float) -> AgentRun | None:
        """The one run to show and to remember: of twins, the sicker."""
        if len(self.runs) == 1:
            return self.runs[0]
        return max(self.witnesses(now), key=lambda run: (SEVERITY[run.summary.health], run.proven_at), default=None)

    def checks(self, now: float) -> tuple[Check, ...]:
        """The worst result of each check among the witnesses."""
        if len(self.runs) <= 1:
            return self.runs[0].summary.checks if self.runs else ()
        return _worst_of_each(tuple(check for run in self.witnesses(now) for check in run.summary.checks))

    def _run_of(self, message: AgentMessage) -> AgentRun | None:
        for run in self.runs:
            if run.id == message.run_id:
                return run
        return None

    def _misses_a_twin(self, now: float) -> bool:
        return self.in_conflict(now) and sum(run.is_fresh(now) for run in self.runs) < 2

    def _answers_challenge(self, report: Report, now: float) -> bool:
        return report.answers == self._challenge and now - self._challenged_at <= CHALLENGE_LIFETIME

    def _admit(self, report: Report, now: float) -> AgentRun:
        run = AgentRun(report.run_id, self._summarise(report), b"", proven_at=now)
        others = sorted(self.runs, key=lambda other: other.heard_at)
        self.runs = [*others[1 - _MAX_RUNS :], run] if others else [run]  # which has no spare room
        return run

    def _accept(self, run: AgentRun, message: Heartbeat | Report, now: float, payload: bytes | None) -> Heard:
        news = self.silent or bool(run.goodbye) or not run.is_fresh(now)
        if message.type == "report" and (message.revision, message.interval) != (run.revision, run.summary.interval):
            if run.report:  # or it was summarised just now, on being admitted
                run.summary = self._summarise(message)
            run.report, run.revision, news = _pack(payload or encode(message)), message.revision, True
        drift = _CLOCK_DRIFT * min(now - run.heard_at, run.patience)
        run.offset = min(now - message.uptime, run.offset + drift)
        run.heard_at = max(run.heard_at, message.uptime + run.offset)
        run.seq, run.goodbye, self.silent = message.seq, None, False
        if len(self.runs) > 1:
            news |= self._compare_runs(run, now)
        heard = Heard.NEWS if news else Heard.NOTHING
        run.in_step = message.revision == run.revision and message.interval == run.summary.interval
        return heard if run.in_step else heard | Heard.NEEDS_REPORT

    def _compare_runs(self, run: AgentRun, now: float) -> bool:
        """Forget runs that are long over, and return whether a conflict begins."""
        if not self._misses_a_twin(now):
            self.runs = [other for other in self.runs if now - other.heard_at <= other.patience + CHALLENGE_LIFETIME]
        was_in_conflict = self.in_conflict(now)
        for other in self.runs:
            if other is not run and other.is_fresh(now) and run.proven_at <= other.proven_at < run.heard_at - _OVERLAP:
                self.conflict_until = max(self.conflict_until, other.heard_at + other.patience)
        return self.in_conflict(now) and not was_in_conflict

    def _summarise(self, report: Report) -> Summary:
        before = latest.summary if (latest := self.latest) else None
        found = tuple(map(_check, report.checks))
        checks = _worst_of_each(_with_standing_failures(found, before.checks) if before else found)
        epoch, gpus = f"{report.boot_id}/{report.unlatched_at}", len(report.gpus)
        just_unlatched = report.unlatched_at is not None and report.uptime - report.unlatched_at < _REMEASURE
        if before and just_unlatched and any(check.fatal for check in checks):
            epoch = before.latch_epoch  # or a leftover result would count as a new fault
        if before and any(check.status is Status.FAIL for check in checks):
            gpus = max(gpus, before.gpus)  # a lost GPU still bills
        return Summary(
            checks,
            report.interval,
            sys.intern(one_line(report.agent_version)),
            gpus,
            epoch,
            report.machine_id,
            _with_serials(before.serials if before else "", report),
            inventory_of(report, before.inventory if before else ()),
            report.certificate_expires_at,
        )


def _check(result: CheckResult) -> Check:
    if result.status is Status.OK and not (result.pending or result.findings):
        return _passing(result.name[:101], result.message[:501])
    fails = result.status is Status.FAIL
    findings = tuple({(each.code, each.fatal): None for each in result.findings if each.status is result.status})
    name, message = one_line(result.name[:101], 100), one_line(result.message[:501], 500)
    code = _code(result) if fails else None
    starting = result.status is Status.WARN and any(each.kind in STARTING_KINDS for each in result.findings)
    fatal, headline = result.fatal and fails, headline_of(result) if fails else None
    return _shared(
        Check(name, result.status, message, fatal, result.pending, code, findings, starting=starting, headline=headline)
    )


@functools.lru_cache(1024)
def _passing(name: str, message: str) -> Check:
    return Check(one_line(name, 100), Status.OK, one_line(message, 500))


@functools.lru_cache(4096)
def _shared(check: Check) -> Check:
    """Most nodes say the same."""
    return check


def _with_standing_failures(checks: tuple[Check, ...], before: tuple[Check, ...]) -> tuple[Check, ...]:
    """A check that failed goes on failing until it has been measured again."""
    failed = {check.name: check for check in before if check.status is Status.FAIL}
    return tuple(replace(failed[it.name], pending=True) if it.pending and it.name in failed else it for it in checks)


@functools.lru_cache(1024)  # so that the nodes that say the same share one tuple
def _worst_of_each(checks: tuple[Check, ...]) -> tuple[Check, ...]:
    by_name: dict[str, Check] = {}
    for check in checks:
        if check.name not in by_name or SEVERITY[check.status] > SEVERITY[by_name[check.name].status]:
            by_name[check.name] = check
    return tuple(by_name.values())


def _code(result: CheckResult) -> str | None:
    """A finding's kind alone would not do: it does not tell one missing mount from another."""
    failing = [finding for finding in result.findings if finding.status is Status.FAIL]
    numbered = sorted({f"{each.kind} {each.code}" for each in failing if each.code is not None})
    return result.code or (one_line(", ".join(numbered), 100) if numbered else None)


def by_slot(serials: str) -> dict[str, str]:
    return dict(entry.split("=", 1) for entry in serials.split())


def swapped_gpus(before: str, after: str) -> dict[str, tuple[str, str]]:
    """By slot, the old serial and the new."""
    if not before or before == after:
        return {}
    old = by_slot(before)
    return {pci: (old[pci], new) for pci, new in by_slot(after).items() if old.get(pci, new) != new}


def _with_serials(known: str, report: Report) -> str:
    seen = [f"{gpu.pci}={gpu.serial}" for gpu in report.gpus[:_MAX_SLOTS] if gpu.pci and gpu.serial]
    if not seen or " ".join(seen) == known:
        return known
    slots = {entry[: entry.index("=")]: entry for entry in (*known.split(), *filter(_SLOT.fullmatch, seen))}
    return " ".join(list(slots.values())[-_MAX_SLOTS:])


def _pack(report: bytes) -> bytes:
    packer = zlib.compressobj(level=3, wbits=13, memLevel=5, zdict=_USUAL_WORDS)  # larger tables cost more time
    return packer.compress(report) + packer.flush()


def unpack(report: bytes) -> Report:
    return Report.model_validate_json(zlib.decompressobj(zdict=_USUAL_WORDS).decompress(report))


def begins_by_saying(report: bytes, text: str) -> bool:
    """Whether the text is in the fields before its checks, for a fraction of what unpacking it would cost."""
    return text.encode() in zlib.decompressobj(zdict=_USUAL_WORDS).decompress(report, 1024)


def is_damaged(report: bytes) -> bool:
    unpacker = zlib.decompressobj(zdict=_USUAL_WORDS)
    with contextlib.suppress(zlib.error):
        unpacker.decompress(report)
    return bool(report) and not unpacker.eof
