"""Making each scheduler show each node's stored holds, and keeping it so."""

import asyncio
import contextlib
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NoReturn

from nodeward_common.runtime.backoff import Backoff
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.fleet.editor import Editor
from nodeward_controller.fleet.gate import Gate
from nodeward_controller.fleet.write_queue import WriteQueue
from nodeward_controller.model.drain.desired_state import DesiredState, desired_state_of, stray_marks
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.gate import Drained, DrainState, Request, Verb
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.intent import CONTROLLER, Hold, NodeIntent
from nodeward_controller.model.nodes.advice import release_command
from nodeward_controller.model.nodes.node import CONTESTED_LIFTS, Doubt, Node
from nodeward_controller.model.reasons import Code, Reason
from nodeward_controller.queues import WorkQueue, wait
from nodeward_controller.schedulers.base import Outdated, Plan, Scheduler, SchedulerError
from nodeward_controller.store.database import StoreError

_START_AT_ONCE = 50
_TIDY_AT_ONCE = 500
_PROMPT_RETRIES = 3
_CONTESTED_PAUSE = 30.0
_WARN_AFTER = 5.0
_NO_PLAN = Plan()


class Unwritten(Code):
    WRITING = "writing to {scheduler}"
    CANNOT_WRITE = "cannot write to {scheduler}: {error}"
    SLOWED_DOWN = "contested: something keeps lifting our hold, so it is put back more slowly"


@dataclass(slots=True)
class _Lane:
    """One node in one scheduler. Lanes run apart, so that a scheduler that hangs does not hold up the other."""

    node: Node
    scheduler: Scheduler
    running: bool = False
    desired: DesiredState = field(default_factory=DesiredState)
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    in_force: tuple[Hold, ...] = ()
    """The holds that the scheduler was last seen to show."""
    in_doubt: bool = False
    """A write may or may not have happened, so only a fresh read will do."""
    paused_until: float = -math.inf
    error: Reason | None = None
    refused_since: float = math.inf


