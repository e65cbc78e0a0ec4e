"""What an incident keeps of a node's faults, so that no reboot can wipe it."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import TypeVar

from nodeward_common.api.incidents import FaultyGpu, IncidentFinding, Outcome
from nodeward_common.pci import pci_slot
from nodeward_common.protocol.health import Finding, Gpu, Record, Status
from nodeward_common.text import one_line
from nodeward_controller.model.incidents.incident import NOT_READ_YET, Incident
from nodeward_controller.model.intent import Moment
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.observations import UNREACHABLE, Check, public_summary_of, summary_of
from nodeward_controller.model.nodes.presence import by_slot

_MOST_FINDINGS = _MOST_GPUS = 64
_NOTICED_WITHIN = 1800.0
"""A scheduler gives up on a dead machine sooner. One that it kept for longer has outlived its agent."""

AnyRecord = TypeVar("AnyRecord", bound=Record)


def first_sign(node: Node, check: str, now: float) -> float:
    """Of an unreachable node it is the last word, as the machine died before anyone could tell."""
    onset, run = node.watch.onset(check, now), node.presence.latest
    if check == UNREACHABLE and run and run.id and onset - run.heard_at < _NOTICED_WITHIN:
        return min(onset, run.heard_at)
    return onset


def began_at(node: Node, faults: Iterable[Check], now: Moment) -> datetime:
    return now.wall - timedelta(seconds=now.clock - min(first_sign(node, each.name, now.clock) for each in faults))


def machine_of(node: Node) -> str | None:
    owned = node.intent.owned
    return (owned and owned.machine_id) or node.identity.most_lasting or None


def begin(cluster: str, number: int, node: Node, faults: Sequence[Check], now: Moment) -> Incident:
    times = began_at(node, faults, now), now.wall
    blank = Incident(cluster, number, node.name, node.verdict.pool, (), "", "", *times, machine=machine_of(node))
    return with_faults(blank, node, faults, now)


def can_take_on(incident: Incident, node: Node) -> bool:
    """A relapse during probation belongs to the same incident, although in `observe` mode the node had returned."""
    return incident.is_open or (incident.outcome is Outcome.RETURNED and node.intent.episode is not None)


def with_faults(incident: Incident, node: Node, faults: Sequence[Check], now: Moment) -> Incident:
    """For faults that are confirmed. A fatal one becomes the cause, unless that is fatal already."""
    new = [fault.name for fault in faults if fault.name not in incident.checks]
    ranked = sorted(faults, key=lambda fault: (not fault.fatal, not fault.code))
    is_worse = not incident.checks or (ranked[0].fatal and not incident.fatal)
    if incident.is_open and not (new or is_worse):
        return incident
    since = began_at(node, [fault for fault in faults if fault.name in new] or faults, now)
    incident = incident if incident.is_open else incident.reopened(since)
    checks = (*incident.checks, *new)
    if is_worse:
        worst, checks = ranked[0], tuple(dict.fromkeys((ranked[0].name, *checks)))
        category = f"{worst.name}: {worst.code}" if worst.code else worst.name
        cause, public = summary_of(ranked), public_summary_of(ranked)
        incident = replace(incident, cause=cause, public_cause=public, category=category, fatal=worst.fatal)
    unread = dict.fromkeys(node.listings, NOT_READ_YET)
    incident = replace(incident, checks=checks, struck_at=now.wall, failing_since=since, unread=unread)
    return with_findings(incident, node, now.wall)


def with_findings(incident: Incident, node: Node, now: datetime) -> Incident:
    """Those of the node's latest report. The first line of each stays, and only its count goes on."""
    if not (report := node.last_report()):
        return replace(incident, gpu_count=incident.gpu_count or node.gpus)
    failing = (each for each in report.checks if each.status is Status.FAIL)
    reported = [
        (check.name, _tidy(finding))
        for check in failing
        if check.name in incident.checks or check.fatal
        for finding in check.findings
        if finding.status in (Status.FAIL, Status.WARN)
    ]
    kept = {_key(each.check, each): each for each in incident.findings}
    for check, finding in reported:
        key = _key(check, finding)
        kept[key] = _merged(kept.get(key), check, finding, now)
    findings = sorted(kept.values(), key=lambda each: (not each.fatal, each.status is not Status.FAIL))[:_MOST_FINDINGS]
    # A slot may get a new GPU, which only a finding that stands now and has its ids can blame.
    taken = {pci_slot(gpu.pci) for gpu in incident.gpus if gpu.pci and (gpu.serial or gpu.uuid)}
    naming = (each for _, each in reported if each.gpu_serial or each.gpu_uuid or pci_slot(each.pci) not in taken)
    named = _faulty_gpus(naming, report.gpus, node.verdict.serials)
    gpus = _with_gpus(incident.gpus, list(itertools.islice(named, _MOST_GPUS)), report.gpus[:_MOST_GPUS])
    return replace(incident, findings=tuple(findings), gpus=gpus, gpu_count=max(incident.gpu_count, node.gpus))


