"""The action `collect`: a site's command, run in a folder of its own, so that its files can be found."""

import contextlib
import os
import shutil
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from nodeward_agent import actions
from nodeward_agent.request_queue import Result
from nodeward_common.protocol.messages import Outcome
from nodeward_common.runtime.processes import Finished, Slot
from nodeward_common.runtime.threads import in_thread

_FOLDERS_KEPT = 5


async def collect(command: Sequence[str], state_dir: Path, slot: Slot, timeout: float) -> Result:
    """Where it succeeds, the message is the place of what it has collected."""
    try:
        folder = await in_thread(lambda: _new_folder(state_dir.absolute() / "collected"))
    except OSError as error:
        return Outcome.UNKNOWN, f"cannot make a folder for it in {state_dir}: {error.strerror}"
    ended = await actions.execute(command, slot, timeout, folder)
    if not isinstance(ended, Finished):
        return ended
    if ended.code:
        return actions.read_exit(ended)
    return Outcome.SUCCEEDED, await in_thread(lambda: _place(folder, ended.stdout))


def _new_folder(parent: Path) -> Path:
    parent.mkdir(0o700, exist_ok=True)  # a bug report lists the users' processes
    for old in sorted(parent.iterdir())[: 1 - _FOLDERS_KEPT]:
        shutil.rmtree(old, ignore_errors=True)
    (folder := parent / f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}").mkdir()
    return folder


def _place(folder: Path, printed: str) -> str:
    """A command that puts its file elsewhere prints the path or the URL last."""
    said = printed.strip().rpartition("\n")[2].rpartition(" ")[2]
    if "://" in said or (said.startswith("/") and os.access(said, os.F_OK)):
        return said
    with contextlib.suppress(OSError):
        if files := list(folder.iterdir()):
            return str(files[0] if len(files) == 1 else folder)
    return ""
