"""A virtual fleet whose agents offer the tests `burn`, on one node, and `link`, on a pair."""

import asyncio

from nodeward_common.active_tests.results import Measurement, could_not_run, failed
from nodeward_common.api import orders
from nodeward_common.protocol.tests import outcome_of
from nodeward_controller.config import ControllerConfig
from nodeward_controller.operations.workflows.test import workflow
from tests.rigs.virtual.controller import NAME
from tests.rigs.virtual.fleet import EVERYTHING, ActingAgent, VirtualFleet

BROKEN, CANNOT_RUN = failed("a wrong sum", conclusive=True), could_not_run("no such device")


class AgentWithTests(ActingAgent):
    def __init__(self, fleet: "FleetWithTests", name: str) -> None:
        super().__init__(fleet, name)
        self.offers = (*EVERYTHING, "test:burn", "test:link", "serve:link")
        self.digest = "a"

    def report(self, now, answers=None):
        return super().report(now, answers).model_copy(update={"test_digests": {"burn": self.digest}})

    def _more(self):
        return *super()._more(), getattr(self, "digest", None)

    async def _perform(self, request):
        fleet, name = self._fleet, self._name
        if ":" not in request.action:
            return await super()._perform(request)
        if fleet.pods(name) or name not in fleet.scheduler().closed():
            fleet.misdeeds.append(f"{request.action} on {name}, which is not held and empty")
        fleet.running.add(name)
        fleet.most_running = max(fleet.most_running, len(fleet.running))
        try:
            if request.action == "serve:link":
                self.requests.attach(server_port=5201)
                await asyncio.Event().wait()
            return await self._measure(request)
        finally:
            fleet.running.discard(name)

    async def _measure(self, request):
        fleet, nodes = self._fleet, (self._name, *([request.peer.node] if request.peer else []))
        if request.peer and (request.peer.port != 5201 or request.peer.node not in fleet.running):
            fleet.misdeeds.append(f"no server for {nodes}")
        fleet.runs.append(nodes)
        fleet.note(self._name, request.action)
        await asyncio.sleep(fleet.takes)
        speeds = [fleet.speeds.get(node, 100.0) for node in nodes]
        found = next((each for each in speeds if isinstance(each, Measurement)), None)
        measurements = (found or Measurement(value=min(speeds), unit="GB/s"),)
        self.requests.attach(measurements=measurements)
        return outcome_of(measurements)

    def _cure(self, action: str) -> None:
        if action in self.cured_by:
            self._fleet.speeds.pop(self._name, None)
        super()._cure(action)


class FleetWithTests(VirtualFleet):
    """At its end it asserts that each test ran on a held and empty node, and that none is left running."""

    agent_class = AgentWithTests

    def __init__(self, size: int = 4, *, idle: bool = False, **settings) -> None:
        self.speeds: dict[str, float | Measurement] = {}
        self.takes = 3.0
        self.runs: list[tuple[str, ...]] = []
        self.running: set[str] = set()
        self.most_running = 0
        self.misdeeds: list[str] = []
        self._idle = idle
        super().__init__(size, **settings)

    async def __aexit__(self, *error) -> None:
        await super().__aexit__(*error)
        assert self.misdeeds == []

    def bear(self, node, pool, **options):
        if self._idle:
            self.scheduler()._start_pods = lambda _node: None
        return super().bear(node, pool, **options)

    def give_work(self, node: str) -> None:
        scheduler = self.scheduler()
        type(scheduler)._start_pods(scheduler, scheduler._nodes[node])

    async def restart_with(self, tests: dict) -> None:
        """The controller is away for a second."""
        clusters = ControllerConfig.model_validate({"clusters": {NAME: {"tests": tests}}}).clusters
        self._config.clusters[NAME] = self._config.clusters[NAME].model_copy(update={"tests": clusters[NAME].tests})
        self.crash()
        await self.wait(5)

    async def run(self, test: str, *nodes: str, **order):
        return await self.command(workflow.submit, orders.RunTest(test=test, nodes=list(nodes or self.nodes), **order))

    async def results(self, operation) -> dict[str, str]:
        """Each node's status, once it has ended."""
        await self.outcome(operation, 900)
        record = await self.store.test_results(NAME).run(operation.id)
        return {each.name: each.status for each in record.results.nodes}

    def failing(self, node: str) -> list[str]:
        return [check.name for check in self.node(node).checks if check.status == "fail"]

    def closed(self) -> set[str]:
        return self.scheduler().closed()
