"""Wiring: from a config to a running controller."""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn

from nodeward_common.config import ConfigError
from nodeward_common.text import describe
from nodeward_controller.clock import Clock
from nodeward_controller.config import ControllerConfig
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.ingest.embedded_broker import embedded_broker
from nodeward_controller.ingest.feed import Feed
from nodeward_controller.operations.estate import Estate
from nodeward_controller.operations.leadership import Leadership
from nodeward_controller.store.database import Deposed, Postgres, StoreError, open_database
from nodeward_controller.store.roster import Roster
from nodeward_controller.store.store import Store
from nodeward_controller.web.auth import Tokens
from nodeward_controller.web.relay import Relay
from nodeward_controller.web.routing import Backend
from nodeward_controller.web.server import serve
from nodeward_controller.web.tls import Tls
from nodeward_controller.web.webhooks import Correspondent, Webhook
from nodeward_controller.wiring import Simulation, Wiring

log = logging.getLogger(__name__)

WhileServing = Callable[[Estate], Coroutine[Any, Any, object]]

_LOOK_EVERY = 1.0


async def run_controller(
    config: ControllerConfig, while_serving: WhileServing, simulation: Simulation | None = None
) -> NoReturn:
    """Run until cancelled. `while_serving` starts once the API answers. A deposed controller joins again as new."""
    rejoining = False
    while True:
        try:
            # In a task of its own, as task groups that fail leave their task marked as cancelled.
            await asyncio.create_task(_serve_one_term(config, while_serving, simulation))
        except (ExceptionGroup, StoreError) as error:
            errors = ExceptionGroup("the controller has stopped", [error])
            if mistakes := errors.subgroup(ConfigError):
                raise ConfigError(describe(mistakes)) from None
            if errors.split(StoreError)[1]:
                raise
            if not (rejoining or errors.subgroup(Deposed)):
                raise StoreError(describe(errors)) from None
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError from None
            log.warning("starting again from the database: %s", describe(errors))
        rejoining = True
        await asyncio.sleep(_LOOK_EVERY)


async def _serve_one_term(config: ControllerConfig, while_serving: WhileServing, simulation: Simulation | None) -> None:
    clock, tls, term = Clock(), Tls(config.tls) if config.tls else None, f"nodeward-{secrets.token_hex(8)}"
    webhooks = [Webhook(name, each, clock) for name, each in config.webhooks.items()]
    async with contextlib.AsyncExitStack() as stack:
        engine = await stack.enter_async_context(open_database(config.database, session=term))
        roster = Roster(engine, clock, term, config.own_url) if isinstance(config.database, Postgres) else None
        store = Store(engine, clock, roster)
        await store.resume_clock()
        tokens = Tokens(config.tokens, store, clock)
        await tokens.load()
        broker = config.broker or await stack.enter_async_context(embedded_broker(config.embedded_broker_port))
        clusters: dict[str, Cluster] = {}
        feed = Feed(broker, clusters, clock)
        wiring = Wiring(config, store, feed, clock, simulation, roster)
        adopted = {name: each.provider for name, each in config.clusters.items()}
        estate = Estate(store, clusters, wiring.open, adopted, wiring.suppliers.keys())
        relay = leadership = None
        if roster:
            await stack.enter_async_context(roster.membership(estate.charges))
            feed.is_led_elsewhere, leadership = estate.knows, Leadership(roster, estate)
            relay = Relay(leadership, estate, store, config.tls.ca_file if config.tls else None)
            stack.push_async_callback(relay.close)
        backend = Backend(estate, store, feed, config, clock, tokens, tls, webhooks, relay)
        async with asyncio.TaskGroup() as outer:
            outer.create_task(store.run())  # it stops last, so that it stores what the others leave
            async with estate.running(), asyncio.TaskGroup() as tasks:
                if leadership:
                    for loop in (leadership.roster.run(), leadership.run(), _keep_up_with_others(backend)):
                        tasks.create_task(loop)
                for charge in () if leadership else sorted(estate.charges):
                    await estate.take_up(charge)
                async with serve(backend):
                    tasks.create_task(store.expire_history(config.keep_history))
                    for webhook in webhooks:
                        tasks.create_task(Correspondent(webhook, estate.stewards, store, clock).run())
                    tasks.create_task(while_serving(estate))
                    await feed.run()


async def _keep_up_with_others(backend: Backend) -> NoReturn:
    """With the tokens, clusters and events that other controllers store."""
    while True:
        await asyncio.sleep(_LOOK_EVERY)
        with contextlib.suppress(StoreError):
            await backend.tokens.load()
            await backend.estate.read_clusters()
            backend.store.look_for_events()
