"""Reading NVIDIA's GPUs."""

import ctypes
import os
import struct
import sys
import types
from collections.abc import Callable
from typing import Any

from nodeward_agent.checks.files import read

# The bindings import this and never use it. With what it brings along, it would be an eighth of the probe's memory.
sys.modules.setdefault("ctypes.util", types.SimpleNamespace(find_library=None))  # type: ignore[arg-type]

import pynvml  # noqa: E402

NOT_LOADED, _NO_LIBRARY = 9, 12
# Not supported, not permitted, not ready, or not in this driver: no reading, and no fault.
_NO_READING = {2, 3, 4, 6, 13, 21, 25, 26, 27}
_GPU_LOST = 15

_CORRECTED, _UNCORRECTED = 0, 1
_VOLATILE, _AGGREGATE = 0, 1
_SLOWDOWN, _MEMORY_MAX, _GPU_MAX = 1, 2, 3
_MOST_LINKS = 36

# Fields by number, since older bindings lack the names of the newer ones.
_MEMORY_TEMPERATURE, _LINK_COUNT, _RECOVERY_ACTION = 82, 91, 230
_LINK_ERRORS = (161, 163, 219)  # replays, CRC errors, and NVLink 5's errors that its correction missed
_LINK_RECOVERIES = (162, 215)
_FIELD = struct.Struct("24xII8s")  # of nvmlFieldValue_t: the value's type, the return code and the value
_VALUES = [struct.Struct(code) for code in "dILQqiH"]


class Outdated(Exception):
    """The library in this process is no longer the installed one, and a process cannot swap it."""


class Library:
    """NVML, loaded once. It is started and shut down for each survey, since it has the GPUs open in between."""

    def __init__(self) -> None:
        self._loaded: tuple[object, ...] | None = None

    def survey(self, candidates: list[str]) -> dict[str, Any]:
        """With the first of these names or paths that loads."""
        pynvml.nvmlLib = pynvml.nvmlLib or next(filter(None, map(_load, candidates)), None)
        if not pynvml.nvmlLib:
            return {"error": _NO_LIBRARY, "gpus": []}
        installed = candidates, _file_identity(pynvml.nvmlLib)
        if self._loaded not in (None, installed):
            raise Outdated
        self._loaded = installed
        try:
            pynvml.nvmlInit()
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            return {"error": error.value, "gpus": []}
        else:
            driver = _Reader().get("SystemGetDriverVersion")
            gpus = [_read_gpu(index) | {"driver": driver} for index in range(count)]
            return {"gpus": gpus, "library": pynvml.nvmlLib._name}
        finally:
            _Reader().get("Shutdown")


