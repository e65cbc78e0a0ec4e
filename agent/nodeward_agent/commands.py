"""The `run` and `check` commands."""

import asyncio
import contextlib
import json
import logging
import signal
from collections.abc import Sequence
from pathlib import Path

from nodeward_agent.agent import Agent
from nodeward_agent.cache import read_cache
from nodeward_agent.config import AgentConfig, read_config
from nodeward_agent.runner import measure
from nodeward_agent.state import StateDir
from nodeward_agent.suite import Suite
from nodeward_common.config import ConfigError
from nodeward_common.protocol.health import CheckResult, Status, worst
from nodeward_common.runtime.service import until_signalled
from nodeward_common.runtime.systemd import Notifier
from nodeward_common.runtime.threads import DaemonThreads
from nodeward_common.text import one_line

log = logging.getLogger(__name__)


async def run(config: AgentConfig, path: Path | None) -> int:
    _never_wait_for_threads()
    notifier = Notifier()
    agent = Agent(config)
    refusal = ""

    def reload() -> None:
        nonlocal refusal
        try:
            agent.reconfigure(read_config(path))
        except ConfigError as error:
            refusal = "reload refused, see the log; "
            log.error("keeping the old config: %s", "; ".join(str(error).splitlines()))
        else:
            refusal = ""
            log.info("reloaded the config")

    async def serve() -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(agent.run())
            tasks.create_task(notifier.keep_alive(lambda: refusal + agent.status()))

    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reload)
    await until_signalled(serve())
    log.info("stopped")
    return 0


async def check(config: AgentConfig, *, cached: bool, as_json: bool) -> int:
    _never_wait_for_threads()
    state = StateDir(config.state_dir, read_only=True)
    results = read_cache(state, config.boot_id()) if cached else await _measure_once(config, state)
    health = worst(result.status for result in results)
    if as_json:
        checks = [result.model_dump(mode="json", exclude_none=True) for result in results]
        print(json.dumps({"health": health, "checks": checks}, indent=2))
    else:
        width = max((len(result.name) for result in results), default=0)
        for result in results:
            print(f"{result.name:{width}}  {result.status:7}  {one_line(result.message)}")
        print(f"\nhealth: {health}")
    return int(health is Status.FAIL)


async def _measure_once(config: AgentConfig, state: StateDir) -> Sequence[CheckResult]:
    # Stopped by `timeout` or by Slurm, it must still take its scripts with it, as it does on Ctrl-C.
    task = asyncio.current_task()
    assert task
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    checks = Suite(config, state).checks
    with contextlib.ExitStack() as stack:
        for one in checks:
            stack.callback(one.close)
        return await asyncio.gather(*map(measure, checks))


def _never_wait_for_threads() -> None:
    """A connect to a frozen broker, or a read from a hung mount, must not hold up the exit."""
    asyncio.get_running_loop().set_default_executor(DaemonThreads())
