"""Private network, PID, mount, IPC and cgroup namespaces, in which a cluster can run without touching the host.

Programs started inside are still direct children of pytest, so a `Daemon` works there as it does outside.
"""

import contextlib
import ctypes
import os
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil

from tests.rigs.processes import Daemon
from tests.rigs.tools import SEARCH_PATH, missing, need, need_root

# From <sched.h>. Python has these, and os.setns, only from 3.12.
_CLONE_FS = 0x00000200
_MOUNT = 0x00020000
_CGROUP = 0x02000000
_UTS = 0x04000000
_IPC = 0x08000000
_PID = 0x20000000
_NETWORK = 0x40000000

_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class Namespaces:
    """The namespaces and cgroups of one process, as a place to start programs in."""

    def __init__(self, pid: int, folder: Path, children: list[subprocess.Popen]) -> None:
        self.folder = folder
        self._pid = pid
        self._pidfd = os.pidfd_open(pid)
        self._children = children

    def spawn(self, command: Sequence[str], **options: Any) -> subprocess.Popen:
        """Popen, inside."""
        options.setdefault("cwd", Path.cwd())

        def enter_and_spawn() -> subprocess.Popen:
            _check(_libc.unshare(_CLONE_FS))  # or the whole process would have to change mount namespace
            _check(_libc.setns(self._pidfd, _MOUNT | _CGROUP | _UTS | _IPC | _PID | _NETWORK))
            for tasks in Path("/sys/fs/cgroup").glob("*/tasks"):
                tasks.write_text("0")
            return subprocess.Popen(command, **options)

        # Namespaces belong to a thread, and a child inherits them. So a thread goes in, and is thrown away.
        with ThreadPoolExecutor(1) as thread:
            child = thread.submit(enter_and_spawn).result()
        self._children.append(child)
        return child

    def run(
        self,
        *command: str | Path,
        env: Mapping[str, str] | None = None,
        stdin: str = "",
        check: bool = True,
        timeout: float = 60,
    ) -> subprocess.CompletedProcess[str]:
        """Run a program to its end. `env` adds to this process's environment."""
        words = [str(word) for word in command]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with self.spawn(words, env=os.environ | {"PATH": SEARCH_PATH} | dict(env or {}), text=True, **pipes) as child:
            try:
                stdout, stderr = child.communicate(stdin, timeout)
            finally:
                child.kill()
        assert not check or child.returncode == 0, f"{shlex.join(words)} exited {child.returncode}:\n{stdout}{stderr}"
        return subprocess.CompletedProcess(words, child.returncode, stdout, stderr)

    def daemon(
        self,
        name: str,
        command: Sequence[str | Path],
        env: Mapping[str, str] | None = None,
        ready: Callable[[], object] | None = None,
    ) -> Daemon:
        """A daemon that will run inside, with its log in this folder. It is not started yet."""
        env = {"PATH": SEARCH_PATH} | dict(env or {})
        return Daemon(command, self.folder / f"{name}.log", env, ready=ready, spawn=self.spawn)

    def nest(self, script: Path, folder: Path, *arguments: str) -> "Namespaces":
        """Run a script that makes further namespaces, prints `ready`, and stays in them."""
        holder = self.spawn(["bash", str(script), *arguments], cwd=folder, **_holder_options())
        if (said := _first_line(holder)) != "ready":
            raise RuntimeError(f"{script.name} failed: {said}")
        return Namespaces(holder.pid, folder, self._children)

    def end_holder(self) -> None:
        """End and reap the script that `nest` ran for these namespaces."""
        for child in self._children:
            if child.pid == self._pid:
                child.kill()
                child.wait()


class Sandbox(Namespaces):
    """Its network has a loopback interface and nothing else. Everything in it ends when pytest does."""

    def __init__(self) -> None:
        need_root()
        need("ip")
        # Not pytest's tmp_path: socket paths must stay short, and munged refuses a folder that others cannot enter.
        folder = Path(tempfile.mkdtemp(prefix="nodeward-", dir="/tmp"))
        folder.chmod(0o755)
        script = Path(__file__).with_name("sandbox.sh")
        self._keeper = subprocess.Popen(["bash", script, folder], **_holder_options())
        if (said := _first_line(self._keeper)) != "ready":
            self._keeper.communicate()
            missing(f"the right to make namespaces and cgroups ({said})", "use a virtual machine")
        (unshare,) = psutil.Process(self._keeper.pid).children()
        (self.init,) = unshare.children()
        super().__init__(self.init.pid, folder, children=[])

    @contextlib.contextmanager
    def network(self) -> Iterator[None]:
        """Put this thread on the sandbox's network, along with the threads and programs that it starts meanwhile."""
        with Path("/proc/thread-self/ns/net").open("rb") as outside:
            _check(_libc.setns(self._pidfd, _NETWORK))
            try:
                yield
            finally:
                _check(_libc.setns(outside.fileno(), _NETWORK))

    def close(self) -> None:
        self._keeper.stdin.close()
        for child in self._children:  # a PID namespace cannot end until all its processes have been reaped
            child.wait()
        self._keeper.wait()


def _holder_options() -> dict[str, Any]:
    return {
        "env": os.environ | {"PATH": SEARCH_PATH},
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        "text": True,
        "start_new_session": True,  # so that Ctrl-C does not cut the clean-up short
    }


def _first_line(holder: subprocess.Popen) -> str:
    return holder.stdout.readline().strip()
