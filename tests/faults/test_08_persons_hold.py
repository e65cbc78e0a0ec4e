"""Nothing that a node says of itself changes a person's hold on it."""

import pytest

from tests.rigs.virtual.cluster import VirtualCluster


@pytest.mark.looptime
async def test_a_persons_hold_outlasts_every_claim_of_its_node():
    async with VirtualCluster({"a": 2}, probation=1) as rig:
        await rig.cordon("a0", hold="rma", reason="ticket 7")
        agent, placed = rig.agents["a0"], rig.cluster.node("a0").intent.hold("rma")
        honest = agent.report

        def claim_to_be(machine_id):
            agent.report = lambda *stamp: honest(*stamp).model_copy(update={"machine_id": machine_id})
            agent.reboot()

        for claim in (lambda: claim_to_be("one"), lambda: agent.fail(fatal=True), lambda: claim_to_be("another")):
            claim()
            await rig.wait(90)
            assert rig.cluster.node("a0").intent.hold("rma") == placed

        # It was believed, so far as its own health goes.
        assert [len(rig.events(kind)) for kind in ("fault.confirmed", "node.succeeded")] == [1, 1]
        assert rig.scheduler.marks("a0") == {"rma"}
        assert [write[:2] for write in rig.scheduler.writes] == [("cordon", "a0")]
