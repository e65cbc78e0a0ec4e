"""The `nodeward` command as a person has it: in a pipe, in the background and on a terminal, with a home of its own."""

import contextlib
import fcntl
import json
import os
import pty
import re
import select
import struct
import subprocess
import sys
import termios
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from tests.rigs.processes import Daemon, free_port
from tests.rigs.tools import need
from tests.rigs.waiting import eventually

NODEWARD = (sys.executable, "-m", "nodeward")
_NOT_INHERITED = (
    "NODEWARD_URL",
    "NODEWARD_TOKEN",
    "NODEWARD_CONTEXT",
    "NODEWARD_CA_FILE",
    "STATE_DIRECTORY",
    "NO_COLOR",
    "COLUMNS",
    "LINES",
    "PYTHONUNBUFFERED",
)


class Shell:
    def __init__(self, home: Path, **variables: str) -> None:
        self.home = home
        own = {"XDG_CONFIG_HOME": str(home / "config"), "XDG_STATE_HOME": str(home / "state"), "TERM": "xterm"}
        self.env = os.environ | dict.fromkeys(_NOT_INHERITED, "") | own | variables

    def export(self, **variables: str) -> "Shell":
        """Another shell, which has these too."""
        return Shell(self.home, **self.env | variables)

    def run(self, *arguments, exits: int = 0, stdin: str = "") -> subprocess.CompletedProcess:
        command = [*NODEWARD, *arguments]
        done = subprocess.run(command, env=self.env, input=stdin, capture_output=True, text=True, timeout=120)
        assert done.returncode == exits, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    def json(self, *arguments, exits: int = 0):
        return json.loads(self.run(*arguments, "--json", exits=exits).stdout)

    def background(self, *arguments: str) -> Daemon:
        """With SIGINT as a foreground job has it, however pytest was started."""
        log = self.home / f"background-{len(list(self.home.glob('background-*')))}.log"
        return Daemon([need("env"), "--default-signal=INT", *NODEWARD, *arguments], log, self.env)

    def terminal(self, *arguments: str, columns: int = 100, rows: int = 40) -> "Terminal":
        return Terminal([*NODEWARD, *arguments], self.env, columns, rows)


class Terminal:
    """A pseudo-terminal, and a command that has it as its controlling terminal."""

    def __init__(self, command: list[str], env: dict[str, str], columns: int, rows: int) -> None:
        self._keyboard, device = pty.openpty()
        fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
        command = [need("setsid"), "--ctty", need("env"), "--default-signal=INT", *command]
        self._process = subprocess.Popen(command, env=env, stdin=device, stdout=device, stderr=device)
        os.close(device)
        self._received = b""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        os.close(self._keyboard)

    @property
    def raw(self) -> str:
        with contextlib.suppress(OSError):  # which is how a terminal says that the command has ended
            while select.select([self._keyboard], [], [], 0)[0] and (more := os.read(self._keyboard, 65536)):
                self._received += more
        return self._received.decode(errors="replace").replace("\r\n", "\n")

    @property
    def screen(self) -> str:
        """The text since the screen was last cleared."""
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", self.raw.rpartition("\x1b[H\x1b[J")[2])

    def wait_for(self, pattern: str) -> str:
        def shown() -> str:
            screen = self.screen
            assert re.search(pattern, screen), screen
            return screen

        return eventually(shown, 60)

    def type(self, keys: str) -> None:
        os.write(self._keyboard, keys.encode())

    def exit_code(self) -> int:
        eventually(lambda: self.raw is not None and self._process.poll() is not None, 60)
        return self._process.returncode


def dashboard_link(demo: Daemon) -> tuple[str, str]:
    """The address and the token, once `demo --json` has printed them. Its log may have other lines on either side."""
    line = eventually(lambda: re.search(r'^{.*"dashboard".*}$', demo.output(), re.MULTILINE), 120)[0]
    url, _, token = json.loads(line)["dashboard"].partition("/#token=")
    return url, token


@contextlib.contextmanager
def demo_shell(home: Path) -> Iterator[Shell]:
    """A shell beside a running demo, whose port is in DEMO_PORT."""
    port = str(free_port())
    shell = Shell(home, NODEWARD_URL=f"http://127.0.0.1:{port}", DEMO_PORT=port)
    with shell.background("demo", "--port", port) as demo:
        shell.run("wait", "--ready", "--timeout", "100s")
        shell.run("automation", "set-mode", "drain")  # so that nothing repairs a fault that a test has made
        yield shell
        demo.stop()
        assert "Traceback" not in demo.output()
