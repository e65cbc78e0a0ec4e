"""A loopback relay whose connections can go half-open, as when a firewall forgets them, or be cut once idle."""

import contextlib
import math
import select
import socket
import struct
import threading
import time
from typing import Self

_STUCK_AFTER = 5.0  # a peer that reads nothing must not hold up the others for good


class Relay:
    def __init__(self, port: int, *, idle_timeout: float = math.inf, source: str = "127.0.0.1") -> None:
        """`source` is the loopback address that the server sees its clients come from."""
        self.idle_timeout = idle_timeout
        self.resets = False
        """Whether an idle connection is ended with RST, and not with FIN."""
        self.idle_cuts = 0
        self._target = ("127.0.0.1", port)
        self._source = (source, 0)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._peers: dict[socket.socket, socket.socket] = {}
        self._used_at: dict[socket.socket, float] = {}
        self._forgotten: list[socket.socket] = []
        self._passing = True
        self._open = True
        self._thread = threading.Thread(target=self._run)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._open = False
        self._thread.join()
        for each in (self._listener, *self._peers, *self._forgotten):
            each.close()

    @property
    def connections(self) -> int:
        return len(self._peers) // 2

    def cut(self) -> None:
        """Present connections, and those made until `mend`, stay open for good and carry nothing."""
        self._passing = False

    def mend(self) -> None:
        self._passing = True

    def _run(self) -> None:
        while self._open:
            ready, _, _ = select.select([self._listener, *self._peers], [], [], 0.05)
            if self._listener in ready:
                self._accept()
            if not self._passing:
                self._forgotten += self._peers
                self._peers.clear()
            for source in self._peers.keys() & ready:
                self._pass_on(source)
            self._cut_the_idle()

    def _accept(self) -> None:
        near = self._listener.accept()[0]
        near.settimeout(_STUCK_AFTER)
        try:
            far = socket.create_connection(self._target, _STUCK_AFTER, self._source)
        except OSError:
            near.close()
        else:
            self._peers |= {near: far, far: near}
            self._used_at[near] = self._used_at[far] = time.monotonic()

    def _pass_on(self, source: socket.socket) -> None:
        if (peer := self._peers.get(source)) is None:
            return
        with contextlib.suppress(OSError):
            if data := source.recv(65536):
                peer.sendall(data)
                self._used_at[source] = self._used_at[peer] = time.monotonic()
                return
        self._close(source)

    def _cut_the_idle(self) -> None:
        for end in list(self._peers):
            if end in self._peers and time.monotonic() - self._used_at[end] > self.idle_timeout:
                self.idle_cuts += 1
                self._close(end, reset=self.resets)

    def _close(self, end: socket.socket, *, reset: bool = False) -> None:
        for each in (end, self._peers[end]):
            del self._peers[each], self._used_at[each]
            each.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
            each.close()
