"""Having a node empty by the time of the maintenance that its platform announces, and returning it afterwards."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NoReturn

from nodeward_common.api.resources import ClaimKind
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.fleet.editor import Editor
from nodeward_controller.model.gate import Verb
from nodeward_controller.model.intent import AUTOMATION, PLATFORM_HOLD, MaintenancePlan
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.observations import Announcement
from nodeward_controller.model.plans import planned
from nodeward_controller.model.reasons import Code
from nodeward_controller.operations import records
from nodeward_controller.operations.workflows import planned_drain
from nodeward_controller.operations.workflows.planned_drain import PlanParams
from nodeward_controller.queues import WorkQueue

_AT_ONCE = 200
_NOT_WORTH_RETURNING = timedelta(hours=1)


class Announced(Code):
    MAINTENANCE_OVER = "the platform no longer announces maintenance"
    MAINTENANCE_MOVED = "the platform has moved its maintenance"


class PlatformMaintenanceWatch:
    def __init__(self, cluster: Cluster, editor: Editor) -> None:
        self._cluster = cluster
        self._editor = editor
        self._changed: WorkQueue[Node] = WorkQueue()
        cluster.listeners.append(self._look_at)

    async def run(self) -> NoReturn:
        async for node in self._cluster.each_node():  # the config may have changed
            self._look_at(node)
        while True:
            await self._editor.insist(functools.partial(_answer, await self._changed.take(_AT_ONCE)))

    def _look_at(self, node: Node) -> None:
        if not node.retired and _time_of(self._cluster, node) != node.intent.announced_for:
            self._changed.add(node)


def _time_of(cluster: Cluster, node: Node) -> datetime | None:
    """Once maintenance has begun, a platform may stop giving its time. The last one stands until it is over."""
    if not cluster.rules.platform_maintenance.drain:
        return None
    announced, last = node.announcement, node.intent.announced_for
    if announced and announced.stops_work:
        return announced.at or last
    return last if last and any(claim.kind is ClaimKind.MAINTENANCE for claim in node.claims) else None


async def _answer(nodes: Sequence[Node], draft: Draft) -> None:
    alike: defaultdict[tuple[Announcement, datetime, str], list[Node]] = defaultdict(list)
    for node in nodes:
        if node.retired or (at := _time_of(draft.cluster, node)) == draft.intent(node).announced_for:
            continue
        if draft.refusal(node, planned(Verb.RESERVE, AUTOMATION)):  # it gets another look when the mode changes
            at = None
        _call_off(draft, node, at)
        draft.set_intent(node, replace(draft.intent(node), announced_for=at))
        if node.announcement and at and at > draft.now.wall:
            alike[node.announcement, at, node.verdict.pool].append(node)
    rules = draft.cluster.rules
    for (announcement, at, pool), members in alike.items():
        options = rules.emptying_options(pool).model_dump()
        params = PlanParams(**options, hold=PLATFORM_HOLD, lead=rules.platform_maintenance.lead)
        await planned_drain.begin(
            draft, members, params, MaintenancePlan("", "drain", AUTOMATION, str(announcement), at)
        )


def _call_off(draft: Draft, node: Node, next_at: datetime | None) -> None:
    """The hold expires, and so stays until the node is seen to be healthy."""
    for operation in planned_drain.under_way_on(draft, node, PLATFORM_HOLD, None):
        why = Announced.MAINTENANCE_MOVED() if next_at else Announced.MAINTENANCE_OVER()
        records.cancel(draft, operation.id, why)
    intent, lead = draft.intent(node), timedelta(seconds=draft.cluster.rules.platform_maintenance.lead)
    is_soon = next_at is not None and next_at - lead - draft.now.wall < _NOT_WORTH_RETURNING
    if (hold := intent.hold(PLATFORM_HOLD)) and hold.expires_at is None and not is_soon:
        draft.set_intent(node, intent.amend(replace(hold, expires_at=draft.now.clock)))
