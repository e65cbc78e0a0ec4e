"""Racks that come with no config: from the labels of real Nodes, and from real Slurm's topology."""

import pytest

from nodeward_controller.schedulers.slurm.access import SlurmAccess
from nodeward_controller.schedulers.slurm.factory import connect
from tests.rigs.slurm_releases import on_newest_slurm

DOMAIN = "7f3c1a52-90be-4c1d-a2f4-5b6d8e9f0a1b"


@pytest.fixture
def topology(slurm):
    def use(plugin, text):
        file.write_text(text)
        slurm.reset(settings=f"TopologyPlugin=topology/{plugin}")

    file = slurm.conf.with_name("topology.conf")
    yield use
    file.unlink()


def in_rack(controller, rack):
    return controller.cli("nodes", "--rack", rack, "--hostlist").stdout.strip()


def test_an_nvlink_domain_spans_racks_stands_in_for_one_and_outlasts_its_label(kubernetes, start_controller):
    def label(node, **labels):
        kubernetes.patch_node(node, {"metadata": {"labels": labels}})

    clique = "nvidia.com/gpu.clique"
    label("n1", **{clique: f"{DOMAIN}.1", "rack": "r1"})
    label("n2", **{clique: f"{DOMAIN}.2"})
    label("n3", **{clique: "00000000-0000-0000-0000-000000000000.0", "topology.k8s.aws/network-node-layer-3": "nn-3"})
    controller = start_controller()
    places = [(node["rack"], node["nvlink_domain"]) for node in map(controller.node, ("n1", "n2", "n3"))]
    assert places == [("r1", DOMAIN), (DOMAIN, DOMAIN), ("nn-3", None)]

    label("n2", **{clique: None, "rack": "r2"})
    controller.node_shows("n2", rack="r2", nvlink_domain=DOMAIN)
    assert in_rack(controller, DOMAIN) == "n[1-2]"


def test_a_leaf_switch_of_slurm_is_a_rack(slurm, topology, start_controller):
    topology("tree", "SwitchName=s0 Nodes=n[1-2]\nSwitchName=s1 Nodes=n3\nSwitchName=top Switches=s[0-1]\n")
    controller = start_controller()
    controller.wait_for(controller.post("clusters/prod/cordon", rack="s0"))
    assert ["DRAIN" in slurm.state(node) for node in ("n1", "n2", "n3")] == [True, True, False]
    assert controller.node("n3")["rack"] == "s1"


@on_newest_slurm
async def test_a_block_of_slurm_is_a_rack(slurm, topology):
    topology("block", "BlockName=b1 Nodes=n[1-2]\nBlockName=b2 Nodes=n3\nBlockSizes=1,2\n")
    assert await connect(SlurmAccess(conf=slurm.conf)).topology() == {"n1": "b1", "n2": "b1", "n3": "b2"}
