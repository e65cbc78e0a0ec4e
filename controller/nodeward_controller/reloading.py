"""Taking up an edited config while everything keeps running."""

import logging
from typing import NoReturn

from nodeward_common.config import ConfigError
from nodeward_common.text import some
from nodeward_controller.config import ControllerConfig
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.web.auth import configured_tokens
from nodeward_controller.web.routing import Backend
from nodeward_controller.web.tls import Tls
from nodeward_controller.web.webhooks.sender import read_endpoints
from nodeward_controller.wiring import Wiring

log = logging.getLogger(__name__)

_MOST_KEYS = 30


async def reload_when_wanted(backend: Backend, wiring: Wiring) -> NoReturn:
    file = backend.config_file
    while True:
        await file.reload_wanted.wait()
        file.reload_wanted.clear()
        try:
            changes = await file.changes()
            await _apply(changes.config, backend, wiring)
        except ConfigError as error:
            file.was_refused = True
            log.error("keeping the old config: %s", "; ".join(str(error).splitlines()))
            continue
        file.running, file.was_refused, file.need_restart = changes.config, False, changes.need_restart
        log.info("reloaded the config; changed: %s", some(changes.reloadable, _MOST_KEYS) or "no key")
        if changes.need_restart:
            log.warning("these keys stay as they were until a restart: %s", some(changes.need_restart, _MOST_KEYS))
        _tell_the_feeds(changes.reloadable, backend)


async def _apply(config: ControllerConfig, backend: Backend, wiring: Wiring) -> None:
    """All or nothing: whatever can fail comes first."""
    tokens, endpoints = configured_tokens(config.tokens), read_endpoints(config.webhooks)
    tls = Tls(config.tls) if config.tls else None
    backend.tokens.configured = tokens
    backend.webhooks.configure(config.webhooks, endpoints)
    if backend.tls and tls:
        backend.tls.replace_with(tls)
    await wiring.reconfigure(config)


def _tell_the_feeds(keys: list[str], backend: Backend) -> None:
    for name, manager in backend.managers.items():
        cluster, provider = manager.cluster, manager.cluster.provider
        table = (
            f"providers.{provider.name}." if provider and name not in backend.config.clusters else f"clusters.{name}."
        )
        if own := [key.removeprefix(table) for key in keys if key.startswith(table)]:
            cluster.record(EventKind.CONFIG_RELOADED(keys=some(own, _MOST_KEYS)))
