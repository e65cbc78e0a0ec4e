"""Following a page of the manual as its reader does, in real shells."""

import contextlib
import functools
import os
import re
import secrets
import signal
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from markdown_it import MarkdownIt

from tests.rigs.sandbox import Sandbox
from tests.rigs.waiting import eventually


@dataclass(frozen=True)
class Block:
    """A fenced block. Words after its language, which a reader never sees, say where it applies."""

    section: str
    language: str
    tags: frozenset[str]
    text: str


def blocks(page: str) -> list[Block]:
    found, section = [], ""
    tokens = MarkdownIt().parse(page)
    for token, following in zip(tokens, [*tokens[1:], None], strict=True):
        if token.type == "heading_open":
            section = following.content
        elif token.type == "fence":
            language, *tags = token.info.split()
            found.append(Block(section, language, frozenset(tags), token.content))
    return found


class Bash:
    """One bash, which keeps its variables, its folder and its jobs from one block to the next."""

    def __init__(self, sandbox: Sandbox, home: Path, env: Mapping[str, str], *under: str) -> None:
        home.mkdir(exist_ok=True)
        self._log = home.parent / f"bash-{secrets.token_hex(4)}.log"
        with self._log.open("wb") as log:
            self._process = sandbox.spawn(
                [*under, "env", "--default-signal=INT", "bash", "-e"],
                cwd=home,
                env={"HOME": str(home), **env},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                text=True,
                start_new_session=True,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.stdin.close()
        self._process.wait()
        print(self._log.read_text()[-8000:])

    def type(self, commands: str) -> None:
        self._process.stdin.write(commands + "\n")
        self._process.stdin.flush()

    def run(self, commands: str) -> str:
        """Returns what they print. They must succeed."""
        before, marker = len(self._log.read_text()), secrets.token_hex(8)
        self.type(f"{{ {commands}\n}} </dev/null; echo {marker} $?")
        eventually(lambda: marker in self._log.read_text() or self._has_ended(), timeout=120)
        output = self._log.read_text()[before:]
        assert output.endswith(f"{marker} 0\n"), f"{commands}\n{output}"
        return output.removesuffix(f"{marker} 0\n")

    def follow(self, block: Block) -> None:
        """Run an `sh` block once. Repeat each command of a `console` block until it prints the lines below it."""
        if block.language == "sh":
            self.run(block.text)
            return
        for command, promised in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block.text, re.MULTILINE):
            eventually(functools.partial(self._prints, command, promised), timeout=90, interval=1)

    def press_ctrl_c(self) -> None:
        os.killpg(self._process.pid, signal.SIGINT)
        self._process.stdin.close()
        eventually(self._has_ended)

    def _has_ended(self) -> bool:
        return self._process.poll() is not None

    def _prints(self, command: str, promised: str) -> bool:
        output = self.run(command)
        for line in promised.splitlines():
            assert any(_fits(each, line) for each in output.splitlines()), f"no `{line}` from `{command}`:\n{output}"
        return True


def _fits(printed: str, shown: str) -> bool:
    """`…` stands for any text, or for none. The width of a gap does not matter."""
    printed, shown = (f" {' '.join(line.split())} " for line in (printed, shown))
    pattern = re.escape(shown).replace(r"\ …\ ", "( .*)? ").replace("…", ".*")
    return re.fullmatch(pattern, printed) is not None
