"""Logging to standard error: one line a record, with priorities in place of times under journald."""

import logging
import os
import sys

from nodeward_common.text import one_line

_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3}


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


def set_up_logging(level: int = logging.INFO) -> None:
    """Log Nodeward's records from `level` up, and only the errors of libraries."""
    # Our lines show no caller, thread or process, and finding them is half of a record's cost.
    logging._srcfile, logging.logThreads, logging.logProcesses, logging.logMultiprocessing = None, False, False, False
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(journal=_stderr_is_journal()))
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    for package in ("nodeward", "nodeward_agent", "nodeward_common", "nodeward_controller"):
        logging.getLogger(package).setLevel(level)


def _stderr_is_journal() -> bool:
    stream = os.fstat(sys.__stderr__.fileno()) if sys.__stderr__ else None
    return stream is not None and os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
