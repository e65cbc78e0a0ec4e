"""Going through a fleet in turns gives what one pass would."""

import asyncio

import pytest

from nodeward_controller.fleet.view import ClusterView
from nodeward_controller.model.errors import NotFound
from nodeward_controller.web import whole_fleet
from nodeward_controller.web.paging import Paging
from nodeward_controller.web.routes import doctor, doctor_certificates
from tests.rigs.virtual.cluster import VirtualCluster

pytestmark = pytest.mark.looptime


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(whole_fleet, "_BATCH", 2)


async def test_pages_have_each_name_once_and_in_order():
    names, pages = {name: name for name in "gdafbec"}, []
    while not pages or pages[-1].next:
        pages.append(await Paging(limit=3, cursor=pages[-1].next if pages else None).by_name(names, str))
    assert ["".join(page.items) for page in pages] == ["abc", "def", "g"]
    assert (await Paging(limit=7).by_name(names, str)).next is None


async def test_others_run_while_names_are_sorted():
    ran = []
    asyncio.get_running_loop().call_soon(ran.append, "another")
    ran += await whole_fleet.sorted_names("cba")
    assert ran == ["another", "a", "b", "c"]


@pytest.mark.parametrize("only_pool", [None, "a"])
async def test_the_same_nodes_are_chosen_and_the_same_mistakes_refused(only_pool):
    async with VirtualCluster({"b": 2, "a": 3}) as fleet:
        view = ClusterView(fleet.cluster, only_pool)
        for pool, labels in [(None, None), ("a", None), (None, "tier=x"), (None, "tier!=x")]:
            assert await whole_fleet.select(view, pool, labels) == view.select(None, pool, labels)
        assert [node.name async for node in whole_fleet.nodes_by_name(view)] == sorted(view.nodes())
        for mistake in ("pool", "rack"):
            with pytest.raises(NotFound, match=f"there is no {mistake} 'z'"):
                await whole_fleet.select(view, **{mistake: "z"})


async def test_the_doctor_lists_every_node_and_names_only_the_first_in_its_sentence(monkeypatch):
    monkeypatch.setattr(doctor_certificates, "_MOST_NAMED", 3)
    fleet = VirtualCluster({"a": 5})
    fleet.agents.clear()
    async with fleet:
        (found,) = await doctor._of_nodes(ClusterView(fleet.cluster))
    assert (found.message, len(found.nodes)) == ("5 nodes with no agent: a[0-2] and 2 more", 5)
