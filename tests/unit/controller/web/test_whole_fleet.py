"""Going through a fleet in turns gives what one pass would."""

import asyncio
import json
from datetime import UTC, datetime

import pytest

from nodeward_common.api.notes import Note
from nodeward_common.api.resources import AgentState, FleetMap, NodeStatus, Page
from nodeward_common.protocol.health import Status
from nodeward_controller.bulk import sorted_names
from nodeward_controller.fleet.view import ClusterView
from nodeward_controller.model.errors import NotFound
from nodeward_controller.model.nodes.racks import Racks
from nodeward_controller.turns import in_batches
from nodeward_controller.web import replies, whole_fleet
from nodeward_controller.web.paging import Paging
from nodeward_controller.web.routes import doctor, doctor_certificates
from tests.rigs.virtual.cluster import VirtualCluster

pytestmark = pytest.mark.looptime


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(in_batches, "__defaults__", (2,))


async def test_pages_have_each_name_once_and_in_order():
    names, pages = {name: name for name in "gdafbec"}, []
    while not pages or pages[-1].next:
        pages.append(await Paging(limit=3, cursor=pages[-1].next if pages else None).by_name(names, str))
    assert ["".join(page.items) for page in pages] == ["abc", "def", "g"]
    assert (await Paging(limit=7).by_name(names, str)).next is None


async def test_others_run_while_names_are_sorted():
    ran = []
    asyncio.get_running_loop().call_soon(ran.append, "another")
    ran += await sorted_names("cba")
    assert ran == ["another", "a", "b", "c"]


@pytest.mark.parametrize(
    ("only_pool", "all_names"), [(None, ["a0", "a1", "a2", "b0", "b1"]), ("a", ["a0", "a1", "a2"])]
)
async def test_nodes_are_chosen_across_batches_and_mistakes_are_refused(only_pool, all_names):
    async def chosen(**how):
        return sorted(node.name for node in await view.select(**how))

    async with VirtualCluster({"b": 2, "a": 3}) as fleet:
        view, cluster = ClusterView(fleet.cluster, only_pool), fleet.cluster
        cluster.reconfigure(cluster.rules, {}, {}, Racks(configured={"a2": "r1", "b0": "r1", "b1": "r2"}))
        assert await chosen() == await chosen(labels="tier!=x") == sorted(view.nodes()) == all_names
        assert (await chosen(pool="a"), await chosen(labels="tier=x")) == (["a0", "a1", "a2"], [])
        assert await chosen(rack="r1") == (["a2"] if only_pool else ["a2", "b0"])
        assert await chosen(names=["a[0-1]"], rack="r1") == []
        assert [node.name async for node in whole_fleet.nodes_by_name(view)] == all_names
        others = [{"pool": "b"}, {"rack": "r2"}, {"names": ["b0"]}] if only_pool else []
        for mistake in [{"pool": "z"}, {"rack": "z"}, {"names": ["z"]}, *others]:
            with pytest.raises(NotFound, match="there is no"):
                await chosen(**mistake)


@pytest.mark.parametrize("length", [0, 999, 1000, 1234])
async def test_a_reply_with_long_lists_has_the_same_json_and_all_of_it_is_rewritten(length):
    rows = [(f"n{i}", "gpu", NodeStatus.RUNNING, Status.OK, False, None, AgentState.REPORTING) for i in range(length)]
    notes = [Note(time=datetime(2030, 1, 7, tzinfo=UTC), actor="gpu", node="n", incident=None, text="é")] * length
    for reply in (FleetMap(nodes=rows, muted=[row[0] for row in rows]), Page(items=notes, next="gpu")):
        whole = reply.model_dump_json()
        body = await replies.as_json(reply, lambda piece: piece.replace(b"gpu", b"cpu"))
        assert json.loads(body) == json.loads(whole.replace("gpu", "cpu"))


async def test_the_doctor_lists_every_node_and_names_only_the_first_in_its_sentence(monkeypatch):
    monkeypatch.setattr(doctor_certificates, "_MOST_NAMED", 3)
    fleet = VirtualCluster({"a": 5})
    fleet.agents.clear()
    async with fleet:
        (found,) = await doctor._of_nodes(ClusterView(fleet.cluster))
    assert (found.message, len(found.nodes)) == ("5 nodes with no agent: a[0-2] and 2 more", 5)
