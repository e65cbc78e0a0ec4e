"""A server that receives webhooks. The first part of a URL's path names the hook."""

import contextlib
import json
import threading
from collections import defaultdict
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Receiver(ThreadingHTTPServer):
    """`flaky` refuses each message once, `gone` for good, and `hung` never answers."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.tries = defaultdict(list)
        self.ending = threading.Event()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        hook, body = self.path.split("/")[1], json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        repeated = body in self.server.tries[hook]
        self.server.tries[hook].append(body)
        if hook == "hung":
            self.server.ending.wait()
            return
        self.send_response({"gone": 404, "flaky": 200 if repeated else 503}.get(hook, 200))
        self.end_headers()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def receiving() -> Iterator[Receiver]:
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.ending.set()
            server.shutdown()
