"""A real systemd as PID 1 of its own namespaces, with this checkout in /opt/nodeward and a /etc of its own."""

import os
import secrets
import subprocess
import sys
import sysconfig
from pathlib import Path

import psutil

from tests.rigs import REPOSITORY
from tests.rigs.tools import SEARCH_PATH, TOOLS, missing, need, need_root
from tests.rigs.waiting import eventually

UNITS = "/etc/systemd/system"


class Systemd:
    def __init__(self) -> None:
        need_root()
        need("systemctl")
        need("containerd")
        name = f"nodeward-systemd-{secrets.token_hex(4)}"
        lent = [Path(sys.executable).resolve(), sysconfig.get_path("purelib"), REPOSITORY, TOOLS]
        self._keeper = subprocess.Popen(
            ["bash", Path(__file__).with_suffix(".sh"), name, *lent],
            env=os.environ | {"PATH": SEARCH_PATH},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,  # so that Ctrl-C does not cut the clean-up short
        )
        if (said := self._keeper.stdout.readline().strip()) != "ready":
            self.close()
            missing(f"the right to make namespaces and cgroups ({said})", "use a virtual machine")
        (unshare,) = (child for child in psutil.Process(self._keeper.pid).children() if child.name() == "unshare")
        (self._init,) = unshare.children()
        eventually(lambda: self.run("systemctl", "is-active", "systemd-journald"))

    def close(self) -> None:
        self._keeper.communicate()

    def run(self, *command: str, stdin: str = "", check: bool = True) -> str:
        enter = ["nsenter", f"--target={self._init.pid}", "--pid", "--mount", "--net", "--uts", "--ipc", "--"]
        done = subprocess.run([*enter, *command], input=stdin, capture_output=True, text=True, timeout=90)
        assert not check or done.returncode == 0, f"{command} exited {done.returncode}:\n{done.stdout}{done.stderr}"
        return done.stdout

    def write(self, path: str, content: str) -> None:
        self.run("install", "-D", "--mode=644", "/proc/self/fd/0", path, stdin=content)

    def add_unit(self, name: str, content: str) -> None:
        self.write(f"{UNITS}/{name}", content)
        self.run("systemctl", "daemon-reload")

    def add_shipped_unit(self, name: str) -> None:
        self.add_unit(name, (REPOSITORY / "systemd" / name).read_text())

    def show(self, unit: str, fact: str) -> str:
        return self.run("systemctl", "show", "--value", f"--property={fact}", unit).strip()

    def journal(self, *options: str) -> str:
        return self.run("journalctl", "--no-pager", "--output=cat", *options)
