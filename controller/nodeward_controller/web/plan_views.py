"""What is planned, as the API shows it."""

from collections import defaultdict
from collections.abc import AsyncIterator
from typing import Literal

from nodeward_common.api import resources
from nodeward_common.api.resources import Maintenance, OperationState
from nodeward_controller.bulk import kept, sorted_names
from nodeward_controller.fleet.view import ClusterView
from nodeward_controller.manager.cluster_manager import ClusterManager
from nodeward_controller.model.intent import MaintenancePlan
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.observations import Announcement
from nodeward_controller.turns import in_turns


def maintenance(manager: ClusterManager, node: Node) -> list[Maintenance]:
    announced = [_announced(node.announcement)] if node.announcement else []
    return announced + [_planned(plan) for plan in manager.plans.of(node.name)]


async def plans(manager: ClusterManager, only_pool: str | None = None) -> AsyncIterator[resources.Plan]:
    view = ClusterView(manager.cluster, only_pool)
    announced: defaultdict[Announcement, list[str]] = defaultdict(list)
    async for name, announcement in in_turns(dict(manager.plans.announced).items()):
        if view.has(name):
            announced[announcement].append(name)
    async for announcement, names in in_turns(announced.items()):
        yield resources.Plan(
            **dict(_announced(announcement)), nodes=await _sorted(names), state="announced", message=str(announcement)
        )
    async for plan, everyone in in_turns(manager.plans.nodes_by_plan().items()):
        if not (names := await kept(everyone, view.has)):
            continue
        state, message = await _standing(manager, plan, names)
        if (operation := manager.cluster.operations.get(plan.id)) and not view.has_pool(operation.in_pool):
            message = "it is part of a larger plan"
        reservation = manager.reservations.name_in_slurm(plan)
        yield resources.Plan(
            **dict(_planned(plan)), nodes=await _sorted(names), state=state, message=message, reservation=reservation
        )


async def _sorted(names: list[str]) -> list[str]:
    return [name async for name in in_turns(await sorted_names(names))]


async def _standing(
    manager: ClusterManager, plan: MaintenancePlan, names: list[str]
) -> tuple[Literal["planned", "blocked", "begun"], str]:
    if (operation := manager.cluster.operations.get(plan.id)) is None:
        return "begun", "its nodes stay held until " + ("its end" if plan.until else "their holds are released")
    if operation.state is OperationState.BLOCKED:
        return "blocked", operation.message
    async for node in in_turns(map(manager.cluster.record_of, names)):
        if any(hold.plan == plan for hold in node.intent.holds):
            return "begun", operation.message
    return "planned", operation.message


def _announced(state: Announcement) -> Maintenance:
    return Maintenance(kind="platform", at=state.at, by=state.by, reason=state.what)


def _planned(plan: MaintenancePlan) -> Maintenance:
    return Maintenance(kind=plan.kind, at=plan.at, until=plan.until, by=plan.actor, reason=plan.reason, id=plan.id)
