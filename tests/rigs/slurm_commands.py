"""Slurm's commands as the controller finds them: the real ones, behind scripts that keep a log and can misbehave."""

import os
import shutil
from pathlib import Path

from tests.rigs.tools import SEARCH_PATH
from tests.rigs.waiting import eventually

NODE_READS = ("sinfo", "scontrol --all --json")
"""How a read of the nodes begins, in 22.05 and in later releases."""

_SCRIPT = """\
#!/bin/sh
printf '%s\\n' "{program} $*" >>{folder}/log
if [ -e {folder}/{program}.instead ]; then . {folder}/{program}.instead; exit; fi
exec {real} "$@"
"""


class SlurmCommands:
    def __init__(self, folder: Path, search_path: str = SEARCH_PATH) -> None:
        self._folder = folder
        self.env = {"PATH": f"{folder}{os.pathsep}{search_path}"}
        folder.mkdir()
        (folder / "log").touch()
        for program in ("scontrol", "sinfo", "squeue"):
            real = shutil.which(program, path=search_path)
            (folder / program).write_text(_SCRIPT.format(program=program, folder=folder, real=real))
            (folder / program).chmod(0o755)

    def calls(self, start: str | tuple[str, ...] = "") -> list[str]:
        return [line for line in (self._folder / "log").read_text().splitlines() if line.startswith(start)]

    def updates(self) -> list[tuple[str, str]]:
        """The node and the state of each `scontrol update`."""
        calls = ([word.partition("=")[2] for word in line.split()[2:4]] for line in self.calls("scontrol update"))
        return [(node, state) for nodes, state in calls for node in nodes.split(",")]

    def wait_for_calls(self, start: str | tuple[str, ...] = NODE_READS, more: int = 3) -> None:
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
