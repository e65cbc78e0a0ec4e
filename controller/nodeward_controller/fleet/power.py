"""Cycling a node's power from outside, through its provider or its BMC."""

import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from uuid import UUID

from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.gate import Gate
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.gate import DrainState, Request
from nodeward_controller.model.nodes import system_uuid
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.reasons import Code, Reason
from nodeward_controller.providers.base import ProviderError
from nodeward_controller.providers.bmc.base import Bmc, BmcMisconfigured
from nodeward_controller.providers.bmc.config import PowerConfig
from nodeward_controller.providers.bmc.ipmi import Ipmi
from nodeward_controller.providers.bmc.redfish import Redfish
from nodeward_controller.schedulers.base import Write
from nodeward_controller.turns import in_turns

_KINDS: dict[str, Callable[[PowerConfig, str], Bmc]] = {"redfish": Redfish, "ipmi": Ipmi}


class PowerWrite(Code):
    POWER_CYCLED = "had the BMC at {address} power-cycle {node}"


@dataclass(frozen=True, slots=True)
class PowerCycle:
    """Of one machine, which has been found to be the node's."""

    summary: Reason
    call: Callable[[], Awaitable[None]]

    async def perform(self, gate: Gate, node: Node, request: Request, drain: DrainState) -> None:
        """Raises Refused if the call was never made, and ProviderError if it may have done the work."""
        called = False

        async def perform() -> None:
            nonlocal called
            called = True
            await self.call()

        try:
            await gate.perform(node, Write("requested", self.summary, perform), request, drain)
        except Refused as error:  # the fence can also cut a call short
            raise ProviderError(str(error)) if called else error from None


def bmc_of(cluster: Cluster, node: Node) -> Bmc | None:
    """Only for a node that a scheduler lists: any agent can make up a name, and so an address for the password."""
    if not (cluster.power and node.listings) or (
        node.intent.owned and cluster.provider and cluster.provider.can_reboot
    ):
        return None
    address = cluster.power.address_of(node.name)
    return _KINDS[cluster.power.kind](cluster.power, address) if address else None


async def through_bmc(cluster: Cluster, node: Node, bmc: Bmc) -> PowerCycle:
    """Raises ProviderError unless the BMC shows that it manages this node's machine."""
    uuid = await _own_uuid(cluster, node)
    await bmc.is_on(uuid)
    return PowerCycle(PowerWrite.POWER_CYCLED(address=bmc.address, node=node.name), functools.partial(bmc.cycle, uuid))


async def _own_uuid(cluster: Cluster, node: Node) -> UUID:
    if (uuid := system_uuid.of(node)) is None:
        raise BmcMisconfigured("nothing shows that it is this node's, as the node has reported no system UUID")
    async for other in in_turns(list(cluster.nodes.values())):
        if other is not node and system_uuid.is_shown_by(other, uuid):
            raise BmcMisconfigured(f"nothing shows that it is this node's, as {other.name} has the same system UUID")
    return uuid
