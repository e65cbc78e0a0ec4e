"""Holding the probe's readings against what nvidia-smi shows."""

import re
from collections.abc import Iterator
from typing import Literal, Self

from nodeward_agent.checks.gpu.smi import Shown
from nodeward_agent.checks.gpu.smi_rules import NO_READING, RULES, Value
from nodeward_agent.checks.gpu.survey import Reading, Survey
from nodeward_common.pci import pci_slot
from nodeward_common.protocol.health import Record

_ADDRESS = "pci/pci_bus_id"


class Compared(Record):
    gpu: str
    reading: str
    ours: bool | Value
    theirs: bool | Value
    verdict: Literal["same", "differs", "unconfirmed"]
    """It is unconfirmed when only we have a value."""


class Sample(Record):
    """All that a comparison rests on. It is what `compare-gpus` saves, so a test can replay it."""

    before: Survey
    nvidia_smi: tuple[Shown, ...]
    after: Survey

    def anonymous(self) -> Self:
        """Equal identifiers stay equal. nvidia-smi also names racks and jobs, so only what we compare stays."""
        replaced: dict[str, dict[str, str]] = {"uuid": {}, "serial": {}}

        def replace(name: str, text: str) -> str:
            if name not in replaced or NO_READING.fullmatch(text):
                return text
            number = len(replaced[name])
            made_up = f"GPU-00000000-0000-0000-0000-{number:012}" if name == "uuid" else f"{number:013}"
            return replaced[name].setdefault(text, made_up)

        def of_gpu(gpu: Reading) -> Reading:
            return gpu.model_copy(update={n: replace(n, text) for n in replaced if (text := getattr(gpu, n))})

        def of_survey(survey: Survey) -> Survey:
            return survey.model_copy(update={"gpus": tuple(map(of_gpu, survey.gpus))})

        wanted = re.compile("|".join([_ADDRESS, *(rule.paths for rule in RULES.values())]))
        before, after = of_survey(self.before), of_survey(self.after)
        shown = [{path: replace(path, gpu[path]) for path in filter(wanted.fullmatch, gpu)} for gpu in self.nvidia_smi]
        return type(self)(before=before, nvidia_smi=tuple(shown), after=after)

    def compare(self) -> Iterator[Compared]:
        unmatched = list(self.nvidia_smi)
        for gpu in self.before.gpus:
            name = f"GPU {gpu.index} ({gpu.pci})" if gpu.pci else f"GPU {gpu.index}"
            for code in gpu.errors:
                yield Compared(gpu=name, reading="errors", ours=f"NVML error {code}", theirs=None, verdict="differs")
            slot = pci_slot(gpu.pci)
            shown = next((each for each in unmatched if slot and pci_slot(each.get(_ADDRESS)) == slot), None)
            if shown is None:
                yield Compared(gpu=name, reading="listed", ours=True, theirs=False, verdict="differs")
                continue
            unmatched.remove(shown)
            later = next((each for each in self.after.gpus if each.pci == gpu.pci), gpu)
            yield from filter(None, (_compare(name, reading, shown, gpu, later) for reading in RULES))
        for shown in unmatched:
            yield Compared(
                gpu=f"GPU {shown.get(_ADDRESS)}", reading="listed", ours=False, theirs=True, verdict="differs"
            )


def _compare(name: str, reading: str, shown: Shown, *gpus: Reading) -> Compared | None:
    rule = RULES[reading]
    texts = [text for path, text in shown.items() if re.fullmatch(rule.paths, path) and not NO_READING.fullmatch(text)]
    theirs = rule.theirs(texts) if texts else None
    ours = [rule.ours(gpu) if rule.ours else getattr(gpu, reading) for gpu in gpus]
    if theirs is None:
        return (
            None
            if ours[0] is None
            else Compared(gpu=name, reading=reading, ours=ours[0], theirs=None, verdict="unconfirmed")
        )
    same = theirs in ours
    if isinstance(theirs, int) and (numbers := [value for value in ours if isinstance(value, int)]):
        same = min(numbers) - rule.slack <= theirs <= max(numbers) + rule.slack
    return Compared(gpu=name, reading=reading, ours=ours[0], theirs=theirs, verdict="same" if same else "differs")
