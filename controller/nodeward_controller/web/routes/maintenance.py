"""The routes that repair nodes, and roll maintenance through a pool."""

from functools import partial

from nodeward_common.api import orders, resources
from nodeward_common.api.resources import Page, Preview
from nodeward_common.api.rolls import Attend, Attendance
from nodeward_controller.model.errors import Invalid
from nodeward_controller.model.server.confinement import Scope
from nodeward_controller.operations.workflows.repair import workflow as repair
from nodeward_controller.operations.workflows.roll import workflow as roll
from nodeward_controller.operations.workflows.roll.roll_node import note_work_done
from nodeward_controller.web import plan_views, views
from nodeward_controller.web.paging import Paging
from nodeward_controller.web.routes.node_orders import one_or_many, submit
from nodeward_controller.web.routing import Call, Routes

routes = Routes()


@routes.post(*one_or_many("repair"), scope=Scope.POOL)
async def post_repair(call: Call[orders.Repair]) -> resources.Operation | Preview:
    """Hold nodes, climb each one's ladder, validate it and return it."""
    return await submit(call, repair.submit)


@routes.post("/clusters/{cluster}/roll", scope=Scope.POOL)
async def post_roll(call: Call[orders.Roll]) -> resources.Operation | Preview:
    """Take nodes through maintenance, a few at a time. The same work again resumes it."""
    return await submit(call, roll.submit)


@routes.get("/clusters/{cluster}/plans", scope=Scope.POOL)
async def list_plans(call: Call[Paging]) -> Page[resources.Plan]:
    """List planned drains and rolls, and the maintenance that platforms announce. The soonest is first."""
    plans = {
        f"{each.at} {each.id} {each.by} {each.reason}": each
        async for each in plan_views.plans(call.manager, call.confinement.pool)
    }
    return await call.input.by_name(plans, lambda plan: plan)


@routes.post("/operations/{id}/attend", scope=Scope.POOL)
async def attend(call: Call[Attend]) -> Attendance:
    """For the client that runs a roll's command: say what is done, and learn what is due."""
    operation = await call.operation()
    if operation.kind != roll.ROLL.kind or not roll.ROLL.params_of(operation).command:
        raise Invalid(f"operation {operation.id} is not a roll with a command")
    if operation.state.finished or not (manager := call.backend.managers.get(operation.cluster)):
        return Attendance(operation=views.operation(operation), yours=True, due=[])
    if call.input.done:
        await manager.editor.edit(call.confined(partial(note_work_done, roll_id=operation.id, done=call.input.done)))
    due = manager.roll_workers.attend(operation.id, call.input)
    return Attendance(operation=views.operation(operation), yours=due is not None, due=due or [])
