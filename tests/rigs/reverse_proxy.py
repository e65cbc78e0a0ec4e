"""A reverse proxy for reads, which serves a controller under a path prefix as a site's ingress would."""

import contextlib
import http.client
import threading
from collections.abc import Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_PREFIX = "/nodeward"


class ReverseProxy(ThreadingHTTPServer):
    """It waits `patience` seconds for the controller, and then answers 504 with a page of its own."""

    request_queue_size = 64

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}{_PREFIX}"
        self.upstream_port = port
        self.patience = 60.0
        self.timeouts = 0


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port, timeout=self.server.patience)
        with contextlib.closing(upstream), contextlib.suppress(OSError, http.client.HTTPException):  # either may leave
            if not self.path.startswith(f"{_PREFIX}/"):
                self.send_error(HTTPStatus.NOT_FOUND)
                return
            try:
                upstream.request("GET", self.path.removeprefix(_PREFIX), headers=dict(self.headers))
                self._pass_on(upstream.getresponse())
            except TimeoutError:
                self.server.timeouts += 1
                self.send_error(HTTPStatus.GATEWAY_TIMEOUT)

    def _pass_on(self, reply: http.client.HTTPResponse) -> None:
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            if name.lower() not in ("connection", "transfer-encoding"):
                self.send_header(name, value)
        self.end_headers()
        with contextlib.suppress(TimeoutError):  # it is too late for another status
            while chunk := reply.read1():
                self.wfile.write(chunk)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def reverse_proxy(port: int) -> Iterator[ReverseProxy]:
    with ReverseProxy(port) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
