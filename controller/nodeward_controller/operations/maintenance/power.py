"""Rebooting a machine through its provider, for when its agent cannot be asked."""

from functools import partial

from nodeward_controller.fleet.gate import Authority, Gate
from nodeward_controller.fleet.supply import Supplier
from nodeward_controller.model.machines import Machine
from nodeward_controller.model.nodes import Node
from nodeward_controller.providers.base import Rebooter
from nodeward_controller.schedulers.base import Write


def is_offered(supplier: Supplier | None) -> bool:
    return supplier is not None and isinstance(supplier.provider, Rebooter) and supplier.provider.can_reboot


async def find(supplier: Supplier, cluster: str, node: Node) -> Machine | None:
    """From a fresh list, and only if no other machine has the node's name. Raises ProviderError."""
    listed = [each for each in await supplier.provider.machines(cluster) if each.node == node.name]
    owned = node.intent.owned
    return listed[0] if len(listed) == 1 and (not owned or owned.machine_id == listed[0].id) else None


async def reboot(gate: Gate, supplier: Supplier, cluster: str, node: Node, machine: Machine, by: Authority) -> None:
    assert isinstance(supplier.provider, Rebooter)
    perform = partial(supplier.provider.reboot, cluster, machine.id)
    await gate.perform(node, Write("requested", f"had {supplier.name} reboot {node.name} ({machine.id})", perform), by)
