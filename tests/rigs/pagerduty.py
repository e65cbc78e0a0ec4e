"""A stand-in for PagerDuty's Events API v2, on loopback. It refuses what the published format does not allow."""

import contextlib
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, Field, TypeAdapter, ValidationError

ROUTING_KEY = "0123456789abcdef0123456789abcdef"
_LARGEST_EVENT = 512 * 1024


class _Payload(BaseModel, extra="forbid", strict=True):
    summary: Annotated[str, Field(min_length=1, max_length=1024)]
    source: Annotated[str, Field(min_length=1)]
    severity: Literal["critical", "error", "warning", "info"]
    timestamp: AwareDatetime | None = None
    component: str = ""
    group: str = ""
    kind: Annotated[str, Field(alias="class")] = ""
    custom_details: dict[str, Any] = {}


class _Resolve(BaseModel, extra="forbid", strict=True):
    routing_key: Annotated[str, Field(pattern=f"^{ROUTING_KEY}$")]
    dedup_key: Annotated[str, Field(min_length=1, max_length=255)]
    event_action: Literal["resolve"]


class _Trigger(_Resolve):
    event_action: Literal["trigger"]
    payload: _Payload
    client: str = ""


_EVENT = TypeAdapter(Annotated[_Trigger | _Resolve, Field(discriminator="event_action")])


class Service:
    """The alerts of one PagerDuty service. A trigger with the key of an open alert adds to it, and pages nobody."""

    def __init__(self) -> None:
        self.open: dict[str, _Payload] = {}
        self.pages: list[_Payload] = []
        self.invalid: list[str] = []
        self.answer = 202
        self.turned_away = 0

    def enqueue(self, body: bytes | str) -> int:
        try:
            event = _EVENT.validate_json(body if len(body) <= _LARGEST_EVENT else "too large")
        except ValidationError as error:
            self.invalid.append(str(error))
            return 400
        if self.answer != 202:
            self.turned_away += 1
        elif event.event_action == "resolve":
            self.open.pop(event.dedup_key, None)
        else:
            self.pages += [] if event.dedup_key in self.open else [event.payload]
            self.open[event.dedup_key] = event.payload
        return self.answer

    def sources(self) -> list[str]:
        return sorted(alert.source for alert in list(self.open.values()))


@contextlib.contextmanager
def serving() -> Iterator[tuple[Service, str]]:
    """The service, and its URL."""
    service = Service()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            is_right = (self.path, self.headers["Content-Type"]) == ("/v2/enqueue", "application/json")
            self.send_response(service.enqueue(body) if is_right else 404)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield service, f"http://127.0.0.1:{server.server_port}/v2/enqueue"
        finally:
            server.shutdown()
    assert service.invalid == []
