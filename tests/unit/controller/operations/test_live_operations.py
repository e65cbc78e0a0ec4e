"""The index of operations gives what a pass over them all would."""

import random
from collections import Counter
from dataclasses import replace

from nodeward_common.api.resources import OperationState
from nodeward_controller.clock import Clock
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.policy.rules import Rules
from tests.rigs.virtual.cluster import _Store

IDS = "abcdefgh"


def any_operation(chance, now):
    nodes = chance.choice([(), ("n1",), ("n2",), ("n1", "n2")])
    operation = Operation(
        number := chance.choice(IDS), "drain" if number < "e" else "roll", "prod", nodes, "bob", {}, now
    )
    state = chance.choice([OperationState.RUNNING, OperationState.RUNNING, OperationState.FAILED])
    return replace(
        operation, state=state, parent=chance.choice([None, "a", "b"]), pool="gpu" if number == "h" else None
    )


def ids(operations):
    return sorted(each.id for each in operations)


async def test_live_and_drafted_operations_are_found_by_kind_node_and_parent():
    chance, cluster = random.Random(0), Cluster("prod", [], Rules(), {}, _Store(), Clock())
    live, now = cluster.operations, cluster.clock.moment()
    for _ in range(500):
        live.put(any_operation(chance, now))
        live.drop(chance.choice(IDS * 2 + "xyz" * 10))
        assert ids(live.on_node("n1")) == ids(each for each in live.values() if each.nodes == ("n1",))
        assert ids(live.children("a")) == ids(each for each in live.values() if each.parent == "a")
        assert live.top_level_states == Counter(each.state for each in live.values() if each.parent is None)
        assert ids(live.reshaping()) == ids(each for each in live.values() if each.reshapes)

        whole = Draft(cluster)
        (earlier := Draft(cluster, whole)).put(any_operation(chance, now))
        whole.absorb(earlier)
        (draft := Draft(cluster, whole)).put(any_operation(chance, now))
        latest = {**live, **whole.changes.operations, **draft.changes.operations}.values()
        unfinished = [each for each in latest if not each.state.finished]
        assert ids(draft.all_unfinished()) == ids(unfinished)
        assert ids(draft.unfinished_of_kind("roll")) == ids(each for each in unfinished if each.kind == "roll")
        assert ids(draft.unfinished_on("n1")) == ids(each for each in unfinished if each.nodes == ("n1",))
        assert ids(draft.unfinished_children("a")) == ids(each for each in unfinished if each.parent == "a")
        assert ids(draft.unfinished_reshaping()) == ids(each for each in unfinished if each.reshapes)
    for operation_id in IDS:
        live.drop(operation_id)
    assert (live.index, live.index.finished) == ({}, set())
