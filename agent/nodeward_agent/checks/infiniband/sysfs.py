"""Reading RDMA ports from sysfs. A read can wait on the adapter's firmware, so call this from a thread."""

import errno
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from nodeward_agent.checks.files import link, names, read, read_or_raise
from nodeward_agent.faults import PCI_ADDRESS


@dataclass(frozen=True, slots=True)
class Port:
    name: str
    """`device:number`, as in mlx5_0:1."""
    key: str
    """`address/number`, as in 0000:0c:00.0/1, since names change. Its name, if it is no PCI device."""
    state: str
    physical_state: str
    rate: float | None
    """Gb/s."""
    auxiliary: bool = False
    """No data port of the host's: iWARP, a virtual function that pods take and return, or an NVSwitch's manager."""
    lent: bool = False
    """It is down, and its network interface is in another namespace, whose owner decides that."""
    firmware: str = ""
    counters: dict[str, int] = field(default_factory=dict)

    @property
    def active(self) -> bool:
        return self.state.startswith("ACTIVE")


class Sysfs:
    def __init__(self, root: Path, counters: Iterable[str]) -> None:
        self._root = root
        self._counters = tuple(counters)
        self._auxiliary: dict[str, bool] = {}
        self._refused: set[str] = set()

    def ports(self, wants_counters: Callable[[Port], bool]) -> list[Port]:
        ports = []
        for name in names(str(self._root)):
            for number in names(f"{self._root}/{name}/ports"):
                if port := self._port(name, number):
                    if wants_counters(port):
                        port.counters.update(self._read_counters(port.key, f"{self._root}/{name}/ports/{number}"))
                    ports.append(port)
        return ports

    def _port(self, device_name: str, number: str) -> Port | None:
        device, name = f"{self._root}/{device_name}", f"{device_name}:{number}"
        folder, address = f"{device}/ports/{number}", link(f"{device}/device").rpartition("/")[2]
        key = f"{address}/{number}" if re.fullmatch(PCI_ADDRESS, address) else name
        try:
            state = _word(read_or_raise(f"{folder}/state"))
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENODEV):  # it went away as we looked
                return None
            raise
        physical_state, rate = _word(read(f"{folder}/phys_state")), _rate(read(f"{folder}/rate"))
        lent = not state.startswith("ACTIVE") and _is_lent(device, folder)
        return Port(
            name, key, state, physical_state, rate, self._is_auxiliary(key, device), lent, read(f"{device}/fw_ver")
        )

    def _is_auxiliary(self, key: str, device: str) -> bool:
        if key not in self._auxiliary:  # reading the product data is slow
            self._auxiliary[key] = (
                "physfn" in names(f"{device}/device")
                or "RNIC" in read(f"{device}/node_type")
                or "SW_MNG" in read(f"{device}/device/vpd")
            )
        return self._auxiliary[key]

    def _read_counters(self, key: str, folder: str) -> dict[str, int]:
        counters: dict[str, int] = {}
        for name in self._counters:
            if key in self._refused:
                break
            try:
                counters[name] = int(read_or_raise(f"{folder}/counters/{name}"))
            except ValueError:  # "N/A (no PMA)"
                pass
            except OSError as error:
                if error.errno == errno.EINVAL:  # each further try would add an error to the kernel log
                    self._refused.add(key)
        return counters


def _is_lent(device: str, folder: str) -> bool:
    """Sysfs lists only the interfaces of our own namespace. An InfiniBand link does not depend on its interface."""
    interfaces = Path(device, "device/net")
    return read(f"{folder}/link_layer") == "Ethernet" and interfaces.is_dir() and not names(str(interfaces))


def _word(text: str) -> str:
    """`ACTIVE` from `4: ACTIVE`."""
    return text.rpartition(":")[2].strip()


def _rate(text: str) -> float | None:
    """400.0 from `400 Gb/sec (4X NDR)`."""
    try:
        return float(text.partition(" ")[0])
    except ValueError:
        return None
