"""Telling systemd how a Type=notify service is doing. Outside systemd it does nothing."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Callable
from typing import NoReturn

from nodeward_common.text import one_line

_STATUS_EVERY = 5.0


class Notifier:
    def __init__(self) -> None:
        # Taken out of the environment, so that no child can speak for the service.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._watchdog = int(os.environ.pop("WATCHDOG_USEC", 0)) / 1e6
        os.environ.pop("WATCHDOG_PID", None)

    def send(self, *assignments: str) -> None:
        if self._address:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel, contextlib.suppress(OSError):
                channel.sendto("\n".join(assignments).encode(), socket.MSG_DONTWAIT, self._address)

    async def keep_alive(self, status: Callable[[], str]) -> NoReturn:
        """Report readiness, then feed the watchdog from the event loop, so that a stuck loop starves it."""
        self.send("READY=1")
        try:
            while True:
                self.send("WATCHDOG=1", f"STATUS={one_line(status(), 200)}")
                await asyncio.sleep(min(self._watchdog / 3 or _STATUS_EVERY, _STATUS_EVERY))
        finally:
            self.send("STOPPING=1")
