"""The rung `power-cycle` through a BMC, on a virtual clock."""

import asyncio
import re
from uuid import UUID

import pytest
from pydantic import ValidationError

from nodeward_controller.fleet import power
from nodeward_controller.model.nodes import system_uuid
from nodeward_controller.model.nodes.identity import MachineIdentity
from nodeward_controller.providers.base import ProviderError
from nodeward_controller.providers.bmc.base import manages_another
from nodeward_controller.providers.bmc.config import PowerConfig
from tests.rigs.causes import has
from tests.rigs.fleet import system_uuid as uuid_of
from tests.rigs.virtual.fleet import VirtualFleet

TABLE = {"kind": "ipmi", "address": "{node}", "username": "me", "password_file": __file__}


class Bmcs:
    """One for each node of the fleet, at the node's name. Each answers after two seconds."""

    def __init__(self, fleet, monkeypatch):
        self.asked, self.error = 0, None
        self.wired_to = {}
        bmcs = self

        class Bmc:
            def __init__(self, _config, address):
                self.address = address

            async def is_on(self, uuid):
                bmcs.asked += 1
                await asyncio.sleep(2)
                if bmcs.error:
                    raise ProviderError(bmcs.error)
                if uuid != (shown := uuid_of(bmcs.wired_to.get(self.address, self.address))):
                    raise manages_another(uuid, [shown])

            async def cycle(self, _uuid):
                fleet.note(self.address, "power-cycle")
                fleet.agents[self.address].boot_soon()

        monkeypatch.setitem(power._KINDS, "ipmi", Bmc)
        fleet.manager.cluster.power = PowerConfig.model_validate(TABLE)


def show_uuid(fleet, node, uuid):
    fleet.scheduler().change(node, identity=MachineIdentity(system_uuid=str(uuid)))


@pytest.fixture
def bare_metal(monkeypatch):
    async def make(fleet):
        bmcs = Bmcs(fleet, monkeypatch)
        for node in fleet.agents:
            show_uuid(fleet, node, uuid_of(node))
        await fleet.wait(5)
        return bmcs

    return make


@pytest.mark.looptime
async def test_an_unreachable_node_is_drained_power_cycled_once_and_returned(bare_metal):
    async with VirtualFleet() as fleet:
        await bare_metal(fleet)
        fleet.cut_power("n0")
        await fleet.goes_out_and_returns()
        assert fleet.done == [("n0", "power-cycle", 0), ("n0", "validate", 0)]
        assert [each["address"] for each in await fleet.events("write.requested") if "address" in each] == ["n0"]


@pytest.mark.looptime
@pytest.mark.parametrize(
    ("mistake", "cause", "asked"),
    [("miswired", "it is not this node's", 1), ("placeholder", "no system UUID", 0), ("shared", "n1 has the same", 0)],
)
async def test_a_bmc_that_may_be_another_machines_goes_to_a_person_at_once(bare_metal, mistake, cause, asked):
    async with VirtualFleet() as fleet:
        bmcs = await bare_metal(fleet)
        match mistake:
            case "miswired":
                bmcs.wired_to["n0"] = "n1"
            case "placeholder":
                show_uuid(fleet, "n0", "03000200-0400-0500-0006-000700080009")
            case "shared":
                show_uuid(fleet, "n1", uuid_of("n0"))
        await fleet.wait(5)
        fleet.cut_power("n0")
        told = await fleet.stands("needs_person")
        assert (has(told, "bmc_failed", address="n0"), cause in str(told)) == (True, True)
        await fleet.wait(100)
        assert (fleet.done, bmcs.asked, fleet.holds()) == ([], asked, ["auto"])


@pytest.mark.looptime
async def test_a_bmc_that_does_not_answer_is_asked_again(bare_metal):
    async with VirtualFleet() as fleet:
        bmcs = await bare_metal(fleet)
        bmcs.error = "it does not answer"
        fleet.cut_power("n0")
        await fleet.stands("bmc_failed", error="it does not answer")
        bmcs.error = None
        await fleet.goes_out_and_returns()
        assert fleet.actions() == ["power-cycle", "validate"]


@pytest.mark.looptime
@pytest.mark.parametrize("obstacle", ["claim", "mode", "ignore", "trip"])
async def test_the_gate_is_asked_again_after_the_bmc_has_answered(bare_metal, obstacle):
    async with VirtualFleet() as fleet:
        bmcs = await bare_metal(fleet)
        fleet.cut_power("n0")
        await fleet.until(lambda: bmcs.asked)
        match obstacle:
            case "claim":
                fleet.scheduler().claim("n0")
            case "mode":
                await fleet.set_mode("drain")
            case "ignore":
                fleet.set_ignored("n0")
            case "trip":
                await fleet.trip()
        await fleet.wait(100)
        assert fleet.done == []


def test_a_uuid_is_the_same_in_each_byte_order_and_placeholders_are_none():
    uuid = UUID("4c4c4544-0047-3410-8058-b7c04f4e4d32")
    for order in (uuid.bytes, uuid.bytes_le, uuid.bytes[::-1]):
        assert system_uuid.is_same(uuid, UUID(bytes=order))
    assert not system_uuid.is_same(uuid, UUID(int=uuid.int + 1))
    for text in (None, "", "Not Settable", "0" * 32, "F" * 32, "00020003-0004-0005-0006-000700080009"):
        assert system_uuid.parse(text) is None


def test_a_nodes_own_address_comes_before_the_pattern():
    config = PowerConfig.model_validate(TABLE | {"address": "{short_name}.bmc", "addresses": {"n2": "[::1]:624"}})
    assert [config.address_of(node) for node in ("n1.example.com", "n2", "a/b")] == ["n1.bmc", "[::1]:624", None]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"address": None}, "needs address or addresses"),
        ({"address": "https://{node}"}, "address must look like {node}-bmc"),
        ({"address": "{host}-bmc"}, "address must look like"),
        ({"address": "-o"}, "address must look like"),
        ({"addresses": {"n1": "n1:port"}}, "addresses.n1 must look like"),
        ({"ca_file": __file__}, "ca_file is not for ipmi"),
        ({"kind": "redfish"}, "address must look like https://"),
        ({"kind": "redfish", "address": "https://me:secret@{node}"}, "address must look like https://"),
        ({"kind": "redfish", "address": "http://{node}"}, "in the clear"),
    ],
)
def test_a_mistake_in_the_table_is_named(changes, cause):
    with pytest.raises(ValidationError, match=re.escape(cause)):
        PowerConfig.model_validate(TABLE | changes)
