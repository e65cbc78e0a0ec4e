"""Watching the clusters for each webhook. A webhook only reads, at its own pace, so nothing ever waits for it."""

import asyncio
import contextlib
import math
from collections.abc import Container, Iterator, Mapping
from typing import NoReturn

from nodeward_controller.bulk import computed, kept
from nodeward_controller.clock import Clock
from nodeward_controller.config import WebhookConfig
from nodeward_controller.manager.cluster_manager import ClusterManager
from nodeward_controller.model.history.alert_groups import AlertGroup, AlertGrouper, Told, is_in_service
from nodeward_controller.model.history.automation_actions import ACTION_KINDS, is_action
from nodeward_controller.model.intent import Phase
from nodeward_controller.store.database import StoreError, with_retries
from nodeward_controller.store.store import Store, StoredLedger
from nodeward_controller.turns import in_batches, in_turns
from nodeward_controller.web import views
from nodeward_controller.web.webhooks import notices, pagerduty
from nodeward_controller.web.webhooks.news import DATABASE_WARNING, Format, News
from nodeward_controller.web.webhooks.sender import GIVE_UP_AFTER, Endpoint, Webhook, read_endpoints

FORMATS: Mapping[str, type[Format]] = {
    "json": notices.Json,
    "slack": notices.Slack,
    "pagerduty": pagerduty.PagerDuty,
}

_LOOK_EVERY = 0.5
_EVENTS_AT_ONCE = 1000


class _ClusterWatch:
    """Gathers one cluster's news for one webhook."""

    def __init__(self, webhook: Webhook, manager: ClusterManager, store: Store) -> None:
        self._webhook = webhook
        self._cluster = cluster = manager.cluster
        self._index = manager.metering.problem_index
        self._store = store
        ledger = StoredLedger(store, f"webhook/{webhook.name}/{cluster.name}")
        self._format = FORMATS[webhook.config.format](webhook, cluster.name, ledger)
        self._grouper = AlertGrouper(webhook.config.group_wait)
        self._read_up_to = 0

    async def run(self) -> None:
        await self._resume()
        while self._cluster.intent.phase is not Phase.DELETED:
            with contextlib.suppress(StoreError):  # which is news too
                await self._read_events()
            await self._look()
            await self._format.catch_up()
            await asyncio.sleep(_LOOK_EVERY)
        await self._tell_the_end()

    @with_retries
    async def _resume(self) -> None:
        """A node with an open incident was told of before a restart, so its return is news even if it is well now."""
        self._read_up_to = await self._store.last_event_number(self._cluster.name)
        told = await self._format.recall()
        out = {each.node: "" async for each in in_turns(list(self._cluster.incidents.values())) if each.is_open}
        self._grouper = AlertGrouper(self._grouper.wait, Told({**out, **told.ailing}, told.warnings))

    async def _read_events(self) -> None:
        cluster, wanted = self._cluster, self._webhook.config.events
        if (last := await self._store.last_event_number(cluster.name)) <= self._read_up_to:
            return
        kinds = ACTION_KINDS.union(wanted)
        rows = await self._store.events_after(self._read_up_to, _EVENTS_AT_ONCE, kinds, cluster=cluster.name)
        for _, event in rows:
            if event.kind in wanted:
                self._grouper.hear(cluster.clock.now(), event)
            if event.node and is_action(event, node_is_in_trouble=self._is_in_trouble(event.node)):
                self._grouper.hear_action(cluster.clock.now(), event)
        self._read_up_to = rows[-1][0] if rows else last

    def _is_in_trouble(self, node: str) -> bool:
        return node in self._cluster.incidents or bool(self._cluster.record_of(node).announcement)

    async def _look(self) -> None:
        """What it notes as told and what it tells are from one snapshot, or a node that flaps could be missed."""
        cluster, grouper, affected = self._cluster, self._grouper, await self._index.snapshot()
        ailing = {each.node: each.problem.check async for batch in in_batches(affected) for each in batch}
        async for name in in_turns(await kept(grouper.told.ailing, lambda name: name not in ailing)):
            if (node := cluster.nodes.get(name)) and not is_in_service(node.verdict):
                ailing[name] = grouper.told.ailing[name]
        warnings = cluster.verdict().warnings_beside_problems
        if self._store.problem:
            warnings[DATABASE_WARNING] = self._store.problem
        grouper.wait = self._webhook.config.group_wait
        grouper.see(now := cluster.clock.now(), ailing, warnings)
        if grouper.is_due(now) and (group := await self._take(now, set(cluster.nodes), len(ailing))):
            fresh = await kept(
                await self._index.grouped(affected), lambda each: not group.ailing.isdisjoint(each.nodes)
            )
            problems = [await views.problem(cluster, each) async for each in in_turns(fresh)]
            await self._format.tell(News(cluster.clock.wall(), group, problems))

    async def _take(self, now: float, present: Container[str], ailing: int) -> AlertGroup | None:
        return await computed(lambda: self._grouper.take(now, present), size=ailing + len(self._grouper.told.ailing))

    async def _tell_the_end(self) -> None:
        """All that was wrong with a deleted cluster is over."""
        self._grouper.see(self._cluster.clock.now(), {}, {})
        if group := await self._take(math.inf, present=(), ailing=0):
            await self._format.tell(News(self._cluster.clock.wall(), group, []))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(GIVE_UP_AFTER):
                while not await self._format.catch_up():  # noqa: ASYNC110 - each call sends what is due
                    await asyncio.sleep(_LOOK_EVERY)


async def _notify(webhook: Webhook, managers: Mapping[str, ClusterManager], store: Store) -> NoReturn:
    """Keep a watch on each of its clusters that this controller leads."""
    watches: dict[tuple[ClusterManager, str], asyncio.Task[None]] = {}
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(webhook.run())
        while True:
            names, form = webhook.config.clusters, webhook.config.format
            wanted = {(manager, form) for name, manager in managers.items() if names is None or name in names}
            for manager, old_form in watches.keys() - wanted:
                watch = watches.pop((manager, old_form))
                if manager.cluster.intent.phase is not Phase.DELETED:  # that one ends by itself
                    watch.cancel()
            for manager, _ in wanted - watches.keys():
                watches[manager, form] = tasks.create_task(_ClusterWatch(webhook, manager, store).run())
            await asyncio.sleep(_LOOK_EVERY)


class Webhooks:
    """Those of the config. One that outlasts a reload keeps its queue, and does not repeat what it has told."""

    def __init__(self, configs: Mapping[str, WebhookConfig], clock: Clock) -> None:
        self._clock = clock
        self._by_name: dict[str, Webhook] = {}
        self._changed = asyncio.Event()
        self.configure(configs, read_endpoints(configs))

    def __iter__(self) -> Iterator[Webhook]:
        return iter(self._by_name.values())

    def configure(self, configs: Mapping[str, WebhookConfig], endpoints: Mapping[str, Endpoint]) -> None:
        known, self._by_name = self._by_name, {}
        for name, config in configs.items():
            self._by_name[name] = webhook = known.get(name) or Webhook(name, config, endpoints[name], self._clock)
            webhook.config, webhook.endpoint = config, endpoints[name]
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
                    running[added] = tasks.create_task(_notify(added, managers, store))
