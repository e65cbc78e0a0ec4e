"""Where nvidia-smi shows each of the probe's readings, and in which words."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from nodeward_agent.checks.gpu.survey import Reading

Value = int | str | None

NO_READING = re.compile(r"|N/A|\[?Not Supported\]?|\[?Insufficient Permissions\]?|.* deprecated")
_FLAGS = dict.fromkeys(("yes", "true", "enabled", "degraded"), True) | dict.fromkeys(
    ("no", "false", "disabled", "full"), False
)
_FABRIC_STATES = {"not started": 1, "in progress": 2, "completed": 3}
_RECOVERY_ACTIONS = {
    "none": 0,
    "reset": 1,
    "gpu reset": 1,
    "reboot": 2,
    "node reboot": 2,
    "drain p2p": 3,
    "drain and reset": 4,
    "recover imex domain": 5,
}
_CLOCK_EVENTS = {
    "gpu_idle": 0x1,
    "hw_slowdown": 0x8,
    "sw_thermal_slowdown": 0x20,
    "hw_thermal_slowdown": 0x40,
    "hw_power_brake_slowdown": 0x80,
}
_FABRIC_HEALTH = {"bandwidth": 0, "route_recovery_in_progress": 2, "route_unhealthy": 4, "access_timeout_recovery": 6}


def _text(texts: Sequence[str]) -> Value:
    return texts[0]


def _total(texts: Sequence[str]) -> Value:
    """Of numbers such as `16x` and `67.03 W`. Text that is none, such as an error, stays as it is and so differs."""
    numbers = [re.match(r"-?\d+", text) for text in texts]
    return sum(int(number[0]) for number in numbers if number) if all(numbers) else ", ".join(texts)


def _first_number(texts: Sequence[str]) -> Value:
    return _total(texts[:1])


def _word(meanings: Mapping[str, int]) -> Callable[[Sequence[str]], Value]:
    return lambda texts: meanings.get(texts[0].lower(), texts[0])


def _flag(texts: Sequence[str]) -> Value:
    return next((_FLAGS.get(text.lower(), text) for text in texts if _FLAGS.get(text.lower(), text)), False)


@dataclass(frozen=True, slots=True)
class _Rule:
    paths: str
    """A pattern for where nvidia-smi shows it, in any version."""
    theirs: Callable[[Sequence[str]], Value] = _total
    ours: Callable[[Reading], Value] | None = None
    """For a part of a reading. Otherwise the rule has the reading's name."""
    slack: int = 0
    """How far it can stray, in a few seconds, from our readings before and after."""


def _clock_event(name: str, bit: int) -> _Rule:
    return _Rule(
        rf"clocks_\w+_reasons/clocks_\w+_reason_{name}",
        _word({"active": True, "not active": False}),
        lambda gpu: None if gpu.clock_events is None else bool(gpu.clock_events & bit),
    )


def _fabric_health(name: str, shift: int) -> _Rule:
    return _Rule(
        f"fabric/health/{name}", _flag, lambda gpu: {1: True, 2: False}.get((gpu.fabric_health or 0) >> shift & 3)
    )


def _misconfigured(gpu: Reading) -> Value:
    code = (gpu.fabric_health or 0) >> 8 & 0xF
    return code >= 2 if code else None


RULES = {
    "uuid": _Rule("uuid", _text),
    "serial": _Rule("serial", _text),
    "minor": _Rule("minor_number", _first_number),
    "model": _Rule("product_name", _text),
    "driver": _Rule("driver_version", _text),
    "vbios": _Rule("vbios_version", _text),
    "persistence": _Rule("persistence_mode", _flag),
    "mig": _Rule("mig_mode/current_mig", _flag),
    "mig_pending": _Rule("mig_mode/pending_mig", _flag),
    "recovery_action": _Rule("gpu_recovery_action", _word(_RECOVERY_ACTIONS)),
    "memory_mib": _Rule("fb_memory_usage/total", slack=1),
    "ecc": _Rule("ecc_mode/current_ecc", _flag),
    "ecc_corrected": _Rule("ecc_errors/volatile/([sd]ram_correctable|single_bit/total)"),
    "ecc_uncorrected": _Rule(r"ecc_errors/volatile/([sd]ram_uncorrectable\w*|double_bit/total)"),
    "ecc_uncorrected_lifetime": _Rule(r"ecc_errors/aggregate/([sd]ram_uncorrectable\w*|double_bit/total)"),
    "sram_threshold_exceeded": _Rule("ecc_errors/aggregate/sram_threshold_exceeded", _flag),
    "remapped_rows": _Rule("remapped_rows/remapped_row_unc"),
    "remap_pending": _Rule("remapped_rows/remapped_row_pending", _flag),
    "remap_failed": _Rule("remapped_rows/remapped_row_failure", _flag),
    "retired_pages": _Rule(r"retired_pages/\w+/retired_count"),
    "retirement_pending": _Rule("retired_pages/pending_(retirement|blacklist)", _flag),
    "repair_pending": _Rule("ecc_errors/(channel|tpc)_repair_pending", _flag),
    "unrepairable": _Rule("ecc_errors/unrepairable_memory", _flag),
    "temperature": _Rule("temperature/gpu_temp", slack=3),
    # From Ada on it shows these limits only as margins, which have no exact counterpart.
    "temperature_max": _Rule("temperature/gpu_temp_max_gpu_threshold"),
    "temperature_slowdown": _Rule("temperature/gpu_temp_slow_threshold"),
    "memory_temperature": _Rule("temperature/memory_temp", slack=3),
    "memory_temperature_max": _Rule("temperature/gpu_temp_max_mem_threshold"),
    **{f"clock_events.{name}": _clock_event(name, bit) for name, bit in _CLOCK_EVENTS.items()},
    "power_watts": _Rule("(gpu_)?power_readings/(average_|instant_)?power_draw", _first_number, slack=30),
    "power_limit_watts": _Rule("(gpu_)?power_readings/(current|enforced)_power_limit"),
    "pcie_width": _Rule("pci/pci_gpu_link_info/link_widths/current_link_width"),
    "pcie_width_max": _Rule("pci/pci_gpu_link_info/link_widths/max_link_width"),
    "pcie_generation_max": _Rule("pci/pci_gpu_link_info/pcie_gen/max_link_gen"),
    "pcie_replays": _Rule("pci/replay_counter"),
    "nvlinks_up": _Rule(r"nvlink/\w+/speed", lambda texts: sum("inactive" not in text.lower() for text in texts)),
    "nvlink_errors": _Rule(r"nvlink/\d+/(Replay|CRC|Effective) Errors"),
    "nvlink_recoveries": _Rule(r"nvlink/\d+/(Recovery Errors|Total link recovery events)"),
    "fabric_state": _Rule("fabric/state", _word(_FABRIC_STATES), lambda gpu: gpu.fabric_state or None),
    "fabric_status.failed": _Rule(
        "fabric/status",
        lambda texts: texts[0] != "Success",
        lambda gpu: bool(gpu.fabric_status) if gpu.fabric_state == _FABRIC_STATES["completed"] else None,
    ),
    **{f"fabric_health.{name}": _fabric_health(name, shift) for name, shift in _FABRIC_HEALTH.items()},
    "fabric_health.misconfigured": _Rule(
        "fabric/health/incorrect_configuration", lambda texts: texts[0] != "None", _misconfigured
    ),
}
