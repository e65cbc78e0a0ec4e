"""Running a site's own program for a provider."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, ValidationInfo

from nodeward_common.config import Duration
from nodeward_common.durations import format_duration
from nodeward_common.masking import mask
from nodeward_common.runtime.processes import Slot
from nodeward_common.text import describe, one_line
from nodeward_controller.providers.base import ProviderError

_MAX_OUTPUT = 64 * 1024 * 1024
_QUOTED = 400
_TETHER = (sys.executable, "-I", "-S", str(Path(__file__).with_name("tether.py")))


def _command(words: list[str], info: ValidationInfo) -> list[str]:
    if not words or not words[0] or any("\0" in word for word in words):
        raise ValueError('must be a program and its arguments, such as ["/etc/nodeward/provider", "--site", "lab"]')
    folder: Path | None = (info.context or {}).get("folder")
    return [str(folder / words[0]), *words[1:]] if folder and "/" in words[0] else words


Command = Annotated[list[str], AfterValidator(_command)]
Deadline = Annotated[Duration, Field(gt=0)]


async def run(what: str, command: Sequence[str], timeout: float, stdin: bytes = b"") -> str:
    """Return the output of a command that succeeds. `what` is the subject of the sentence if it does not."""
    tethered = [*_TETHER, str(os.getpid()), *command]
    try:
        finished = await Slot().run(tethered, timeout=timeout, stdin=stdin, max_output=_MAX_OUTPUT)
    except TimeoutError:
        raise ProviderError(f"{what} did not end within {format_duration(timeout)}, and was killed") from None
    except (OSError, ValueError) as error:
        raise ProviderError(f"{what} did not start: {describe(error)}") from None
    if finished.code == 0:
        return finished.stdout
    ending = f"exited with {finished.code}" if finished.code > 0 else f"was ended by signal {-finished.code}"
    said = _last_words(finished.stderr) or _last_words(finished.stdout)
    raise ProviderError(f"{what} {ending}: {said}" if said else f"{what} {ending}, and printed nothing")


def _last_words(output: str) -> str:
    """The cause comes at the end, after any progress report or stack trace."""
    text = one_line(" ".join(mask(output).split()))
    return text if len(text) <= _QUOTED else f"...{text[-_QUOTED:]}"
