"""Reading what the test tools print. Each format is a module whose `read` gives nothing for another tool's output."""

import importlib
import re
from enum import StrEnum

from nodeward_common.active_tests.formats.reading import last_words
from nodeward_common.active_tests.results import Measurement, ResultStatus, could_not_run, failed
from nodeward_common.masking import mask
from nodeward_common.text import describe_exit, one_line

_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_NOT_RUNNABLE = (126, 127)  # as a shell says it
_KILLED = (124, 130, 137, 143)  # as `timeout` and a shell say it
_EXIT_SERIES = "exit code"


class Format(StrEnum):
    NCCL = "nccl"
    PERFTEST = "perftest"
    NVBANDWIDTH = "nvbandwidth"
    GPU_BURN = "gpu-burn"
    DCGM = "dcgm"
    IPERF3 = "iperf3"
    CSV = "csv"
    EXIT = "exit"


def parse(form: Format | str, output: str, exit_code: int | None = None) -> list[Measurement]:
    """At least one measurement, whatever the output. It has standard output, and then standard error.

    `exit_code` is negative for a signal, and None for a saved file. A measurement's `nodes` are the hosts that the
    output names, if any: see `ran_on`.
    """
    form, output = Format(form), _plain(output)
    if form is Format.EXIT:
        found = [_by_exit_code(output, exit_code)]
    else:
        found = _read(form, output) or [_nothing(form, output, exit_code)]
    if exit_code and all(each.status is ResultStatus.OK for each in found):
        found = [could_not_run(f"it printed a result, and ended with {describe_exit(exit_code, last_words(output))}")]
    if form is Format.CSV and exit_code is not None:  # a node speaks only for itself
        found = [each.model_copy(update={"nodes": ()}) for each in found]
    return list(map(_inert, found))


def detect(output: str) -> Format | None:
    output = _plain(output)
    if _read(Format.CSV, output.partition("\n")[0]):  # its cells may quote any tool's errors
        return Format.CSV
    return next((form for form in Format if form is not Format.EXIT and _read(form, output)), None)


def _plain(output: str) -> str:
    return _COLOURS.sub("", output).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _read(form: Format, output: str) -> list[Measurement]:
    """Imported late, so that an agent holds only the formats that it runs."""
    module = importlib.import_module(f"{__name__}.{form.name.lower()}")
    try:
        found: list[Measurement] = module.read(output)
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError):
        return [could_not_run(f"the {form} output is cut short, or has a shape that is not known here")]
    return found


def _nothing(form: Format, output: str, exit_code: int | None) -> Measurement:
    said = last_words(output)
    if exit_code:
        return could_not_run(f"it printed no {form} result, and ended with {describe_exit(exit_code, said)}")
    if form is Format.CSV and said:
        return could_not_run(f"its header has no column `value`: {output.strip().splitlines()[0]}")
    return could_not_run(f"it printed no {form} result; its last line is: {said}" if said else "it printed nothing")


def _by_exit_code(output: str, code: int | None) -> Measurement:
    if code is None:
        if not re.fullmatch(r"-?[0-9]{1,3}", last := last_words(output)):
            return could_not_run("its last line is not an exit code")
        code, output = int(last), output.rstrip().removesuffix(last)
    if code == 0:
        return Measurement(series=_EXIT_SERIES)
    message = describe_exit(code, last_words(output))
    return could_not_run(message) if code < 0 or code in _NOT_RUNNABLE + _KILLED else failed(message, _EXIT_SERIES)


def _inert(measurement: Measurement) -> Measurement:
    """Its words are a program's, and go on to logs, schedulers and pages."""
    texts = {"message": one_line(mask(measurement.message[:2000]), 400), "series": one_line(measurement.series, 200)}
    return measurement.model_copy(update={**texts, "device": measurement.device and one_line(measurement.device, 64)})
