"""Telling the owners of one scheduler's jobs that a fault has hit them. No cordon waits for it."""

import asyncio
import functools
import logging
from datetime import timedelta
from typing import NoReturn

from nodeward_common.api.incidents import Notice
from nodeward_common.text import one_line
from nodeward_controller.bulk import in_order
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.fleet.editor import Editor
from nodeward_controller.fleet.gate import Gate
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.gate import Request, Verb
from nodeward_controller.model.incidents import notices
from nodeward_controller.model.incidents.incident import AffectedJob, Incident
from nodeward_controller.model.incidents.notices import Telling
from nodeward_controller.model.intent import AUTOMATION, CONTROLLER
from nodeward_controller.model.server.allowances import Allowances
from nodeward_controller.queues import WorkQueue
from nodeward_controller.schedulers.base import Scheduler, SchedulerError
from nodeward_controller.turns import in_turns

log = logging.getLogger(__name__)

_STILL_NEWS_FOR = timedelta(minutes=10)
_AT_ONCE = 8


class OwnerNotifier:
    """A notice is stored as being sent before it is, so that no crash sends one twice."""

    def __init__(self, scheduler: Scheduler, cluster: Cluster, editor: Editor, gate: Gate) -> None:
        self._scheduler = scheduler
        self._cluster = cluster
        self._editor = editor
        self._gate = gate
        self._due: WorkQueue[tuple[str, str]] = WorkQueue()
        self._first_told_of: dict[tuple[str, str], Incident] = {}
        """By job and category, oldest first. A switch that fails takes a hundred of a job's nodes with it."""
        self._warnings = Allowances(1, refill_in=600.0)

    async def restore(self) -> None:
        long_ago, incidents = self._cluster.clock.wall() - 2 * _STILL_NEWS_FOR, list(self._cluster.incidents.values())
        recent = [each async for each in in_turns(incidents) if each.confirmed_at > long_ago]
        async for incident in in_turns(await in_order(recent, key=lambda each: each.confirmed_at)):
            self._first_told_of |= {(job.uid, incident.category): incident for job in incident.jobs if job.notice}

    @property
    def _request(self) -> Request:
        return Request(Verb.PUBLISH, CONTROLLER if self._cluster.rules.tell_owners else AUTOMATION)

    def with_notices_due(self, incident: Incident, draft: Draft) -> Incident:
        node, struck_at = self._cluster.record_of(incident.node), incident.struck_at
        is_news = struck_at is not None and draft.now.wall - struck_at < _STILL_NEWS_FOR
        if self._cluster.rules.tell_owners is False or not is_news or draft.refusal(node, self._request):
            return incident
        for job in incident.jobs:
            if job.scheduler != self._scheduler.name or job.notice not in (None, Notice.FAILED):
                continue
            if (first := self._first_of(job, incident)).id == incident.id:
                incident = notices.with_notice(incident, job.uid, Notice.SENDING)
                draft.afterwards.append(functools.partial(self._due.add, (incident.node, job.uid)))
            elif not job.notice_error:
                incident = notices.with_notice(incident, job.uid, None, str(Telling.TOLD_OF_ANOTHER(incident=first.id)))
        return incident

    def _first_of(self, job: AffectedJob, incident: Incident) -> Incident:
        """Each is kept for as long as one that it stands for can still be news."""
        told, key = self._first_told_of, (job.uid, incident.category)
        while told and told[oldest := next(iter(told))].confirmed_at < incident.confirmed_at - 2 * _STILL_NEWS_FOR:
            del told[oldest]
        if key in told and told[key].confirmed_at < incident.confirmed_at - _STILL_NEWS_FOR:
            del told[key]
        first = told.setdefault(key, incident)
        return incident if first.node == incident.node else first

    async def run(self) -> NoReturn:
        while True:
            await asyncio.gather(*(self._tell(*each) for each in await self._due.take(_AT_ONCE)))

    async def _tell(self, node: str, uid: str) -> None:
        incident, error = self._cluster.incidents.get(node), None
        if not (incident and (job := next((each for each in incident.jobs if each.uid == uid), None))):
            return
        write = self._scheduler.owner_notice(job, incident.id, str(notices.text_for(job, incident)))
        try:
            await self._gate.perform(self._cluster.record_of(node), write, self._request)
        except (SchedulerError, Refused) as failure:
            error = one_line(str(failure), 300)
            if self._warnings.spend(None, self._cluster.clock.now()):
                log.warning("%s: cannot tell the owner of %s: %s", self._cluster.name, job.id, error)
        result = functools.partial(
            notices.with_notice, uid=uid, notice=Notice.FAILED if error else Notice.SENT, error=error
        )
        await self._editor.insist(lambda draft: draft.change_incident(node, result))
