"""Whether the kernel's clock is kept in step, whichever daemon does that."""

import ctypes
import os
from collections.abc import Iterator

from nodeward_agent import machine
from nodeward_agent.checks.base import finding
from nodeward_common.protocol.health import Finding, Status

_BOOT_GRACE = 300.0
_ERROR_WHEN_UNSYNCHRONISED = 16_000_000  # microseconds; the test that timedatectl makes
_TIME_DAEMONS = tuple(f"{name}.service" for name in ("chrony", "chronyd", "ntp", "ntpd", "ntpsec", "systemd-timesyncd"))


class _Timex(ctypes.Structure):
    _fields_ = (
        ("modes", ctypes.c_uint),  # zero: read, and set nothing
        ("offset", ctypes.c_long),
        ("freq", ctypes.c_long),
        ("maxerror", ctypes.c_long),
        ("rest", ctypes.c_char * 256),
    )


_libc = ctypes.CDLL(None, use_errno=True)


def is_synchronised() -> bool:
    timex = _Timex()
    if _libc.adjtimex(ctypes.byref(timex)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return bool(timex.maxerror < _ERROR_WHEN_UNSYNCHRONISED)


def inspect(required: bool | None) -> Iterator[Finding]:
    """Unless it is required, only a machine that runs a time daemon is judged: guests often follow their host."""
    if required is False or machine.uptime() < _BOOT_GRACE:
        return
    try:
        if not is_synchronised() and (required or machine.enabled_units(*_TIME_DAEMONS)):
            yield finding("clock", Status.FAIL if required else Status.WARN, "the clock is not synchronised")
    except OSError as error:
        if required:
            yield finding("clock", Status.UNKNOWN, f"cannot read the clock's state: {error.strerror}")
