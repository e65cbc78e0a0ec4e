"""Reading RDMA ports from sysfs. A read can wait on the adapter's firmware, so call this from a thread."""

import errno
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Port:
    name: str
    """`device:number`, as in mlx5_0:1."""
    state: str
    physical_state: str
    rate: float | None
    """Gb/s."""
    auxiliary: bool = False
    """No data port of the host's: iWARP, a virtual function that pods take and return, or an NVSwitch's manager."""
    counters: dict[str, int] = field(default_factory=dict)

    @property
    def active(self) -> bool:
        return self.state.startswith("ACTIVE")


class Sysfs:
    def __init__(self, root: Path, counters: Iterable[str]) -> None:
        self._root = root
        self._counters = tuple(counters)
        self._auxiliary: dict[str, bool] = {}
        self._refused: set[Path] = set()

    def ports(self, wants_counters: Callable[[Port], bool]) -> list[Port]:
        ports = []
        for folder in sorted(self._root.glob("*/ports/*")):
            device = folder.parent.parent
            try:
                state = _word((folder / "state").read_text())
            except FileNotFoundError:  # it went away as we looked
                continue
            physical_state, rate = _word(_read(folder / "phys_state")), _rate(_read(folder / "rate"))
            port = Port(f"{device.name}:{folder.name}", state, physical_state, rate, self._is_auxiliary(device))
            if wants_counters(port):
                port.counters.update(self._read_counters(folder))
            ports.append(port)
        return ports

    def _is_auxiliary(self, device: Path) -> bool:
        if (device / "device/physfn").exists():
            return True
        if device.name not in self._auxiliary:  # reading the product data is slow
            self._auxiliary[device.name] = "RNIC" in _read(device / "node_type") or "SW_MNG" in _read(
                device / "device/vpd"
            )
        return self._auxiliary[device.name]

    def _read_counters(self, folder: Path) -> dict[str, int]:
        counters: dict[str, int] = {}
        for name in self._counters:
            if folder in self._refused:
                break
            try:
                counters[name] = int((folder / "counters" / name).read_text())
            except ValueError:  # "N/A (no PMA)"
                pass
            except OSError as error:
                if error.errno == errno.EINVAL:  # each further try would add an error to the kernel log
                    self._refused.add(folder)
        return counters


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _word(text: str) -> str:
    """`ACTIVE` from `4: ACTIVE`."""
    return text.rpartition(":")[2].strip()


def _rate(text: str) -> float | None:
    """400.0 from `400 Gb/sec (4X NDR)`."""
    try:
        return float(text.partition(" ")[0])
    except ValueError:
        return None