def _tidy(record: AnyRecord) -> AnyRecord:
    texts = {name: one_line(it, 1000 if name == "message" else 100) for name, it in record if isinstance(it, str)}
    return record.model_copy(update=texts)


def _key(check: str, finding: Finding) -> tuple[object, ...]:
    return check, finding.kind, finding.code, finding.status, finding.pci or _without_numbers(finding.message)


def _without_numbers(message: str) -> str:
    """A reading or an age may move on with each report."""
    return " ".join(word for word in message[:200].split() if not word[0].isdecimal())


def _merged(known: IncidentFinding | None, check: str, finding: Finding, now: datetime) -> IncidentFinding:
    """A GPU's serial may come a moment after its Xid."""
    fields = dict(finding, check=check, seen_at=now)
    if known:
        fields |= known.model_dump(exclude_none=True) | {"count": max(known.count, finding.count)}
    return IncidentFinding(**fields)


def _with_gpus(known: Sequence[FaultyGpu], named: Sequence[FaultyGpu], present: Sequence[Gpu]) -> tuple[FaultyGpu, ...]:
    """What is known of each stays. One that was off the bus may say more of itself when it is back."""
    gpus = list(known)
    for gpu in named:
        if len(gpus) < _MOST_GPUS and not any(_is_same(each, gpu) for each in gpus):
            gpus.append(gpu)

    def completed(gpu: FaultyGpu) -> FaultyGpu:
        fields = gpu.model_dump(exclude_none=True)
        others: Sequence[FaultyGpu | Gpu] = (*named, *present) if gpu.serial or gpu.uuid else named
        for other in others:
            if _is_same(gpu, other):
                fields = other.model_dump(exclude_none=True) | fields
        return _tidy(FaultyGpu.model_validate(fields))

    return tuple(map(completed, gpus))


def _is_same(one: FaultyGpu, other: FaultyGpu | Gpu) -> bool:
    """GPUs on one board share a serial, and a slot may get another GPU."""
    ours, theirs = ((gpu.uuid, gpu.serial, pci_slot(gpu.pci)) for gpu in (one, other))
    if one.uuid and other.uuid:
        return one.uuid == other.uuid
    if matches := [mine == its for mine, its in zip(ours, theirs, strict=True) if mine and its]:
        return all(matches)
    return ours == theirs and one.index == other.index


def _faulty_gpus(findings: Iterable[Finding], present: Sequence[Gpu], serials: str) -> Iterator[FaultyGpu]:
    """Never by index: the others are renumbered when a GPU falls off the bus, and the wrong one would be blamed."""
    by_address = {pci_slot(pci): serial for pci, serial in by_slot(serials).items()}
    for finding in (each for each in findings if each.status is Status.FAIL):
        slot = pci_slot(finding.pci)
        if finding.gpu_uuid:
            same = [gpu for gpu in present if gpu.uuid == finding.gpu_uuid]
            serial = finding.gpu_serial
        else:
            same = [gpu for gpu in present if slot and pci_slot(gpu.pci) == slot]
            serial = finding.gpu_serial or (slot and by_address.get(slot)) or None
        if same or serial or finding.gpu_uuid or finding.gpu_index is not None or finding.kind == "xid":
            named = {"uuid": finding.gpu_uuid, "index": finding.gpu_index, "minor": finding.gpu_minor, "serial": serial}
            fields = {"pci": finding.pci} | (same[0].model_dump(exclude_none=True) if same else {})
            yield _tidy(FaultyGpu.model_validate(fields | {name: it for name, it in named.items() if it is not None}))
