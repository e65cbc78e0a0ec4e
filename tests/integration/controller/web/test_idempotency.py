"""A key belongs to the operation that its request got, also if that was under way already."""

import pytest

from tests.rigs.causes import has
from tests.rigs.controller import CLUSTER
from tests.rigs.fleet import Fleet


@pytest.mark.parametrize(("verb", "order"), [("drain", {}), ("repair", {}), ("roll", {"command": "upgrade"})])
def test_a_request_that_joins_an_operation_keeps_its_key(verb, order, slurm, broker, start_controller):
    slurm.run_job("n1")  # so that none of them can end
    controller = start_controller()

    def post(key=None, **more):
        headers = {"Idempotency-Key": key} if key else None
        return controller.request(
            "POST", f"clusters/{CLUSTER}/{verb}", {"nodes": ["n1"], **order, **more}, headers=headers
        )

    with Fleet(broker.url, ["n1"]):
        controller.node_shows("n1", health="ok")
        _, first = post()
        assert post("monday")[1]["id"] == first["id"]
        controller.post(f"operations/{first['id']}/cancel")
        controller.kill()
        controller.start()
        _, again = post("monday")
        assert (again["id"], again["state"]) == (first["id"], "cancelled")
        status, problem = post("monday", reason="another request")
        assert (status, has(problem["cause"], "key_reused", operation=first["id"])) == (409, True)
        assert [each["id"] for each in controller.get("operations")["items"]] == [first["id"]]
