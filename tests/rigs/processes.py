"""Programs that a test starts, breaks and ends."""

import contextlib
import itertools
import os
import random
import signal
import socket
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import psutil

from tests.rigs.tools import need
from tests.rigs.waiting import eventually

# Below the ports that the kernel gives to outgoing connections, which would take one before its server has, or while
# that is down. Each of pytest's workers has a range of its own.
_PORTS_EACH = 1000
_FIRST_PORT = 23000 + _PORTS_EACH * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw8")[2:]) % 9)
_ports = (
    _FIRST_PORT + number % _PORTS_EACH for number in itertools.count(random.SystemRandom().randrange(_PORTS_EACH))
)


def spawn_tied(command: Sequence[str], **options: Any) -> subprocess.Popen:
    """Popen, but the kernel kills the child when the calling thread ends, even if pytest itself was killed."""
    return subprocess.Popen([need("setpriv"), "--pdeathsig=KILL", *command], **options)


class Daemon:
    """A long-running program with its output in a log file. Nothing restarts it but `start()`.

    As a context manager it runs for the length of the block.
    """

    def __init__(
        self,
        command: Sequence[str | Path],
        log: Path,
        env: Mapping[str, str] | None = None,
        *,
        ready: Callable[[], object] | None = None,
        spawn: Callable[..., subprocess.Popen] = spawn_tied,
    ) -> None:
        """`env` adds to this process's environment. `start()` waits until `ready()` is truthy."""
        self.command = [str(word) for word in command]
        self.log = log
        self.env = dict(env or {})
        self._ready = ready
        self._spawn = spawn
        self._process: subprocess.Popen | None = None
        self._settled: subprocess.Popen | None = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def pid(self) -> int:
        assert self._process, "never started"
        return self._process.pid

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def frozen(self) -> bool:
        return self.running and psutil.Process(self.pid).status() == psutil.STATUS_STOPPED

    @property
    def undisturbed(self) -> bool:
        """Whether it has run since `settle()` with no restart and no signal."""
        return self.running and self._process is self._settled

    def settle(self) -> None:
        self._settled = self._process

    def output(self) -> str:
        """All that it has printed, in every run so far."""
        return self.log.read_text(errors="replace")

    def start(self, *, wait: bool = True) -> Self:
        """Start it, unless it is running."""
        if not self.running:
            with self.log.open("ab") as log:
                self._process = self._spawn(
                    self.command,
                    env=os.environ | self.env,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
        if wait and self._ready:
            eventually(self._is_ready, timeout=90)
        return self

    def wait(self, timeout: float = 30) -> int:
        """Wait for it to end. Returns the exit code, or minus the signal that ended it."""
        assert self._process, "never started"
        return self._process.wait(timeout)

    def stop(self, timeout: float = 30) -> int:
        """End it with SIGTERM and return as `wait` does. One that overstays is killed, and that is an error."""
        self.send(signal.SIGTERM)
        self.thaw()
        try:
            return self.wait(timeout)
        finally:
            self.kill()

    def kill(self) -> None:
        """End it and its process group with SIGKILL."""
        if self.running:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self.wait()

    def freeze(self) -> None:
        self.send(signal.SIGSTOP)
        eventually(lambda: self.frozen)

    def thaw(self) -> None:
        self.send(signal.SIGCONT)

    def send(self, number: signal.Signals) -> None:
        self._settled = None
        if self._process:
            self._process.send_signal(number)

    def _is_ready(self) -> object:
        assert self._ready
        if not self.running:
            raise RuntimeError(f"{self.command[0]} ended with {self.wait()}:\n{self.output()[-3000:]}")
        return self._ready()


def descendants(*facts: str) -> list[dict[str, Any]]:
    """These facts, by psutil's names, of each process below this one. Earlier tests' servers are among them.

    One that ends meanwhile is left out, and what a zombie no longer has is None.
    """
    found = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            found.append(process.as_dict(list(facts)))
    return found


def free_port() -> int:
    for port in itertools.islice(_ports, _PORTS_EACH):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise RuntimeError("no port is free")


def listening(address: int | Path) -> bool:
    """Whether a loopback port or a Unix socket accepts connections."""
    family, target = (socket.AF_INET, ("127.0.0.1", address))
    if isinstance(address, Path):
        family, target = socket.AF_UNIX, str(address)
    with socket.socket(family) as probe:
        probe.settimeout(1)
        return probe.connect_ex(target) == 0
