"""Running a roll's command on this machine, for each node that the controller has drained."""

import contextlib
import hashlib
import math
import os
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from dataclasses import dataclass
from typing import IO, Literal, Self

from nodeward.api.client import Client
from nodeward.api.poll import POLL_EVERY
from nodeward.api.transport import path
from nodeward.errors import NodewardError
from nodeward.terminal import output
from nodeward.terminal.exits import Exit, Stop
from nodeward.terminal.progress import follow, poll, progress_of
from nodeward_common.api.resources import Operation
from nodeward_common.api.rolls import Attendance, Work, WorkDone
from nodeward_common.config import NAME_PATTERN
from nodeward_common.durations import format_duration
from nodeward_common.masking import mask
from nodeward_common.text import count, describe_exit, one_line

_LONGEST_LINE = 4096
_LINES_KEPT = 256  # enough to see where a private key began
_TAKE_OVER_AFTER = 10.0


@dataclass(frozen=True, slots=True)
class Command:
    words: tuple[str, ...]
    deadline: float

    @classmethod
    def parse(cls, text: str, deadline: float) -> Self:
        """It is split once, before any name is put in, so a name can never become two arguments."""
        try:
            words = tuple(shlex.split(text))
        except ValueError as error:
            raise Stop(Exit.BAD_INPUT, f"--exec: {str(error).lower()}") from None
        if not words:
            raise Stop(Exit.BAD_INPUT, "--exec is empty")
        if operator := next((word for word in words if word in ("|", "||", "&&", ">", ">>", "2>&1")), None):
            raise Stop(Exit.BAD_INPUT, f"--exec runs no shell, so {operator} would be an argument; put it in a script")
        if "{node}" not in words[0] and not shutil.which(words[0]):
            hint = f"; for the file here, write ./{words[0]}" if shutil.which(f"./{words[0]}") else ""
            raise Stop(Exit.BAD_INPUT, f"--exec: {words[0]} is not a program that can be run{hint}")
        return cls(words, deadline)

    @property
    def name(self) -> str:
        """All that the controller learns of it."""
        return hashlib.sha256(os.fsencode("\0".join(self.words))).hexdigest()[:16]


def attend(
    client: Client, operation: Operation, command: Command, timeout: float | None, *, as_json: bool
) -> Operation:
    """Follow the roll and do its work. However the wait ends, commands that have begun are seen to their end."""
    attendant = _Attendant(client, operation, command)
    try:
        poll(lambda _patience: attendant.call("ready"), _progress, timeout, quiet=as_json, answer=attendant.latest)
    finally:
        attendant.leave()
    if not attendant.latest.operation.state.finished:
        output.note("the roll takes no further node until you run the same command again")
    return follow(client, attendant.latest.operation, 0.0, as_json=as_json)


def _progress(attendance: Attendance) -> str | None:
    if not attendance.yours:
        return "another `nodeward roll` is running this roll's command; this one takes over if that stops"
    return progress_of(attendance.operation)


class _Attendant:
    def __init__(self, client: Client, operation: Operation, command: Command) -> None:
        self.latest = Attendance(operation=operation, yours=True, due=[])
        self._client = client
        self._command = command
        self._id = secrets.token_hex(8)
        self._begun: set[str] = set()
        self._unreported: dict[str, _Job] = {}
        self._stand_by_until = -math.inf

    def call(self, state: Literal["ready", "finishing", "gone"]) -> Attendance:
        done = [job.done for job in self._unreported.values() if job.done]
        where = path("operations", self.latest.operation.id, "attend")
        # A restarted controller has forgotten who had the roll. That client may be in mid-command, so it goes first.
        until, now = self._stand_by_until, time.monotonic()
        if now < until:
            state, self._stand_by_until = "gone", math.inf  # so it stays, should this call fail
        self.latest = self._client.post(
            Attendance, where, client=self._id, state=state, done=[each.model_dump() for each in done]
        )
        self._stand_by_until = min(until, now + _TAKE_OVER_AFTER) if self.latest.yours else math.inf
        for each in done:
            del self._unreported[each.id]
        for work in self.latest.due:
            if work.id not in self._begun:
                self._begun.add(work.id)
                self._unreported[work.id] = _Job(work, self._command)
        return self.latest

    def leave(self) -> None:
        try:
            if running := self._running():
                output.note(f"waiting for {count(len(running), 'command')} to end; Ctrl-C kills what is running")
            while self._running():
                with contextlib.suppress(NodewardError):
                    self.call("finishing")
                time.sleep(POLL_EVERY)
        except KeyboardInterrupt:
            for job in self._running():  # it is not reported, so it runs again when the roll resumes
                del self._unreported[job.work.id]
                job.kill()
        with contextlib.suppress(NodewardError):
            self.call("gone")

    def _running(self) -> list["_Job"]:
        return [job for job in self._unreported.values() if not job.done]


class _Job:
    def __init__(self, work: Work, command: Command) -> None:
        self.work = work
        self.done: WorkDone | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._tail: deque[bytes] = deque(maxlen=_LINES_KEPT)
        threading.Thread(target=self._run, args=[command], daemon=True).start()

    def kill(self) -> None:
        if self._process and self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def _run(self, command: Command) -> None:
        failure = self._outcome(command)
        self.done = WorkDone(id=self.work.id, failure=failure and one_line(mask(failure), 500))

    def _outcome(self, command: Command) -> str | None:
        if not NAME_PATTERN.fullmatch(self.work.node):  # such as one that would pass for an option
            return "it was not run, as the node's name is not safe to pass"
        words = [word.replace("{node}", self.work.node) for word in command.words]
        try:
            # In a session of its own, so that Ctrl-C does not cut an upgrade short.
            self._process = process = subprocess.Popen(
                words,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            return f"cannot run {words[0]}: {error.strerror}"
        relay = threading.Thread(target=self._relay, args=[process.stdout], daemon=True)
        relay.start()
        try:
            code = process.wait(command.deadline)
        except subprocess.TimeoutExpired:
            self.kill()
            return f"it did not end within {format_duration(command.deadline)}, and was killed"
        relay.join(1.0)  # something that it left behind may hold the pipe open
        return describe_exit(code, self._last_line()) if code else None

    def _last_line(self) -> str:
        return mask(b"".join(self._tail).decode(errors="replace")).rstrip().rpartition("\n")[2]

    def _relay(self, pipe: IO[bytes]) -> None:
        with pipe:
            while line := pipe.readline(_LONGEST_LINE):
                if text := one_line(line.decode(errors="replace").rstrip()):
                    self._tail.append(line)
                    with contextlib.suppress(OSError):  # the command must not block on a terminal that has gone
                        sys.stderr.write(f"{self.work.node}| {text}\n")
