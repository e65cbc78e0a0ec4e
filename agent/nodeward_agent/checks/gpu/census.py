"""What a survey means for the machine as a whole: is the driver there, and is every GPU?"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nodeward_agent.checks.gpu.config import GpuConfig
from nodeward_agent.checks.gpu.evaluate import fault
from nodeward_agent.checks.gpu.survey import Survey
from nodeward_agent.faults import Fault, Verdict, pci_slot
from nodeward_common.protocol.health import Gpu
from nodeward_common.text import count

_START_ERRORS: dict[int, tuple[str, Verdict, str]] = {
    9: ("driver_missing", "fail", "the NVIDIA driver is not loaded"),
    12: ("driver_missing", "fail", "the NVIDIA driver is missing: libnvidia-ml.so.1 is not on the library path"),
    15: ("lost", "fatal", "a GPU is lost, and NVML cannot start"),
    16: ("reset_required", "fatal", "a GPU needs a reset, and NVML cannot start"),
    18: ("driver_mismatch", "fail", "driver and library version mismatch: reload the NVIDIA modules, or reboot"),
    4: ("no_access", "unknown", "the agent is not permitted to use NVML"),
    13: ("nvml_error", "unknown", "this NVML library is too old"),
    17: ("no_access", "unknown", "the operating system does not let the agent use NVML"),
}


def expected_gpus(config: GpuConfig, survey: Survey, most_ever: int) -> int:
    return most_ever - len(survey.on_bus(for_guest=True)) if config.expected is None else config.expected


def census(config: GpuConfig, survey: Survey, expected: int, known: Sequence[Gpu], now: float) -> Iterator[Fault]:
    if (error := survey.error) is not None:
        if expected or survey.on_bus():
            yield fault(*_START_ERRORS.get(error, ("nvml_error", "fail", f"NVML cannot start: error {error}")))
        return
    found = len(survey.gpus)
    if found < expected:
        hint = "; if one was removed for good, set checks.gpu.expected" if config.expected is None else ""
        yield fault("count", "fail", f"found {found} of {count(expected, 'GPU')}{hint}")
    if all(gpu.pci for gpu in survey.gpus):
        yield from _absentees(survey, known, "fail" if found < expected else "warn")
    if survey.fabric_manager is False and (survey.switches if config.fabric_manager is None else config.fabric_manager):
        verdict: Verdict = "warn" if now < config.boot_grace else "fail"
        yield fault("fabric_manager", verdict, "the fabric manager is not running: see nvidia-fabricmanager.service")


def _absentees(survey: Survey, known: Sequence[Gpu], verdict: Verdict) -> Iterator[Fault]:
    accounted = {pci_slot(pci) for pci in (*(gpu.pci for gpu in survey.gpus), *survey.on_bus(for_guest=True))}
    for pci in survey.on_bus():
        if pci_slot(pci) not in accounted:
            accounted.add(pci_slot(pci))
            yield replace(fault("missing", verdict, "is on the PCI bus, but the driver does not list it"), pci=pci)
    for gpu in known if verdict == "fail" else ():
        if pci_slot(gpu.pci) not in accounted:
            yield replace(fault("missing", verdict, "was here before, and is missing"), pci=gpu.pci)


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
