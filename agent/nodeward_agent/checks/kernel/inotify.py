"""Just enough of inotify to learn that a file has grown or been replaced."""

import contextlib
import ctypes
import os
from pathlib import Path

_MODIFY, _MOVED_TO, _CREATE = 0x2, 0x80, 0x100


class Inotify:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self.fd: int = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self.fd < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def watch(self, file: Path) -> None:
        """A watch that cannot be set costs only time, since the file is polled too."""
        self._libc.inotify_add_watch(self.fd, os.fsencode(file), _MODIFY)
        self._libc.inotify_add_watch(self.fd, os.fsencode(file.parent), _MOVED_TO | _CREATE)

    def drain(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self.fd, 64 * 1024)
