"""Many agents in one thread. Their results are made up; what reports them is the agent's own Reporter."""

import asyncio
import resource
import threading
import uuid
from collections.abc import Iterable
from typing import Self

from nodeward_agent.reporter import Identity, Reporter
from nodeward_agent.request_queue import Result
from nodeward_agent.snapshot import Snapshot
from nodeward_common.mqtt.link import BrokerConfig
from nodeward_common.protocol.health import CheckResult, Status
from nodeward_common.protocol.messages import Action, Outcome
from tests.rigs.controller import CLUSTER

HEALTHY = tuple(CheckResult(name=name, status=Status.OK) for name in ("gpu", "kernel", "kubelet"))


def allow_many_files() -> None:
    """For this process, and for the servers that it starts afterwards."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def system_uuid(node: str) -> uuid.UUID:
    return uuid.uuid5(uuid.NAMESPACE_DNS, node)


class _Results:
    def __init__(self) -> None:
        self.failure: CheckResult | None = None

    def snapshot(self) -> Snapshot:
        checks = tuple(self.failure if self.failure and c.name == "gpu" else c for c in HEALTHY)
        return Snapshot(checks, actions=(Action.MEASURE,))

    async def perform(self, action: str, timeout: float) -> Result:
        return Outcome.SUCCEEDED, ""


class Fleet:
    """Each method acts on all the nodes that it is given in one turn of the fleet's event loop."""

    def __init__(self, broker_url: str, names: Iterable[str], heartbeat: float = 3.0, cluster: str = CLUSTER) -> None:
        self.names = list(names)
        self._broker, self._heartbeat, self._cluster = BrokerConfig(url=broker_url), heartbeat, cluster
        self._results = {name: _Results() for name in self.names}
        self._reporters: dict[str, Reporter] = {}
        self._tasks: dict[str, asyncio.Task] = {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        self.boot(*self.names)
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(*self._tasks)
        self._run(self._loop.shutdown_default_executor())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @property
    def connected(self) -> int:
        return sum(reporter.problem is None for reporter in self._reporters.values())

    def boot(self, *names: str) -> None:
        self._run(self._boot(names))

    def stop(self, *names: str) -> None:
        self._run(self._stop(names))

    def reboot(self, *names: str) -> None:
        """They come back healthy, with a new boot id."""
        self.stop(*names)
        self.heal(*names)
        self.boot(*names)

    def fail(self, *names: str, fatal: bool = False, message: str = "broken") -> None:
        """Fail the check `gpu`."""
        self._run(self._change(names, CheckResult(name="gpu", status=Status.FAIL, message=message, fatal=fatal)))

    def heal(self, *names: str) -> None:
        self._run(self._change(names, None))

    def _run(self, work) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result(120)

    async def _boot(self, names) -> None:
        for name in names:
            identity = Identity(self._cluster, name, boot_id=str(uuid.uuid4()), system_uuid=str(system_uuid(name)))
            self._reporters[name] = Reporter(self._broker, identity, self._heartbeat, self._results[name])
            self._tasks[name] = asyncio.create_task(self._reporters[name].run())

    async def _stop(self, names) -> None:
        tasks = [self._tasks.pop(name) for name in names]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _change(self, names, failure: CheckResult | None) -> None:
        for name in names:
            self._results[name].failure = failure
            self._reporters[name].notify()
