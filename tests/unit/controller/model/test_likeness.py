from nodeward_common.protocol.health import Gpu
from nodeward_controller.model.nodes.likeness import inventory, likeness
from nodeward_controller.model.nodes.node import Node, Verdict
from nodeward_controller.model.nodes.observations import Listing
from tests.rigs.virtual.cluster import VirtualAgent


def node(model="H100", gpus=8, driver="570", pool="a", instance_type="p5"):
    labels = {"node.kubernetes.io/instance-type": instance_type}
    made = Node("n", verdict=Verdict(pool=pool), listings={"kubernetes": Listing(labels=labels)})
    report(made, [Gpu(index=index, model=model, driver=driver) for index in range(gpus)], now=1)
    return made


def report(node, gpus, now):
    answer = VirtualAgent().report(now, node.presence.challenge("ask", now))
    node.presence.hear(answer.model_copy(update={"gpus": tuple(gpus)}), now)


def test_like_nodes_share_their_pool_instance_type_and_gpus_but_not_their_software():
    assert likeness(node()) == likeness(node(driver="580"))
    assert str(likeness(node())) == "pool a, p5, 8 x H100"
    others = [node(model="A100"), node(gpus=4), node(pool="b"), node(instance_type="p5e")]
    assert len({likeness(each) for each in (node(), *others)}) == 5


def test_a_node_that_has_lost_every_gpu_keeps_their_model():
    report(lost := node(), [], now=2)
    assert likeness(lost).gpu_model == "H100"


def test_nodes_that_are_set_up_alike_share_one_inventory():
    assert inventory(node()) is inventory(node())
