"""The `[actions]` table, and running its commands."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from nodeward_agent.request_queue import Result
from nodeward_common.durations import format_duration
from nodeward_common.masking import mask
from nodeward_common.protocol.messages import Action, Outcome
from nodeward_common.protocol.tests import VALIDATE
from nodeward_common.runtime.processes import Finished, Slot, StillRunning
from nodeward_common.text import describe_exit

_BUILT_IN = (Action.REPORT, Action.CLEAR, Action.MEASURE, Action.STOP)
_CONFIGURABLE = [*(action for action in Action if action not in _BUILT_IN), VALIDATE]
_SITES_OWN = re.compile(r"site-[a-z0-9][a-z0-9-]{0,49}")
_MAX_OUTPUT = 4 * 1024 * 1024
_NOT_RUNNABLE = (126, 127)  # as a shell says it


def _known(name: str) -> str:
    if name not in _CONFIGURABLE and not _SITES_OWN.fullmatch(name):
        names = ", ".join(f"'{action}'" for action in _CONFIGURABLE)
        raise ValueError(f"must be {names}, or a name of your own such as 'site-upgrade-driver'")
    return name


ActionName = Annotated[str, AfterValidator(_known)]


async def run(command: Sequence[str], slot: Slot, timeout: float) -> Result:
    ended = await execute(command, slot, timeout)
    return read_exit(ended) if isinstance(ended, Finished) else ended


async def execute(command: Sequence[str], slot: Slot, timeout: float, cwd: Path | None = None) -> Finished | Result:
    """Returns how it has finished, or why it has not."""
    try:
        # A reboot stops the agent, and a restart may leave a daemon behind. Neither may be killed for it.
        return await slot.run(command, timeout=timeout, cwd=cwd, max_output=_MAX_OUTPUT, kill_only_when_late=True)
    except TimeoutError:
        return Outcome.UNKNOWN, f"it did not end within {format_duration(timeout)}, and was killed"
    except StillRunning as error:
        return Outcome.UNKNOWN, f"it was not run: {error}"
    except OSError as error:
        return Outcome.UNKNOWN, f"cannot run {command[0]}: {error.strerror}"


def read_exit(finished: Finished) -> Result:
    if finished.code == 0:
        return Outcome.SUCCEEDED, ""
    unsure = finished.code < 0 or finished.code in _NOT_RUNNABLE
    return Outcome.UNKNOWN if unsure else Outcome.FAILED, describe_ending(finished)


def describe_ending(finished: Finished) -> str:
    """How it ended, and the last line that it printed."""
    said = mask(finished.stderr.strip() or finished.stdout.strip()).rpartition("\n")[2]
    return describe_exit(finished.code, said)