def _load(name: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(name)
    except OSError:
        return None


def _file_identity(library: ctypes.CDLL) -> tuple[int, ...] | None:
    """Of what now lies at the path where the dynamic linker found the library."""
    where = (ctypes.c_char_p * 4)()  # a Dl_info, which begins with that path
    try:
        ctypes.CDLL(None).dladdr(library.nvmlShutdown, where)
        status = os.stat(where[0] or b"")
    except (OSError, AttributeError):
        return None
    return status.st_dev, status.st_ino, status.st_mtime_ns


def holds_a_device() -> bool:
    """Whether this process has one of the driver's device files open or mapped."""
    with os.scandir("/proc/self/fd") as descriptors:
        held = [os.readlink(descriptor) for descriptor in descriptors]
    return any("/dev/nvidia" in text for text in (*held, read("/proc/self/maps")))


class _Reader:
    """Calls NVML, and keeps the errors apart from the readings."""

    def __init__(self) -> None:
        self.handle: object = None
        self.errors: set[int] = set()

    def get(self, name: str, *arguments: object) -> Any:
        function: Callable[..., Any] | None = getattr(pynvml, f"nvml{name}", None)
        if function is None or _GPU_LOST in self.errors:
            return None
        try:
            return function(*arguments)
        except pynvml.NVMLError as error:
            self.errors |= {error.value} - _NO_READING
        except UnicodeDecodeError:  # a damaged name or serial
            pass
        return None

    def device(self, name: str, *arguments: object) -> Any:
        return self.get(f"DeviceGet{name}", self.handle, *arguments)

    def either(self, *calls: tuple[Any, ...]) -> Any:
        """The first that gives a reading: functions have been renamed, and no driver has every name."""
        return next((value for call in calls if (value := self.device(*call)) is not None), None)

    def struct(self, name: str, shape: str) -> Any:
        if not hasattr(pynvml, shape):
            return None
        filled = getattr(pynvml, shape)()
        return None if self.device(name, ctypes.byref(filled)) is None else filled

    def fields(self, *wanted: int | tuple[int, int]) -> list[int]:
        """Those that have a value. Each has its own return code, which the bindings do not look at."""
        fields = _FIELD.iter_unpack(self.device("FieldValues", wanted) or b"")  # the bindings' accessors are slow
        return [
            int(_VALUES[kind].unpack_from(value)[0]) for kind, code, value in fields if not code and kind < len(_VALUES)
        ]

    def field(self, wanted: int) -> int | None:
        return next(iter(self.fields(wanted)), None)


def _read_gpu(index: int) -> dict[str, Any]:
    reader = _Reader()
    try:
        reader.handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    except pynvml.NVMLError as error:
        return {"index": index, "answers": False, "errors": [error.value]}
    gpu = _identity(reader)
    gpu["answers"] = bool(gpu["uuid"]) or not reader.errors
    if gpu["answers"]:
        for part in (_memory, _heat, _pcie, _nvlink, _fabric):
            gpu |= part(reader)
    readings = {name: value for name, value in gpu.items() if value is not None}
    return readings | {"index": index, "errors": sorted(reader.errors)}


def _identity(reader: _Reader) -> dict[str, Any]:
    pci = reader.device("PciInfo")
    mig, mig_pending = reader.device("MigMode") or (None, None)
    return {
        "pci": pci and _address(pci.busId),
        "uuid": reader.device("UUID"),
        "serial": reader.device("Serial"),
        "minor": reader.device("MinorNumber"),
        "model": reader.device("Name"),
        "vbios": reader.device("VbiosVersion"),
        "persistence": reader.device("PersistenceMode"),
        "mig": mig,
        "mig_pending": mig_pending,
        "recovery_action": reader.field(_RECOVERY_ACTION),
    }


def _address(bus_id: str) -> str:
    """As sysfs spells it. NVML has capitals, and eight digits for the domain."""
    domain, _, rest = bus_id.lower().partition(":")
    return f"{domain.lstrip('0'):0>4}:{rest}"


def _memory(reader: _Reader) -> dict[str, Any]:
    memory = reader.device("MemoryInfo")
    _, remapped, remap_pending, remap_failed = reader.device("RemappedRows") or (None,) * 4
    sram = reader.struct("SramEccErrorStatus", "c_nvmlEccSramErrorStatus_v1_t")
    retired = [pages for cause in (0, 1) if (pages := reader.device("RetiredPages", cause)) is not None]
    repairs = reader.device("RepairStatus")
    return {
        "memory_mib": memory and memory.total >> 20,
        "ecc": (reader.device("EccMode") or [None])[0],
        "ecc_corrected": reader.device("TotalEccErrors", _CORRECTED, _VOLATILE),
        "ecc_uncorrected": reader.device("TotalEccErrors", _UNCORRECTED, _VOLATILE),
        "ecc_uncorrected_lifetime": reader.device("TotalEccErrors", _UNCORRECTED, _AGGREGATE),
        "sram_threshold_exceeded": sram and bool(sram.bThresholdExceeded),
        "remapped_rows": remapped,
        "remap_pending": _flag(remap_pending),
        "remap_failed": _flag(remap_failed),
        "retired_pages": sum(map(len, retired)) if retired else None,
        "retirement_pending": _flag(reader.device("RetiredPagesPendingStatus")),
        "repair_pending": repairs and any(repairs),
        "unrepairable": _flag(reader.device("UnrepairableMemoryFlag_v1")),
    }


def _heat(reader: _Reader) -> dict[str, Any]:
    power, limit = reader.device("PowerUsage"), reader.device("EnforcedPowerLimit")
    return {
        "temperature": reader.either(("Temperature", 0), ("TemperatureV", 0)),
        "temperature_max": reader.device("TemperatureThreshold", _GPU_MAX),
        "temperature_slowdown": reader.device("TemperatureThreshold", _SLOWDOWN),
        "memory_temperature": reader.field(_MEMORY_TEMPERATURE),
        "memory_temperature_max": reader.device("TemperatureThreshold", _MEMORY_MAX),
        "clock_events": reader.either(("CurrentClocksEventReasons",), ("CurrentClocksThrottleReasons",)),
        "power_watts": power and power // 1000,
        "power_limit_watts": limit and limit // 1000,
    }


def _pcie(reader: _Reader) -> dict[str, Any]:
    return {
        "pcie_width": reader.device("CurrPcieLinkWidth"),
        "pcie_width_max": reader.device("MaxPcieLinkWidth"),
        "pcie_generation_max": reader.device("MaxPcieLinkGeneration"),
        "pcie_replays": reader.device("PcieReplayCounter"),
    }


def _nvlink(reader: _Reader) -> dict[str, Any]:
    links = range(min(reader.field(_LINK_COUNT) or _MOST_LINKS, _MOST_LINKS))
    states = {link: state for link in links if (state := reader.device("NvLinkState", link)) is not None}
    if not states:
        return {}
    up = [link for link, state in states.items() if state]  # one that sleeps to save power is up

    def total(fields: tuple[int, ...], counters: tuple[int, ...]) -> int | None:
        values = reader.fields(*((field, link) for field in fields for link in states)) or [
            reader.device("NvLinkErrorCounter", link, counter) for link in states for counter in counters
        ]
        return sum(filter(None, values)) if any(value is not None for value in values) else None

    return {
        "nvlinks_up": len(up),
        "nvlink_errors": total(_LINK_ERRORS, (0, 2, 3)),
        "nvlink_recoveries": total(_LINK_RECOVERIES, (1,)),
    }


def _fabric(reader: _Reader) -> dict[str, Any]:
    fabric = reader.struct("GpuFabricInfoV", "c_nvmlGpuFabricInfoV_t") or reader.struct(
        "GpuFabricInfo", "c_nvmlGpuFabricInfo_t"
    )
    if not fabric:
        return {}
    return {
        "fabric_state": fabric.state & 0xFF,  # one byte in C, and four in the bindings
        "fabric_status": fabric.status,
        "fabric_health": getattr(fabric, "healthMask", None),
    }


def _flag(value: int | None) -> bool | None:
    return None if value is None else bool(value)
