"""Alertmanager as a source. It is polled, as its webhooks tell neither the whole state nor a silenced alert's end."""

import asyncio
import contextlib
import functools
import re
import ssl
from base64 import b64encode
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from typing import Annotated, Self
from urllib.parse import urlsplit

import aiohttp
from pydantic import AfterValidator, AwareDatetime, Field, model_validator

from nodeward_common.config import ConfigError, ReadableFile, read_secret, server_address
from nodeward_common.masking import mask
from nodeward_common.protocol.health import Record, Status
from nodeward_common.text import describe, one_line
from nodeward_controller.bulk import parse_json
from nodeward_controller.model.nodes.observations import Check
from nodeward_controller.model.nodes.signals import OUR_CONDITION
from nodeward_controller.sources.base import Signal, SourceConfig, SourceError
from nodeward_controller.turns import in_turns

_DEADLINE = 10.0
_LARGEST_REPLY = 16 * 2**20
_CLOCKS_DIFFER_BY = timedelta(seconds=30)
_MATCHER = re.compile(r'\s*[A-Za-z_]\w*\s*(=~|!~|!=|=)\s*("([^"\\]|\\.)*"|[^"\'{},]*?)\s*')


def _matcher(text: str) -> str:
    if not _MATCHER.fullmatch(text):
        raise ValueError(f"""must be one matcher, such as 'severity="critical"', not {text[:80]!r}""")
    return text.strip()


class AlertmanagerConfig(SourceConfig):
    url: Annotated[str, server_address("Alertmanager", "http://127.0.0.1:9093", "password_file")]
    """Alertmanager's address, with its route prefix if it has one."""
    filter: tuple[Annotated[str, AfterValidator(_matcher)], ...] = ('nodeward="act"',)
    """An alert counts only if it meets all of these matchers, so `[]` takes every alert. If clusters share an
    Alertmanager, add a matcher that tells them apart."""
    node_label: Annotated[str, Field(min_length=1)] = "node"
    """The alert's label that names the node. With `instance`, the port is dropped. A domain is dropped too, if no node
    has the whole name."""
    watchdog: Annotated[str, Field(pattern=r"^[\w:.-]+$")] | None = None
    """The name of an alert that always fires, such as `Watchdog`. While it does not, Alertmanager counts as unreadable,
    since the other alerts may have ended only because Prometheus is down."""
    token_file: ReadableFile | None = None
    """A file that holds a bearer token. It is read for each request."""
    user: Annotated[str, Field(pattern=r"^[^:]+$")] | None = None
    """The user for basic authentication, in place of a token."""
    password_file: ReadableFile | None = None
    """A file that holds that user's password. It is read for each request."""
    ca_file: ReadableFile | None = None
    """The CA for a `url` that starts with `https://`. By default, the system's CAs are trusted."""

    @model_validator(mode="after")
    def _is_one_login(self) -> Self:
        if (self.user is None) != (self.password_file is None):
            raise ValueError("user and password_file go together")
        if self.user and self.token_file:
            raise ValueError("set token_file, or user and password_file, not both")
        if self.ca_file and urlsplit(self.url).scheme != "https":
            raise ValueError("ca_file needs a url that starts with https://")
        return self

    def connect(self) -> "Alertmanager":
        return Alertmanager(self)


@functools.lru_cache(2**15)  # each poll brings the same texts, and masking is most of the work
def _masked(text: str) -> str:
    return one_line(mask(text), 500)


class _AlertStatus(Record):
    state: str


_TIMED_OUT = _AlertStatus(state="timed out")


class _Alert(Record):
    labels: dict[str, str]
    annotations: dict[str, str] = {}
    status: _AlertStatus
    fingerprint: str
    updated_at: AwareDatetime = Field(alias="updatedAt")
    ends_at: AwareDatetime = Field(alias="endsAt")
    """When Alertmanager drops it, unless it is sent again. Prometheus keeps that minutes ahead."""

    def as_check(self) -> Check:
        name = one_line(self.labels.get("alertname", "")[:101], 100) or "alert"
        texts = (self.annotations.get(key, "").strip() for key in ("summary", "description", "message"))
        message = _masked(next(filter(None, texts), "the alert is firing")[:2000])
        if self.status.state == "suppressed":  # someone wants nothing done about it, yet nothing is mended
            return Check(name, Status.UNKNOWN, f"the alert is silenced or inhibited: {message}")
        if self.status.state == _TIMED_OUT.state:
            return Check(name, Status.UNKNOWN, f"the alert timed out, and the watchdog may be about to: {message}")
        return Check(name, Status.FAIL, message)


