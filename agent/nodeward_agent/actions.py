"""The `[actions]` table, and running its commands."""

import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import Annotated

from pydantic import AfterValidator

from nodeward_agent.request_queue import Result
from nodeward_common.active_tests.formats import dcgm
from nodeward_common.active_tests.results import ResultStatus
from nodeward_common.durations import format_duration
from nodeward_common.masking import mask
from nodeward_common.protocol.messages import Action, Outcome
from nodeward_common.runtime.processes import Finished, Slot, StillRunning
from nodeward_common.text import describe_exit

_CONFIGURABLE = [action for action in Action if action not in (Action.REPORT, Action.CLEAR, Action.MEASURE)]
_SITES_OWN = re.compile(r"site-[a-z0-9][a-z0-9-]{0,49}")
_MAX_OUTPUT = 4 * 1024 * 1024
_NOT_RUNNABLE = (126, 127)  # as a shell says it


def _known(name: str) -> str:
    if name not in _CONFIGURABLE and not _SITES_OWN.fullmatch(name):
        names = ", ".join(f"'{action}'" for action in _CONFIGURABLE)
        raise ValueError(f"must be {names}, or a name of your own such as 'site-upgrade-driver'")
    return name


ActionName = Annotated[str, AfterValidator(_known)]


async def run(action: str, command: Sequence[str], slot: Slot, timeout: float) -> Result:
    try:
        # A reboot stops the agent, and a restart may leave a daemon behind. Neither may be killed for it.
        finished = await slot.run(command, timeout=timeout, max_output=_MAX_OUTPUT, kill_only_when_late=True)
    except TimeoutError:
        return Outcome.UNKNOWN, f"it did not end within {format_duration(timeout)}, and was killed"
    except StillRunning as error:
        return Outcome.UNKNOWN, f"it was not run: {error}"
    except OSError as error:
        return Outcome.UNKNOWN, f"cannot run {command[0]}: {error.strerror}"
    by_exit_code = _read_exit(finished)
    if action != Action.VALIDATE:
        return by_exit_code
    if (diagnosis := dcgm.read_json(finished.stdout)) is None:
        # Asked for JSON, dcgmi prints anything else only when it has tested nothing.
        wanted_json = PurePath(command[0]).name == "dcgmi" and not {"-j", "--json"}.isdisjoint(command)
        if wanted_json and finished.code:
            return Outcome.UNKNOWN, f"dcgmi diag could not run: {by_exit_code[1]}"
        return by_exit_code
    # It passes only if both say so: a script may run more than dcgmi.
    if diagnosis.status is ResultStatus.OK:
        return by_exit_code if finished.code else (Outcome.SUCCEEDED, diagnosis.message)
    return Outcome.FAILED if diagnosis.status is ResultStatus.FAIL else Outcome.UNKNOWN, diagnosis.message


def _read_exit(finished: Finished) -> Result:
    if finished.code == 0:
        return Outcome.SUCCEEDED, ""
    said = mask(finished.stderr.strip() or finished.stdout.strip()).rpartition("\n")[2]
    unsure = finished.code < 0 or finished.code in _NOT_RUNNABLE
    return Outcome.UNKNOWN if unsure else Outcome.FAILED, describe_exit(finished.code, said)
