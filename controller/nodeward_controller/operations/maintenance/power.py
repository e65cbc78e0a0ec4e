"""Rebooting a machine through its provider, for when its agent cannot be asked."""

from nodeward_controller.fleet.gate import Authority, Gate
from nodeward_controller.fleet.provider import ProviderSpec
from nodeward_controller.model.clusters.machines import Machine
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.operations.maintenance.delivering import Withheld
from nodeward_controller.providers.base import ProviderError, Rebooter
from nodeward_controller.schedulers.base import Write


def is_offered(supplier: ProviderSpec | None) -> bool:
    return supplier is not None and isinstance(supplier.provider, Rebooter) and supplier.provider.can_reboot


async def find(supplier: ProviderSpec, cluster: str, node: Node) -> Machine | None:
    """From a fresh list, and only if no other machine has the node's name. Raises ProviderError."""
    listed = [each for each in await supplier.provider.machines(cluster) if each.node == node.name]
    owned = node.intent.owned
    return listed[0] if len(listed) == 1 and (not owned or owned.machine_id == listed[0].id) else None


async def reboot(gate: Gate, supplier: ProviderSpec, cluster: str, node: Node, machine: Machine, by: Authority) -> None:
    """Raises Withheld if the provider was never called, and ProviderError if it may have done the work."""
    called = False

    async def perform() -> None:
        nonlocal called
        assert isinstance(supplier.provider, Rebooter)
        called = True
        await supplier.provider.reboot(cluster, machine.id)

    write = Write("requested", f"had {supplier.name} reboot {node.name} ({machine.id})", perform)
    try:
        await gate.perform(node, write, by)
    except Refused as error:  # the fence can also cut a call short
        raise (ProviderError if called else Withheld)(str(error)) from None
