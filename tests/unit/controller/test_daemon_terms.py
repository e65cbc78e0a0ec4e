"""A controller between its terms, on a virtual clock."""

import gc

import pytest

from nodeward_common.config import ConfigError
from nodeward_controller import daemon
from nodeward_controller.config import ControllerConfig
from nodeward_controller.store.database import Deposed, StoreError
from nodeward_controller.web.config_file import ConfigFile


@pytest.mark.looptime
async def test_a_cause_is_logged_once_however_long_it_lasts_and_again_if_it_ends_another_term(monkeypatch, caplog):
    away = [StoreError("the database is away")] * 60
    endings = iter([Deposed("evicted"), *away, Deposed("evicted"), Deposed("evicted"), ConfigError("the end")])

    async def term(_config, while_serving, _simulation, _on_migration):
        if isinstance(ending := next(endings), Deposed):
            await while_serving(None)
        raise ending

    async def serving(_registry):
        pass

    gc.collect()  # asyncio logs the tasks that earlier tests left, whenever they are collected
    caplog.clear()
    monkeypatch.setattr(daemon, "_one_term", term)
    with pytest.raises(ConfigError, match="the end"):
        await daemon.run_controller(ConfigFile(ControllerConfig()), serving)
    causes = [message.rpartition(": ")[2] for message in caplog.messages]
    assert causes == ["evicted", "the database is away", "evicted", "evicted"]
