"""What is planned, as the API shows it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from nodeward_common.api import resources
from nodeward_common.api.resources import Maintenance, OperationState
from nodeward_controller.fleet.view import ClusterView
from nodeward_controller.manager.cluster_manager import ClusterManager
from nodeward_controller.model.intent import MaintenancePlan
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.observations import Announcement


def maintenance(manager: ClusterManager, node: Node) -> list[Maintenance]:
    announced = [_announced(node.announcement)] if node.announcement else []
    return announced + [_planned(plan) for plan in manager.plans.of(node.name)]


def plans(manager: ClusterManager, only_pool: str | None = None) -> Iterator[resources.Plan]:
    view = ClusterView(manager.cluster, only_pool)
    announced: defaultdict[Announcement, list[str]] = defaultdict(list)
    for name, announcement in manager.plans.announced.items():
        if view.has(name):
            announced[announcement].append(name)
    for announcement, names in announced.items():
        yield resources.Plan(
            **dict(_announced(announcement)), nodes=sorted(names), state="announced", message=str(announcement)
        )
    for plan, everyone in manager.plans.nodes_by_plan().items():
        if not (names := list(filter(view.has, everyone))):
            continue
        state, message = _standing(manager, plan, names)
        if (operation := manager.cluster.operations.get(plan.id)) and not view.has_pool(operation.in_pool):
            message = "it is part of a larger plan"
        reservation = manager.reservations.name_in_slurm(plan)
        yield resources.Plan(
            **dict(_planned(plan)), nodes=sorted(names), state=state, message=message, reservation=reservation
        )


def _standing(
    manager: ClusterManager, plan: MaintenancePlan, names: list[str]
) -> tuple[Literal["planned", "blocked", "begun"], str]:
    if (operation := manager.cluster.operations.get(plan.id)) is None:
        return "begun", "its nodes stay held until " + ("its end" if plan.until else "their holds are released")
    if operation.state is OperationState.BLOCKED:
        return "blocked", operation.message
    holds = (hold for name in names for hold in manager.cluster.record_of(name).intent.holds)
    return "begun" if any(hold.plan == plan for hold in holds) else "planned", operation.message


def _announced(state: Announcement) -> Maintenance:
    return Maintenance(kind="platform", at=state.at, by=state.by, reason=state.what)


def _planned(plan: MaintenancePlan) -> Maintenance:
    return Maintenance(kind=plan.kind, at=plan.at, until=plan.until, by=plan.actor, reason=plan.reason, id=plan.id)
