"""Many faults at once. The API server is real; the nodes beyond its three are only objects in it."""

import pytest

from tests.rigs.fleet import Fleet
from tests.rigs.waiting import eventually

AUTOMATION = "clusters/prod/automation"


def register(kubernetes, names, **labels):
    for name in names:
        kubernetes.api("POST", "/api/v1/nodes", {"metadata": {"name": name, "labels": labels}})
    return names


def ever_cordoned(kubernetes):
    return {call.name for call in kubernetes.audit.writes() if call.resource == "nodes"}


@pytest.mark.parametrize(
    ("further", "budget", "fatal"),
    [
        pytest.param(47, {"max_held": 1, "max_held_fatal": 1}, True, id="fifty for one slot"),
        pytest.param(0, {"confirm_after": "0s"}, False, id="a tenth of three"),
    ],
)
def test_exactly_one_fault_gets_the_slot_and_the_others_say_that_they_wait(
    kubernetes, broker, start_controller, further, budget, fatal
):
    names = [*kubernetes.workers, *register(kubernetes, [f"gpu{number}" for number in range(further)])]
    controller = start_controller(ready=False, automation={"mode": "cordon"} | budget)
    with Fleet(broker.url, names) as fleet:
        for name in names:
            controller.node_shows(name, health="ok")
        fleet.fail(*names, fatal=fatal)

        eventually(lambda: len(controller.get(AUTOMATION)["waiting"]) == len(names) - 1)
        (winner,) = set(names) - set(controller.get(AUTOMATION)["waiting"])
        eventually(lambda: kubernetes.cordoned(winner))
        controller.cluster_shows("waiting", quoting=f"{len(names) - 1} failing nodes", status="warning")
        assert [(pool["held"], pool["limit"]) for pool in controller.get(AUTOMATION)["pools"]] == [(1, 1)]
        assert eventually(lambda: ever_cordoned(kubernetes)) == {winner}


def test_a_rack_that_goes_dark_is_one_problem(kubernetes, broker, start_controller):
    rack = register(kubernetes, [f"gpu{number}" for number in range(8)], rack="r12")
    with Fleet(broker.url, [*kubernetes.workers, *rack]) as fleet:
        controller = start_controller(ready=False, automation={"mode": "cordon", "confirm_after": "0s"})
        for name in fleet.names:
            controller.node_shows(name, health="ok")
        fleet.stop(*rack)  # with no kubelet, Kubernetes has them down already

        eventually(lambda: len(controller.get(AUTOMATION)["waiting"]) == len(rack) - 1)
        (problem,) = controller.get("clusters/prod/problems")["items"]
        assert (problem["check"], problem["rack"], problem["nodes"]) == ("unreachable", "r12", rack)
        assert len(eventually(lambda: ever_cordoned(kubernetes))) == 1
