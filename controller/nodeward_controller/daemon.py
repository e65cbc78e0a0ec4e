"""From a config to a running controller.

A controller lives in terms. Each builds everything afresh from the database, and ends when the controller is stopped
or deposed, so that nothing a deposed leader believed outlasts it. On SQLite there is only ever one term.
"""

import asyncio
import contextlib
import functools
import logging
import secrets
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, NoReturn

from nodeward_common.config import ConfigError
from nodeward_common.text import describe
from nodeward_controller.clock import Clock
from nodeward_controller.config import ControllerConfig
from nodeward_controller.enrollment.proofs import Schedulers
from nodeward_controller.enrollment.revocations import Revocations
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.garbage_collection import collect_all, collect_leaks, keep_collections_short
from nodeward_controller.ingest.embedded_broker import embedded_broker
from nodeward_controller.ingest.feed import Feed
from nodeward_controller.manager.cluster_registry import ClusterRegistry
from nodeward_controller.manager.leadership import Leadership
from nodeward_controller.manager.retention import keep_expiring_nodes
from nodeward_controller.reloading import reload_when_wanted
from nodeward_controller.store.database import Deposed, Postgres, StoreError, open_database
from nodeward_controller.store.lease_store import LeaseStore
from nodeward_controller.store.migrating import Progress
from nodeward_controller.store.store import Store
from nodeward_controller.web.auth import Tokens
from nodeward_controller.web.certificate_watch import CertificateWatch
from nodeward_controller.web.config_file import ConfigFile
from nodeward_controller.web.event_streams import EventStreams
from nodeward_controller.web.relay import Relay
from nodeward_controller.web.routing import Backend
from nodeward_controller.web.server import serve
from nodeward_controller.web.tls import Tls
from nodeward_controller.web.webhooks.notifier import Webhooks
from nodeward_controller.wiring import Simulation, Wiring

log = logging.getLogger(__name__)

WhileServing = Callable[[ClusterRegistry], Coroutine[Any, Any, object]]

_REJOIN_AFTER = 1.0
_KEEP_UP_EVERY = 1.0


async def run_controller(
    file: ConfigFile,
    while_serving: WhileServing,
    simulation: Simulation | None = None,
    on_migration: Progress | None = None,
) -> NoReturn:
    """Run until cancelled. `while_serving` runs in each term, from when the API answers."""
    is_first_term, logged, has_served = True, None, False

    async def serving(registry: ClusterRegistry) -> None:
        nonlocal logged, has_served
        logged, has_served = None, True
        await while_serving(registry)

    while True:
        try:
            # In a task of its own, as task groups that fail leave their task marked as cancelled.
            await asyncio.create_task(_one_term(file, serving, simulation, on_migration))
        except (ExceptionGroup, StoreError) as error:
            if (reason := _reason_to_rejoin(error, is_first_term=is_first_term)) != logged:
                log.warning("starting again from the database: %s", reason)
            logged = reason
        await asyncio.sleep(_REJOIN_AFTER)
        if has_served:
            collect_all()  # its fleet is garbage now, and nothing waits for a controller between two terms
        is_first_term = has_served = False


def _reason_to_rejoin(error: Exception, *, is_first_term: bool) -> str:
    """Raises whatever ends the controller instead."""
    errors = ExceptionGroup("the controller has stopped", [error])
    if mistakes := errors.subgroup(ConfigError):
        raise ConfigError(describe(mistakes)) from None
    if errors.split(StoreError)[1]:  # a bug
        raise error
    if (task := asyncio.current_task()) and task.cancelling():  # the error has taken the place of a stop
        raise asyncio.CancelledError from None
    if is_first_term and not errors.subgroup(Deposed):  # whoever starts it should hear of a wrong URL or password
        raise StoreError(describe(errors)) from None
    return describe(errors)


