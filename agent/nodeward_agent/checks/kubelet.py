"""The `kubelet` check: does its /healthz answer?"""

import asyncio
import contextlib
import errno
import re
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from pydantic import field_validator

from nodeward_agent.checks.base import CheckConfig
from nodeward_agent.checks.daemons import BadReply, DaemonCheck, Detection, Down, process_name
from nodeward_agent.checks.files import read
from nodeward_common.config import ConfigPath
from nodeward_common.masking import mask
from nodeward_common.runtime.threads import in_thread

_MAX_REPLY = 4096


class KubeletConfig(CheckConfig):
    url: str = "http://127.0.0.1:10248/healthz"
    """The kubelet's health endpoint."""
    device_checkpoint: ConfigPath = Path("/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint")
    """The kubelet's file that says which pod has which GPU. It tells which pods a fault has hit."""

    @field_validator("url")
    @classmethod
    def _is_http(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme != "http" or not parts.hostname or parts.port == 0 or not re.fullmatch(r"[!-?A-~]+", url):
            raise ValueError(f"must look like http://127.0.0.1:10248/healthz, not {mask(url)!r}")
        return url


class Kubelet(DaemonCheck):
    name = "kubelet"
    units = (
        *("kubelet.service", "k3s-agent.service", "rke2-agent.service", "k0sworker.service"),
        "snap.microk8s.daemon-kubelite.service",
    )

    def __init__(self, config: KubeletConfig | None, detection: Detection) -> None:
        super().__init__(detection, configured=config is not None)
        self.address = (config or KubeletConfig()).url
        parts = urlsplit(self.address)
        self._host, self._port = parts.hostname, parts.port or 80
        target = (parts.path or "/healthz") + (f"?{parts.query}" if parts.query else "")
        # HTTP/1.0 rules out chunks and keep-alive, and so the need for a client library, which costs 10 MiB.
        self._request = f"GET {target} HTTP/1.0\r\nHost: {parts.netloc}\r\nUser-Agent: nodeward-agent\r\n\r\n".encode()

    async def probe(self) -> None:
        reader, writer = await self._connect()
        with contextlib.closing(writer):
            writer.write(self._request)
            reply = b""
            while len(reply) < _MAX_REPLY and (chunk := await reader.read(_MAX_REPLY)):
                reply += chunk
                if re.match(rb"HTTP/1\.\d 200\b.*\r\n\r\n", reply, re.DOTALL):
                    return
        raise BadReply(_complaint(reply.decode(errors="replace")))

    async def _connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        try:
            return await asyncio.open_connection(self._host, self._port)
        except OSError as error:
            # For a name with several addresses, such as localhost, asyncio keeps only the text of their errors.
            if error.errno is None and f"[Errno {errno.ECONNREFUSED}]" in str(error):
                raise Down("connection refused") from None
            raise

    async def find_process(self) -> int | None:
        return await in_thread(self._find_process)

    def _find_process(self) -> int | None:
        if pid := self._find_pid():
            named = re.search(r"\0--container-runtime-endpoint[=\0](?:unix://)?(/[^\0]+)", read(f"/proc/{pid}/cmdline"))
            self.runtime_socket = named and named[1]
        return pid

    def _find_pid(self) -> int | None:
        with contextlib.suppress(psutil.AccessDenied):
            for connection in psutil.net_connections("tcp"):
                listens = connection.status == psutil.CONN_LISTEN and connection.laddr
                if listens and connection.laddr[1:] == (self._port,) and connection.pid:
                    return connection.pid
        # Who owns a port is hidden from an agent without CAP_SYS_PTRACE, and names are not.
        named = [pid for pid in psutil.pids() if process_name(pid) == "kubelet"]
        return named[0] if len(named) == 1 else None


def _complaint(reply: str) -> str:
    head, _, body = reply.partition("\r\n\r\n")
    if not (status := re.match(r"HTTP/1\.\d (\d{3})", head)):
        return "does not speak HTTP" if reply else "closed the connection without a reply"
    failed = [line for line in body.splitlines() if line.startswith("[-]")]
    return f"answered {status[1]}: {'; '.join(failed) or body.strip()[:200]}".removesuffix(": ")
