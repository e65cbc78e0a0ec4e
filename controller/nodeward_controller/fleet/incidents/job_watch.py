"""Asking one scheduler what runs on a node that shows a fault. Nothing is asked about a healthy one."""

import asyncio
import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NoReturn

from nodeward_common.api.incidents import JobState, Notice
from nodeward_common.api.resources import AgentState
from nodeward_common.text import one_line
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.fleet.editor import Editor
from nodeward_controller.fleet.gate import Gate
from nodeward_controller.fleet.incidents.notifier import OwnerNotifier
from nodeward_controller.model.incidents import faults, jobs
from nodeward_controller.model.incidents.incident import NOT_READ_YET, AffectedJob, Incident
from nodeward_controller.model.nodes.faults import CONFIRM_WINDOW
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.observations import UNREACHABLE
from nodeward_controller.queues import WorkQueue
from nodeward_controller.schedulers.base import Scheduler, SchedulerError
from nodeward_controller.turns import in_turns

_CORDON_FIRST = 0.05
_NODES_AT_ONCE = 200
_TICK = 5.0
_LONGEST_PAUSE = 120.0
"""Slurm forgets a job 300 s after its end."""
_EVICTIONS_WAIT = 5.0


async def wait_for_jobs(cluster: Cluster, node: str) -> None:
    """Before an eviction, which would hide what ran, and leave a Slurm job with no output to be told in."""
    for _ in range(int(_EVICTIONS_WAIT / _CORDON_FIRST)):
        incident = cluster.incidents.get(node)
        if not (incident and incident.struck_at):
            return
        is_busy = NOT_READ_YET in incident.unread.values() or any(it.notice is Notice.SENDING for it in incident.jobs)
        if not is_busy or (cluster.clock.wall() - incident.struck_at).total_seconds() > _EVICTIONS_WAIT:
            return
        await asyncio.sleep(_CORDON_FIRST)


@dataclass(slots=True)
class _Sign:
    """A check that fails, and is not confirmed yet."""

    onset: float
    last_seen: float
    ran: Sequence[AffectedJob] | None = None


@dataclass(slots=True)
class _Watched:
    signs: dict[str, _Sign] = field(default_factory=dict)
    read_at: float = -math.inf
    has_failed: bool = False


