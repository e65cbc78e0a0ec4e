"""Running another program: no shell, a deadline, capped output, and no wait on a child that will not die."""

import asyncio
import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO


class StillRunning(Exception):
    """The child from an earlier run outlived SIGKILL, as one stuck in the kernel does."""

    def __init__(self, pid: int) -> None:
        super().__init__(f"process {pid} from an earlier run will not die")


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
        max_output: int = 64 * 1024,
    ) -> Finished:
        """Run a command to its end, then kill whatever is left of its process group.

        Raises OSError if it cannot start, TimeoutError at the deadline, and StillRunning.
        """
        if self._child and not (await asyncio.wait([self._child.exited], timeout=min(timeout, 1.0)))[0]:
            raise StillRunning(self._child.pid)
        self._child = child = _Child(command, env, max_output)
        try:
            async with asyncio.timeout(timeout):
                return await asyncio.shield(child.exited)
        finally:
            child.kill()


class _Child:
    def __init__(self, command: Sequence[str], env: Mapping[str, str] | None, max_output: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._process = subprocess.Popen(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        assert self._process.stdout
        assert self._process.stderr
        self._stdout = _Capture(self._process.stdout, max_output)
        self._stderr = _Capture(self._process.stderr, max_output)
        self.pid = self._process.pid
        self.exited: asyncio.Future[Finished] = self._loop.create_future()
        self._pidfd = os.pidfd_open(self.pid)
        self._loop.add_reader(self._pidfd, self._reap)

    def kill(self) -> None:
        # Only until it is reaped: after that, its id may be someone else's.
        if not self.exited.done():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)

    def _reap(self) -> None:
        self._loop.remove_reader(self._pidfd)
        os.close(self._pidfd)
        self.kill()
        self.exited.set_result(Finished(self._process.wait(), self._stdout.finish(), self._stderr.finish()))


class _Capture:
    """Keeps the start of a pipe's output and discards the rest, so that the writer never blocks."""

    _CHUNK = 1024 * 1024  # at least what a pipe holds, so that one read empties it

    def __init__(self, pipe: IO[bytes], limit: int) -> None:
        self._pipe = pipe
        self._limit = limit
        self._kept = bytearray()
        self._loop = asyncio.get_running_loop()
        os.set_blocking(pipe.fileno(), False)
        self._loop.add_reader(pipe, self._read)

    def finish(self) -> str:
        self._read()
        self._loop.remove_reader(self._pipe)
        self._pipe.close()
        return self._kept.decode(errors="replace")

    def _read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            if chunk := os.read(self._pipe.fileno(), self._CHUNK):
                self._kept += chunk[: self._limit - len(self._kept)]
            else:
                self._loop.remove_reader(self._pipe)
