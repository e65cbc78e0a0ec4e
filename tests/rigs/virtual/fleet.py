"""A virtual controller whose agents carry out actions, and whose provider reboots. For tests marked `looptime`."""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from nodeward_agent.request_queue import RequestQueue
from nodeward_common.api import orders
from nodeward_common.protocol.health import CheckResult, Finding, Gpu, Status
from nodeward_common.protocol.messages import Outcome, Request
from nodeward_controller.model.drain.workloads import Fate, Workload, WorkloadCause
from nodeward_controller.model.reasons import Reason
from nodeward_controller.operations import controls
from nodeward_controller.operations.workflows import cordon, uncordon
from nodeward_controller.operations.workflows.repair import workflow as repair
from nodeward_controller.operations.workflows.roll import workflow as roll
from tests.rigs.causes import has
from tests.rigs.virtual.cluster import VirtualAgent
from tests.rigs.virtual.controller import NAME, VirtualController

EVERYTHING = ("restart-kubelet", "reset-gpu", "reboot", "validate", "site-upgrade")
MONDAY_NOON = datetime(2030, 1, 7, 12, tzinfo=UTC)
_QUICK = {"settle": 4, "deadline": 60}
_RULES = {"mode": "repair", "confirm_after": 3, "evict_after": 3, "probation": 5, "max_held": "100%", "max_new": 100}


class ActingAgent(VirtualAgent):
    """Requests pass through the agent's own `RequestQueue`. Each action takes two seconds."""

    def __init__(self, fleet: "VirtualFleet", name: str) -> None:
        self.offers = EVERYTHING
        self.cured_by: set[str] = set()
        self.outcomes: dict[str, list[Outcome]] = {}
        """For the next runs of an action, which then do nothing."""
        self.gpu = Gpu(index=0, pci="0000:18:00.0", serial="111", driver="570")
        self._fleet, self._name = fleet, name
        self._working = self._booting = self._more_reported = None
        super().__init__()

    def break_down(self, check: str, *cured_by: str, xid: int | None = None) -> None:
        fatal, self.cured_by = xid is not None, set(cured_by)
        found = (Finding(kind="xid", code=xid, status=Status.FAIL, message="broken"),) * fatal
        self.checks[check] = CheckResult(name=check, status=Status.FAIL, message="broken", fatal=fatal, findings=found)

    def restart(self) -> None:
        super().restart()
        self.stop()
        self.requests = RequestQueue(self._perform, lambda: None, self._fleet.clock.now, 256)
        self._working = asyncio.create_task(self.requests.run())

    def stop(self) -> None:
        if self._working:
            self._working.cancel()
        if self._booting:
            self._booting.cancel()

    def boot_soon(self) -> None:
        self._booting = asyncio.get_running_loop().call_later(5, self._boot)

    def _boot(self) -> None:
        self._cure("reboot")
        self._new_boot()
        self.running = True
        self._fleet.scheduler().set_ready(self._name, ready=True)
        for pod in self._fleet.pods(self._name):
            if pod.workload.grace is not None:
                pod.gone_at = 0.0

    def receive(self, request: Request) -> None:
        if self.running and (request.node, request.boot_id, request.run_id) == (self._name, self.boot_id, self.run_id):
            (self.requests.stop if request.action == "stop" else self.requests.admit)(request)

    def report(self, now, answers=None):
        more = {"actions": ("measure", *self.offers), "receipts": self.requests.receipts, "gpus": (self.gpu,)}
        report = super().report(now, answers).model_copy(update=more)
        self._more_reported = self._more()
        return report

    @property
    def has_news(self) -> bool:
        return super().has_news or self._more() != self._more_reported

    def _more(self):
        return self.offers, self.requests.receipts, self.gpu

    async def _perform(self, request: Request):
        action = request.action
        if action == "measure":
            return Outcome.SUCCEEDED, ""
        self._fleet.note(self._name, action)
        await asyncio.sleep(2)
        if self.outcomes.get(action):
            return self.outcomes[action].pop(0), "as scripted"
        if action == "reboot":
            self.running = False
            self.boot_soon()
        else:
            self._cure(action)
        if action == "reset-gpu":
            self.unlatched_at = self._fleet.clock.now() - 60
        if action == "site-upgrade":
            self.gpu = self.gpu.model_copy(update={"driver": "580"})
        return Outcome.SUCCEEDED, ""

    def _cure(self, action: str) -> None:
        if action in self.cured_by:
            self.heal()


