"""Every kind of operation."""

from typing import Any

from nodeward_controller.operations.workflow import Workflow
from nodeward_controller.operations.workflows.adopt import ADOPT
from nodeward_controller.operations.workflows.apply import APPLY
from nodeward_controller.operations.workflows.clear import CLEAR
from nodeward_controller.operations.workflows.cordon import CORDON
from nodeward_controller.operations.workflows.create import CREATE
from nodeward_controller.operations.workflows.delete import DELETE
from nodeward_controller.operations.workflows.drain import DRAIN
from nodeward_controller.operations.workflows.forget import FORGET
from nodeward_controller.operations.workflows.planned_drain import PLANNED_DRAIN
from nodeward_controller.operations.workflows.pool_add import POOL_ADD
from nodeward_controller.operations.workflows.pool_delete import POOL_DELETE
from nodeward_controller.operations.workflows.repair.workflow import REPAIR
from nodeward_controller.operations.workflows.replace import REPLACE
from nodeward_controller.operations.workflows.roll.roll_node import MAINTAIN
from nodeward_controller.operations.workflows.roll.workflow import ROLL
from nodeward_controller.operations.workflows.scale import SCALE
from nodeward_controller.operations.workflows.sunk_scale import SUNK_SCALE
from nodeward_controller.operations.workflows.test.workflow import TEST
from nodeward_controller.operations.workflows.uncordon import UNCORDON

WORKFLOWS: list[Workflow[Any]] = [
    ADOPT,
    APPLY,
    CLEAR,
    CORDON,
    CREATE,
    DELETE,
    DRAIN,
    FORGET,
    MAINTAIN,
    PLANNED_DRAIN,
    POOL_ADD,
    POOL_DELETE,
    REPAIR,
    REPLACE,
    ROLL,
    SCALE,
    SUNK_SCALE,
    TEST,
    UNCORDON,
]
