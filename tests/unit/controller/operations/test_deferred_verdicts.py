"""What has to follow a node's intent at once, although its verdict is put off."""

from dataclasses import replace

import pytest

from nodeward_controller.model.intent import AUTOMATIC_HOLD, AUTOMATION, Hold, NodeIntent
from tests.rigs.virtual.cluster import VirtualCluster

pytestmark = pytest.mark.looptime


async def test_a_pools_automatic_holds_are_counted_before_the_node_is_judged():
    async with VirtualCluster({"a": 2}) as rig:
        cluster, hold = rig.cluster, Hold(AUTOMATIC_HOLD, "a fault", AUTOMATION, rig.clock.moment(), automatic=True)
        verdict, tally = cluster.nodes["a0"].verdict, cluster.pools["a"]
        for holds, held, awaiting in (
            ((replace(hold, awaits_slot=True),), {"a0"}, {"a0"}),
            ((hold,), {"a0"}, set()),
            ((), set(), set()),
        ):
            cluster.set_node_intent("a0", NodeIntent(holds=holds), judge_later=True)
            assert cluster.nodes["a0"].verdict is verdict
            assert (tally.held_automatically, tally.awaiting_slot, tally.size) == (held, awaiting, 2)
