from nodeward_common.protocol.health import CheckResult, Gpu, Status
from nodeward_controller.model.nodes.drift import Census
from nodeward_controller.model.nodes.node import Node, Verdict
from tests.rigs.virtual.cluster import VirtualAgent


def gpus(number=8, model="H100", driver="570", **readings):
    return [Gpu(index=index, model=model, driver=driver, readings=readings) for index in range(number)]


def node(name, its_gpus, *checks, pool="a", **inventory):
    made = Node(name, verdict=Verdict(pool=pool))
    report(made, its_gpus, 1, *checks, **inventory)
    return made


def report(node, its_gpus, now, *checks, **inventory):
    answer = VirtualAgent(*checks).report(now, node.presence.challenge("ask", now))
    node.presence.hear(answer.model_copy(update={"gpus": tuple(its_gpus), "inventory": inventory}), now)


def drift(*nodes):
    census = Census()
    for each in nodes:
        census.count(each)
    return [(each.name, *found[:3]) for each in nodes for found in census.differences(each)]


def usual(number=3):
    return [node(f"n{index}", gpus(power_limit_watts=700, temperature=index), kernel="6.8") for index in range(number)]


def test_each_difference_from_the_majority_is_listed_and_a_moving_reading_is_none():
    assert drift(
        *usual(),
        node("old", gpus(driver="550"), kernel="5.15"),
        node("short", gpus(7)),
        node("capped", gpus(7, power_limit_watts=700.0) + gpus(1, power_limit_watts=500)),
    ) == [
        ("old", "gpu.driver", "550", "570"),
        ("old", "kernel", "5.15", "6.8"),
        ("short", "gpu.count", "7", "8"),
        ("capped", "gpu.power_limit", "500, 700", "700"),
    ]


def test_other_pools_and_other_gpus_are_no_like_nodes():
    others = node("b", gpus(driver="550"), pool="b"), node("a100", gpus(4, "A100", "535")), node("cpu", [], kernel="5")
    assert drift(*usual(), *others, Node("agentless")) == []


def test_a_node_with_no_gpu_left_differs_only_once_its_check_has_measured():
    lost, restarted = node("lost", gpus()), node("restarted", gpus())
    report(lost, [], 2, CheckResult(name="gpu", status=Status.FAIL))
    report(restarted, [], 2, CheckResult(name="gpu", status=Status.UNKNOWN, pending=True))
    assert drift(*usual(), lost, restarted) == [("lost", "gpu.count", "0", "8")]


def test_a_tie_lists_one_half_and_one_node_against_one_is_no_drift():
    new = [node(name, gpus(driver="580")) for name in "xy"]
    assert drift(*usual(2), *new) == [(name, "gpu.driver", "580", "570") for name in "xy"]
    assert drift(*usual(1), new[0]) == []
