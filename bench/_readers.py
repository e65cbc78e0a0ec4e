"""Load for the benchmarks of the history: a simulated fleet that takes orders, and readers of the event stream."""

import contextlib
import http.client
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

from tests.rigs.controller import CLUSTER, Controller
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.processes import spawn_tied


@contextlib.contextmanager
def simulated_fleet(broker: Mosquitto, nodes: int, folder: Path) -> Iterator[Callable[[str], None]]:
    command = [sys.executable, "-m", "nodeward", "simulate", "--broker", broker.url, "--cluster", CLUSTER]
    with (
        (folder / "fleet.log").open("w") as log,
        spawn_tied([*command, "--nodes", str(nodes)], stdin=subprocess.PIPE, stdout=log, text=True) as fleet,
    ):
        try:
            yield lambda order: print(order, file=fleet.stdin, flush=True)
        finally:
            fleet.kill()


class StreamReader:
    """It reads as fast as it can, and counts the lines that have `mark`."""

    def __init__(self, controller: Controller, mark: bytes, query: str = "") -> None:
        self.seen = 0
        self._mark = mark
        self._connection = http.client.HTTPConnection(controller.host, controller.port)
        headers = {"Authorization": "Bearer vera-token"}
        self._connection.request("GET", f"/api/v1/clusters/{CLUSTER}/events/stream?{query}", headers=headers)
        self._reply = self._connection.getresponse()
        assert self._reply.status == http.HTTPStatus.OK
        self._thread = threading.Thread(target=self._read)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.sock.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._connection.close()

    def _read(self) -> None:
        rest = b""
        with contextlib.suppress(http.client.HTTPException, OSError):
            while chunk := self._reply.read1(1 << 20):
                lines, _, rest = (rest + chunk).rpartition(b"\n")
                self.seen += lines.count(self._mark)
