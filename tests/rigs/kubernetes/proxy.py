"""Loopback proxies in front of the API server: for replies that the real one does not give, and for idle timeouts."""

import contextlib
import http.client
import json
import socket
import ssl
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Self
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.rigs.half_open import Relay
from tests.rigs.kubernetes.rig import Kubernetes


@dataclass
class Request:
    method: str
    path: str
    query: dict[str, str]
    time: float = field(default_factory=time.monotonic)

    @property
    def verb(self) -> str:
        return "WATCH" if "watch" in self.query else self.method


@dataclass
class Reply:
    code: int
    body: dict | bytes = b""
    headers: dict[str, str] = field(default_factory=dict)


def failure(code: int, message: str, **headers: str) -> Reply:
    status = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "message": message, "code": code}
    return Reply(code, status, {name.replace("_", "-"): value for name, value in headers.items()})


class LoadBalancer(Relay):
    """It passes TLS through, and cuts whatever has been idle for `idle_timeout` seconds, which should be 1 or more.

    The audit log shows its clients at `source`, so give each client that must be told apart a balancer of its own.
    """

    def __init__(self, kubernetes: Kubernetes, folder: Path, idle_timeout: float, source: str = "127.0.0.1") -> None:
        super().__init__(urlsplit(kubernetes.url).port, idle_timeout=idle_timeout, source=source)
        config = json.loads(kubernetes.nodeward_kubeconfig.read_text())
        config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{self.port}"
        self.kubeconfig = folder / f"balancer-{self.port}.kubeconfig"
        self.kubeconfig.write_text(json.dumps(config))


class ApiProxy:
    """`rule` sees each request first. It may edit it, wait, or answer it. With None the request goes on.

    Like `kubectl proxy`, it adds the token itself, since no client sends one over plain HTTP.
    """

    def __init__(self, kubernetes: Kubernetes, folder: Path) -> None:
        self.rule: Callable[[Request], Reply | None] = lambda _request: None
        self.requests: list[Request] = []
        self._upstream = urlsplit(kubernetes.url).netloc
        self._tls = ssl.create_default_context(cafile=kubernetes.ca_file)
        self._login = {"Authorization": f"Bearer {kubernetes.tokens['nodeward']}"}
        self._watches: list[socket.socket] = []
        methods = {f"do_{method}": lambda handler: self._serve(handler) for method in ("GET", "POST", "PATCH")}
        handler = type("Handler", (BaseHTTPRequestHandler,), methods | {"log_message": lambda *_: None})
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), handler)

        config = json.loads(kubernetes.nodeward_kubeconfig.read_text())
        config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{self._server.server_port}"}
        self.kubeconfig = folder / "proxy.kubeconfig"
        self.kubeconfig.write_text(json.dumps(config))

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
        self.end_watches()

    def seen(self, verb: str, ending: str) -> list[Request]:
        return [each for each in self.requests if each.verb == verb and each.path.endswith(ending)]

    def end_watches(self) -> None:
        while self._watches:
            with contextlib.suppress(OSError):
                self._watches.pop().shutdown(socket.SHUT_RDWR)

    def _serve(self, handler: BaseHTTPRequestHandler) -> None:
        target = urlsplit(handler.path)
        request = Request(handler.command, target.path, dict(parse_qsl(target.query)))
        body = handler.rfile.read(int(handler.headers.get("Content-Length", 0)))
        self.requests.append(request)
        if request.verb == "WATCH":  # before the rule is read, so that a watch either meets a new rule or is ended
            self._watches.append(handler.connection)
        with contextlib.suppress(OSError, http.client.HTTPException):  # either end may hang up
            if reply := self.rule(request):
                _begin(handler, reply.code, reply.headers.items())
                handler.wfile.write(reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode())
            else:
                self._forward(handler, request, body)

    def _forward(self, handler: BaseHTTPRequestHandler, request: Request, body: bytes) -> None:
        headers = self._login | {"Content-Type": handler.headers.get("Content-Type", "application/json")}
        with contextlib.closing(http.client.HTTPSConnection(self._upstream, context=self._tls)) as connection:
            connection.request(request.method, f"{request.path}?{urlencode(request.query)}", body, headers)
            if request.verb == "WATCH":
                self._watches.append(connection.sock)
            reply = connection.getresponse()
            _begin(handler, reply.status, [each for each in reply.getheaders() if each[0] == "Retry-After"])
            while chunk := reply.read1():
                handler.wfile.write(chunk)


def _begin(handler: BaseHTTPRequestHandler, code: int, headers) -> None:
    """In HTTP/1.0, so the body ends when the connection does."""
    handler.send_response(code)
    for name, value in headers:
        handler.send_header(name, value)
    handler.end_headers()
