"""gpu-burn: each GPU's verdict and speed. It exits 0 even when a GPU is faulty."""

import re
from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from nodeward_common.active_tests.formats.reading import GPU_FAULT, line_with, series_name
from nodeward_common.active_tests.results import Measurement, could_not_run, failed

_SERIES = "gpu-burn"
_MARK = re.compile(
    r"proc'd: |Tested \d+ GPUs|Burning for \d+ seconds|No clients are alive|Couldn't init (a GPU test|CUDA)"
)
_PROGRESS = re.compile(r"proc'd: ([^:\n]*) errors: ([^:\n]*)")
_RATE = re.compile(r"\((\S+) Gflop/s\)")
_ERRORS = re.compile(r"(-?\d+)\s*(?:\((WARNING|DIED)!\))?")
_TESTED = re.compile(r"Tested (\d+) GPUs")
_VERDICT = re.compile(r"GPU (\d+): (OK|FAULTY)\b")
_MODEL = re.compile(r"GPU \d+: ([^:\n]+?) \(UUID")
_ARITHMETIC = re.compile(r"using (FLOATS|DOUBLES)(, using Tensor Cores)?")
_NO_START = re.compile(r"Couldn't init|No CUDA devices|cuInit returned|terminate called")
_BROKE_OFF = re.compile(r"Failure during compute|No clients are alive")
_LAST_PROGRESS = re.compile(r"100\.0% +proc'd")
_NOT_SET_UP = re.compile(
    r"out.of.memory|busy|unavailable|Low mem|compare kernel|not found|PTX|no kernel image", re.IGNORECASE
)


def read(output: str) -> list[Measurement]:
    if not _MARK.search(output):
        return []
    rates: defaultdict[str, list[int]] = defaultdict(list)
    notes: defaultdict[str, set[str]] = defaultdict(set)
    for processed, errors in _PROGRESS.findall(output):
        for gpu, rate in enumerate(_RATE.findall(processed)):
            rates[str(gpu)] += [int(rate)] if rate.isdecimal() and int(rate) else []
        for gpu, (_, note) in enumerate(_ERRORS.findall(errors)):
            notes[str(gpu)].add(note)
    verdicts = _VERDICT.findall(output)
    for gpu, verdict in verdicts:
        notes[gpu].add(verdict)

    no_start = line_with(_NO_START, output)
    if no_start and not any(rates.values()) and not GPU_FAULT.search(no_start):
        return [could_not_run(no_start)]
    found = list(_of_gpus(output, notes, rates, no_start))
    if not any(each.message for each in found):
        if gone := line_with(GPU_FAULT, output) or line_with(_BROKE_OFF, output):
            return [failed(gone)]
        if not verdicts or len(verdicts) < sum(map(int, _TESTED.findall(output))):
            return [could_not_run(no_start or "the output stops before the end of the run")]
    # It calls a GPU OK whose worker hangs, and so do old versions one whose worker never began.
    idle = {gpu for gpu in rates if not rates[gpu]} if no_start or _LAST_PROGRESS.search(output) else set()
    return [_untested(each, no_start) if each.device in idle and not each.message else each for each in found]


def _untested(gpu: Measurement, why: str | None) -> Measurement:
    message = f"GPU {gpu.device} finished no work" + (f": {why}" if why else "")
    return could_not_run(message, gpu.series).model_copy(update={"device": gpu.device})


def _of_gpus(
    output: str, notes: dict[str, set[str]], rates: dict[str, list[int]], no_start: str | None
) -> Iterator[Measurement]:
    models, arithmetic = set(_MODEL.findall(output)), _ARITHMETIC.search(output)
    series = series_name(_SERIES, *sorted(models), arithmetic and arithmetic[0].lower().replace("using ", ""))
    for gpu, said in notes.items():
        if "DIED" in said and "WARNING" not in said:  # a dead worker sends no count, so its verdict means nothing
            if no_start and _NOT_SET_UP.search(no_start) and not rates.get(gpu):
                found = could_not_run(f"GPU {gpu}: {no_start}", series)
            else:
                found = failed(f"the worker of GPU {gpu} died", series)
        elif not said.isdisjoint(("FAULTY", "WARNING")):
            found = failed(f"GPU {gpu} gave wrong results", series, conclusive=True)
        else:
            # The first half is left out, as a GPU slows while it warms. CUDA may number unlike models in any order.
            warm = rates.get(gpu, [])[len(rates.get(gpu, [])) // 2 :]
            found = Measurement(series=series, value=median(warm) if warm and len(models) < 2 else None, unit="Gflop/s")
        yield found.model_copy(update={"device": gpu})
