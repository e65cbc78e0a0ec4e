"""What kind of machine this is, and which GPUs are on its PCI bus."""

import functools
import os.path
import re
from typing import Any

from nodeward_agent.checks.files import link, names, number, read

_VENDORS = {"0x10de": "nvidia", "0x1002": "amd"}
_DRIVERS = {"nvidia": "nvidia", "amd": "amdgpu"}
_MELLANOX = "0x15b3"
_GPU_CLASSES = ("0x03", "0x12")  # display controllers and accelerators
_VGA_CLASS, _SWITCH_CLASS = "0x0300", "0x0680"
_GUEST_DRIVER = re.compile(r"vfio|pci-stub|pciback")
_VIRTUAL = re.compile(r"Virtual|Compute Engine|KVM|QEMU|OpenStack")


def survey(root: str) -> dict[str, Any]:
    cards, switches = [], False
    adapters = [f"{root}/class/infiniband/{name}/device" for name in names(f"{root}/class/infiniband")]
    for folder, vendor_id in _devices(f"{root}/bus/pci/devices"):
        if vendor_id == _MELLANOX:  # without its RDMA driver it is not listed above, and the fabric manager is dead
            adapters.append(folder)
        # A virtual function is a slice of a GPU that is counted.
        if not (vendor := _VENDORS.get(vendor_id)) or os.path.exists(f"{folder}/physfn"):
            continue
        kind, driver = read(f"{folder}/class"), _driver(folder)
        switches |= vendor == "nvidia" and kind.startswith(_SWITCH_CLASS) and not _GUEST_DRIVER.search(driver)
        if kind.startswith(_GPU_CLASSES) and driver != "radeon":
            cards.append((folder, vendor, kind, driver))
    switches = switches or any(_manages_switches(each) and not _GUEST_DRIVER.search(_driver(each)) for each in adapters)
    return {"bus": _gpus(cards), "switches": switches, "machine_type": _machine_type(root)}


def _devices(bus: str) -> list[tuple[str, str]]:
    """Each one's folder and vendor. A server has hundreds."""
    try:
        with os.scandir(bus) as entries:
            return sorted((entry.path, _vendor(entry.path, entry.inode())) for entry in entries)
    except OSError:
        return []


@functools.cache  # a device that is plugged in anew has a new inode
def _vendor(folder: str, _inode: int) -> str:
    return read(f"{folder}/vendor")


def _gpus(cards: list[tuple[str, str, str, str]]) -> list[dict[str, Any]]:
    """A VGA card that no compute driver has is there for the console, unless the machine has several of its model."""
    models = [(vendor, kind, read(f"{folder}/device") or folder) for folder, vendor, kind, _ in cards]
    gpus = []
    for (folder, vendor, kind, driver), model in zip(cards, models, strict=True):
        bound, for_guest = driver == _DRIVERS[vendor], bool(_GUEST_DRIVER.search(driver))
        vga = kind.startswith(_VGA_CLASS)
        if bound or for_guest or not vga or models.count(model) > 1:
            slot_width = number(f"{os.path.dirname(card_parts(folder)[-1])}/max_link_width")
            where = {"pci": os.path.basename(folder), "slot_width": slot_width}
            gpus.append(where | {"vendor": vendor, "for_guest": for_guest, "bound": bound, "vga": vga})
    return gpus


def card_parts(folder: str) -> list[str]:
    """A GPU, and then the ports of the PCIe switch that AMD builds into its cards. The last one faces the slot."""
    parts = [os.path.normpath(os.path.join(os.path.dirname(folder), link(folder) or os.path.basename(folder)))]
    while _VENDORS.get(read(f"{(above := os.path.dirname(parts[-1]))}/vendor")) == "amd":
        parts.append(above)
    return parts


def _driver(folder: str) -> str:
    return os.path.basename(link(f"{folder}/driver"))


@functools.cache  # reading the product data is slow
def _manages_switches(adapter: str) -> bool:
    """From the B200 on, NVSwitches are not on the PCI bus, and are managed through an adapter with this mark."""
    return "SW_MNG" in read(f"{adapter}/vpd")


def _machine_type(root: str) -> str | None:
    """Few clouds name a VM's size, so its CPUs tell it. A server that has lost a CPU and its GPUs is no new type."""
    product = " ".join(read(f"{root}/class/dmi/id/{name}") for name in ("sys_vendor", "product_name")).strip()
    if _VIRTUAL.search(product) or _has_hypervisor(root):
        return f"CPUs {read(f'{root}/devices/system/cpu/present')} of {product or 'a VM'}"
    return product or None


@functools.cache
def _has_hypervisor(root: str) -> bool:
    return "hypervisor" in read(f"{os.path.dirname(root)}/proc/cpuinfo", 8192).split()