class JobWatch:
    def __init__(self, scheduler: Scheduler, cluster: Cluster, editor: Editor, gate: Gate) -> None:
        self._scheduler = scheduler
        self._cluster = cluster
        self._editor = editor
        self._notifier = OwnerNotifier(scheduler, cluster, editor, gate)
        self._watched: dict[str, _Watched] = {}
        self._wanted: WorkQueue[str] = WorkQueue()
        cluster.listeners.append(self._look_at)
        editor.incident_listeners.append(lambda incident: self._consider(incident.node))

    async def restore(self) -> None:
        await self._notifier.restore()

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_time())
            tasks.create_task(self._notifier.run())
            while True:
                names = await self._wanted.take(_NODES_AT_ONCE)
                await asyncio.sleep(_CORDON_FIRST)
                await self._cluster.priority.give_way()
                if due := [name for name in names if self._is_due(name)]:
                    await self._read(due)

    async def _keep_time(self) -> NoReturn:
        cluster = self._cluster
        while True:
            async for name in in_turns({*cluster.incidents, *self._watched}):
                self._consider(name)
                self._forget_signs(name)
            await asyncio.sleep(_TICK)

    def _look_at(self, node: Node) -> None:
        if self._scheduler.name in node.listings and (onsets := self._onsets(node)):
            signs, now = self._watched.setdefault(node.name, _Watched()).signs, self._cluster.clock.now()
            for check, onset in onsets.items():
                if check not in signs or signs[check].onset < onset:
                    signs[check] = _Sign(onset, now)
                signs[check].last_seen = now
            self._consider(node.name)

    def _onsets(self, node: Node) -> Mapping[str, float]:
        """Silence is a sign too: by the time that Slurm gives up on a node, it has requeued the node's jobs."""
        verdict, run, now = node.verdict, node.presence.latest, self._cluster.clock.now()
        onsets = {fault.name: faults.first_sign(node, fault.name, now) for fault in verdict.faults}
        if verdict.agent is AgentState.SILENT and run and run.id and not verdict.away:
            onsets.setdefault(UNREACHABLE, run.heard_at)
        return onsets

    def _forget_signs(self, name: str) -> None:
        if (watched := self._watched.get(name)) is None:
            return
        node, now = self._cluster.nodes.get(name), self._cluster.clock.now()
        standing = self._onsets(node) if node else {}
        watched.signs = {
            check: sign
            for check, sign in watched.signs.items()
            if check in standing or now - sign.last_seen < 2 * CONFIRM_WINDOW
        }
        if not watched.signs and name not in self._cluster.incidents:
            del self._watched[name]

    def _consider(self, name: str) -> None:
        """A confirmed fault goes before a fleet's worth of silent agents, as its evictions will not wait."""
        if self._is_due(name):
            self._wanted.add(name, first=self._is_unread(name))

    def _is_unread(self, name: str) -> bool:
        incident = self._cluster.incidents.get(name)
        return incident is not None and incident.unread.get(self._scheduler.name) == NOT_READ_YET

    def _is_due(self, name: str) -> bool:
        watched, incident = self._watched.get(name) or _Watched(), self._cluster.incidents.get(name)
        since_read = self._cluster.clock.now() - watched.read_at
        if self._is_unread(name):
            return True
        if any(sign.ran is None for sign in watched.signs.values()) and not (incident and incident.is_open):
            return not watched.has_failed or since_read >= _TICK
        if not (incident and incident.struck_at and self._has_more_to_learn(incident)):
            return False
        now = self._cluster.clock.wall()
        if incident.ended_at:  # one last look
            return since_read > (now - incident.ended_at).total_seconds()
        return since_read >= min(max(_TICK, (now - incident.struck_at).total_seconds() / 2), _LONGEST_PAUSE)

    def _has_more_to_learn(self, incident: Incident) -> bool:
        own = (job for job in incident.jobs if job.scheduler == self._scheduler.name)
        return self._scheduler.name in incident.unread or any(job.state is JobState.RUNNING for job in own)

    async def _read(self, names: Sequence[str]) -> None:
        try:
            found, error = await self._scheduler.affected_jobs(names), None
        except SchedulerError as failure:
            found, error = {}, one_line(str(failure), 300)
        for name in names:
            watched = self._watched.setdefault(name, _Watched())
            watched.read_at, watched.has_failed = self._cluster.clock.now(), error is not None
            for sign in watched.signs.values():
                if sign.ran is None and error is None:
                    sign.ran = [job for job in found.get(name, ()) if job.state is JobState.RUNNING]
        await self._editor.insist(functools.partial(self._take, names, found, error))

    def _take(
        self, names: Sequence[str], found: Mapping[str, Sequence[AffectedJob]], error: str | None, draft: Draft
    ) -> None:
        scheduler = self._scheduler.name
        for incident in filter(None, map(draft.incident, names)):
            if error is None:
                with_jobs = self._with_jobs(incident, found.get(incident.node, ()), draft)
                draft.set_incident(self._notifier.with_notices_due(with_jobs, draft))
            elif scheduler in incident.unread:
                draft.set_incident(replace(incident, unread={**incident.unread, scheduler: error}))

    def _with_jobs(self, incident: Incident, listed: Sequence[AffectedJob], draft: Draft) -> Incident:
        unread, hit = dict(incident.unread), list[AffectedJob]()
        if unread.pop(self._scheduler.name, None) and incident.struck_at:
            signs = self._watched[incident.node].signs if incident.node in self._watched else {}
            hit += (job for check in incident.checks if check in signs for job in signs[check].ran or ())
            hit += jobs.at_the_fault(
                listed, incident.failing_since or incident.began_at, incident.struck_at, draft.now.wall
            )
        report = self._cluster.record_of(incident.node).last_report()
        incident = jobs.with_jobs(replace(incident, unread=unread), hit, report.pod_gpus if report else {})
        return jobs.with_states(incident, self._scheduler.name, listed)
