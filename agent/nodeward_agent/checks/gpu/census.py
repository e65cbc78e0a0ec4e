"""What a survey means for the machine as a whole: is the driver there, and is every GPU?"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nodeward_agent.checks.gpu.config import GpuConfig
from nodeward_agent.checks.gpu.evaluate import fault
from nodeward_agent.checks.gpu.known import Known
from nodeward_agent.checks.gpu.survey import Survey
from nodeward_agent.faults import Fault, Verdict
from nodeward_common.pci import pci_slot
from nodeward_common.protocol.health import Gpu
from nodeward_common.text import count

_Meaning = tuple[str, Verdict, str]

_START_ERRORS: dict[int, _Meaning] = {
    9: ("driver_missing", "fail", "the NVIDIA driver is not loaded"),
    12: ("driver_missing", "fail", "the NVIDIA driver is missing: found no libnvidia-ml.so.1 that can be loaded"),
    15: ("lost", "fatal", "a GPU is lost, and NVML cannot start"),
    16: ("reset_required", "fatal", "a GPU needs a reset, and NVML cannot start"),
    18: ("driver_mismatch", "fail", "driver and library version mismatch: reload the NVIDIA modules, or reboot"),
    4: ("no_access", "unknown", "the agent is not permitted to use NVML"),
    13: ("nvml_error", "unknown", "this NVML library is too old"),
    17: ("no_access", "unknown", "the operating system does not let the agent use NVML"),
}
_NO_AMD_DRIVER: _Meaning = ("driver_missing", "fail", "the amdgpu driver is not loaded")
_UNTIL_INSTALLED = ("driver_missing", "driver_mismatch")


def expected_gpus(config: GpuConfig, survey: Survey, most_ever: int) -> int:
    if config.expected is not None:
        return config.expected
    return max(most_ever - len(survey.on_bus(for_guest=True)), len(survey.on_bus()))


def census(config: GpuConfig, survey: Survey, expected: int, known: Known, *, in_grace: bool) -> Iterator[Fault]:
    if survey.error is not None:
        if expected or survey.on_bus():
            yield from _without_driver(config, survey, expected, known, in_grace=in_grace)
        return
    found = len(survey.gpus)
    if found < expected:
        yield _too_few(config, found, expected)
    if all(gpu.pci for gpu in survey.gpus):
        yield from _absentees(survey, known.gpus, "fail" if found < expected else "warn")
    if survey.fabric_manager is False and (survey.switches if config.fabric_manager is None else config.fabric_manager):
        verdict: Verdict = "warn" if in_grace else "fail"
        yield fault("fabric_manager", verdict, "the fabric manager is not running: see nvidia-fabricmanager.service")


def start_error(survey: Survey) -> _Meaning:
    otherwise: _Meaning = ("nvml_error", "fail", f"NVML cannot start: error {survey.error}")
    return _NO_AMD_DRIVER if survey.vendor == "amd" else _START_ERRORS.get(survey.error or 0, otherwise)


def _without_driver(
    config: GpuConfig, survey: Survey, expected: int, known: Known, *, in_grace: bool
) -> Iterator[Fault]:
    kind, verdict, title = start_error(survey)
    if not in_grace or kind not in _UNTIL_INSTALLED:
        yield fault(kind, verdict, title)
        return
    yield fault(kind, "warn", f"{title}; an install or an upgrade may be under way")
    # No install brings back a GPU that has left the bus, and the driver does not load once all have.
    if (survey.bus or known.on_bus) and len(survey.on_bus()) < expected:
        yield _too_few(config, len(survey.on_bus()), expected)
        yield from _gone(known.gpus, [device.pci for device in survey.bus])


def _too_few(config: GpuConfig, found: int, expected: int) -> Fault:
    hint = "; if one was removed for good, set checks.gpu.expected" if config.expected is None else ""
    return fault("count", "fail", f"found {found} of {count(expected, 'GPU')}{hint}")


def _absentees(survey: Survey, known: Sequence[Gpu], verdict: Verdict) -> Iterator[Fault]:
    listed = [gpu.pci for gpu in survey.gpus]
    for pci in survey.on_bus():
        if pci_slot(pci) not in map(pci_slot, listed):
            yield replace(fault("missing", verdict, "is on the PCI bus, but the driver does not list it"), pci=pci)
    if verdict == "fail":
        yield from _gone(known, [*listed, *(device.pci for device in survey.bus)])


def _gone(known: Sequence[Gpu], present: Sequence[str | None]) -> Iterator[Fault]:
    for gpu in known:
        if pci_slot(gpu.pci) not in map(pci_slot, present):
            yield replace(fault("missing", "fail", "was here before, and is missing"), pci=gpu.pci)


def confirms(suspect: Fault, survey: Survey, found: Sequence[Fault]) -> bool:
    """Whether NVML bears out a line about a GPU that was logged before the agent was watching."""
    if not suspect.on_gpu:
        return False
    slot = pci_slot(suspect.pci)
    if any(one.fatal and slot in (None, pci_slot(one.pci)) for one in found):
        return True
    some_gpu_is_gone = any(one.kind in ("lost", "count", "nvml_error") and one.status == "fail" for one in found)
    answers = any(gpu.answers and pci_slot(gpu.pci) in (slot, None) for gpu in survey.gpus)
    return some_gpu_is_gone and not answers
