"""Telling a URL what goes wrong. A webhook only reads, at its own pace, so nothing ever waits for it."""

import asyncio
import contextlib
import json
import logging
from collections import deque
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from typing import NoReturn
from urllib.parse import urlsplit

import aiohttp

from nodeward_common.config import ConfigError, read_secret
from nodeward_common.runtime.backoff import Backoff
from nodeward_controller.clock import Clock
from nodeward_controller.config import WebhookConfig
from nodeward_controller.manager.cluster_manager import ClusterManager
from nodeward_controller.model.history.alert_groups import AlertGrouper
from nodeward_controller.store.database import StoreError
from nodeward_controller.store.store import Store
from nodeward_controller.web import views
from nodeward_controller.web.webhooks.notices import notice

log = logging.getLogger(__name__)

MOST_WAITING = 50

_LOOK_EVERY = 0.5
_EVENTS_AT_ONCE = 1000
_TIMEOUT = aiohttp.ClientTimeout(total=10)
_LONGEST_DELAY = 60.0
_GIVE_UP_AFTER = 3600.0
_PASSING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


class Webhook:
    """The sending end: a bounded queue, delivered in order."""

    def __init__(self, name: str, config: WebhookConfig, url: str, clock: Clock) -> None:
        self.name = name
        self.config = config
        self.url = url
        self.problem: str | None = None
        self.sent = self.dropped = 0
        self._clock = clock
        self._waiting: deque[tuple[float, str]] = deque(maxlen=MOST_WAITING)
        self._filled = asyncio.Event()

    def send(self, body: str) -> None:
        self.dropped += len(self._waiting) == MOST_WAITING  # the oldest makes room
        self._waiting.append((self._clock.now() + _GIVE_UP_AFTER, body))
        self._filled.set()

    async def run(self) -> NoReturn:
        async with aiohttp.ClientSession(timeout=_TIMEOUT, cookie_jar=aiohttp.DummyCookieJar()) as session:
            while True:
                await self._filled.wait()
                while self._waiting:
                    await self._deliver(session, *self._waiting.popleft())
                self._filled.clear()

    async def _deliver(self, session: aiohttp.ClientSession, deadline: float, body: str) -> None:
        backoff = Backoff(1.0, _LONGEST_DELAY)
        while True:
            problem, retry_after = await self._post(session, body)
            if problem and problem != self.problem:
                log.warning("cannot reach the webhook %s: %s", self.name, problem)
            self.problem = problem
            if not problem:
                self.sent += 1
                return
            if retry_after is None or self._clock.now() + retry_after > deadline:
                self.dropped += 1
                return
            await asyncio.sleep(max(retry_after, backoff.next_delay()))

    async def _post(self, session: aiohttp.ClientSession, body: str) -> tuple[str | None, float | None]:
        """What went wrong, and how long at least to wait if it is worth another try."""
        headers = {"Content-Type": "application/json"}
        try:
            async with session.post(self.url, data=body, headers=headers, allow_redirects=False) as reply:
                status, retry_after = reply.status, reply.headers.get("Retry-After", "")
        except (aiohttp.ClientError, TimeoutError, UnicodeError) as error:
            return type(error).__name__, 0.0  # its text may hold the URL
        if status < HTTPStatus.MULTIPLE_CHOICES:
            return None, None
        if status < HTTPStatus.INTERNAL_SERVER_ERROR and status not in _PASSING:
            return f"it answered {status}", None
        return f"it answered {status}", float(retry_after) if retry_after.isdecimal() else 0.0


class WebhookNotifier:
    """The watching end: it gathers each cluster's news for one webhook."""

    def __init__(self, webhook: Webhook, managers: Mapping[str, ClusterManager], store: Store, clock: Clock) -> None:
        self._webhook = webhook
        self._managers = managers
        self._store = store
        self._clock = clock
        self._groupers: dict[str, AlertGrouper] = {}
        self._read_up_to: dict[str, int] = {}

    @property
    def _config(self) -> WebhookConfig:
        return self._webhook.config

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._webhook.run())
            while True:
                wanted = self._config.clusters
                names = [name for name in self._managers if wanted is None or name in wanted]
                self._groupers = {
                    name: self._groupers.get(name) or AlertGrouper(self._config.group_wait) for name in names
                }
                self._read_up_to = {name: number for name, number in self._read_up_to.items() if name in self._groupers}
                for name, grouper in self._groupers.items():
                    grouper.wait = self._config.group_wait
                    with contextlib.suppress(StoreError):  # which is news too
                        await self._read_events(name, grouper)
                    if manager := self._managers.get(name):
                        await self._look_at(manager, grouper)
                await asyncio.sleep(_LOOK_EVERY)

    async def _read_events(self, cluster: str, grouper: AlertGrouper) -> None:
        last = await self._store.last_event_number(cluster)
        if last > (after := self._read_up_to.get(cluster, last)):
            rows = await self._store.events_after(after, _EVENTS_AT_ONCE, self._config.events, cluster=cluster)
            for _, event in rows:
                grouper.hear(self._clock.now(), event)
            last = rows[-1][0] if rows else last
        self._read_up_to[cluster] = last

    async def _look_at(self, manager: ClusterManager, grouper: AlertGrouper) -> None:
        cluster, index, now = manager.cluster, manager.metering.problem_index, self._clock.now()
        # A pool's warning only counts the nodes that the problems name.
        warnings = {key: text for key, text in cluster.verdict().warnings.items() if not key.startswith("pool/")}
        if self._store.problem:
            warnings["database"] = self._store.problem
        grouper.see(now, {name: case.problem.check for name, case in index.affected.items()}, warnings)
        if group := grouper.take(now):
            fresh = [each for each in await index.problems() if not group.ailing.isdisjoint(each.nodes)]
            news = notice(cluster.name, self._clock.wall(), group, [views.problem(cluster, each) for each in fresh])
            self._webhook.send(
                json.dumps(news.for_slack()) if self._config.format == "slack" else news.model_dump_json()
            )


class Webhooks:
    """Those of the config. One that outlasts a reload keeps its queue, and does not repeat what it has told."""

    def __init__(self, configs: Mapping[str, WebhookConfig], clock: Clock) -> None:
        self._clock = clock
        self._by_name: dict[str, Webhook] = {}
        self._changed = asyncio.Event()
        self.configure(configs, read_urls(configs))

    def __iter__(self) -> Iterator[Webhook]:
        return iter(self._by_name.values())

    def configure(self, configs: Mapping[str, WebhookConfig], urls: Mapping[str, str]) -> None:
        known, self._by_name = self._by_name, {}
        for name, config in configs.items():
            self._by_name[name] = webhook = known.get(name) or Webhook(name, config, urls[name], self._clock)
            webhook.config, webhook.url = config, urls[name]
        self._changed.set()

    async def run(self, managers: Mapping[str, ClusterManager], store: Store) -> NoReturn:
        running: dict[Webhook, asyncio.Task[NoReturn]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._changed.wait()
                self._changed.clear()
                for removed in running.keys() - self:
                    running.pop(removed).cancel()
                for added in set(self) - running.keys():
                    running[added] = tasks.create_task(WebhookNotifier(added, managers, store, self._clock).run())


def read_urls(configs: Mapping[str, WebhookConfig]) -> dict[str, str]:
    return {name: _read_url(config) for name, config in configs.items()}


def _read_url(config: WebhookConfig) -> str:
    with contextlib.suppress(ValueError):
        parts = urlsplit(url := read_secret(config.url_file))
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and len(url.split()) == 1:
            return url
    raise ConfigError(f"{config.url_file}: should hold just one URL, which starts with https:// or http://")
