"""Slurm's commands as the controller finds them: the real ones, behind scripts that keep a log and can misbehave."""

import os
from pathlib import Path

from tests.rigs.tools import SEARCH_PATH, need
from tests.rigs.waiting import eventually

_SCRIPT = """\
#!/bin/sh
printf '%s\\n' "{program} $*" >>{folder}/log
if [ -e {folder}/{program}.instead ]; then . {folder}/{program}.instead; exit; fi
exec {real} "$@"
"""


class SlurmCommands:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.env = {"PATH": f"{folder}{os.pathsep}{SEARCH_PATH}"}
        folder.mkdir()
        (folder / "log").touch()
        for program in ("scontrol", "sinfo", "squeue"):
            (folder / program).write_text(_SCRIPT.format(program=program, folder=folder, real=need(program)))
            (folder / program).chmod(0o755)

    def calls(self, start: str = "") -> list[str]:
        return [line for line in (self._folder / "log").read_text().splitlines() if line.startswith(start)]

    def updates(self) -> list[tuple[str, str]]:
        """The node and the state of each `scontrol update`."""
        return [tuple(word.partition("=")[2] for word in line.split()[2:4]) for line in self.calls("scontrol update")]

    def wait_for_calls(self, start: str = "sinfo", more: int = 3) -> None:
        """By the third further read, the controller has acted on what it saw in the first."""
        wanted = len(self.calls(start)) + more
        eventually(lambda: len(self.calls(start)) >= wanted, timeout=60)

    def replace(self, program: str, script: str) -> None:
        """Run a shell script in a command's place, until `restore`."""
        draft = self._folder / "draft"
        draft.write_text(script)
        draft.rename(self._folder / f"{program}.instead")

    def restore(self, program: str) -> None:
        (self._folder / f"{program}.instead").unlink()
