"""The routes that change something."""

import functools

from nodeward_common.api import orders, resources
from nodeward_common.api.resources import OperationState, Preview
from nodeward_controller.model.errors import Refused
from nodeward_controller.operations import commands
from nodeward_controller.web import views
from nodeward_controller.web.auth import Role
from nodeward_controller.web.routes.node_orders import one_or_many, submit
from nodeward_controller.web.routes.queries import find_operation
from nodeward_controller.web.routing import Call, Routes

routes = Routes()


@routes.post(*one_or_many("cordon"))
async def cordon(call: Call[orders.Cordon]) -> resources.Operation | Preview:
    """Place a hold."""
    return await submit(call, commands.cordon)


@routes.post(*one_or_many("uncordon"))
async def uncordon(call: Call[orders.Uncordon]) -> resources.Operation | Preview:
    """Release a hold, and cancel its drain."""
    return await submit(call, functools.partial(commands.uncordon, automation=call.manager.automation))


@routes.post(*one_or_many("drain"))
async def drain(call: Call[orders.Drain]) -> resources.Operation | Preview:
    """Place a hold, evict pods and wait for jobs."""
    return await submit(call, commands.drain)


@routes.post(*one_or_many("adopt"))
async def adopt(call: Call[orders.Adopt]) -> resources.Operation | Preview:
    """Make an automatic hold the caller's."""
    return await submit(call, commands.adopt)


@routes.post(*one_or_many("clear"))
async def clear(call: Call[orders.NodeOrder]) -> resources.Operation | Preview:
    """Ask the agent to lift its latched faults."""
    return await submit(call, commands.clear)


@routes.post(*one_or_many("forget"))
async def forget(call: Call[orders.NodeOrder]) -> resources.Operation | Preview:
    """Drop the records of nodes that are gone."""
    return await submit(call, commands.forget)


@routes.post("/operations/{id}/cancel")
async def cancel(call: Call[orders.Order]) -> resources.Operation:
    """Stop an operation. A drain's hold stays; a change to a pool undoes what it has not finished."""
    operation = await find_operation(call.backend, call.path["id"])
    if operation.state is not OperationState.CANCELLED:
        if operation.state.finished or operation.cluster not in call.backend.managers:
            raise Refused(f"operation {operation.id} cannot be cancelled: its state is {operation.state}")
        editor = call.backend.managers[operation.cluster].editor
        await editor.edit(lambda draft: commands.cancel(draft, operation.id, call.input, call.actor))
    return views.operation(await find_operation(call.backend, operation.id))


@routes.post("/clusters/{cluster}/checks/{check}/mute")
async def mute(call: Call[orders.MuteCheck]) -> resources.Automation:
    """Disregard a check on every node, for a time."""
    await call.manager.editor.edit(lambda draft: commands.mute(draft, call.path["check"], call.input, call.actor))
    return views.automation(call.manager.cluster)


@routes.post("/clusters/{cluster}/checks/{check}/unmute")
async def unmute(call: Call[orders.Order]) -> resources.Automation:
    """Heed a muted check again."""
    await call.manager.editor.edit(lambda draft: commands.unmute(draft, call.path["check"], call.input, call.actor))
    return views.automation(call.manager.cluster)


@routes.post("/clusters/{cluster}/automation/reset")
async def reset_automation(call: Call[orders.Order]) -> resources.Automation:
    """Let automation that has tripped go on."""
    await call.manager.editor.edit(lambda draft: commands.reset_automation(draft, call.input, call.actor))
    return views.automation(call.manager.cluster)


@routes.post("/clusters/{cluster}/automation/set-mode")
async def set_mode(call: Call[orders.SetMode]) -> resources.Automation:
    """Override the configured mode. Any operator may stop automation; letting it act takes an admin."""
    if call.input.mode is not resources.Mode.OBSERVE:
        call.caller.require(Role.ADMIN)
    await call.manager.editor.edit(lambda draft: commands.set_mode(draft, call.input, call.actor))
    return views.automation(call.manager.cluster)
