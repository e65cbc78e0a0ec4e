"""The order in which plans' reservations are written, on a virtual clock."""

import pytest

from nodeward_common.api import orders
from nodeward_controller.model.reasons import quoted
from nodeward_controller.operations.workflows import planned_drain
from nodeward_controller.schedulers.base import Write
from tests.rigs.virtual.cluster import VirtualCluster

pytestmark = pytest.mark.looptime


def let_reserve(scheduler):
    """Returns the nodes that are reserved after each write."""
    shown, history = {}, []

    async def reserved():
        return {name: nodes for name, nodes in shown.items() if nodes}

    async def reservation(name, wanted, *, exists):
        async def perform():
            shown[name] = wanted.nodes if wanted else frozenset()
            history.append(set().union(*shown.values()))

        return Write("reserved" if wanted else "unreserved", quoted(name), perform)

    vars(scheduler).update(can_reserve=True, own_reservations=(), reserved=reserved, reservation=reservation)
    return history


async def test_a_node_whose_plan_moves_is_never_without_a_reservation():
    rig = VirtualCluster({"a": 2})
    history = let_reserve(rig.scheduler)
    async with rig:
        for hours in range(1, 12):  # names are random, and so is their order in a set
            await rig.command(planned_drain.submit, orders.Drain(nodes=["a0"], at=f"{hours}h"))
            await rig.wait(1)
    assert history == [{"a0"}] * 21
