"""Running another program: no shell, a deadline, capped output, and no wait on a child that will not die."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from nodeward_common.runtime.threads import in_thread

if sys.version_info < (3, 11, 5):
    # These releases keep the GIL until a vforked child has loaded its program, so no thread could contain a hang.
    subprocess._USE_VFORK = False  # type: ignore[misc]  # the documented switch

_MFD_CLOEXEC = 1
_PIDFD_OPEN = 434  # the system call's number on x86-64 and Arm alike
_PATIENCE = 1.0  # with a child that was killed

_Input = bytes | socket.socket


class StillRunning(Exception):
    """The child from an earlier run outlived SIGKILL, as one stuck in the kernel does."""

    def __init__(self, pid: int | None) -> None:
        super().__init__(
            f"process {pid} from an earlier run will not die" if pid else "an earlier run is still stuck starting"
        )


@dataclass(frozen=True, slots=True)
class Finished:
    code: int
    """The exit code, or minus the signal that ended it."""
    stdout: str
    stderr: str


class Slot:
    """Room for one child at a time, so that stuck ones cannot pile up."""

    def __init__(self) -> None:
        self._child: _Child | None = None

    async def run(
        self,
        command: Sequence[str],
        *,
        timeout: float,
        env: Mapping[str, str] | None = None,
        stdin: _Input = b"",
        cwd: Path | None = None,
        max_output: int = 64 * 1024,
        kill_only_when_late: bool = False,
    ) -> Finished:
        """Run a command to its end, then kill whatever is left of its process group.

        With `kill_only_when_late`, what it leaves behind lives on, as does the command if this call is cancelled.
        Raises OSError if it cannot start, TimeoutError at the deadline, and StillRunning.
        """
        await self.wait_until_empty(min(timeout, _PATIENCE))
        self._child = child = _Child(command, env, stdin, max_output, cwd, tidy=not kill_only_when_late)
        deadline = asyncio.timeout(timeout)
        try:
            async with deadline:
                outcome = await asyncio.shield(child.exited)
        finally:
            if deadline.expired() or not kill_only_when_late:
                child.kill()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def wait_until_empty(self, timeout: float) -> None:
        """Raises StillRunning."""
        if self._child and not (await asyncio.wait([self._child.exited], timeout=timeout))[0]:
            raise StillRunning(self._child.pid)


class Worker(Slot):
    """A slot whose child may stay for the next request, for a program that costs more to start than to ask.

    The child's standard input is a socket, on which it reads each request as a line and writes the reply. It ends the
    reply with a newline to stay, or else exits. It must also exit at the end of its input.
    """

    def __init__(self, command: Sequence[str], *, max_output: int) -> None:
        super().__init__()
        self._command = command
        self._max_output = max_output
        self._idle: socket.socket | None = None

    async def ask(self, request: str) -> Finished:
        """The reply is `stdout`, and `code` is 0 while the child lives. Cancelling the call kills the child.

        Raises OSError if it cannot start, and StillRunning.
        """
        channel, self._idle = self._idle, None
        if channel and (finished := await self._exchange(channel, request)).stdout:
            return finished
        await self.wait_until_empty(_PATIENCE)
        channel, its_end = socket.socketpair()
        channel.setblocking(False)
        self._child = _Child(self._command, None, its_end, self._max_output, tidy=True)
        return await self._exchange(channel, request)

    def dismiss(self) -> None:
        """End a child that waits for a request."""
        if self._idle and self._child:
            self._child.kill()
            self._idle.close()
            self._idle = None

    async def _exchange(self, channel: socket.socket, request: str) -> Finished:
        assert self._child
        loop, child, reply = asyncio.get_running_loop(), self._child, b""
        try:
            with contextlib.suppress(ConnectionError):  # it has exited
                await loop.sock_sendall(channel, f"{request}\n".encode())
                while chunk := await loop.sock_recv(channel, 64 * 1024):
                    reply = (reply + chunk)[: self._max_output]
                    if chunk.endswith(b"\n"):
                        self._idle = channel
                        return Finished(0, reply.decode(errors="replace"), "")
            outcome = await asyncio.shield(child.exited)
        finally:
            if not self._idle:
                child.kill()
                channel.close()
        if isinstance(outcome, Exception):
            raise outcome
        return Finished(outcome.code, reply.decode(errors="replace"), outcome.stderr)


class _Child:
    def __init__(
        self,
        command: Sequence[str],
        env: Mapping[str, str] | None,
        stdin: _Input,
        max_output: int,
        cwd: Path | None = None,
        *,
        tidy: bool,
    ) -> None:
        self._tidy = tidy
        self._cwd = cwd
        self._loop = asyncio.get_running_loop()
        self._max_output = max_output
        self._unwanted = False
        self.pid: int | None = None
        self.exited: asyncio.Future[Finished | Exception] = self._loop.create_future()
        # Starting blocks until the program is loaded, which is never if it lies on a hung mount.
        in_thread(partial(self._start, command, env, stdin)).add_done_callback(self._follow)

    def kill(self) -> None:
        self._unwanted = True
        # Only until it is reaped: after that, its id may be someone else's.
        if self.pid and not self.exited.done():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)

    def _start(self, command: Sequence[str], env: Mapping[str, str] | None, stdin: _Input) -> subprocess.Popen[bytes]:
        with _source_of(stdin) as source:
            process = subprocess.Popen(
                command,
                env=env,
                cwd=self._cwd,
                stdin=source,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        self.pid = process.pid
        if self._unwanted:
            self.kill()
        return process

    def _follow(self, started: asyncio.Future[subprocess.Popen[bytes]]) -> None:
        try:
            process = started.result()
        except Exception as error:
            self.exited.set_result(error)
            return
        assert process.stdout
        assert process.stderr
        stdout, stderr = _Capture(process.stdout, self._max_output), _Capture(process.stderr, self._max_output)

        def reap(_: object) -> None:
            if self._tidy:
                self.kill()
            self.exited.set_result(Finished(process.wait(), stdout.finish(), stderr.finish()))

        try:
            ended = watch_exit(process.pid)
        except OSError:  # no pidfd before Linux 5.3
            in_thread(partial(os.waitid, os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)).add_done_callback(reap)
        else:
            ended.add_done_callback(reap)


@contextlib.contextmanager
def _source_of(content: _Input) -> Iterator[IO[bytes] | int]:
    """Bytes become a file in memory. Unlike a pipe, it cannot block us when the child does not read it."""
    if isinstance(content, socket.socket):
        with content:
            yield content.fileno()
    elif content:
        with os.fdopen(memfd_create("stdin"), "w+b") as file:
            file.write(content)
            file.seek(0)
            yield file
    else:
        yield subprocess.DEVNULL


def watch_exit(pid: int) -> asyncio.Future[None]:
    """A future that is done once a process has ended, be it our child or not. Cancel it to stop watching."""
    loop = asyncio.get_running_loop()
    pidfd = _pidfd_open(pid)
    ended: asyncio.Future[None] = loop.create_future()

    def notice() -> None:
        if not ended.done():
            ended.set_result(None)

    def release(_: object) -> None:
        loop.remove_reader(pidfd)
        os.close(pidfd)

    ended.add_done_callback(release)
    loop.add_reader(pidfd, notice)
    return ended


def _pidfd_open(pid: int) -> int:
    return os.pidfd_open(pid) if hasattr(os, "pidfd_open") else _call_libc("syscall", _PIDFD_OPEN, pid, 0)


def memfd_create(name: str) -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create(name)
    return _call_libc("memfd_create", name.encode(), _MFD_CLOEXEC)


def _call_libc(function: str, *arguments: int | bytes) -> int:
    """conda-forge builds Python for a Linux so old that `os` lacks some calls."""
    import ctypes

    if (result := getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(result)


class _Capture:
    """Keeps the start of a pipe's output and discards the rest, so that the writer never blocks."""

    _CHUNK = 1024 * 1024  # at least what a pipe holds, so that one read empties it

    def __init__(self, pipe: IO[bytes], limit: int) -> None:
        self._pipe = pipe
        self._limit = limit
        self._kept = bytearray()
        self._is_cut = False
        self._loop = asyncio.get_running_loop()
        os.set_blocking(pipe.fileno(), False)
        self._loop.add_reader(pipe, self._read)

    def finish(self) -> str:
        self._read()
        self._loop.remove_reader(self._pipe)
        self._pipe.close()
        text = self._kept.decode(errors="replace")
        # The word that was cut goes whole, as half of a credential could not be recognised and masked.
        return "".join(text.rsplit(maxsplit=1)[:1]) if self._is_cut else text

    def _read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            if chunk := os.read(self._pipe.fileno(), self._CHUNK):
                self._is_cut |= len(self._kept) + len(chunk) > self._limit
                self._kept += chunk[: self._limit - len(self._kept)]
            else:
                self._loop.remove_reader(self._pipe)
