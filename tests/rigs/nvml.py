"""GPUs that are not there: a stand-in libnvidia-ml.so.1 for the real bindings to load, steered through a file.

nvml = Nvml(tmp_path, gpus=8)
Daemon(["nodeward-agent", "run", ...], log, env=nvml.env)
nvml.set(3, remap_failed=1)    # one GPU's readings; None is "not supported"
nvml.set(3, handle=LOST)       # any call can fail instead, or `every_call` of one GPU
nvml.set(init=HANG)            # the machine's: init, count, driver, leaks
"""

import atexit
import contextlib
import functools
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from tests.rigs.tools import need

HANG, CRASH = "!hang", "!crash"
NO_PERMISSION, NOT_LOADED, LOST, RESET_REQUIRED, MISMATCH, UNKNOWN = "!4", "!9", "!15", "!16", "!18", "!999"

_H100 = {
    "model": "NVIDIA H100 80GB HBM3",
    "vbios": "96.00.74.00.01",
    "persistence": 1,
    "mig": 0,
    "recovery_action": 0,
    "memory_bytes": 81559 << 20,
    "ecc": 1,
    "ecc_corrected": 0,
    "ecc_uncorrected": 0,
    "ecc_uncorrected_lifetime": 0,
    "sram_threshold_exceeded": 0,
    "remapped_rows": 0,
    "temperature": 41,
    "temperature_max": 87,
    "temperature_slowdown": 89,
    "memory_temperature": 45,
    "memory_temperature_max": 95,
    "clock_events": 0x1,
    "power_milliwatts": 72_000,
    "power_limit_milliwatts": 700_000,
    "pcie_width": 16,
    "pcie_width_max": 16,
    "pcie_generation_max": 5,
    "pcie_replays": 0,
    "nvlinks": 18,
    "nvlinks_up": 18,
    "nvlink_errors": 0,
    "nvlink_recoveries": 0,
    "fabric_state": 3,
    "fabric_health": 0xAA,
}


def pci(index: int) -> str:
    """A GPU's address as an Xid line has it."""
    return f"0000:{0x1A + 0x10 * index:02x}:00"


def uuid(index: int) -> str:
    return f"GPU-5e7a11ed-0000-4000-8000-{index:012x}"


def serial(index: int) -> str:
    return f"16500000000{index:02}"


def xid(index: int, code: int, text: str = "pid=4242, name=python, details") -> str:
    """The line that the driver logs."""
    return f"NVRM: Xid (PCI:{pci(index)}): {code}, {text}\n"


def stuck_on(mount: Path) -> str:
    """In place of a value: the call touches a hung mount, and its caller then outlives SIGKILL."""
    return f"!stat {mount}"


@functools.cache
def _library(*options: str) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="nodeward-nvml-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    source, library = Path(__file__).with_suffix(".c"), folder / "libnvidia-ml.so.1"
    subprocess.run([need("gcc"), "-shared", "-fPIC", "-w", *options, "-o", library, source], check=True)
    return library


class Nvml:
    def __init__(self, folder: Path, gpus: int = 8, *, basic: bool = False) -> None:
        """Healthy H100s. A `basic` library has only init, shutdown, count, handle and name."""
        folder = folder / "nvml"
        folder.mkdir(parents=True, exist_ok=True)
        self.library = Path(shutil.copy(_library(*["-DBASIC"] * basic), folder))
        self._device = folder / "dev/nvidiactl"
        self._device.parent.mkdir(exist_ok=True)
        self._device.touch()
        self._file = folder / "settings"
        self._sessions = folder / "sessions"
        self._sessions.touch()
        self.env = {"LD_LIBRARY_PATH": str(folder), "NVML_STAND_IN": str(self._file)}
        self._machine = {"init": 0, "driver": "570.86.15", "sessions": self._sessions, "device": self._device}
        self._gpus = [
            _H100 | {"pci": f"0000{pci(index).upper()}.0", "uuid": uuid(index), "serial": serial(index), "minor": index}
            for index in range(gpus)
        ]
        self.set()

    def set(self, gpu: int | None = None, /, **values: object) -> None:
        (self._machine if gpu is None else self._gpus[gpu]).update(values)
        settings = {"count": len(self._gpus)} | self._machine
        settings |= {f"{index}.{key}": value for index, one in enumerate(self._gpus) for key, value in one.items()}
        draft = self._file.with_suffix(".new")
        draft.write_text("".join(f"{key} {value}\n" for key, value in settings.items() if value is not None))
        draft.replace(self._file)

    def remove(self, gpu: int) -> None:
        """The GPUs after it move up by one index, as real ones do."""
        del self._gpus[gpu]
        self.set()

    def sessions(self) -> list[int]:
        """The process id of each caller of nvmlInit so far."""
        return [int(pid) for pid in self._sessions.read_text().split()]

    def holders(self) -> list[int]:
        """The processes that have the GPUs open, and so would block a reset."""
        holders = []
        for pid in set(self.sessions()):
            with contextlib.suppress(psutil.NoSuchProcess):
                holders += [pid for file in psutil.Process(pid).open_files() if file.path == str(self._device)]
        return holders

    def install(self, folder: Path, version: str) -> None:
        """As a package does: a file named for its version, and a link to it. It works only with that `driver`."""
        folder.mkdir(parents=True, exist_ok=True)
        for old in folder.glob("libnvidia-ml.so.*"):
            old.unlink()
        shutil.copy(_library(f"-DVERSION={version}"), folder / f"libnvidia-ml.so.{version}")
        (folder / "libnvidia-ml.so.1").symlink_to(f"libnvidia-ml.so.{version}")

    def install_smi(self, folder: Path) -> Path:
        """An nvidia-smi that shows the same GPUs."""
        folder.mkdir(parents=True, exist_ok=True)
        program = folder / "nvidia-smi"
        program.write_text(f'#!/bin/sh\nexec {sys.executable} -IS {Path(__file__).with_name("nvidia_smi.py")} "$@"\n')
        program.chmod(0o755)
        return program
