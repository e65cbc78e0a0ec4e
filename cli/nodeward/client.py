"""Talking to the controller. It uses the standard library, as an HTTP package would double the start-up time."""

import contextlib
import http.client
import json
import os
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import quote, urlencode, urlsplit

from pydantic import BaseModel, ValidationError

from nodeward.exits import Exit, Stop
from nodeward_common.local import DEFAULT_URL, admin_token_files
from nodeward_common.resources import Cluster, Page, Problem
from nodeward_common.text import describe, some

Resource = TypeVar("Resource", bound=BaseModel)

_TIMEOUT = 60.0
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_EXITS: Mapping[int, Exit] = {
    HTTPStatus.BAD_REQUEST: Exit.BAD_INPUT,
    HTTPStatus.NOT_FOUND: Exit.BAD_INPUT,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: Exit.BAD_INPUT,
    HTTPStatus.UNAUTHORIZED: Exit.REFUSED,
    HTTPStatus.FORBIDDEN: Exit.REFUSED,
    HTTPStatus.CONFLICT: Exit.REFUSED,
}


class Unreachable(Stop):
    def __init__(self, message: str) -> None:
        super().__init__(Exit.UNREACHABLE, message)


def path(*parts: str) -> str:
    """Join parts of a path, each as text, whatever is in it."""
    if not all(parts):
        raise Stop(Exit.BAD_INPUT, "a name is empty")
    return "".join(f"/{quote(part, safe='', errors='replace')}" for part in parts)


class Client:
    def __init__(self) -> None:
        self.url = os.environ.get("NODEWARD_URL") or DEFAULT_URL
        try:
            self._address = urlsplit(self.url)
            usable = self._address.scheme in ("http", "https") and self._address.hostname and self._address.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise Stop(Exit.BAD_INPUT, f"NODEWARD_URL must look like {DEFAULT_URL}, not {self.url!r}")

    def get(self, model: type[Resource], where: str, **query: object) -> Resource:
        given = {name: value for name, value in query.items() if value is not None}
        return self._parse(model, self._request("GET", f"{where}?{urlencode(given, errors='replace')}", None, {}))

    def post(self, model: type[Resource], where: str, key: str | None = None, /, **body: object) -> Resource:
        """A request that is sent again with the same `key` gets the operation that it began the first time."""
        given = {name: value for name, value in body.items() if value is not None}
        headers = {"Idempotency-Key": quote(key, errors="replace")} if key else {}
        return self._parse(model, self._request("POST", where, json.dumps(given).encode(), headers))

    def each(self, model: type[Resource], where: str, **query: object) -> Iterator[Resource]:
        """Every item of a list, page by page."""
        page_model: Any = Page.__class_getitem__(model)
        cursor = None
        while True:
            page = self.get(page_model, where, cursor=cursor, **query)
            yield from page.items
            if (cursor := page.next) is None:
                return

    def cluster_name(self, given: str | None) -> str:
        """The cluster that a command is about: the one named, or the only one."""
        if given is not None:
            return given
        match [cluster.name for cluster in self.each(Cluster, "/clusters")]:
            case [only]:
                return only
            case []:
                raise Stop(Exit.BAD_INPUT, "there is no cluster yet")
            case several:
                raise Stop(Exit.BAD_INPUT, f"there are several clusters ({some(several)}); choose one with --cluster")

    def _request(self, method: str, where: str, body: bytes | None, headers: Mapping[str, str]) -> bytes:
        for token in self._tokens():
            status, reply = self._exchange(method, where, body, token, headers)
            if status != HTTPStatus.UNAUTHORIZED:
                break
        if status < HTTPStatus.MULTIPLE_CHOICES:
            return reply
        if status == HTTPStatus.UNAUTHORIZED:
            cause = "does not know the token in" if os.environ.get("NODEWARD_TOKEN") else "needs a token; set"
            raise Stop(Exit.REFUSED, f"the controller at {self.url} {cause} NODEWARD_TOKEN")
        raise Stop(_EXITS.get(status, Exit.FAILED), self._parse(Problem, reply).detail)

    def _tokens(self) -> list[str]:
        if token := os.environ.get("NODEWARD_TOKEN", "").strip():
            if not token.isprintable():
                raise Stop(Exit.BAD_INPUT, "NODEWARD_TOKEN has a line break or another control character in it")
            return [token]
        found = []
        for file in admin_token_files() if self._address.hostname in _LOOPBACK else ():  # they never leave the machine
            with contextlib.suppress(OSError):
                found.append(file.read_text().strip())
        return found or [""]

    def _exchange(
        self, method: str, where: str, body: bytes | None, token: str, more: Mapping[str, str]
    ) -> tuple[int, bytes]:
        address = self._address
        kind = http.client.HTTPSConnection if address.scheme == "https" else http.client.HTTPConnection
        texts = {"Authorization": f"Bearer {token}", "Content-Type": "application/json", **more}
        headers = {name: text.encode() for name, text in texts.items()}
        try:
            with contextlib.closing(kind(address.hostname or "", address.port, timeout=_TIMEOUT)) as connection:
                connection.request(method, f"{address.path.rstrip('/')}/api/v1{where}", body, headers)
                reply = connection.getresponse()
                return reply.status, reply.read()
        except (OSError, http.client.HTTPException) as error:
            cause = getattr(error, "strerror", None) or describe(error)
            hint = "" if os.environ.get("NODEWARD_URL") else "; set NODEWARD_URL, or try `nodeward demo`"
            raise Unreachable(f"cannot reach the controller at {self.url}: {cause}{hint}") from None

    def _parse(self, model: type[Resource], reply: bytes) -> Resource:
        try:
            return model.model_validate_json(reply)
        except ValidationError:
            raise Unreachable(f"{self.url} does not answer as a Nodeward controller: {reply[:80]!r}") from None
