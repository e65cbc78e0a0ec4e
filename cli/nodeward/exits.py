"""Exit codes, and the exception that ends a command with one."""

from enum import IntEnum


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    BAD_INPUT = 2
    REFUSED = 3
    STILL_RUNNING = 4
    UNREACHABLE = 5


class Stop(Exception):
    """Print the message on standard error, and exit."""

    def __init__(self, code: Exit, message: str = "") -> None:
        super().__init__(message)
        self.code = code
