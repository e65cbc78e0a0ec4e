"""Logging to standard error: one line a record, with priorities in place of times under journald. It never blocks."""

import contextlib
import logging
import os
import queue
import sys
import threading
import time

from nodeward_common.text import one_line

_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3}
_MOST_WAITING = 20_000
_LAST_LINES_WITHIN = 1.0
_GATHER_FOR = 0.01


class _Formatter(logging.Formatter):
    def __init__(self, *, journal: bool) -> None:
        super().__init__()
        self._journal = journal

    def format(self, record: logging.LogRecord) -> str:
        lines = [record.getMessage()]
        if record.exc_info:
            lines += self.formatException(record.exc_info).splitlines()
        if self._journal:
            prefix = f"<{_PRIORITIES.get(record.levelno, 2)}>"
        else:
            prefix = f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {record.levelname.lower():7} "
        return "\n".join(prefix + one_line(line) for line in lines)


class _QueueHandler(logging.Handler):
    """A thread does the writing, so that a reader that stalls costs only lines."""

    def __init__(self) -> None:
        super().__init__()
        self._waiting: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._dropped = 0
        self._writer = threading.Thread(target=self._write, name="log", daemon=True)
        self._writer.start()

    def emit(self, record: logging.LogRecord) -> None:
        if self._waiting.qsize() >= _MOST_WAITING:
            self._dropped += 1
            return
        if self._dropped:
            gap = f"{self._dropped:,} lines were dropped here, as the log was not read fast enough"
            self._waiting.put(self.format(logging.LogRecord(__name__, logging.WARNING, "", 0, gap, None, None)))
            self._dropped = 0
        try:
            self._waiting.put(self.format(record))
        except Exception:
            self.handleError(record)

    def close(self) -> None:
        self._waiting.put(None)
        self._writer.join(_LAST_LINES_WITHIN)
        super().close()

    def _write(self) -> None:
        # Not through sys.stderr, whose lock a stalled write would hold while the interpreter exits.
        with contextlib.suppress(OSError), open(2, "w", errors="backslashreplace", closefd=False) as stream:
            for line in iter(self._waiting.get, None):
                stream.write(line + "\n")
                if self._waiting.empty():
                    stream.flush()
                    time.sleep(_GATHER_FOR)  # to wake for each line would cost more than writing it


def set_up_logging(level: int = logging.INFO) -> None:
    """Log Nodeward's records from `level` up, and only the errors of libraries."""
    # Our lines show no caller, thread or process, and finding them is half of a record's cost.
    logging._srcfile, logging.logThreads, logging.logProcesses, logging.logMultiprocessing = None, False, False, False
    handler = _QueueHandler()
    handler.setFormatter(_Formatter(journal=_stderr_is_journal()))
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    for package in ("nodeward", "nodeward_agent", "nodeward_common", "nodeward_controller"):
        logging.getLogger(package).setLevel(level)


def _stderr_is_journal() -> bool:
    stream = os.fstat(sys.__stderr__.fileno()) if sys.__stderr__ else None
    return stream is not None and os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
