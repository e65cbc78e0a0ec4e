"""A whole agent: checks, runner, reporter and cache. It handles no signal, so any event loop can host it."""

import asyncio
import logging
from collections.abc import Callable
from datetime import datetime
from typing import NoReturn

from nodeward_agent import actions, collecting, machine
from nodeward_agent.active_tests.runner import TestRunner
from nodeward_agent.cache import CacheWriter
from nodeward_agent.certificate_watch import watch_certificate
from nodeward_agent.checks.kubelet import KubeletConfig
from nodeward_agent.config import AgentConfig
from nodeward_agent.enrollment.keeper import Keeper
from nodeward_agent.pod_gpus import PodGpus
from nodeward_agent.reporter import Identity, Reporter
from nodeward_agent.request_queue import Result
from nodeward_agent.runner import Runner
from nodeward_agent.snapshot import Snapshot
from nodeward_agent.state import StateDir
from nodeward_agent.suite import Suite
from nodeward_common.active_tests.results import Measurement, could_not_run
from nodeward_common.config import ConfigError
from nodeward_common.protocol.health import Status, worst
from nodeward_common.protocol.messages import Action, Outcome, Peer
from nodeward_common.runtime.processes import Slot
from nodeward_common.text import some

log = logging.getLogger(__name__)

_FIRST_PASS = 1.0
_RELOADED = "a reload has taken it out of the config"
_OF_A_RUN = ("cluster", "node", "heartbeat", "broker", "enroll")


async def run_agent(config: AgentConfig) -> None:
    """Run until cancelled. Raises ConfigError."""
    await Agent(config).run()


class Agent:
    def __init__(self, config: AgentConfig) -> None:
        self._state = state = StateDir(config.state_dir)
        self._config = config
        self._suite = Suite(config, state)
        self._runner = Runner(self._look_for_change)
        self._cache = CacheWriter(state, self._suite.boot_id, lambda: self._runner.results)
        self._reporter: Reporter | None = None
        self._certificate_expires_at: datetime | None = None
        self._keeper: Keeper | None = None
        self._new_run = asyncio.Event()
        self._latest = Snapshot(())
        self._action_slot = Slot()
        self._tests = TestRunner(self._action_slot)
        self._collect_slot = Slot()  # apart, so that one which hangs on a dead GPU holds up no reboot
        self._pod_gpus = PodGpus(self._look_for_change)

    async def run(self) -> None:
        self._runner.run(self._suite.checks)
        try:
            await self._runner.measured(_FIRST_PASS)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._cache.run())
                tasks.create_task(self._report(tasks))
        finally:
            await self._runner.close()

    def reconfigure(self, config: AgentConfig) -> None:
        """Raises ConfigError, and then goes on as before."""
        before = self._config
        for key in ("state_dir", "boot_id_file"):
            if getattr(config, key) != getattr(before, key):
                raise ConfigError(f"{key}: changing it needs a restart")
        self._suite.configure(config)
        self._config = config
        self._runner.run(self._suite.checks)
        self._look_for_change()
        if any(getattr(config, key) != getattr(before, key) for key in _OF_A_RUN):
            self._new_run.set()

    def status(self) -> str:
        """One line for `systemctl status`."""
        results = self._runner.results
        unwell = [
            f"{check.name} {check.status}" for check in results if check.status not in (Status.OK, Status.SKIPPED)
        ]
        health = worst(check.status for check in results) if results else Status.UNKNOWN
        link = "no broker: not connected yet"
        if reporter := self._reporter:
            link = f"no broker: {reporter.problem}" if reporter.problem else f"reporting to {reporter.url}"
        if self._keeper and self._keeper.problem:
            link += f"; cannot enrol: {self._keeper.problem}"
        return f"health {health} ({some(unwell)}); {link}" if unwell else f"health {health}; {link}"

    def snapshot(self) -> Snapshot:
        hardware, config = self._suite.hardware, self._config
        return Snapshot(
            self._runner.results,
            hardware.gpus(),
            hardware.unlatched_at,
            config.offered,
            inventory=self._suite.inventory(),
            certificate_expires_at=self._certificate_expires_at,
            test_digests=config.test_digests,
            pod_gpus=self._pod_gpus.by_pod,
        )

    async def clear(self) -> None:
        await self._suite.hardware.clear()
        await self._runner.measure_again(self._suite.hardware.checks)

    async def perform(self, action: str, timeout: float) -> Result:
        if action == Action.MEASURE:
            await self._runner.measure_again(self._suite.checks)
            return Outcome.SUCCEEDED, ""
        if not (command := self._config.actions.get(action)):
            return Outcome.UNKNOWN, _RELOADED
        if action == Action.COLLECT:
            return await collecting.collect(command, self._config.state_dir, self._collect_slot, timeout)
        if action != Action.RESET_GPU:
            return await actions.run(command, self._action_slot, timeout)
        async with self._runner.paused("gpu"):  # the driver resets no GPU that the probe has open
            outcome, message = await actions.run(command, self._action_slot, timeout)
            if outcome is Outcome.SUCCEEDED:
                self._suite.hardware.gpus_were_reset()
        await self._runner.measure_again(self._suite.hardware.checks)
        return outcome, message

    async def run_test(self, test: str, peer: Peer | None, timeout: float) -> list[Measurement]:
        if not (config := self._config.all_tests.get(test)):
            return [could_not_run(_RELOADED)]
        return await self._tests.run(config, self._config.node, peer, timeout)

    async def serve_test(self, test: str, peer: Peer | None, timeout: float, ready: Callable[[int], None]) -> str:
        if not (config := self._config.all_tests.get(test)):
            return _RELOADED
        return await self._tests.serve(config, self._config.node, peer, timeout, ready)

    def _note_expiry(self, at: datetime | None) -> None:
        self._certificate_expires_at = at
        self._look_for_change()

    def _look_for_change(self) -> None:
        kubelet = self._config.checks.kubelet or KubeletConfig()
        if self._pod_gpus.is_reading(self._runner.results, kubelet.device_checkpoint):
            return
        if (snapshot := self.snapshot()) != self._latest:
            if self._reporter:
                self._reporter.notify()
            if snapshot.checks != self._latest.checks:
                self._cache.notify()
            self._latest = snapshot

    async def _report(self, tasks: asyncio.TaskGroup) -> NoReturn:
        """A reload that changes whom we report to, or as whom, ends the run and begins another."""
        while True:
            self._new_run.clear()
            run = tasks.create_task(self._one_run(self._config))
            await self._new_run.wait()
            run.cancel()
            await asyncio.wait([run])

    async def _one_run(self, config: AgentConfig) -> None:
        broker, enroll = config.broker, config.enroll
        self._reporter, self._certificate_expires_at = None, None
        self._keeper = keeper = Keeper(enroll, broker, config.cluster, config.node, self._state) if enroll else None
        if keeper:
            broker = await keeper.credentials()
        identity = Identity(
            config.cluster, config.node, self._suite.boot_id, machine.machine_id(), machine.system_uuid()
        )
        self._reporter = reporter = Reporter(broker, identity, config.heartbeat, self)
        log.info("reporting as node %s of cluster %s, run %s", config.node, config.cluster, reporter.run_id)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(reporter.run())
            if broker.cert_file:
                tasks.create_task(watch_certificate(broker.cert_file, self._note_expiry, renews_itself=bool(keeper)))
            if keeper:
                await keeper.renew(lambda: reporter.problem)
                self._new_run.set()