class VirtualFleet(VirtualController):
    """The adopted nodes n0 and on, each with three pods. Keywords add to the `automation` table."""

    agent_class = ActingAgent

    def __init__(self, size: int = 3, *, repair: dict | None = None, tests: dict | None = None, **automation) -> None:
        rungs = dict.fromkeys(("restart-kubelet", "reset-gpu", "reboot", "power-cycle"), _QUICK)
        repair = {"rungs": rungs, "stuck_after": 20, "blocked_drain_deadline": 60} | (repair or {})
        super().__init__({NAME: {"automation": _RULES | automation | {"repair": repair}, "tests": tests or {}}})
        self.can_reboot = False
        self.done: list[tuple[str, str, int]] = []
        """Each action that ran: its node, its name, and how many pods were there."""
        self.most_closed = 0
        """For any length of time. Within one instant, a fatal fault's cordon goes before the release that made room."""
        self._closed = (0.0, 0)
        self.wall_offset = timedelta()
        self.clock.wall = lambda: MONDAY_NOON + self.wall_offset + timedelta(seconds=self.clock.now())
        for number in range(size):
            self.bear(f"n{number}", "gpu")

    async def __aexit__(self, *error) -> None:
        await super().__aexit__(*error)
        for agent in self.agents.values():
            agent.stop()

    def bear(self, node, pool, **options):
        is_new = node not in self.made
        machine = super().bear(node, pool, **options)
        if is_new:
            self.agents[node] = self.agent_class(self, node)
        return machine

    def lose(self, node) -> None:
        self.agents[node].stop()
        super().lose(node)

    def pods(self, node: str) -> list:
        now = asyncio.get_running_loop().time()
        return [pod for pod in self.scheduler()._nodes[node].pods if pod.gone_at is None or now < pod.gone_at]

    def stick_a_pod(self, node: str, grace: float) -> None:
        """It was told to end, and only a reboot will end it."""
        pod = self.pods(node)[0]
        pod.workload = replace(
            pod.workload, fate=Fate.WAIT, why=WorkloadCause.TERMINATING(), patience=grace, grace=grace
        )

    def add_workload(self, node: str, name: str, fate: Fate, why: Reason, kind: str = "pod") -> None:
        pods = self.scheduler()._nodes[node].pods
        pods.append(replace(pods[0], workload=Workload(name, kind, name, fate, why), gone_at=None))

    def add_job(self, node: str, name: str = "41") -> None:
        self.add_workload(
            node, name, Fate.WAIT, WorkloadCause.SLURM_JOB(name="train", user="eve", state="RUNNING"), "job"
        )

    def swap_gpu(self, node: str = "n0") -> None:
        self.agents[node].gpu = self.agents[node].gpu.model_copy(update={"serial": "222"})

    def cut_power(self, node: str) -> None:
        self.agents[node].running = False
        self.scheduler().set_ready(node, ready=False)

    def note(self, node: str, action: str) -> None:
        self.done.append((node, action, len(self.pods(node))))

    def actions(self, node: str = "n0") -> list[str]:
        return [action for name, action, _ in self.done if name == node]

    def holds(self, node: str = "n0") -> list[str]:
        return [hold.name for hold in self.node(node).holds]

    async def goes_out_and_returns(self, node: str = "n0") -> None:
        await self.until(lambda: node in self.scheduler().closed())
        await self.until(lambda: node not in self.scheduler().closed())

    async def stands(self, code: str, node: str = "n0", /, **fields):
        """Wait until `explain` gives this cause for what automation does about a node, and return all of it."""
        await self.until(lambda: has(self.node(node).automation_cause, code, **fields))
        return self.node(node).automation_cause

    async def hold(self, node: str = "n0", name: str = orders.MANUAL_HOLD, **order):
        return await self.command(cordon.submit, orders.Cordon(nodes=[node], hold=name, **order))

    async def release(self, node: str = "n0", name: str = orders.MANUAL_HOLD, **order):
        return await self.command(uncordon.submit, orders.Uncordon(nodes=[node], hold=name, **order))

    async def mute(self, check: str, duration: float = 3600, **scope) -> None:
        order = orders.MuteCheck(duration=duration, **scope)
        await self.manager.editor.edit(lambda draft: controls.mute(draft, check, order, "bob"))

    async def unmute(self, check: str, **scope) -> None:
        await self.manager.editor.edit(lambda draft: controls.unmute(draft, check, orders.UnmuteCheck(**scope), "bob"))

    async def trip(self) -> None:
        def trip(draft):
            draft.cluster_intent = replace(draft.cluster_intent, tripped="too many", tripped_fatal="too many")

        await self.manager.editor.edit(trip)

    async def reset(self) -> None:
        await self.manager.editor.edit(lambda draft: controls.reset_automation(draft, orders.Order(), "bob"))

    async def machine_of_ours(self) -> str:
        await self.succeeds(self.add_pool("gpu", 1))
        return self.nodes[0]

    def set_ignored(self, node: str, ignored: bool = True) -> None:
        self.scheduler().change(node, ignored=ignored)

    def start_twin(self, node: str = "n0") -> None:
        """A second machine, healthy, that reports under the same name."""
        self.twins[node] = VirtualAgent()

    async def repair(self, *nodes: str, **order):
        return await self.command(repair.submit, orders.Repair(nodes=list(nodes), **order))

    async def roll(self, **order):
        work = {} if "command" in order else {"action": "site-upgrade"}
        return await self.command(roll.submit, orders.Roll(**{"pool": "gpu", "settle": 4} | work | order))

    async def send(self, _cluster, node, request) -> None:
        async with self._outside():
            self.agents[node].receive(request)

    async def reboot(self, _cluster, machine_id) -> None:
        (node,) = (machine.node for machine in self.made.values() if machine.id == machine_id)
        async with self._call("reboot", node):
            self.note(node, "power-cycle")
            self.agents[node].boot_soon()

    def _check_status(self) -> None:
        (since, closed), self._closed = self._closed, (self.clock.now(), len(self.scheduler().closed()))
        if self.clock.now() > since:
            self.most_closed = max(self.most_closed, closed)
        super()._check_status()
