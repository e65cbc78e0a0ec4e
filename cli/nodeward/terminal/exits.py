"""Exit codes, and the exceptions that end a command with one."""

from enum import IntEnum

from nodeward.errors import Denied, Invalid, NodewardError, NotFound, Refused, StillRunning, Unreachable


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


_EXITS: dict[type[NodewardError], Exit] = {
    Invalid: Exit.BAD_INPUT,
    NotFound: Exit.BAD_INPUT,
    Denied: Exit.REFUSED,
    Refused: Exit.REFUSED,
    StillRunning: Exit.STILL_RUNNING,
    Unreachable: Exit.UNREACHABLE,
}


def exit_for(error: Exception) -> Exit | None:
    """None for an error that is a bug of ours."""
    from nodeward_common.config import ConfigError  # a command that succeeds may never need this module

    match error:
        case Stop():
            return error.code
        case NodewardError():
            return _EXITS.get(type(error), Exit.FAILED)
        case ConfigError():
            return Exit.BAD_INPUT
    return None