async def _one_term(
    file: ConfigFile, while_serving: WhileServing, simulation: Simulation | None, on_migration: Progress | None
) -> None:
    """What starts first stops last: the API closes, then the clusters stop, and the store saves what they leave."""
    async with _assembled(file, simulation, on_migration) as (backend, wiring), asyncio.TaskGroup() as storing:
        registry, store, config = backend.registry, backend.store, file.running
        storing.create_task(store.run())
        storing.create_task(keep_collections_short())
        async with registry.running(), asyncio.TaskGroup() as tasks:
            if backend.relay:
                tasks.create_task(_lead_a_share(backend, backend.relay.leadership))
            else:
                for charge in sorted(registry.charges):
                    await registry.take_up(charge)
            async with serve(backend):
                tasks.create_task(store.expire_history(config.keep_history))
                tasks.create_task(keep_expiring_nodes(registry.managers, store, config.keep_history))
                tasks.create_task(backend.webhooks.run(registry.managers, store))
                tasks.create_task(reload_when_wanted(backend, wiring))
                tasks.create_task(backend.certificate_watch.run())
                tasks.create_task(collect_leaks(registry.count_nodes))
                tasks.create_task(while_serving(registry))
                await backend.feed.run()


@contextlib.asynccontextmanager
async def _assembled(
    file: ConfigFile, simulation: Simulation | None, on_migration: Progress | None
) -> AsyncIterator[tuple[Backend, Wiring]]:
    """A term's parts, connected to each other and not yet running."""
    term, clock, config = f"nodeward-{secrets.token_hex(8)}", Clock(), file.running
    tls = Tls(config.tls) if config.tls else None
    webhooks = Webhooks(config.webhooks, clock)
    async with contextlib.AsyncExitStack() as stack:
        engine = await stack.enter_async_context(open_database(config.database, session=term, on_progress=on_migration))
        lease_store = LeaseStore(engine, clock, term, config.own_url) if isinstance(config.database, Postgres) else None
        store = Store(engine, clock, lease_store)
        await store.resume_clock()
        tokens = Tokens(config.tokens, store, clock)
        await tokens.load()

        broker = config.broker or await stack.enter_async_context(embedded_broker(config.embedded_broker_port))
        clusters: dict[str, Cluster] = {}
        feed = Feed(broker, clusters, clock, store.wait_for_room)
        wiring = Wiring(config, store, feed, clock, simulation, lease_store)
        adopted = {name: each.provider for name, each in config.clusters.items()}
        registry = ClusterRegistry(store, clusters, wiring.open, adopted, wiring.providers.keys())

        revocations, enroller = Revocations(store, clock), None
        await revocations.load()
        feed.is_revoked = revocations.is_revoked
        if config.enroll:
            # Only here, as `cryptography` takes 10 MiB.
            from nodeward_controller.enrollment.enroller import Enroller
            from nodeward_controller.enrollment.signer import Signer

            schedulers_of = functools.partial(_schedulers_of, config, registry)
            enroller = Enroller(Signer(config.enroll), schedulers_of, revocations, store, clock)
            stack.push_async_callback(enroller.close)

        relay = None
        if lease_store:
            await stack.enter_async_context(lease_store.as_member(registry.charges, adopted))
            feed.is_led_elsewhere = registry.knows
            relay = Relay(Leadership(lease_store, registry), registry, store, tls)
            stack.push_async_callback(relay.close)
        streams, watch = EventStreams(store), CertificateWatch(config, tls, clock)
        backend = Backend(
            registry, store, feed, file, clock, tokens, tls, webhooks, relay, streams, revocations, enroller, watch
        )
        yield backend, wiring


async def _schedulers_of(config: ControllerConfig, registry: ClusterRegistry, cluster: str) -> Schedulers | None:
    provider = await registry.provider_of(cluster)
    tables = config.of_cluster(cluster, provider)
    return (tables.kubernetes, tables.slurm) if provider or cluster in config.clusters else None


async def _lead_a_share(backend: Backend, leadership: Leadership) -> NoReturn:
    """Beat, take up clusters, and keep up with the tokens, clusters and events that the other controllers store."""
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(leadership.lease_store.run())
        tasks.create_task(leadership.run())
        while True:
            await asyncio.sleep(_KEEP_UP_EVERY)
            with contextlib.suppress(StoreError):
                await backend.tokens.load()
                await backend.revocations.load()
                await backend.registry.read_clusters()
                backend.store.look_for_events()
