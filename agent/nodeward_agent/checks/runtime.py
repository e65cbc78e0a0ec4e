"""The `runtime` check: does containerd or CRI-O answer on its socket?"""

import asyncio
import os.path
import socket
import struct
from pathlib import Path

from pydantic import field_validator

from nodeward_agent import machine
from nodeward_agent.checks.base import CheckConfig
from nodeward_agent.checks.daemons import BadReply, DaemonCheck, Detection
from nodeward_agent.checks.reasons import Reason
from nodeward_common.config import ConfigPath
from nodeward_common.protocol.health import CheckResult, Status

# k3s comes first: a containerd beside it belongs to Docker.
_SOCKETS = ("/run/k3s/containerd/containerd.sock", "/run/crio/crio.sock", "/run/containerd/containerd.sock")

# Both runtimes serve gRPC, and an HTTP/2 server must open with a SETTINGS frame of its own. A connect proves nothing,
# as the kernel accepts it for a frozen process.
_SETTINGS, _FRAME_HEADER = 4, 9
_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, _SETTINGS, 0, 0, 0, 0, 0])
_CREDENTIALS = struct.Struct("iII")


class RuntimeConfig(CheckConfig):
    socket: ConfigPath | None = None

    @field_validator("socket", mode="before")
    @classmethod
    def _as_the_kubelet_writes_it(cls, value: object) -> object:
        return value.removeprefix("unix://") if isinstance(value, str) else value


class Runtime(DaemonCheck):
    name = "runtime"
    units = ("containerd.service", "crio.service")

    def __init__(self, config: RuntimeConfig | None, detection: Detection, kubelet: DaemonCheck | None) -> None:
        super().__init__(detection, configured=config is not None)
        self._socket: Path | None = config.socket if config else None
        self._kubelet = kubelet
        self._pid: int | None = None

    async def measure(self) -> CheckResult:
        if not (self._configured or (self._kubelet and await self._kubelet.is_present())):
            return self.result(Status.SKIPPED, "no kubelet here", Reason.NOT_DETECTED)
        self.address = str(self._socket or self._likeliest_socket())
        return await super().measure()

    async def probe(self) -> None:
        loop = asyncio.get_running_loop()
        with socket.socket(socket.AF_UNIX) as channel:
            channel.setblocking(False)
            channel.connect(self.address)  # never waits: a full backlog is BlockingIOError
            credentials = channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
            self._pid = _CREDENTIALS.unpack(credentials)[0]
            await loop.sock_sendall(channel, _GREETING)
            reply = b""
            while len(reply) < _FRAME_HEADER and (chunk := await loop.sock_recv(channel, 1024)):
                reply += chunk
        if len(reply) < _FRAME_HEADER or reply[3] != _SETTINGS:
            raise BadReply("does not speak gRPC" if reply else "closed the connection without a reply")

    async def find_process(self) -> int | None:
        return self._pid

    def _likeliest_socket(self) -> str:
        """The one that answered before, unless it is gone and another is there."""
        known = self._detection.address(self.name)
        candidates = (known, *_SOCKETS) if known else _SOCKETS
        present = next(filter(os.path.exists, candidates), None)
        return present or known or _SOCKETS[1 if machine.enabled_units("crio.service") else 2]
