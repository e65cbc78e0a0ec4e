"""Site checks: programs that speak the protocol of Nagios, node-problem-detector or LBNL's Node Health Check."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, ValidationInfo

from nodeward_agent.checks.base import Check, CheckConfig, Period
from nodeward_common.config import Name
from nodeward_common.durations import format_duration
from nodeward_common.masking import mask
from nodeward_common.protocol.health import CheckResult, Status
from nodeward_common.runtime.processes import Finished, Slot, StillRunning
from nodeward_common.text import describe_exit

_MAX_OUTPUT = 4096

_EXIT_CODES: Mapping[str, Mapping[int, Status]] = {
    "nagios": {0: Status.OK, 1: Status.WARN, 2: Status.FAIL, 3: Status.UNKNOWN},
    "npd": {0: Status.OK, 1: Status.FAIL, 2: Status.UNKNOWN},
    # With -a it exits with the number of failed checks, and 142 when its watchdog ends one that hangs.
    "nhc": {0: Status.OK} | dict.fromkeys((*range(1, 126), 142), Status.FAIL),
}
# Left alone, NHC drains the node by itself, outside the budgets, and fails because it cannot write its log.
_NHC_SETTINGS = {"MARK_OFFLINE=0": ("MARK_OFFLINE=",), "LOGFILE=/dev/null": ("LOGFILE=", "-l")}


def _is_list(command: object) -> object:
    if not isinstance(command, list | tuple):
        raise ValueError('must be a list, such as ["program", "argument"], because no shell splits it')
    return command


def _runnable(command: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
    if not command or not command[0]:
        raise ValueError("must name a program")
    if any("\0" in word for word in command):
        raise ValueError("must hold no NUL character")
    folder = (info.context or {}).get("folder")
    return (str(folder / command[0]), *command[1:]) if folder and "/" in command[0] else command


Command = Annotated[tuple[str, ...], BeforeValidator(_is_list), AfterValidator(_runnable)]


class ProgramConfig(CheckConfig):
    interval: Period = 10.0
    """The time from the end of one run to the start of the next."""
    timeout: Period = 10.0
    """If a run takes longer, it is killed and the check is `unknown`."""


class ScriptConfig(ProgramConfig):
    name: Name
    """The check's name."""
    command: Command
    """The program and its arguments. No shell is involved."""
    protocol: Literal["nagios", "npd", "nhc"] | None = None
    """How to read the exit code: as that of a Nagios plugin, of a node-problem-detector plugin, or of LBNL Node Health
    Check. By default `nhc` for a program named `nhc`, and otherwise `nagios`."""


class Program(Check):
    """A check that is a child process. `slot` outlives a reload, and with it the limit of one child."""

    def __init__(self, name: str, command: Sequence[str], config: ProgramConfig, slot: Slot) -> None:
        self.name = name
        self.interval = config.interval
        self.deadline = config.timeout + 2.0  # the slot may first wait a second for the child before
        self._command = command
        self._timeout = config.timeout
        self._slot = slot
        self._passed: CheckResult | None = None

    async def measure(self) -> CheckResult:
        result = await self._run()
        # Passing output tends to hold timings, and each new message would be a report.
        self._passed = (self._passed or result) if result.status is Status.OK else None
        return self._passed or result

    async def _run(self) -> CheckResult:
        try:
            finished = await self._slot.run(self._command, timeout=self._timeout, max_output=_MAX_OUTPUT)
        except TimeoutError:
            return self.result(Status.UNKNOWN, f"timed out after {format_duration(self._timeout)}")
        except StillRunning as error:
            return self.result(Status.UNKNOWN, f"timed out, and is not run again: {error}")
        except OSError as error:
            return self.result(Status.UNKNOWN, f"cannot run {self._command[0]}: {error.strerror}")
        return self.read(finished)

    def read(self, finished: Finished) -> CheckResult:
        """The result when the program ended in no way that its protocol knows."""
        said = _first_line(finished.stdout) or _first_line(finished.stderr)
        return self.result(Status.UNKNOWN, describe_exit(finished.code, said))


class Script(Program):
    def __init__(self, config: ScriptConfig, slot: Slot) -> None:
        is_nhc = _runs_nhc(config.command)
        command = (*config.command, *_nhc_settings(config.command)) if is_nhc else config.command
        super().__init__(config.name, command, config, slot)
        self._protocol = config.protocol or ("nhc" if is_nhc else "nagios")

    def read(self, finished: Finished) -> CheckResult:
        status = _EXIT_CODES[self._protocol].get(finished.code)
        if status is None:
            return super().read(finished)
        said = _first_line(finished.stdout)
        if self._protocol == "nagios":
            said = said.partition("|")[0].rstrip()  # performance data follows the bar
        return self.result(status, said or _first_line(finished.stderr) or describe_exit(finished.code))


def _runs_nhc(command: Sequence[str]) -> bool:
    """By itself, or through `env` with variables."""
    programs = [PurePath(word).name for word in command if "=" not in word]
    return programs[:1] == ["nhc"] or programs[:2] == ["env", "nhc"]


def _nhc_settings(command: Sequence[str]) -> list[str]:
    """Those that the command does not give."""
    return [setting for setting, given in _NHC_SETTINGS.items() if not any(word.startswith(given) for word in command)]


def _first_line(output: str) -> str:
    return mask(output).strip().partition("\n")[0].strip()
