"""What is on the PCI bus, and the readings of AMD's GPUs. Only the probe imports this."""

import re
from pathlib import Path
from typing import Any

_VENDORS = {"0x10de": "nvidia", "0x1002": "amd"}
_GPU_CLASSES = ("0x03", "0x12")  # display controllers and accelerators
_VGA_CLASS, _SWITCH_CLASS = "0x0300", "0x0680"
_DISPLAY_DRIVERS = {"nouveau", "radeon"}
_GUEST_DRIVER = re.compile(r"vfio|pci-stub|pciback")


def survey(root: str) -> dict[str, Any]:
    bus, amd, switches = [], [], 0
    for folder in sorted(Path(root, "bus/pci/devices").glob("*")):
        vendor = _VENDORS.get(_read(folder / "vendor"))
        if not vendor or (folder / "physfn").exists():  # a virtual function is a slice of a GPU that is counted
            continue
        kind = _read(folder / "class")
        driver = (folder / "driver").resolve().name if (folder / "driver").is_symlink() else ""
        for_guest = bool(_GUEST_DRIVER.search(driver))
        switches += vendor == "nvidia" and kind.startswith(_SWITCH_CLASS) and not for_guest
        only_a_screen = driver in _DISPLAY_DRIVERS or (vendor == "amd" and kind.startswith(_VGA_CLASS) and not driver)
        if kind.startswith(_GPU_CLASSES) and not only_a_screen:
            bus.append({"pci": folder.name, "vendor": vendor, "for_guest": for_guest})
            if driver == "amdgpu":
                amd.append(folder)
    return {
        "bus": bus,
        "switches": switches,
        "fabric_manager": _fabric_manager_runs(Path(root).parent / "proc") if bus else None,
        "gpus": [_read_amd(index, folder, root) for index, folder in enumerate(amd)],
    }


def _fabric_manager_runs(proc: Path) -> bool | None:
    """By its process, as it may run in a container. None where we cannot see the whole machine's processes."""
    if any(_read(name) == "nv-fabricmanage" for name in proc.glob("[0-9]*/comm")):
        return True
    return False if _read(proc / "2/comm") == "kthreadd" else None


def _read_amd(index: int, folder: Path, root: str) -> dict[str, Any]:
    counters = "\n".join(_read(file) for pattern in ("*_err_count", "aca_*") for file in folder.glob(f"ras/{pattern}"))
    pages = folder / "ras/gpu_vram_bad_pages"
    flags = re.findall(r": ([RPF])$", _read(pages), re.MULTILINE)

    def errors(name: str) -> int | None:
        counts = re.findall(rf"^{name}: (\d+)", counters, re.MULTILINE)
        return sum(map(int, counts)) if counts else None

    gpu = {
        "index": index,
        "pci": folder.name,
        "uuid": _read(folder / "unique_id") or None,
        "serial": _read(folder / "serial_number") or None,
        "model": _read(folder / "product_name") or None,
        "vbios": _read(folder / "vbios_version") or None,
        "driver": _read(Path(root, "module/amdgpu/version")) or None,
        "memory_mib": _number(folder / "mem_info_vram_total", 1 << 20),
        "ecc_corrected": errors("ce"),
        "ecc_uncorrected": errors("ue"),
        "pcie_width": _number(folder / "current_link_width"),
        "pcie_replays": _number(folder / "pcie_replay_count"),
    }
    if pages.exists():
        gpu |= {"retired_pages": len(flags), "retirement_pending": "P" in flags, "retirement_failed": "F" in flags}
    # Sorted, so that the junction's sensor replaces the edge's where there are both.
    for sensor in sorted(folder.glob("hwmon/*/temp*_input")):
        label, critical = (sensor.with_name(sensor.name.replace("input", part)) for part in ("label", "crit"))
        names = ("memory_temperature", "memory_temperature_max")
        reading, limit = names if _read(label) == "mem" else ("temperature", "temperature_slowdown")
        if (degrees := _number(sensor, 1000)) is not None:
            gpu |= {reading: degrees, limit: _number(critical, 1000)}
    return {name: value for name, value in gpu.items() if value is not None}


def _read(file: Path) -> str:
    """Nothing if it cannot be read, as a GPU's files cannot during a reset."""
    try:
        return file.read_text(errors="replace").strip()
    except OSError:
        return ""


def _number(file: Path, unit: int = 1) -> int | None:
    text = _read(file)
    return int(text) // unit if text.isdecimal() else None
