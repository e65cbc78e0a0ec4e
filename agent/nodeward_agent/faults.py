"""A hardware or kernel fault, and a bounded tally in which repeats become one fault with a count."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, get_args

from nodeward_common.pci import pci_slot
from nodeward_common.protocol.health import Finding, Status
from nodeward_common.text import one_line

Verdict = Literal["ok", "warn", "unknown", "fail", "fatal"]
_RANKS = {verdict: rank for rank, verdict in enumerate(get_args(Verdict))}

MAX_MESSAGE = 300
PCI_ADDRESS = r"[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}(?:\.[0-7]|)"


@dataclass(frozen=True, slots=True, kw_only=True)
class Fault:
    """Stored in `state_dir`, so a new field needs a default."""

    check: str
    kind: str
    verdict: Verdict
    title: str
    evidence: str = ""
    code: int | None = None
    pci: str | None = None
    device: str | None = None
    on_gpu: bool = False
    gpu_index: int | None = None
    gpu_uuid: str | None = None
    gpu_serial: str | None = None
    gpu_minor: int | None = None
    count: int = 1
    threshold: int = 1
    """It is not shown until `count` gets this far."""
    lasts: float | None = None
    """Seconds for which it stands once it was last seen. None: until something lifts it."""
    seen_at: float = 0.0
    unconfirmed: bool = False
    """It may be old and long mended, so it only warns."""
    cumulative: bool = False
    """It reads a counter of past errors, so after a `clear` only a new count raises it again."""

    @property
    def key(self) -> tuple[object, ...]:
        return self.check, self.kind, self.code, pci_slot(self.pci), self.device

    @property
    def status(self) -> Status:
        return Status.WARN if self.unconfirmed else Status.FAIL if self.fatal else Status(self.verdict)

    @property
    def fatal(self) -> bool:
        return self.verdict == "fatal" and not self.unconfirmed

    @property
    def rank(self) -> tuple[int, int]:
        return _RANKS["warn" if self.unconfirmed else self.verdict], _RANKS[self.verdict]

    @property
    def headline(self) -> str:
        where = self.device or self.pci
        if self.on_gpu and self.gpu_index is not None:
            where = f"GPU {self.gpu_index} ({self.pci})" if self.pci else f"GPU {self.gpu_index}"
        elif self.on_gpu and self.pci:
            where = f"GPU {self.pci}"
        doubt = " (logged before the agent was watching, and not confirmed by NVML)" if self.unconfirmed else ""
        return f"{where}: {self.title}{doubt}" if where else self.title + doubt

    def finding(self) -> Finding:
        return Finding(
            kind=self.kind,
            code=self.code,
            pci=self.pci,
            status=self.status,
            count=self.count,
            message=one_line(f"{self.headline}: {self.evidence}" if self.evidence else self.headline, MAX_MESSAGE),
            fatal=self.fatal,
            gpu_index=self.gpu_index,
            gpu_uuid=self.gpu_uuid,
            gpu_serial=self.gpu_serial,
            gpu_minor=self.gpu_minor,
        )


def worst_first(faults: Iterable[Fault]) -> list[Fault]:
    """Those that have reached their threshold."""
    return sorted((fault for fault in faults if fault.count >= fault.threshold), key=lambda f: f.rank, reverse=True)


class Tally:
    """Each verdict has its own room, so that no number of warnings can crowd out a failure."""

    def __init__(self, faults: Iterable[Fault] = (), room: int = 32) -> None:
        self._room = room
        self._faults = {fault.key: fault for fault in faults}
        self._taken = Counter(fault.rank for fault in self._faults.values())

    def __iter__(self) -> Iterator[Fault]:
        return iter(list(self._faults.values()))

    def add(self, fault: Fault, *, repeat: bool = True) -> bool:
        """Return whether it is a new failure. Its count adds to the one held, or without `repeat` replaces it."""
        held = self._faults.get(fault.key)
        worse = held is None or fault.rank > held.rank
        if worse and fault.kind != "overflow" and self._taken[fault.rank] >= self._room:
            return fault.threshold == 1 and self.add(_overflow(fault), repeat=repeat)
        if held is not None:
            self._taken[held.rank] -= 1
            count = fault.count + held.count if repeat else fault.count
            # Below its threshold a fault's time runs from the first sighting, which makes the threshold a rate.
            seen_at = held.seen_at if count < fault.threshold else fault.seen_at
            fault = replace(fault if worse else held, count=count, seen_at=seen_at)
        self._faults[fault.key] = fault
        self._taken[fault.rank] += 1
        return worse and fault.status is Status.FAIL

    def remove(self, condition: Callable[[Fault], bool]) -> list[Fault]:
        removed = [fault for fault in self._faults.values() if condition(fault)]
        for fault in removed:
            del self._faults[fault.key]
            self._taken[fault.rank] -= 1
        return removed

    def reset_gpu(self, pci: str, seen_by: float = math.inf) -> list[Fault]:
        """Remove what a reset of this GPU cures: its faults that were last seen by that time."""
        slot = pci_slot(pci)
        cured = self.remove(lambda fault: fault.on_gpu and pci_slot(fault.pci) == slot and fault.seen_at <= seen_by)
        # Some of the driver's lines name no GPU. They go with the last GPU that they could have been about.
        if any(fault.verdict == "fatal" for fault in cured) and not any(f.on_gpu and f.pci and f.fatal for f in self):
            cured += self.remove(lambda f: f.on_gpu and not f.pci and f.check == "kernel" and f.seen_at <= seen_by)
        return cured


def _overflow(fault: Fault) -> Fault:
    """It names no GPU, so no GPU's reset lifts it."""
    return Fault(
        check=fault.check,
        kind="overflow",
        verdict=fault.verdict,
        unconfirmed=fault.unconfirmed,
        title="more findings than are listed one by one",
        device=f"unconfirmed {fault.verdict}" if fault.unconfirmed else fault.verdict,
        count=fault.count,
        lasts=fault.lasts if fault.verdict == "warn" else None,
        seen_at=fault.seen_at,
    )
