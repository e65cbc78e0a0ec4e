"""A loopback relay whose connections can go half-open, as when a firewall forgets them."""

import contextlib
import select
import socket
import threading
from typing import Self


class Relay:
    def __init__(self, port: int) -> None:
        self._target = ("127.0.0.1", port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._peers: dict[socket.socket, socket.socket] = {}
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

    def cut(self) -> None:
        """Present connections, and those made until `mend`, stay open for good and carry nothing."""
        self._passing = False

    def mend(self) -> None:
        self._passing = True

    def _run(self) -> None:
        while self._open:
            ready, _, _ = select.select([self._listener, *self._peers], [], [], 0.05)
            if self._listener in ready:
                near, far = self._listener.accept()[0], socket.create_connection(self._target)
                self._peers |= {near: far, far: near}
            if not self._passing:
                self._forgotten += self._peers
                self._peers.clear()
            for source in self._peers.keys() & ready:
                self._pass_on(source)

    def _pass_on(self, source: socket.socket) -> None:
        if (peer := self._peers.get(source)) is None:
            return
        with contextlib.suppress(OSError):
            if data := source.recv(65536):
                peer.sendall(data)
                return
        for each in (source, peer):
            del self._peers[each]
            each.close()
