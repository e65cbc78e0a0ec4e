"""A Slurm node's Reason: the form that we write, and the words that slurmctld writes or appends by itself. Pure."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Self

from nodeward_common.api.orders import MANUAL_HOLD
from nodeward_common.text import one_line
from nodeward_controller.model.intent import AUTOMATIC_HOLD, REPAIR_HOLD, Hold
from nodeward_controller.model.nodes.observations import Mark

PREFIX = "nodeward: "
UNTIL_REBOOT = f"{PREFIX}released, and drained only until its reboot"
RELEASED = "released by nodeward"
"""Newer releases keep a reason after UNDRAIN, and show it for a later drain of their own. This one names no hold."""

REBOOT_ASAP, REBOOT_REQUESTED, REBOOT_COMPLETE = "Reboot ASAP", "reboot requested", "reboot complete"
SET_DOWN = frozenset({"Not responding", "Node unexpectedly rebooted", "ResumeTimeout reached", "reboot timed out"})

_SEPARATOR = " : "
_FIGURES = r"( \([^()\[\]]*\))?"
_SHORTFALL = (
    rf"(Low (RealMemory|TmpDisk|CPUs|socket\*core\*thread count){_FIGURES}|CoreSpec differ|Could not unpack gres data"
    rf"|\S+ count (too low|reported lower than configured){_FIGURES}"
    r"|(gres/\S+ (count|type|GRES) |Reported active features |RestrictedCoresPerGPU)[^\[\]]*+)"
)
_INVALID_REGISTRATION = re.compile(rf"{_SHORTFALL}(, {_SHORTFALL})*+")
_OTHER_WORDS = re.compile(
    "|".join([*SET_DOWN, REBOOT_ASAP, REBOOT_REQUESTED, REBOOT_COMPLETE, "reboot issued", "POWER_DOWN_ASAP"])
    + rf"|Kill task failed{_FIGURES}|(Prolog|Epilog|Job env setup) error|(Prolog/Epilog|batch job complete) failure"
    r"|Duplicate jobid|SlurmdSpoolDir is full|switch_g_job_postfini failed|NO NETWORK ADDRESS FOUND"
)
_HELD_BY = re.compile(r"held by (\S+)")
_LONGEST_REASONS = 2000


@dataclass(frozen=True, slots=True)
class ReasonField:
    text: str
    """What a person or a program gave."""
    notes: tuple[str, ...] = ()
    """What slurmctld put after that, or in its place."""

    @classmethod
    @functools.lru_cache(256)  # nodes that were drained together have the same one
    def parse(cls, reason: str) -> Self:
        parts = reason.split(_SEPARATOR)
        given = len(parts)
        while given and (_OTHER_WORDS.fullmatch(parts[given - 1]) or is_invalid_registration(parts[given - 1])):
            given -= 1
        return cls(_SEPARATOR.join(parts[:given]), tuple(parts[given:]))

    @property
    def is_slurms(self) -> bool:
        return self.text == RELEASED or (not self.text and bool(self.notes))

    @property
    def last_note(self) -> str | None:
        return self.notes[-1] if self.notes else None

    @property
    def complaint(self) -> str | None:
        """Why slurmctld last found fault with the node."""
        note = self.last_note
        return note if note and (note in SET_DOWN or is_invalid_registration(note)) else None

    def __str__(self) -> str:
        return _SEPARATOR.join(filter(None, (self.text, *self.notes)))


def is_invalid_registration(words: str) -> bool:
    return bool(_INVALID_REGISTRATION.fullmatch(words))


@functools.lru_cache(256)
def text_for(holds: tuple[Hold, ...]) -> str:
    """The fault comes first, as `sinfo -R` shows only the start."""
    ordered = sorted(holds, key=lambda hold: hold.name not in (AUTOMATIC_HOLD, REPAIR_HOLD))
    return _text(ordered, [f"{it.reason} (needs a person)" if it.needs_person else it.reason for it in ordered])


def shows(reason: str, holds: tuple[Hold, ...]) -> bool:
    """An earlier release put the same words in another order. That is no cause to write to every held node."""
    if reason.startswith(text_for(holds)):
        return True
    return reason.startswith(_text(holds, [hold.text for hold in holds]))


def _text(holds: Sequence[Hold], reasons: Sequence[str]) -> str:
    """The names let an empty database rebuild the holds."""
    words = "; ".join(reason or f"held by {hold.actor}" for hold, reason in zip(holds, reasons, strict=True))
    return f"{PREFIX}{one_line(words, _LONGEST_REASONS)} [{','.join(hold.name for hold in holds)}]"


@functools.lru_cache(256)
def marks_in(ours: str) -> tuple[Mark, ...]:
    if ours == UNTIL_REBOOT:
        return ()
    text = ours.removeprefix(PREFIX)
    if found := re.fullmatch(r"(.*) \[([\w.,@+-]+)\][^\[\]]*", text, re.DOTALL):
        names = found[2].split(",")
        pairs = zip_longest(names, found[1].split("; ", len(names) - 1), fillvalue="")
        return tuple(_mark(name, words) for name, words in pairs if name)
    return (Mark(MANUAL_HOLD, text),)


def _mark(name: str, words: str) -> Mark:
    return Mark(name, "", found[1]) if (found := _HELD_BY.fullmatch(words)) else Mark(name, words)
