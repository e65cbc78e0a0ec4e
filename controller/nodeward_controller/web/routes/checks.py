"""The routes by which anything that can call the API gives nodes a check's result."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from nodeward_common.api.checks import CheckChange, SetCheck, UnsetCheck
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.server.confinement import Scope
from nodeward_controller.operations import check_orders
from nodeward_controller.web.auth import Role
from nodeward_controller.web.routes.node_orders import one_or_many, order_of
from nodeward_controller.web.routing import Call, Routes

routes = Routes()

_Order = TypeVar("_Order", SetCheck, UnsetCheck)


@routes.post(*one_or_many("checks/{check}"), role=Role.REPORTER, scope=Scope.POOL)
async def set_check(call: Call[SetCheck]) -> CheckChange:
    """Give a check a result, on which automation acts as on any other."""
    return await _edit(call, check_orders.set_result)


@routes.post(*one_or_many("checks/{check}/unset"), role=Role.REPORTER, scope=Scope.POOL)
async def unset_check(call: Call[UnsetCheck]) -> CheckChange:
    """Remove a result that was set, or an outside signal that has become unknown."""
    return await _edit(call, check_orders.withdraw if call.caller.role is Role.REPORTER else check_orders.unset)


async def _edit(call: Call[_Order], command: Callable[[Draft, str, _Order, str], Awaitable[list[str]]]) -> CheckChange:
    check, order = call.path["check"], await order_of(call)
    nodes = await call.manager.editor.edit(call.confined(lambda draft: command(draft, check, order, call.actor)))
    return CheckChange(check=check, nodes=nodes)