class Alertmanager:
    name = "alertmanager"

    def __init__(self, config: AlertmanagerConfig) -> None:
        self.poll_interval = config.poll_interval
        self._config = config
        self._session: aiohttp.ClientSession | None = None
        self._last_read: list[_Alert] = []

    async def read(self) -> list[Signal]:
        config = self._config
        alerts = await self._alerts(config.filter)
        if config.watchdog:
            if not (watchdogs := await self._alerts([f'alertname="{config.watchdog}"'])):
                raise SourceError(f"the alert {config.watchdog} is not firing, so no other may be getting through")
            alerts += await self._timed_out(alerts, since=max(each.updated_at for each in watchdogs))
            self._last_read = alerts
        return [
            Signal(alert.labels.get(config.node_label), alert.as_check())
            async for alert in in_turns(alerts)
            if alert.labels.get("condition") != OUR_CONDITION  # as kube-state-metrics has it: our own verdict
        ]

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def _timed_out(self, listed: Sequence[_Alert], since: datetime) -> list[_Alert]:
        """When Prometheus stops, its alerts time out one by one, and the watchdog need not be the first."""
        still_there, now = {each.fingerprint async for each in in_turns(listed)}, datetime.now(UTC)
        return [
            each.model_copy(update={"status": _TIMED_OUT})
            async for each in in_turns(self._last_read)
            if each.fingerprint not in still_there and since < each.ends_at <= now + _CLOCKS_DIFFER_BY
        ]

    async def _alerts(self, matchers: Sequence[str]) -> list[_Alert]:
        url, query, body = self._config.url, [("filter", each) for each in matchers], bytearray()
        try:
            # A redirect would take the credentials along.
            async with self._connected().get(
                f"{url}/api/v2/alerts", params=query, headers=self._credentials(), allow_redirects=False
            ) as reply:
                async for chunk in reply.content.iter_any():
                    body += chunk
                    if len(body) > _LARGEST_REPLY:
                        raise SourceError(f"{url} has over {_LARGEST_REPLY >> 20} MiB of alerts; narrow the filter")
        except TimeoutError:
            raise SourceError(f"{url} gave no answer in {_DEADLINE:g} s") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise SourceError(f"{url} cannot be reached: {one_line(describe(error), 300)}") from None
        if reply.status != HTTPStatus.OK:
            said = body[:300].decode(errors="replace").strip() if reply.status == HTTPStatus.BAD_REQUEST else ""
            raise SourceError(f"{url} answered HTTP {reply.status}" + (f": {one_line(said)}" if said else ""))
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(listed := await asyncio.to_thread(parse_json, body), list):
                return [_Alert.model_validate(each) async for each in in_turns(listed)]
        raise SourceError(f"{url} did not answer with a list of alerts; is it Alertmanager's address?")

    def _connected(self) -> aiohttp.ClientSession:
        if self._session is None:
            ca_file = self._config.ca_file
            try:
                tls = ssl.create_default_context(cafile=ca_file) if ca_file else True
            except OSError:
                raise SourceError(f"{ca_file} holds no readable certificate in PEM form") from None
            timeout = aiohttp.ClientTimeout(total=_DEADLINE)
            self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls), timeout=timeout)
        return self._session

    def _credentials(self) -> dict[str, str]:
        """Read anew each time, because something else may renew the file."""
        config = self._config
        try:
            if config.user and config.password_file:
                password = read_secret(config.password_file)
                return {"Authorization": "Basic " + b64encode(f"{config.user}:{password}".encode()).decode()}
            token = read_secret(config.token_file) if config.token_file else None
        except ConfigError as error:
            raise SourceError(str(error)) from None
        if token and not re.fullmatch(r"[!-~]+", token):
            raise SourceError(f"{config.token_file} must hold one token and nothing else")
        return {"Authorization": f"Bearer {token}"} if token else {}
