"""Following /dev/kmsg, a FIFO or a log file without ever blocking."""

import asyncio
import contextlib
import errno
import glob
import itertools
import logging
import os
import stat
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path

from nodeward_agent.checks.kernel.decode import Lines, decoded, is_plain
from nodeward_agent.checks.kernel.inotify import Inotify
from nodeward_agent.latches import Cursor

log = logging.getLogger(__name__)

_KMSG_DEVICE = os.makedev(1, 11)
_CHUNK = 64 * 1024
_RECORDS_AT_ONCE = 512
_LONGEST_RECORD = 8192
_HEAD = 1024
_LINGER = 5.0
_NEWLINE_OVERDUE = 3.0

Wake = Callable[[], object]


class Source(ABC):
    has_backlog = True
    """It holds lines from before it was opened."""
    spans_boots = False
    """Its backlog may start in an earlier boot."""
    lost = 0
    """Records that were overwritten unread. The reader takes them off."""

    def __init__(self, path: Path, cursor: Cursor, wake: Wake) -> None:
        self._path = path
        self._start = cursor
        self._wake = wake
        self._loop = asyncio.get_running_loop()

    @abstractmethod
    def read(self) -> bytes:
        """Some whole lines, or nothing once it has caught up. Raises OSError and Undecodable."""

    @abstractmethod
    def close(self) -> None: ...

    def cursor(self) -> Cursor:
        """Where to go on after what `read` has returned."""
        return self._start

    def settle(self) -> bytes:
        """A last line whose newline is overdue."""
        return b""


def open_source(path: Path, cursor: Cursor, boot_id: str, wake: Wake) -> Source:
    """`wake` is called when there may be more to read."""
    found = path.stat()
    if stat.S_ISCHR(found.st_mode) and found.st_rdev == _KMSG_DEVICE:
        start = cursor if cursor.boot_id == boot_id else Cursor(boot_id=boot_id, source=cursor.source)
        return Kmsg(path, start, wake)
    if stat.S_ISFIFO(found.st_mode):
        return Fifo(path, cursor, wake)
    if stat.S_ISREG(found.st_mode):
        return LogFile(path, cursor, wake)
    raise OSError(errno.EINVAL, "it is not the kernel's log device, a FIFO or a file")


def _open(path: Path) -> int:
    return os.open(path, os.O_RDONLY | os.O_NONBLOCK)


class Kmsg(Source):
    """Each read gives one record, and a new reader starts at the oldest that the kernel has kept."""

    def __init__(self, path: Path, cursor: Cursor, wake: Wake) -> None:
        super().__init__(path, cursor, wake)
        self._next = cursor.position
        self._fd = _open(path)
        self._loop.add_reader(self._fd, wake)

    def read(self) -> bytes:
        lines: list[bytes] = []
        for _ in range(_RECORDS_AT_ONCE):
            try:
                record = os.read(self._fd, _LONGEST_RECORD)
            except BrokenPipeError:  # overwritten records, which the next sequence number counts
                continue
            except BlockingIOError:
                return b"".join(lines)
            sequence = int(record.split(b",", 2)[1])
            if sequence >= self._next:
                self.lost += sequence - self._next if self._next else 0
                self._next = sequence + 1
                lines.append(record[: record.find(b"\n") + 1])  # further lines are the record's metadata
        return b"".join(lines) or b"\n"

    def cursor(self) -> Cursor:
        return self._start.model_copy(update={"position": self._next})

    def close(self) -> None:
        self._loop.remove_reader(self._fd)
        os.close(self._fd)


class _Stream(Source):
    """Bytes that need decoding and splitting into lines."""

    _text: Iterator[bytes]
    _lines: Lines
    _grew_at = 0.0

    def settle(self) -> bytes:
        return self._lines.flush() if self._loop.time() - self._grew_at >= _NEWLINE_OVERDUE else b""

    def _next_lines(self) -> bytes:
        if chunk := next(self._text):
            self._grew_at = self._loop.time()
            return self._lines.split(chunk)
        return b""


