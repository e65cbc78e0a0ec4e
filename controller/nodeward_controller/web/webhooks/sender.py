"""Posting to a webhook's URL, and trying again where that may help."""

import asyncio
import contextlib
import logging
import re
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import NoReturn
from urllib.parse import urlsplit

import aiohttp

from nodeward_common.config import ConfigError, read_secret
from nodeward_common.runtime.backoff import Backoff
from nodeward_controller.clock import Clock
from nodeward_controller.config import WebhookConfig

log = logging.getLogger(__name__)

MOST_WAITING = 50
LONGEST_DELAY = 60.0
GIVE_UP_AFTER = 3600.0

_TIMEOUT = aiohttp.ClientTimeout(total=10)
_PASSING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
_ROUTING_KEY = re.compile(r"[A-Za-z0-9]{32}")


@dataclass(frozen=True, slots=True, repr=False)
class Endpoint:
    """A webhook's secrets."""

    url: str
    routing_key: str | None = None


@dataclass(frozen=True, slots=True)
class Failure:
    problem: str
    retry_after: float | None
    """How long to wait at least, if it is worth another try."""


class Webhook:
    """The sending end: one try at a time with `post`, or a bounded queue that is delivered in order with `send`."""

    def __init__(self, name: str, config: WebhookConfig, endpoint: Endpoint, clock: Clock) -> None:
        self.name = name
        self.config = config
        self.endpoint = endpoint
        self.clock = clock
        self.problem: str | None = None
        self.sent = self.dropped = 0
        self._waiting: deque[tuple[float, str]] = deque(maxlen=MOST_WAITING)
        self._filled = asyncio.Event()

    def send(self, body: str) -> None:
        self.dropped += len(self._waiting) == MOST_WAITING  # the oldest makes room
        self._waiting.append((self.clock.now() + GIVE_UP_AFTER, body))
        self._filled.set()

    async def run(self) -> NoReturn:
        while True:
            await self._filled.wait()
            while self._waiting:
                await self._deliver(*self._waiting.popleft())
            self._filled.clear()

    async def post(self, body: str) -> Failure | None:
        failure = await self._try(body)
        if failure and failure.problem != self.problem:
            log.warning("cannot reach the webhook %s: %s", self.name, failure.problem)
        self.problem = failure.problem if failure else None
        self.sent += not failure
        return failure

    async def _deliver(self, deadline: float, body: str) -> None:
        backoff = Backoff(1.0, LONGEST_DELAY)
        while failure := await self.post(body):
            if failure.retry_after is None or self.clock.now() + failure.retry_after > deadline:
                self.dropped += 1
                return
            await asyncio.sleep(max(failure.retry_after, backoff.next_delay()))

    async def _try(self, body: str) -> Failure | None:
        url, headers = self.endpoint.url, {"Content-Type": "application/json"}
        try:
            async with aiohttp.request(
                "POST", url, data=body, headers=headers, allow_redirects=False, timeout=_TIMEOUT
            ) as reply:
                status, retry_after = reply.status, reply.headers.get("Retry-After", "")
        except (aiohttp.ClientError, TimeoutError, UnicodeError) as error:
            return Failure(type(error).__name__, 0.0)  # its text may hold the URL
        if status < HTTPStatus.MULTIPLE_CHOICES:
            return None
        if status < HTTPStatus.INTERNAL_SERVER_ERROR and status not in _PASSING:
            return Failure(f"it answered {status}", None)
        return Failure(f"it answered {status}", float(retry_after) if retry_after.isdecimal() else 0.0)


def read_endpoints(configs: Mapping[str, WebhookConfig]) -> dict[str, Endpoint]:
    return {
        name: Endpoint(_read_url(config.url_file), _read_routing_key(config.routing_key_file))
        for name, config in configs.items()
    }


def _read_url(file: Path) -> str:
    with contextlib.suppress(ValueError):
        parts = urlsplit(url := read_secret(file))
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and len(url.split()) == 1:
            return url
    raise ConfigError(f"{file}: should hold just one URL, which starts with https:// or http://")


def _read_routing_key(file: Path | None) -> str | None:
    key = read_secret(file) if file else None
    if key and not _ROUTING_KEY.fullmatch(key):
        raise ConfigError(f"{file}: should hold an integration key, which is 32 letters and digits")
    return key
