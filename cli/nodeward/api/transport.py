"""HTTP to a group of controllers. It uses the standard library, as an HTTP package would double the start-up time."""

import contextlib
import functools
import http.client
import json
import math
import ssl
from collections.abc import Iterator, Mapping
from datetime import timedelta
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import SplitResult, quote, urlencode

from pydantic import BaseModel, ValidationError

from nodeward.api.settings import Settings
from nodeward.errors import Denied, Invalid, NodewardError, NotFound, Refused, Unreachable
from nodeward_common.api.resources import Page, Problem
from nodeward_common.text import describe

Resource = TypeVar("Resource", bound=BaseModel)

_QUICK_ANSWER = 3.0
"""How long one of several addresses may take to show that it serves."""
_CONNECTING = 10.0
_STREAM_SILENCE = 20.0
"""Several of the controller's keep-alives."""
_BROKEN = (OSError, http.client.HTTPException)


class _TryAnother(Exception):
    """This address did not serve the request, and sending it again is safe."""


_ERRORS: Mapping[int, type[Exception]] = {
    HTTPStatus.BAD_REQUEST: Invalid,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: Invalid,
    HTTPStatus.NOT_FOUND: NotFound,
    HTTPStatus.FORBIDDEN: Denied,
    HTTPStatus.TOO_MANY_REQUESTS: _TryAnother,
    HTTPStatus.SERVICE_UNAVAILABLE: _TryAnother,
    HTTPStatus.GATEWAY_TIMEOUT: Unreachable,
}


def path(*parts: str) -> str:
    """Join parts of a path, each as text, whatever is in it."""
    if not all(parts):
        raise Invalid("a name is empty")
    return "".join(f"/{quote(part, safe='', errors='replace')}" for part in parts)


