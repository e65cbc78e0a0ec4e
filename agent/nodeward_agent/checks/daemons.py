"""What the kubelet, runtime and slurmd checks share: detection, patience with a slow reply, and watching for death."""

import asyncio
import contextlib
import os
from abc import abstractmethod
from pathlib import Path

import psutil
from pydantic import Field

from nodeward_agent import machine
from nodeward_agent.checks.base import Check
from nodeward_agent.checks.reasons import Reason
from nodeward_agent.state import Remembered, StateDir
from nodeward_common.protocol.health import CheckResult, Status
from nodeward_common.runtime.processes import watch_exit
from nodeward_common.text import describe

# A freeze shows after at most one interval and two timeouts: 9.4 s.
_INTERVAL = 5.0
_REPLY_TIMEOUT = 2.2
_REPLY_TIMEOUT_AFTER_EXIT = 1.0
_INTERVAL_UNWATCHED = 1.5
_INTERVAL_FAILING = 1.0
_INTERVAL_ABSENT = 15.0


class Down(Exception):
    """Nothing listens, so asking again is pointless."""


class BadReply(Exception):
    """Something answered, and not as a healthy daemon does."""


class Unmeasurable(Exception):
    """The trouble is on our side, such as a missing tool or permission."""


class _Answered(Remembered):
    addresses: dict[str, str] = Field(default_factory=dict)


class Detection:
    """Which daemons have answered on this machine, and where."""

    def __init__(self, state: StateDir) -> None:
        self._file = state.open("daemons", _Answered)

    def address(self, name: str) -> str | None:
        return self._file.value.addresses.get(name)

    def remember(self, name: str, address: str) -> None:
        if self.address(name) != address:
            self._file.save(_Answered(addresses=self._file.value.addresses | {name: address}))


class DaemonCheck(Check):
    units: tuple[str, ...]
    """The systemd units that run this daemon."""
    address: str
    """Where it is asked."""
    runtime_socket: str | None = None
    """The container runtime that its command line names."""

    def __init__(self, detection: Detection, *, configured: bool) -> None:
        self._detection = detection
        self._configured = configured
        self._status = Status.UNKNOWN
        self._exit: asyncio.Future[None] | None = None
        self._exited = False
        self._answer: CheckResult | None = None
        self._measured = asyncio.Event()

    @abstractmethod
    async def probe(self) -> None:
        """Return if the daemon answers. Raises Down, BadReply, Unmeasurable or OSError."""

    @abstractmethod
    async def find_process(self) -> int | None:
        """The id of the process that has just answered, if it can be seen from here."""

    def is_required(self) -> bool:
        return bool(self._configured or self._detection.address(self.name) or machine.enabled_units(*self.units))

    async def is_present(self) -> bool:
        """Whether this machine runs the daemon. The very first time, only asking it can tell."""
        if not self.is_required():
            await self._measured.wait()
        return self.is_required()

    async def measure(self) -> CheckResult:
        try:
            return await self._measure()
        finally:
            self._measured.set()

    async def _measure(self) -> CheckResult:
        required = self.is_required()
        just_exited = self._exit is not None and self._exit.done()
        if just_exited:
            self._exit, self._exited = None, True
        # A daemon may hand over to a new process as it exits, as slurmd does to reconfigure, so we still ask.
        timeouts = [_REPLY_TIMEOUT_AFTER_EXIT] if just_exited else [_REPLY_TIMEOUT] * (2 if required else 1)
        for timeout in timeouts:
            result, final = await self._ask(timeout)
            if final:
                break
        if result.status is Status.OK:
            self._detection.remember(self.name, self.address)
            if self._exit is None and (self._exited or self._status is not Status.OK):
                await self._watch()
            self._exited = False
        elif not required:
            result = self.result(Status.SKIPPED, "not detected", Reason.NOT_DETECTED)
        self._status = result.status
        return result

    async def rest(self) -> None:
        if self._status is Status.SKIPPED:
            await asyncio.sleep(_INTERVAL_ABSENT)
        elif self._status is Status.FAIL:
            await asyncio.sleep(_INTERVAL_FAILING)
        elif self._exit:
            # All daemons are asked on the same tick, since waking up costs more than asking.
            await asyncio.wait([self._exit], timeout=_INTERVAL - asyncio.get_running_loop().time() % _INTERVAL)
        else:
            await asyncio.sleep(_INTERVAL_UNWATCHED if self._status is Status.OK else _INTERVAL)

    def close(self) -> None:
        if self._exit:
            self._exit.cancel()
            self._exit = None

    async def _ask(self, timeout: float) -> tuple[CheckResult, bool]:
        """The result, and whether a second try could not change it."""
        try:
            async with asyncio.timeout(timeout):
                await self.probe()
        except (Unmeasurable, PermissionError) as error:
            if self._exited:
                return self.result(Status.FAIL, f"{self.name} has exited", Reason.NOT_RUNNING), True
            return self._unmeasurable(error), True
        except (Down, ConnectionRefusedError, FileNotFoundError) as error:
            message = f"{self.name} is not running: {_cause(error)} at {self.address}"
            return self.result(Status.FAIL, message, Reason.NOT_RUNNING), True
        except (TimeoutError, BlockingIOError, ConnectionError) as error:
            return self.result(Status.FAIL, self.unanswered(_cause(error)), Reason.NO_ANSWER), False
        except BadReply as error:
            return self.result(Status.FAIL, f"{self.name} at {self.address} {error}", Reason.BAD_REPLY), False
        except OSError as error:  # out of descriptors, say
            return self._unmeasurable(error), False
        message = f"answers at {self.address}"
        if not self._answer or self._answer.message != message:  # making and comparing results costs CPU
            self._answer = self.result(Status.OK, message)
        return self._answer, True

    def _unmeasurable(self, error: Exception) -> CheckResult:
        message = f"cannot ask {self.name} at {self.address}: {_cause(error)}"
        return self.result(Status.UNKNOWN, message, Reason.UNMEASURABLE)

    def unanswered(self, cause: str) -> str:
        return f"{self.name} does not answer at {self.address}: {cause}"

    async def _watch(self) -> None:
        with contextlib.suppress(OSError, psutil.Error):  # includes a timeout; we poll faster instead
            async with asyncio.timeout(_REPLY_TIMEOUT):
                pid = await self.find_process()
            if pid and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                self._exit = watch_exit(pid)


def process_name(pid: int) -> str | None:
    try:
        return Path(f"/proc/{pid}/comm").read_text(errors="replace").strip()
    except OSError:
        return None


def _cause(error: Exception) -> str:
    number = getattr(error, "errno", None)
    return os.strerror(number).lower() if number and number > 0 else describe(error)
