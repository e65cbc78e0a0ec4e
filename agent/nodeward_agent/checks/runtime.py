"""The `runtime` check: does the kubelet's container runtime answer on its socket?"""

import asyncio
import os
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

_CRIO, _CONTAINERD = "/run/crio/crio.sock", "/run/containerd/containerd.sock"
# The plain containerd comes last: beside any of the others it belongs to Docker.
_SOCKETS = (
    "/run/k3s/containerd/containerd.sock",  # and RKE2
    "/run/k3s/cri-dockerd/cri-dockerd.sock",
    "/run/k0s/containerd.sock",
    "/var/snap/microk8s/common/run/containerd.sock",
    _CRIO,
    "/run/cri-dockerd.sock",
    _CONTAINERD,
)

# Every runtime serves gRPC, and an HTTP/2 server must open with a SETTINGS frame of its own. A connect proves nothing,
# as the kernel accepts it for a frozen process.
_SETTINGS, _FRAME_HEADER = 4, 9
_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, _SETTINGS, 0, 0, 0, 0, 0])
_CREDENTIALS = struct.Struct("iII")


class RuntimeConfig(CheckConfig):
    socket: ConfigPath | None = None
    """The runtime's socket. By default the one on the kubelet's command line, or else the first that exists of k3s's
    and RKE2's, k0s's, MicroK8s's, CRI-O's, cri-dockerd's and containerd's."""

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
        result = await super().measure()
        if result.status is Status.SKIPPED:
            message = "the kubelet's runtime has no socket in a known place; set checks.runtime.socket"
            return self.result(Status.UNKNOWN, message, Reason.UNMEASURABLE)
        return result

    def is_required(self) -> bool:
        return super().is_required() or _exists(self.address)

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
        if (named := self._kubelet and self._kubelet.runtime_socket) and _exists(named):
            return named
        known = self._detection.address(self.name)
        # A runtime that stops removes its socket and leaves its own folder. Docker's must not answer for it.
        folder = (known or "").rpartition("/")[0]
        if known and known != _CONTAINERD and folder not in ("/run", "/var/run") and _exists(folder):
            return known
        present = next(filter(_exists, _SOCKETS), None)
        return present or known or (_CRIO if machine.enabled_units("crio.service") else _CONTAINERD)


def _exists(path: str) -> bool:
    return os.access(path, os.F_OK)
