"""The config file of a running controller, which may have been edited since it was loaded."""

import asyncio
from pathlib import Path

from nodeward_common.config import ConfigError, load_config
from nodeward_common.runtime.threads import in_thread
from nodeward_controller import config_changes
from nodeward_controller.config import ControllerConfig
from nodeward_controller.config_changes import ConfigChanges
from nodeward_controller.web.auth import read_tokens
from nodeward_controller.web.tls import Tls
from nodeward_controller.web.webhooks.sender import read_endpoints

_READ_WITHIN = 10.0


def load_checked(path: Path) -> ControllerConfig:
    """Also read the secrets that a start or a reload would. Nothing is written, and nothing is contacted."""
    config = load_config(path, ControllerConfig)
    read_tokens(config.tokens)
    read_endpoints(config.webhooks)
    if config.tls:
        Tls(config.tls)
    if config.enroll:
        from nodeward_controller.enrollment.signer import Signer  # only here, as in daemon.py

        Signer(config.enroll)
    return config


class ConfigFile:
    def __init__(self, running: ControllerConfig, path: Path | None = None) -> None:
        """The demo's config has no path."""
        self.running = running
        self.path = path
        self.reload_wanted = asyncio.Event()
        self.was_refused = False
        """Whether the last reload was."""
        self.need_restart: list[str] = []
        """The keys that the last reload left as they were."""

    async def changes(self) -> ConfigChanges:
        """Raises ConfigError."""
        path, running = self.path, self.running
        try:
            async with asyncio.timeout(_READ_WITHIN):
                return await in_thread(lambda: config_changes.compare(running, load_checked(path) if path else running))
        except TimeoutError:
            raise ConfigError(f"{path}: it or a file that it names was not read in {_READ_WITHIN:g} s") from None