class Transport:
    """Each request has a connection of its own, so threads can share one of these and there is nothing to close."""

    def __init__(self, settings: Settings, timeout: float) -> None:
        self._settings = settings
        self._timeout = timeout
        self._serving: SplitResult | None = None

    @property
    def url(self) -> str:
        """The address that answered last, or else the first."""
        return (self._serving or self._settings.addresses[0]).geturl()

    def get(self, model: type[Resource], where: str, within: float = math.inf, /, **query: object) -> Resource:
        """`within` shortens the timeout."""
        with self._open("GET", _with_query(where, query), None, {}, min(within, self._timeout)) as reply:
            return self._parse(model, reply.read())

    def post(self, model: type[Resource], where: str, key: str | None = None, /, **body: object) -> Resource:
        """A request that is sent again with the same `key` gets the operation that it began the first time."""
        headers = {"Idempotency-Key": quote(key, errors="replace")} if key else {}
        try:
            payload = json.dumps(_given(body), default=_seconds, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            raise Invalid("an argument has bytes that are not UTF-8 text") from None
        with self._open("POST", where, payload, headers, self._timeout) as reply:
            return self._parse(model, reply.read())

    def each(self, model: type[Resource], where: str, **query: object) -> Iterator[Resource]:
        """Every item of a list, page by page."""
        page_model: Any = Page.__class_getitem__(model)
        cursor = None
        while True:
            page = self.get(page_model, where, cursor=cursor, **query)
            yield from page.items
            if (cursor := page.next) is None:
                return

    def stream(
        self, model: type[Resource], where: str, after: int | None, **query: object
    ) -> Iterator[tuple[int, Resource | None]]:
        """The id and data of each server-sent event on one connection. It ends only by raising."""
        headers = {} if after is None else {"Last-Event-ID": str(after)}
        with self._open("GET", _with_query(where, query), None, headers, _STREAM_SILENCE) as reply:
            fields: dict[bytes, bytes] = {}
            for line in reply:
                if line.strip():
                    name, _, value = line.partition(b":")
                    fields[name] = value.strip()
                    continue
                if fields.get(b"id", b"").isdigit():
                    yield int(fields[b"id"]), self._parse(model, fields[b"data"]) if b"data" in fields else None
                fields = {}
        raise Unreachable(f"the controller at {self.url} has ended the stream")

    @contextlib.contextmanager
    def _open(
        self, method: str, where: str, body: bytes | None, headers: Mapping[str, str], timeout: float
    ) -> Iterator[http.client.HTTPResponse]:
        causes = []
        for address in self._in_turn():
            try:
                reply = self._ask(address, method, where, body, headers, timeout)
            except _TryAnother as cause:
                self._serving = None
                causes.append(f"{address.geturl()}: {cause}")
                continue
            try:
                with reply:
                    yield reply
            except _BROKEN as error:
                raise self._lost(address, method, error) from None
            return
        hint = "; set NODEWARD_URL, or try `nodeward demo`" if self._settings.by_default else ""
        raise Unreachable(f"cannot reach the controller at {'; nor at '.join(causes)}{hint}")

    def _in_turn(self) -> list[SplitResult]:
        """First the one that serves. A hung controller still takes connections, so a change is not risked on it."""
        addresses = self._settings.addresses
        first = self._serving
        if first is None and len(addresses) > 1:
            first = next(filter(self._is_ready, addresses), None)
        return sorted(addresses, key=lambda address: address != first)

    def _is_ready(self, address: SplitResult) -> bool:
        with contextlib.suppress(*_BROKEN), contextlib.closing(self._connect(address, _QUICK_ANSWER)) as connection:
            connection.request("GET", f"{address.path}/readyz")
            return connection.getresponse().status == HTTPStatus.OK
        return False

    def _ask(
        self, address: SplitResult, method: str, where: str, body: bytes | None, more: Mapping[str, str], timeout: float
    ) -> http.client.HTTPResponse:
        for token in self._settings.tokens_for(address):
            texts = {"Authorization": f"Bearer {token}", "Content-Type": "application/json", **more}
            try:
                connection = self._connect(address, _CONNECTING)
            except _BROKEN as error:
                raise _TryAnother(_cause(error)) from None
            # The reply keeps the socket open until it is closed itself.
            with contextlib.closing(connection.sock):
                try:
                    connection.sock.settimeout(timeout)
                    headers = {name: text.encode(errors="replace") for name, text in texts.items()}
                    connection.request(method, f"{address.path}/api/v1{where}", body, headers)
                    reply = connection.getresponse()
                    if reply.status < HTTPStatus.MULTIPLE_CHOICES:
                        self._serving = address
                        return reply
                    with reply:
                        complaint = reply.read()
                except _BROKEN as error:
                    if method == "GET":
                        raise _TryAnother(_cause(error)) from None
                    raise self._lost(address, method, error) from None
            if reply.status != HTTPStatus.UNAUTHORIZED:
                raise self._refusal(address, method, reply.status, complaint)
        cause = "does not know the token in" if self._settings.token else "needs a token; set"
        raise Denied(f"the controller at {address.geturl()} {cause} {self._settings.token_source}")

    def _refusal(self, address: SplitResult, method: str, status: int, complaint: bytes) -> Exception:
        try:
            problem = Problem.model_validate_json(complaint)
        except ValidationError:  # from a proxy, which may have passed the request on
            cause = f"it does not answer as a Nodeward controller (HTTP {status}: {complaint[:80]!r})"
            return _TryAnother(cause) if method == "GET" else self._lost(address, method, NodewardError(cause))
        if status == HTTPStatus.CONFLICT:
            return Refused(problem.detail, problem.cause)
        return _ERRORS.get(status, NodewardError)(problem.detail)

    def _lost(self, address: SplitResult, method: str, error: Exception) -> Unreachable:
        self._serving = None
        doubt = "" if method == "GET" else "; it may have accepted the request, so see `nodeward op list`"
        return Unreachable(f"lost the controller at {address.geturl()}: {_cause(error)}{doubt}")

    def _connect(self, address: SplitResult, timeout: float) -> http.client.HTTPConnection:
        host, timeout = address.hostname or "", min(timeout, self._timeout)
        if address.scheme == "https":
            connection: http.client.HTTPConnection = http.client.HTTPSConnection(
                host, address.port or http.client.HTTPS_PORT, timeout=timeout, context=self._tls
            )
        else:
            connection = http.client.HTTPConnection(host, address.port or http.client.HTTP_PORT, timeout=timeout)
        connection.connect()
        return connection

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext:
        try:
            return ssl.create_default_context(cafile=self._settings.ca_file)
        except OSError as error:
            cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
            raise Invalid(f"cannot use the CA file {self._settings.ca_file}: {cause}") from None

    def _parse(self, model: type[Resource], reply: bytes) -> Resource:
        try:
            return model.model_validate_json(reply)
        except ValidationError as error:
            first = error.errors()[0]
            if not first["loc"]:
                raise Unreachable(f"{self.url} does not answer as a Nodeward controller: {reply[:80]!r}") from None
            where = ".".join(map(str, first["loc"]))
            raise NodewardError(
                f"cannot read the reply from {self.url} ({where}: {first['msg']}); is it of another version?"
            ) from None


def _with_query(where: str, query: Mapping[str, object]) -> str:
    return f"{where}?{urlencode(_given(query), errors='replace')}"


def _given(values: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in values.items() if value is not None}


def _seconds(value: object) -> float:
    if isinstance(value, timedelta):
        return value.total_seconds()
    raise Invalid(f"{value!r} cannot be sent as JSON")


def _cause(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        hint = (
            "" if "mismatch" in error.verify_message else "; name its CA in NODEWARD_CA_FILE or the context's ca_file"
        )
        return f"its certificate is not trusted: {error.verify_message.rstrip('.')}{hint}"
    if isinstance(error, ssl.SSLError) and error.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
        return "it does not speak TLS; try http://"
    if isinstance(error, http.client.RemoteDisconnected):
        return "it hung up without an answer (if it serves HTTPS, use https://)"
    return getattr(error, "strerror", None) or describe(error)