class Reconciler:
    def __init__(self, cluster: Cluster, editor: Editor, gate: Gate) -> None:
        self.listeners: list[Callable[[Node], None]] = []
        """Told of each node whose obstacles have changed although its intent and observations have not."""
        self._last_write_at = {each.name: -math.inf for each in cluster.schedulers}
        self._cluster = cluster
        self._editor = editor
        self._gate = gate
        self._lanes: dict[tuple[str, str], _Lane] = {}
        self._queues = {each.name: WriteQueue(each.writes_at_once, cluster.priority) for each in cluster.schedulers}
        self._to_start: WorkQueue[tuple[str, str]] = WorkQueue()
        self._all_started = asyncio.Event()
        self._all_started.set()
        self._to_tidy: WorkQueue[Node] = WorkQueue()
        self._shown_since: dict[Node, tuple[NodeIntent, float]] = {}
        cluster.listeners.append(self._look_at)

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_tidy())
            while True:
                for key in await self._to_start.take(_START_AT_ONCE):
                    tasks.create_task(self._converge(self._lanes[key]))
                (self._all_started.clear if self._to_start else self._all_started.set)()
                for scheduler in self._cluster.schedulers:
                    if scheduler.writes_blind:  # each part of a batch that went ahead would cost two more reads
                        self._queues[scheduler.name].set_paused(bool(self._to_start))

    async def wait_until_all_started(self) -> None:
        """Until each write that a stored intent calls for is in its scheduler's queue."""
        await self._cluster.outdated.intents_judged.wait()
        await self._all_started.wait()

    @property
    def is_writing(self) -> bool:
        return any(self._queues.values())

    def obstacles(self, node: Node) -> list[Reason]:
        """Why the schedulers are not known to show the node's intent. With none, they do."""
        return list(filter(None, (self._obstacle(node, scheduler) for scheduler in self._cluster.schedulers)))

    def queue_moved_at(self, obstacle: Reason) -> float:
        """To wait in a queue that moves is not to be blocked. Any other obstacle has never moved."""
        is_queue = obstacle.is_a(Unwritten.WRITING)
        return self._last_write_at[str(obstacle.fields["scheduler"])] if is_queue else -math.inf

    def drain_state(self, node: Node) -> DrainState:
        """As far as the reconciler can tell: whether the node is closed."""
        return DrainState() if self.obstacles(node) else DrainState(Drained.CLOSED, self._cluster.clock.now())

    def remarks(self, node: Node) -> list[Reason]:
        return list(filter(None, (self._plan(node, scheduler).remark for scheduler in self._cluster.schedulers)))

    def _obstacle(self, node: Node, scheduler: Scheduler) -> Reason | None:
        if problem := self._cluster.facts.schedulers[scheduler.name]:
            concerned = scheduler.name in node.listings or scheduler.name not in self._cluster.ever_read
            return Doubt.SCHEDULER_UNREADABLE(scheduler=scheduler.name, error=problem) if concerned else None
        lane = self._lanes.get((node.name, scheduler.name))
        if lane and lane.running:
            return lane.error or Unwritten.WRITING(scheduler=scheduler.name)
        plan = self._plan(node, scheduler)
        if plan.write:
            return self._gate.refusal(node, _request(node)) or Unwritten.WRITING(scheduler=scheduler.name)
        return plan.waiting

    def _is_known(self, node: Node, scheduler: Scheduler) -> bool:
        return scheduler.name in node.listings and not self._cluster.facts.schedulers[scheduler.name]

    def _plan(self, node: Node, scheduler: Scheduler, desired: DesiredState | None = None) -> Plan:
        if not self._is_known(node, scheduler):
            return _NO_PLAN
        return scheduler.plan(node.name, desired or desired_state_of(node, scheduler.name))

    def _look_at(self, node: Node) -> None:
        for scheduler in self._cluster.schedulers:
            key, listing = (node.name, scheduler.name), node.listings.get(scheduler.name)
            desired, lane = desired_state_of(node, scheduler.name), self._lanes.get(key)
            plan = self._plan(node, scheduler, desired)
            if lane is None:
                if not (plan.write or (listing and listing.marks)):
                    continue
                lane = self._lanes[key] = _Lane(node, scheduler)
            if desired != lane.desired:
                lane.desired = desired
                lane.changed.set()
            if listing is None or (self._is_known(node, scheduler) and not plan.write):
                lane.in_force = desired.holds if listing and listing.marks else ()
            if not lane.running and self._has_work(lane, plan):
                lane.running = True
                self._to_start.add(key, first=_is_urgent(node, scheduler))
            elif lane.running and _is_urgent(node, scheduler):
                self._hurry(lane)
            elif not (lane.running or lane.in_force or lane.in_doubt):
                del self._lanes[key]
        if node.intent.releasing or node.intent.lifting:
            self._to_tidy.add(node)

    def _hurry(self, lane: _Lane) -> None:
        if (key := (lane.node.name, lane.scheduler.name)) in self._to_start:
            self._to_start.add(key, first=True)
        self._queues[lane.scheduler.name].hurry(lane.node)

    def _has_work(self, lane: _Lane, plan: Plan) -> bool:
        node = lane.node
        if not self._is_known(node, lane.scheduler):
            return False
        if lane.in_doubt or self._has_strays(lane):
            return True
        return bool(plan.write) and not self._gate.refusal(node, _request(node))

    async def _converge(self, lane: _Lane) -> None:
        backoff, conflicts = Backoff(first=1.0, longest=10.0), 0
        while self._has_work(lane, plan := self._plan(lane.node, lane.scheduler)):
            lane.changed.clear()
            pause = lane.paused_until - self._cluster.clock.now()
            if pause > 0 and lane.desired.holds:
                lane.error = Unwritten.SLOWED_DOWN()
                await wait(lane.changed, pause)
                continue
            try:
                await self._take_turn(lane, plan)
            except (SchedulerError, Refused, StoreError) as error:
                conflicts += isinstance(error, Outdated)
                if isinstance(error, Outdated) and conflicts <= _PROMPT_RETRIES:
                    continue  # someone else changed the node first, which is ordinary
                lane.error = Unwritten.CANNOT_WRITE(scheduler=lane.scheduler.name, error=str(error))
                self._note_refusal(lane, error)
                self._tell(lane.node)
                await asyncio.sleep(error.retry_after if isinstance(error, SchedulerError) else 0)
                await wait(lane.changed, backoff.next_delay())
        self._note_refusal(lane, None)
        lane.running, lane.error = False, None
        self._tell(lane.node)

    def _note_refusal(self, lane: _Lane, error: Exception | None) -> None:
        """Nobody waits for an automatic hold, so one that is never written would go unnoticed."""
        node, now, listing = lane.node, self._cluster.clock.now(), lane.node.listings.get(lane.scheduler.name)
        still_open = isinstance(error, SchedulerError) and node.intent.holds and listing and not listing.closed
        lane.refused_since = min(lane.refused_since, now) if still_open else math.inf
        lasting = now - lane.refused_since >= _WARN_AFTER
        self._cluster.set_hold_refused(node, lane.scheduler.name, str(error) if lasting else None)

    def _tell(self, node: Node) -> None:
        if not node.retired:
            self._look_at(node)
        for listener in self.listeners:
            listener(node)

    async def _take_turn(self, lane: _Lane, plan: Plan) -> None:
        node, scheduler = lane.node, lane.scheduler
        batch = plan.write.batch if scheduler.writes_blind and plan.write else None
        urgent = _is_urgent(node, scheduler)
        with self._cluster.priority.urgent() if urgent else contextlib.nullcontext():
            async with self._queues[scheduler.name].turn(node, batch or node, urgent=urgent):
                if not _is_urgent(node, scheduler):
                    await self._gate.wait_for_room()
                await self._step(lane)

    async def _step(self, lane: _Lane) -> None:
        node, scheduler = lane.node, lane.scheduler
        # A surprise may be only a stale view. Be sure before calling it a stray hold or someone's doing.
        surprised = self._was_lifted(lane) or self._has_strays(lane)
        if surprised or lane.in_doubt or scheduler.writes_blind:
            await scheduler.reread(node.name, for_write=True)
            lane.in_doubt = False
        if self._has_strays(lane):
            return await self._editor.edit(functools.partial(_recover, node, scheduler.name))
        if self._was_lifted(lane) and self._note_lift(lane):
            return None
        desired = desired_state_of(node, scheduler.name)
        if write := self._plan(node, scheduler, desired).write:
            lane.in_doubt, lane.in_force = True, ()
            await self._gate.perform(node, write, _request(node))
            if scheduler.writes_blind:
                await scheduler.reread(node.name, for_write=True)
            lane.in_doubt, self._last_write_at[scheduler.name] = False, self._cluster.clock.now()
            if self._plan(node, scheduler).write and desired == desired_state_of(node, scheduler.name):
                raise Outdated("the write was accepted, but does not show")
        return None

    def _has_strays(self, lane: _Lane) -> bool:
        node, scheduler = lane.node, lane.scheduler
        return self._is_known(node, scheduler) and bool(stray_marks(node.intent, node.listings.get(scheduler.name)))

    def _was_lifted(self, lane: _Lane) -> bool:
        node, scheduler = lane.node, lane.scheduler
        unchanged = bool(lane.in_force) and lane.in_force == node.intent.holds and not node.intent.lifting
        if not (unchanged and (write := self._plan(node, scheduler).write)):
            return False
        return write.kind == "cordoned" or not node.listings[scheduler.name].marks  # and not just a lesser mark

    def _note_lift(self, lane: _Lane) -> bool:
        """Record it, and return whether to wait before putting the hold back."""
        node, now = lane.node, self._cluster.clock.now()
        node.lifts, lane.in_force = (*node.recent_lifts(now), now), ()
        command = release_command(node.name, node.intent.holds[0].name)
        self._cluster.record(EventKind.HOLD_LIFTED(node=node.name, scheduler=lane.scheduler.name, command=command))
        if len(node.lifts) == CONTESTED_LIFTS:
            self._cluster.record(EventKind.HOLD_CONTESTED(node=node.name, lifts=CONTESTED_LIFTS))
        if len(node.lifts) > CONTESTED_LIFTS:
            lane.paused_until = now + _CONTESTED_PAUSE
        self._cluster.refresh(node)
        return lane.paused_until > now

    async def _keep_tidy(self) -> NoReturn:
        while True:
            await self._editor.insist(functools.partial(self._tidy, await self._to_tidy.take(_TIDY_AT_ONCE)))

    def _tidy(self, nodes: list[Node], draft: Draft) -> None:
        """Forget releases that every scheduler shows and has saved. From then on their marks pass for lost holds."""
        for node in nodes:
            if node.retired or draft.intent(node) is not node.intent or self.obstacles(node):
                self._shown_since.pop(node, None)
            elif not node.intent.releasing or self._is_saved(node):
                self._shown_since.pop(node, None)
                draft.set_intent(node, replace(node.intent, releasing=frozenset(), lifting={}))
            elif node.intent.lifting:
                draft.set_intent(node, replace(node.intent, lifting={}))

    def _is_saved(self, node: Node) -> bool:
        """For an intent that is shown. If it is too soon to say, the node gets another look when it is not."""
        needed = max((each.saves_within for each in self._cluster.schedulers_of(node)), default=0)
        now, (shown, since) = self._cluster.clock.now(), self._shown_since.get(node, (None, 0.0))
        if needed and shown is not node.intent:
            self._shown_since[node] = (node.intent, since := now)
            asyncio.get_running_loop().call_later(needed + 1, self._to_tidy.add, node)
        return not needed or now - since >= needed


def _is_urgent(node: Node, scheduler: Scheduler) -> bool:
    """Work can still land on a node with a fatal fault."""
    listing = node.listings.get(scheduler.name)
    return node.verdict.has_fatal_fault and listing is not None and not listing.closed


def _request(node: Node) -> Request:
    return Request(Verb.CORDON, node.intent.changed_by)


def _recover(node: Node, scheduler: str, draft: Draft) -> None:
    """A mark of ours that the database does not know is a hold that it has lost. Only a person releases it."""
    for mark in stray_marks(draft.intent(node), node.listings.get(scheduler)):
        hold = Hold(mark.name, mark.reason, mark.actor or CONTROLLER, draft.now, adopted=True)
        draft.set_intent(node, replace(draft.intent(node).place(hold), changed_by=CONTROLLER))
        draft.record(EventKind.HOLD_RECOVERED(node=node.name, hold=hold.name, scheduler=scheduler), CONTROLLER)
