"""Showing our verdicts and actions inside a scheduler, for people who look there. It never delays a cordon."""

import asyncio
import logging
from collections import deque
from typing import NoReturn

from nodeward_common.api.resources import AgentState
from nodeward_common.protocol.health import Status
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.gate import Gate
from nodeward_controller.fleet.reconciler import Reconciler
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.gate import Request, Verb
from nodeward_controller.model.intent import AUTOMATION, CONTROLLER
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.queues import WorkQueue
from nodeward_controller.schedulers.base import EventRecorder, SchedulerError, Write
from nodeward_controller.turns import in_turns

log = logging.getLogger(__name__)

_GATHER_FOR = 1.0
_PAUSE_AFTER_ERROR = 10.0
_MAX_UNPOSTED = 10_000


class Publisher:
    def __init__(
        self, recorder: EventRecorder, cluster: Cluster, gate: Gate, reconciler: Reconciler, *, verdicts: bool | None
    ) -> None:
        """`verdicts` left at None publishes them wherever automation may cordon."""
        self._recorder = recorder
        self._cluster = cluster
        self._gate = gate
        self._reconciler = reconciler
        self._request = Request(Verb.PUBLISH, CONTROLLER if verdicts else AUTOMATION)
        self._verdicts: WorkQueue[Node] = WorkQueue()
        self._actions: deque[tuple[Node, Write, Request]] = deque(maxlen=_MAX_UNPOSTED)
        self._last_error: str | None = None
        if verdicts is not False:
            cluster.listeners.append(self._verdicts.add)
        gate.listeners.append(self._note_action)

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as tasks:  # apart, so that refused actions hold up no verdict
            tasks.create_task(self._publish_actions())
            await self._publish_verdicts()

    async def _publish_actions(self) -> NoReturn:
        while True:
            await asyncio.sleep(_GATHER_FOR)
            while self._actions:
                await self._give_way()
                await self._publish(*self._actions.popleft())  # best effort: the activity feed is the record

    async def _publish_verdicts(self) -> NoReturn:
        while True:
            await asyncio.sleep(_GATHER_FOR)
            async for node in in_turns(await self._verdicts.take_all(timeout=0)):
                await self._give_way()
                if (write := self._verdict(node)) and not await self._publish(node, write, self._request):
                    self._verdicts.add(node)

    def _verdict(self, node: Node) -> Write | None:
        # Only from what is seen now. Silence and doubt write nothing, so the last verdict stays.
        verdict, facts = node.verdict, self._cluster.facts
        passing = facts.feed.alive and (verdict.health in (Status.OK, Status.WARN) or self._has_passed_again(node))
        if not (verdict.faults or passing) or facts.schedulers[self._recorder.name]:
            return None
        if self._gate.refusal(node, self._request):
            return None
        muted = sorted(check.name for check in verdict.hidden if check.status is Status.FAIL)
        failing = sorted(verdict.faults, key=lambda fault: fault.name)
        return self._recorder.verdict_notice(node.name, failing, muted, self._cluster.name)

    def _has_passed_again(self, node: Node) -> bool:
        """With no agent its health is never known, yet a failure that outside signals showed must not stay for ever."""
        verdict = node.verdict
        if verdict.agent is not AgentState.NONE or not self._recorder.shows_failure(node.name):
            return False
        if not node.intent.episode and any(listing.marks for listing in node.listings.values()):
            return False  # as after the loss of the database, when its agent has not been heard yet
        return not any(check.counts and check.status in (Status.FAIL, Status.UNKNOWN) for check in verdict.checks)

    def _note_action(self, node: Node, write: Write, request: Request) -> None:
        if write.kind == "published":
            return
        reasons = "; ".join(hold.text for hold in node.intent.holds if hold.text)
        message = f"{request.actor} {write.summary}" + (f": {reasons}" if reasons else "")
        if notice := self._recorder.action_notice(node.name, write.kind, message):
            self._actions.append((node, notice, Request(Verb.NOTIFY, request.actor)))

    async def _give_way(self) -> None:
        """A condition that is set just before a cordon would also fail that patch's precondition."""
        await self._cluster.priority.give_way()
        while self._reconciler.is_writing:
            await asyncio.sleep(_GATHER_FOR)
            await self._cluster.priority.give_way()

    async def _publish(self, node: Node, write: Write, request: Request) -> bool:
        try:
            await self._gate.perform(node, write, request)
        except (SchedulerError, Refused) as error:
            if str(error) != self._last_error:
                log.warning("%s: cannot publish to %s: %s", self._cluster.name, self._recorder.name, error)
            self._last_error = str(error)
            await asyncio.sleep(max(_PAUSE_AFTER_ERROR, error.retry_after) if isinstance(error, SchedulerError) else 0)
            return False
        return True
