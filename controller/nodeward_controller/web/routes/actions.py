"""The routes that change something."""

from nodeward_common.api import orders, resources
from nodeward_common.api.resources import OperationState, Preview
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.server.confinement import Scope
from nodeward_controller.operations import controls, pool_limits
from nodeward_controller.operations.workflows import adopt, clear, cordon, drain, forget, planned_drain, uncordon
from nodeward_controller.web import views
from nodeward_controller.web.auth import Role
from nodeward_controller.web.routes.node_orders import one_or_many, submit
from nodeward_controller.web.routing import Call, Routes

routes = Routes()


@routes.post(*one_or_many("cordon"), scope=Scope.POOL)
async def post_cordon(call: Call[orders.Cordon]) -> resources.Operation | Preview:
    """Place a hold."""
    return await submit(call, cordon.submit)


@routes.post(*one_or_many("uncordon"), scope=Scope.POOL)
async def post_uncordon(call: Call[orders.Uncordon]) -> resources.Operation | Preview:
    """Release a hold, and cancel its drain."""
    return await submit(call, uncordon.submit)


@routes.post(*one_or_many("drain"), scope=Scope.POOL)
async def post_drain(call: Call[orders.Drain]) -> resources.Operation | Preview:
    """Place a hold, evict pods and wait for jobs. With `at`, do each as late as will have the nodes empty by then."""
    return await submit(call, drain.submit if call.input.at is None else planned_drain.submit)


@routes.post(*one_or_many("adopt"), scope=Scope.POOL)
async def post_adopt(call: Call[orders.Adopt]) -> resources.Operation | Preview:
    """Make an automatic hold the caller's."""
    return await submit(call, adopt.submit)


@routes.post(*one_or_many("clear"), scope=Scope.POOL)
async def post_clear(call: Call[orders.NodeOrder]) -> resources.Operation | Preview:
    """Ask the agent to lift its latched faults."""
    return await submit(call, clear.submit)


@routes.post(*one_or_many("forget"), scope=Scope.POOL)
async def post_forget(call: Call[orders.NodeOrder]) -> resources.Operation | Preview:
    """Drop the records of nodes that are gone."""
    return await submit(call, forget.submit)


@routes.post("/operations/{id}/cancel", scope=Scope.POOL)
async def cancel(call: Call[orders.Order]) -> resources.Operation:
    """Stop an operation. A drain's hold stays; a change to a pool undoes what it has not finished."""
    operation = await call.operation()
    if operation.state is not OperationState.CANCELLED:
        if operation.state.finished or operation.cluster not in call.backend.managers:
            raise Refused(controls.Control.HAS_ENDED(operation=operation.id))
        editor = call.backend.managers[operation.cluster].editor
        await editor.edit(call.confined(lambda draft: controls.cancel(draft, operation.id, call.input, call.actor)))
    return views.operation(await call.operation())


@routes.post("/clusters/{cluster}/checks/{check}/mute", scope=Scope.POOL)
async def mute(call: Call[orders.MuteCheck]) -> resources.Automation:
    """Disregard a check for a time: everywhere, or on some nodes, in a pool or for one code."""
    check, order = call.path["check"], await pool_limits.narrowed(call.view, call.input)
    await call.manager.editor.edit(lambda draft: controls.mute(draft, check, order, call.actor))
    return await views.automation(call.view)


@routes.post("/clusters/{cluster}/checks/{check}/unmute", scope=Scope.POOL)
async def unmute(call: Call[orders.UnmuteCheck]) -> resources.Automation:
    """Heed a muted check again."""
    check, order = call.path["check"], await pool_limits.narrowed(call.view, call.input)
    await call.manager.editor.edit(
        lambda draft: controls.unmute(draft, check, order, call.actor, call.confinement.pool)
    )
    return await views.automation(call.view)


@routes.post("/clusters/{cluster}/automation/reset", scope=Scope.CLUSTER)
async def reset_automation(call: Call[orders.Order]) -> resources.Automation:
    """Let automation that has tripped go on."""
    await call.manager.editor.edit(lambda draft: controls.reset_automation(draft, call.input, call.actor))
    return await views.automation(call.view)


@routes.post("/clusters/{cluster}/automation/set-mode", scope=Scope.CLUSTER)
async def set_mode(call: Call[orders.SetMode]) -> resources.Automation:
    """Override the configured mode. Any operator may stop automation; letting it act takes an admin."""
    if call.input.mode is not resources.Mode.OBSERVE:
        call.caller.require(Role.ADMIN)
    await call.manager.editor.edit(lambda draft: controls.set_mode(draft, call.input, call.actor))
    return await views.automation(call.view)
