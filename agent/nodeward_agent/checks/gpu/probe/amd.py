"""Reading AMD's GPUs from sysfs."""

import os.path
import re
from typing import Any

from nodeward_agent.checks.files import names, number, read
from nodeward_agent.checks.gpu.probe.nvml import NOT_LOADED
from nodeward_agent.checks.gpu.probe.sysfs import card_parts


def survey(root: str, bus: list[dict[str, Any]]) -> dict[str, Any]:
    folders = [f"{root}/bus/pci/devices/{device['pci']}" for device in bus if device["bound"]]
    if not folders or read(f"{root}/module/amdgpu/initstate") == "coming":  # it takes the GPUs one at a time
        return {"error": NOT_LOADED, "gpus": []}
    return {"gpus": [_read_gpu(index, folder, root) for index, folder in enumerate(folders)]}


def _read_gpu(index: int, folder: str, root: str) -> dict[str, Any]:
    widths = [number(f"{part}/current_link_width") for part in card_parts(folder)]
    gpu = {
        "index": index,
        "pci": os.path.basename(folder),
        "uuid": read(f"{folder}/unique_id") or None,
        "serial": read(f"{folder}/serial_number") or None,
        "model": read(f"{folder}/product_name") or None,
        "vbios": read(f"{folder}/vbios_version") or None,
        "driver": read(f"{root}/module/amdgpu/version") or None,
        "memory_mib": number(f"{folder}/mem_info_vram_total", 1 << 20),
        "busy_percent": number(f"{folder}/gpu_busy_percent"),
        "pcie_width": min(filter(None, widths), default=None),
        "pcie_replays": number(f"{folder}/pcie_replay_count"),
        **_errors(f"{folder}/ras"),
        **_temperatures(f"{folder}/hwmon"),
    }
    return {name: value for name, value in gpu.items() if value is not None}


def _errors(ras: str) -> dict[str, Any]:
    files = names(ras)
    counters = "\n".join(read(f"{ras}/{name}") for name in files if re.search(r"^aca_|_err_count$", name))

    def total(name: str) -> int | None:
        counts = re.findall(rf"^{name}: (\d+)", counters, re.MULTILINE)
        return sum(map(int, counts)) if counts else None

    errors = {"ecc_corrected": total("ce"), "ecc_uncorrected": total("ue")}
    if "gpu_vram_bad_pages" in files:
        flags = re.findall(r": ([RPF])$", read(f"{ras}/gpu_vram_bad_pages"), re.MULTILINE)
        errors |= {"retired_pages": len(flags), "retirement_pending": "P" in flags, "retirement_failed": "F" in flags}
    return errors


def _temperatures(hwmon: str) -> dict[str, int | None]:
    inputs = [f"{hwmon}/{chip}/{name}" for chip in names(hwmon) for name in names(f"{hwmon}/{chip}")]
    found: dict[str, int | None] = {}
    # In order, so that the junction's sensor replaces the edge's where there are both.
    for sensor in (path.removesuffix("_input") for path in inputs if re.search(r"/temp\d+_input$", path)):
        of_memory = ("memory_temperature", "memory_temperature_max")
        reading, limit = of_memory if read(f"{sensor}_label") == "mem" else ("temperature", "temperature_slowdown")
        if (degrees := number(f"{sensor}_input", 1000)) is not None:
            found |= {reading: degrees, limit: number(f"{sensor}_crit", 1000)}
    return found