class Fifo(_Stream):
    has_backlog = False

    def __init__(self, path: Path, cursor: Cursor, wake: Wake) -> None:
        super().__init__(path, cursor, wake)
        self._attach()

    def read(self) -> bytes:
        if (lines := self._next_lines()) or not self._hung_up:
            return lines
        # Once its writers have left, a descriptor is readable for ever; a new one waits for the next writer.
        # The old one is closed second, so that no writer finds the FIFO without a reader.
        last, old = self._lines.flush(), self._fd
        self._attach()
        self._loop.remove_reader(old)
        os.close(old)
        return last

    def close(self) -> None:
        self._loop.remove_reader(self._fd)
        # On a reload the FIFO keeps a reader, and so its content and its writers, until our successor has opened it.
        self._loop.call_later(_LINGER, os.close, self._fd)

    def _attach(self) -> None:
        if not self._path.is_fifo():
            raise OSError(errno.ENOENT, "the FIFO is gone")
        self._fd = _open(self._path)
        self._hung_up = False
        self._text, self._lines = decoded(iter(self._chunk, None)), Lines()
        self._loop.add_reader(self._fd, self._wake)

    def _chunk(self) -> bytes:
        try:
            chunk = os.read(self._fd, _CHUNK)
        except BlockingIOError:
            return b""
        self._hung_up = not chunk
        return chunk


class LogFile(_Stream):
    """A file is known by its inode and its first bytes, since inodes are reused and files are truncated in place."""

    def __init__(self, path: Path, cursor: Cursor, wake: Wake) -> None:
        super().__init__(path, cursor, wake)
        earlier = _find_file(path, cursor)
        self.spans_boots = earlier is not None
        self._attach(_open(earlier or path), cursor.position if earlier else 0)
        self._backlog_end: int | None = os.fstat(self._fd).st_size
        self._inotify = None
        try:
            self._inotify = Inotify()
        except OSError as error:
            log.warning("cannot watch %s, so it is only polled: %s", path, error.strerror)
        else:
            self._inotify.watch(path)
            self._loop.add_reader(self._inotify.fd, wake)

    def read(self) -> bytes:
        if self._inotify:
            self._inotify.drain()
        if self._is_rewritten():
            self._backlog_end = None
            self._attach(self._fd, 0)
        if lines := self._next_lines():
            return lines
        if self._is_rotated():
            last, old = self._lines.flush(), self._fd
            self._attach(_open(self._path), 0)
            os.close(old)
            self._backlog_end = self._backlog_end and os.fstat(self._fd).st_size
            return last or b"\n"
        if self._backlog_end is not None:
            if last := self._lines.flush():
                return last
            self._backlog_end = None
        return b""

    def cursor(self) -> Cursor:
        identity = {"inode": self._inode, "head_size": len(self._head), "head_crc": zlib.crc32(self._head)}
        return self._start.model_copy(update={"position": self._lines.position, **identity})

    def close(self) -> None:
        os.close(self._fd)
        if self._inotify:
            self._loop.remove_reader(self._inotify.fd)
            os.close(self._inotify.fd)

    def _attach(self, fd: int, position: int) -> None:
        self._fd = fd
        self._inode = os.fstat(fd).st_ino
        self._head = os.pread(fd, _HEAD, 0)
        chunks = iter(self._chunk, None)
        if position and is_plain(self._head):
            self._offset, self._text, self._lines = position, chunks, Lines(position)
        else:
            self._offset, self._text, self._lines = 0, decoded(chunks), Lines(position, skip=position)

    def _chunk(self) -> bytes:
        size = _CHUNK if self._backlog_end is None else min(_CHUNK, self._backlog_end - self._offset)
        chunk = os.pread(self._fd, max(size, 0), self._offset)
        if self._offset <= len(self._head) < _HEAD:
            self._head += chunk[len(self._head) - self._offset : _HEAD - self._offset]
        self._offset += len(chunk)
        return chunk

    def _is_rewritten(self) -> bool:
        return os.fstat(self._fd).st_size < self._offset or os.pread(self._fd, len(self._head), 0) != self._head

    def _is_rotated(self) -> bool:
        try:
            named = self._path.stat()
        except FileNotFoundError:
            return False
        if named.st_ino == self._inode:
            return False
        if self._inotify:
            self._inotify.watch(self._path)
        # Until the new file has content, its writer may still be using the old one.
        return named.st_size > 0


def _find_file(path: Path, cursor: Cursor) -> Path | None:
    """The file that the cursor is in, which may have been rotated while the agent was down."""
    for candidate in itertools.chain([path], path.parent.glob(glob.escape(path.name) + "?*")):
        with contextlib.suppress(OSError):
            found = candidate.stat()
            if found.st_ino == cursor.inode and stat.S_ISREG(found.st_mode):
                with candidate.open("rb") as file:
                    head = file.read(cursor.head_size)
                if zlib.crc32(head) == cursor.head_crc and (found.st_size >= cursor.position or not is_plain(head)):
                    return candidate
    return None
