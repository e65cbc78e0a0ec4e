"""An agent under its host name speaks for the node that a scheduler lists under another form of that name."""

import pytest

from nodeward_controller.model.nodes.observations import Listing
from tests.rigs.virtual.fleet import ActingAgent, VirtualFleet

pytestmark = pytest.mark.looptime


def fleet_of(hosts, listed) -> VirtualFleet:
    fleet = VirtualFleet(0)
    for name in listed:
        fleet.scheduler().add(name, Listing(pool="gpu"))
    fleet.agents |= {name: ActingAgent(fleet, name) for name in hosts}
    fleet.note = lambda node, action: fleet.done.append((node, action, 0))
    return fleet


def agents(fleet) -> dict[str, str | None]:
    return {name: node.address if node.agent else None for name, node in fleet.manager.cluster.nodes.items()}


@pytest.mark.parametrize(
    ("host", "listed"),
    [
        ("aks-pool1-12345678-vmss00000B", "aks-pool1-12345678-vmss00000b"),
        ("hmem000.example.org", "hmem000"),
        ("GPU7.Example.org", "gpu7.example.org"),
        ("GPU7.example.org", "GPU7"),
        ("ip-10-0-0-1", "ip-10-0-0-1.ec2.internal"),
    ],
)
async def test_a_fault_reaches_the_listed_node_and_its_repair_the_agent_also_after_a_restart(host, listed):
    async with fleet_of([host], [listed]) as fleet:
        await fleet.until(lambda: agents(fleet) == {listed: host})
        fleet.crash()
        await fleet.wait(5)
        fleet.agents[host].break_down("kubelet", "restart-kubelet")
        await fleet.goes_out_and_returns(listed)
        assert (fleet.actions(host), fleet.node(host).name) == (["restart-kubelet"], listed)
        assert len(await fleet.events("node.renamed")) == 1


async def test_holds_and_history_that_were_stored_under_the_host_name_stay_with_the_machine():
    async with fleet_of(["n7.example.org"], []) as fleet:
        await fleet.hold("n7.example.org", "rma", reason="ticket 7")
        await fleet.wait(5)
        fleet.scheduler().add("n7", Listing())
        await fleet.until(lambda: fleet.scheduler().closed() == {"n7"})
        fleet.crash()
        await fleet.wait(15)
        assert [(hold.name, hold.reason, hold.actor) for hold in fleet.node("n7").holds] == [("rma", "ticket 7", "bob")]
        assert agents(fleet) == {"n7": "n7.example.org"}
        history = await fleet.store.events(before=None, limit=100, node="n7")
        assert "hold.placed" in [event.kind for _, event in history]
        await fleet.succeeds(fleet.release("n7.example.org", "rma"))
        assert fleet.scheduler().closed() == set()


@pytest.mark.parametrize(
    ("hosts", "listed"),
    [
        (["n1.a.example", "n1.b.example"], ["n1"]),
        (["n1", "n1.b.example"], ["n1"]),
        (["n1"], ["n1.a.example", "n1.b.example"]),
        (["n1.a.example"], ["n1.b.example"]),
        (["n1.a.example"], ["n1", "n1.a.example"]),
        (["10.0.0.1"], ["10"]),
    ],
)
async def test_in_doubt_an_agent_speaks_only_for_its_own_name(hosts, listed):
    async with fleet_of(hosts, listed) as fleet:
        await fleet.wait(60)
        assert agents(fleet) == dict.fromkeys(listed) | {name: name for name in hosts}


async def test_another_machine_does_not_take_the_place_of_an_agent_that_has_gone_silent():
    async with fleet_of(["n1", "n1.b.example"], ["n1"]) as fleet:
        fleet.agents["n1"].running = False
        await fleet.wait(120)
        assert agents(fleet) == {"n1": None, "n1.b.example": "n1.b.example"}


async def test_an_agent_goes_back_to_its_own_name_once_a_scheduler_lists_that():
    async with fleet_of(["n1.b.example"], ["n1"]) as fleet:
        await fleet.until(lambda: agents(fleet) == {"n1": "n1.b.example"})
        fleet.scheduler().add("n1.b.example", Listing())
        await fleet.until(lambda: agents(fleet) == {"n1": None, "n1.b.example": "n1.b.example"})


async def test_a_match_by_name_alone_is_undone_when_a_second_agent_fits():
    async with fleet_of(["n1.b.example"], ["n1"]) as fleet:
        await fleet.until(lambda: agents(fleet) == {"n1": "n1.b.example"})
        fleet.agents["n1.a.example"] = ActingAgent(fleet, "n1.a.example")
        await fleet.wait(60)
        assert agents(fleet) == {"n1": None, "n1.a.example": "n1.a.example", "n1.b.example": "n1.b.example"}


async def test_where_the_schedulers_disagree_an_agent_speaks_for_the_kubelets_name():
    async with fleet_of(["GPU7.example.org"], ["gpu7.example.org", "GPU7"]) as fleet:
        await fleet.until(lambda: agents(fleet) == {"gpu7.example.org": "GPU7.example.org", "GPU7": None})
